import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner
from playwright.sync_api import sync_playwright
from udtools import udeval

from spantag_core import SpantagError, Tagger
from spantag_core.corpora import read_corpus
from spantag_core.evaluation import score
from spantag_jobs import train
from spantag_jobs.evaluate import main
from spantag_jobs.report import sentences
from spantag_pipelines.run import Job, run

FILES = {
    "gold.txt": "我们/PRON 喜欢/VERB 音乐/NOUN\n他/PRON 研究/VERB 生命/NOUN\n𠮷田/PROPN 好/ADJ\n",
    "good.txt": "我们/PRON 喜欢/VERB 音乐/VERB\n他/PRON 研究/VERB 生命/NOUN\n𠮷田/PROPN 好/ADJ\n",
    "poor.txt": "我们 喜欢 音乐\n他 研究生 命\n𠮷田 好\n",
    "joined.txt": "我们喜欢 音乐\n他 研究生命\n𠮷田好\n",
    "names.jsonl": '{"text": "𠮷田在北京大学", "entities": [[0, 2, "PER"], [3, 7, "ORG"]]}\n',
    "found.jsonl": '{"text": "𠮷田在北京大学", "entities": [[0, 2, "PER"], [3, 5, "LOC"]]}\n',
    "other.txt": "今天 下雨\n",
    "words.txt": "我们\n喜欢\n音乐\n他\n研究\n好\n",
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in FILES.items():
        Path(name).write_text(content, encoding="utf-8")


def evaluate(*arguments, status=0, output="out"):
    """The metrics, or the message of a refusal."""
    words = [word for part in arguments for word in (part.split() if isinstance(part, str) else [str(part)])]
    result = CliRunner().invoke(main, [*words, "--output", output], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(Path(output, "metrics.json").read_bytes()) if status in (0, 3) else result.output


def column(metrics, key):
    return [result[key] for result in metrics["results"]]


def test_systems_in_the_order_given():
    metrics = evaluate(
        "gold.txt --predictions poor.txt --model default --predictions mine=good.txt --train words.txt"
    )
    assert sorted(path.name for path in Path("out").iterdir()) == ["metrics.json", "report.html", "report.md"]
    assert column(metrics, "system") == ["poor.txt", "default", "mine"]
    poor, model, good = metrics["results"]
    assert (poor["word_f1"], poor["upos_f1"], poor["oov_recall"]) == (75, None, 50)
    assert (good["word_f1"], good["upos_f1"], good["xpos_f1"]) == (100, 87.5, None)
    gold = read_corpus("gold.txt")
    assert model["upos_f1"] == score(gold, Tagger.load().tag(gold["text"])).upos.f1
    assert min(model[key] for key in ("model_megabytes", "sentences_per_second", "calibration_error")) > 0
    assert len(metrics["comparisons"]) == 4


def test_built_in_model_is_the_default():
    assert column(evaluate("gold.txt other.txt"), "system") == ["default", "default"]


@pytest.fixture(scope="module")
def two_criteria(tmp_path_factory):
    """A model that cuts 博物馆 under `fine` alone, and knows one name."""
    folder = tmp_path_factory.mktemp("criteria")
    for name, words in {"whole": "王明 去 博物馆", "fine": "王明 去 博物 馆"}.items():
        record = {"text": "王明去博物馆", "words": words.split(), "entities": [[0, 2, "PER"]]}
        (folder / f"{name}.jsonl").write_text(f"{json.dumps(record)}\n" * 40)
    corpora = [f"{name}={folder / name}.jsonl" for name in ("whole", "fine")]
    arguments = ["fast", "--train", *corpora, "--init", "none", "--output", str(folder / "model")]
    result = CliRunner().invoke(train.main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return folder


def test_criteria_are_named_and_compared(two_criteria):
    given = two_criteria / "fine.jsonl", "--model", f"m={two_criteria / 'model'}"
    (result,) = evaluate(*given)["results"]
    assert (result["system"], result["criterion"], result["entity_f1"]) == ("m", "whole", 100)
    report = Path("out/report.md").read_text(encoding="utf-8")
    assert report.startswith("# Word F1 of m (criterion whole)")
    assert "add --criterion whole --criterion fine" in report
    metrics = evaluate(*given, "--criterion m=whole --criterion m=fine --model default")
    assert column(metrics, "system") == ["m:whole", "m:fine", "default"]
    assert column(metrics, "word_f1")[:2] == [pytest.approx(400 / 7), 100]


def test_predictions_find_their_corpus():
    metrics = evaluate(
        "a=gold.txt b=other.txt --predictions x=other.txt --predictions x=poor.txt --train b=words.txt"
    )
    assert column(metrics, "corpus") == ["a", "b"]
    assert column(metrics, "word_f1") == [75, 100]
    assert column(metrics, "oov_rate") == [None, 100]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gold.txt --predictions other.txt", "other.txt against gold.txt: the texts differ"),
        ("other.txt gold.txt --predictions words.txt", "words.txt against gold.txt"),
        ("gold.txt other.txt --predictions poor.txt", "no predictions have the text of other.txt"),
        ("gold.txt --predictions x=poor.txt --predictions x=good.txt", "two systems"),
        ("gold.txt gold.txt", "two corpora"),
        ("missing.txt", "missing.txt: no such file"),
        ("gold.txt --train pku=words.txt", "no such corpus"),
        ("gold.txt --criterion pku", "no criterion 'pku'"),
        ("gold.txt --criterion mine=ud", "no such model"),
        ("gold.txt --check jieba", "no such system"),
        ("gold.txt --check default", "--check needs --fail-under"),
        ("gold.txt --max-drop 0.1", "--max-drop needs --baseline"),
        ("--predictions poor.txt", "name a gold corpus"),
        ("gold.txt --baseline out/metrics.json", "would be replaced"),
    ],
)
def test_refusals(arguments, message):
    assert message in evaluate(arguments, status=1)
    assert not Path("out").exists()


def test_other_files_in_the_output_folder_are_kept():
    Path("_in_progress").mkdir()
    Path("_in_progress/mine").write_text("mine")
    evaluate("gold.txt --predictions poor.txt", output=".")
    assert Path("_in_progress/mine").read_text() == "mine"


@pytest.mark.parametrize("name", ["report.md", "report.html", "metrics.json"])
def test_only_its_own_report_is_replaced(name):
    for _ in range(2):
        evaluate("gold.txt --predictions poor.txt")
    Path("out", name).write_text("my notes on spantag")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert f"out/{name} was not written by" in evaluate("gold.txt --predictions good.txt", status=1)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_metrics_of_version_1():
    shutil.copy(Path(__file__).with_name("metrics_version_1.json"), "old.json")
    metrics = evaluate("gold.txt --predictions mine=good.txt --baseline old.json")
    assert [(c["measure"], c["floor"]) for c in metrics["checks"]] == [("word_f1", 100), ("upos_f1", 87.5)]
    (old,), (new,) = json.loads(Path("old.json").read_bytes())["results"], metrics["results"]
    assert {key: new[key] for key in old} == old
    evaluate("gold.txt --predictions mine=poor.txt --baseline old.json", status=3)
    shutil.copy("old.json", "out/metrics.json")
    evaluate("gold.txt --predictions poor.txt")


def test_entity_gold():
    both = "names.jsonl gold.txt --predictions x=found.jsonl --predictions x=poor.txt"
    metrics = evaluate(both, "--fail-under entity_f1=50 --fail-under word_f1=75", output="before")
    assert (column(metrics, "entity_f1"), column(metrics, "word_f1")) == ([50, None], [None, 75])
    assert column(metrics, "crossing_errors") == [None, 125]
    evaluate("names.jsonl --predictions names.jsonl --baseline before/metrics.json")
    evaluate("found.jsonl --predictions found.jsonl --baseline before/metrics.json", status=3)  # other gold
    Path("cut.txt").write_text("𠮷田 在 北京 大学", encoding="utf-8")
    assert "cut.txt marks no entities" in evaluate("names.jsonl --predictions cut.txt", status=1)


def test_verdict_tells_a_word_standard_from_mistakes():
    def verdict(other):
        for name in ("gold.txt", other):
            Path(f"many-{name}").write_text(FILES[name] * 10, encoding="utf-8")
        evaluate(f"many-gold.txt --predictions a=many-gold.txt --predictions b=many-{other}")
        return Path("out/report.md").read_text(encoding="utf-8")

    report = verdict("joined.txt")
    assert report.startswith("# Highest word F1: a, perhaps only by its word standard")
    assert "may be only a difference of word standards" in report
    report = verdict("poor.txt")
    assert report.startswith("# Best segmentation: a")
    assert "may be only" not in report
    Path("more.txt").write_text("今天 下雨\n" * 30, encoding="utf-8")
    Path("joined.txt").write_text("今天下雨\n" * 30, encoding="utf-8")
    systems = "a=many-gold.txt", "a=joined.txt", "b=many-poor.txt", "b=more.txt"
    evaluate("many-gold.txt more.txt", *(f"--predictions {system}" for system in systems))
    report = Path("out/report.md").read_text(encoding="utf-8")
    assert report.startswith("# The highest word F1 depends on the corpus")


def test_report_on_another_store():
    arguments = ["gold.txt", "--predictions", "poor.txt", "--output", "memory://report"]
    assert CliRunner().invoke(main, arguments).exit_code == 0
    evaluate("gold.txt --predictions good.txt --baseline memory://report/metrics.json")


def test_floors_set_the_exit_status():
    both = "gold.txt --predictions good.txt --predictions poor.txt"
    evaluate(both, "--fail-under word_f1=75")
    metrics = evaluate(both, "--fail-under word_f1=96", status=3)
    assert [check["passed"] for check in metrics["checks"]] == [True, False]
    assert Path("out/report.md").read_text(encoding="utf-8").startswith("# Failed: 1 of 2 checks")
    evaluate(both, "--fail-under word_f1=96 --check good.txt")
    evaluate(both, "--fail-under oov_recall=1", status=3)


def test_baseline_sets_the_exit_status():
    evaluate("gold.txt --predictions good.txt", output="before")
    shutil.copy("gold.txt", "moved.txt")
    baseline = "--baseline before/metrics.json"
    evaluate("moved.txt --predictions good.txt", baseline)
    evaluate("good.txt --predictions good.txt", baseline, status=3)  # other gold
    metrics = evaluate("gold.txt --predictions poor.txt --max-drop 25", baseline, status=3)
    assert [(c["measure"], c["passed"]) for c in metrics["checks"]] == [("word_f1", True), ("upos_f1", False)]
    metrics = evaluate("gold.txt --predictions poor.txt --max-drop 24", baseline, status=3)
    assert not metrics["checks"][0]["passed"]


@pytest.fixture(scope="module")
def run_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    lines = [json.dumps({"text": text}) for text in ("我们喜欢音乐", "他研究生命", "", "𠮷田好")]
    (folder / "in.jsonl").write_text("\n".join([*lines, "{<b>broken"]) + "\n")
    run(
        Job(inputs=(str(folder / "in.jsonl"),), output=str(folder / "parts"), confidence=True), progress=False
    )
    return folder / "parts"


def test_run_output_as_a_system_and_as_gold(run_folder):
    stored, live = evaluate("gold.txt --model default --predictions", run_folder)["results"]
    for key in ("word_f1", "upos_f1", "calibration_error"):
        assert stored[key] == pytest.approx(live[key])
    assert column(evaluate(run_folder, "--model default"), "xpos_f1") == [100]


def test_run_output_alone(run_folder):
    (found,) = evaluate(run_folder)["corpora"]
    words = [word for row in pq.read_table(run_folder)["words"].to_pylist() for word in row]
    assert (found["documents"], found["characters"], found["words"]) == (4, 14, len(words))
    assert found["top_words"] == dict.fromkeys(words, 1)
    assert [(cause["count"], cause["first"]["line"]) for cause in found["rejected"]] == [(1, 5)]
    assert evaluate("--predictions", run_folder)["corpora"] == [found]
    assert "need a gold corpus" in evaluate(run_folder, "--fail-under word_f1=96", status=1)
    assert "one table" in evaluate(run_folder, output=str(run_folder / "report"), status=1)


def test_unfinished_run_is_refused(run_folder):
    shutil.copytree(run_folder, "unfinished", ignore=shutil.ignore_patterns("_SUCCESS"))
    assert "not complete" in evaluate("unfinished", status=1)
    with pytest.raises(SpantagError, match="not complete"):
        read_corpus("unfinished")


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize(
    "arguments", ["damaged", "gold.txt --predictions damaged", "gold.txt --train damaged"]
)
def test_damaged_part_is_named(run_folder, arguments, kept):
    (part,) = shutil.copytree(run_folder, Path("damaged")).glob("*.parquet")
    part.write_bytes(part.read_bytes()[: int(kept * part.stat().st_size)])
    assert part.name in evaluate(arguments, status=1)
    with pytest.raises(SpantagError, match=part.name):
        read_corpus("damaged")


def test_flipped_bit_is_noticed():
    pq.write_table(read_corpus("gold.txt"), "gold.parquet", compression="none", write_page_checksum=True)
    Path("gold.parquet").write_bytes(
        Path("gold.parquet").read_bytes().replace("喜".encode(), "喝".encode(), 1)
    )
    assert "gold.parquet: not readable" in evaluate("gold.parquet", status=1)


def test_doubtful_gold_is_pointed_out():
    Path("raw.txt").write_text("今天我们在学校学习中文。\n", encoding="utf-8")
    Path("pku.txt").write_text("我们/r 喜欢/v 音乐/n\n", encoding="utf-8")
    evaluate("raw.txt pku.txt")
    report = Path("out/report.md").read_text(encoding="utf-8")
    assert report.count("Is the gold segmented?") == report.count("another tag set") == 1


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def open_report(browser):
    """The page must load nothing, and raise no error or dialog."""
    page, events = browser.new_page(offline=True), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda happened: events.append(happened))
    page.on("request", lambda request: request.is_navigation_request() or events.append(request))

    def open_report(width=1280):
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(Path("out/report.html").resolve().as_uri())
        return page

    yield open_report
    page.close()
    assert events == []


def test_page_filters_sentences(open_report):
    evaluate("gold.txt other.txt --predictions good.txt --predictions poor.txt --predictions other.txt")
    page = open_report()
    assert "good.txt scores 100.00 word F1" in page.inner_text("section:first-of-type")
    assert page.locator(".matrix td.right").count() == 5

    def shown(selector):
        return page.locator(f"#list {selector}").evaluate_all("all => all.map(e => e.firstChild.data)")

    assert page.inner_text("#count") == "2 of 3 sentences"
    assert (shown(".cut"), shown(".missed"), shown(".mistagged")) == (
        ["研究生", "命"],
        ["研究", "生命"],
        ["音乐"],
    )
    for show, first_word in {"tags": "我们", "cuts": "他", "disagree": "他"}.items():
        page.select_option("#show", show)
        assert (page.inner_text("#count"), shown(".word")[0]) == ("1 of 3 sentences", first_word)
    page.select_option("#show", "all")
    page.select_option("#system", "poor.txt")
    page.fill("#find", "田好")
    assert shown(".word") == ["𠮷田", "好"] * 2
    page.fill("#find", "")
    page.select_option("#corpus", "other.txt")
    assert shown(".word") == ["今天", "下雨"] * 2


def test_page_samples_a_large_corpus(open_report, monkeypatch):
    monkeypatch.setattr(sentences, "MAX_CHARACTERS", 100)
    Path("gold.txt").write_text("甲 乙\n" * 200, encoding="utf-8")
    Path("poor.txt").write_text("甲 乙\n" * 178 + "甲乙\n" * 22, encoding="utf-8")
    evaluate("gold.txt --predictions poor.txt")
    page = open_report()
    assert page.inner_text("#count").startswith("22 of 25 sentences, a sample of all 200")
    page.click("#more")
    assert page.locator(".sentence").count() == 22


def listed(page, selector):
    return page.locator(f"#list {selector}").evaluate_all("all => all.map(e => e.firstChild.data)")


def controls(page):
    return [page.input_value(f"#{name}") for name in ("corpus", "system", "layer", "show", "find")]


CUT_OFF = """() => [document.documentElement, ...document.querySelectorAll(".scroll:not(:has(.matrix))")]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText.slice(0, 80))"""


@pytest.mark.parametrize("width", [390, 1280])
def test_page_hides_no_column(open_report, run_folder, width):
    tags = " ".join(f"字字/Tag{n:02}" for n in range(20))
    Path("tags.txt").write_text(tags, encoding="utf-8")
    systems = "--predictions a-system-with-a-long-name=good.txt --predictions poor.txt --predictions tags.txt"
    evaluate("gold.txt tags.txt --model default --train words.txt", systems)
    page = open_report(width)
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("#verdict td[data-title='Word F1']").first.is_visible()
    matrix = page.locator(".scroll:has(.matrix)").last
    matrix.evaluate("box => { box.scrollLeft = 1000 }")
    assert matrix.locator("tr:last-child th").bounding_box()["x"] >= matrix.bounding_box()["x"] - 1
    assert page.locator("#list .words").first.bounding_box()["width"] > 0.7 * min(width, 1120)
    evaluate(run_folder)
    assert open_report(width).evaluate(CUT_OFF) == []


def test_page_counts_a_long_sentence_once(open_report):
    Path("gold.txt").write_text("甲 乙 " * 400 + "\n丙 丁\n", encoding="utf-8")
    Path("poor.txt").write_text("甲乙 " * 400 + "\n丙 丁\n", encoding="utf-8")
    evaluate("gold.txt --predictions poor.txt")
    page = open_report()
    assert (page.inner_text("#count"), page.locator(".sentence").count()) == ("1 of 2 sentences", 1)
    assert listed(page, ".cut") == ["甲乙"] * 400


def test_page_keeps_its_filters(open_report):
    shutil.copy("good.txt", "again.txt")
    evaluate("gold.txt again.txt --predictions good.txt --predictions poor.txt")
    page = open_report()
    for name, choice in {"system": "poor.txt", "layer": "none", "show": "all", "corpus": "again.txt"}.items():
        page.select_option(f"#{name}", choice)
    page.fill("#find", "音乐")
    chosen = controls(page), listed(page, ".word")
    assert chosen == (["again.txt", "poor.txt", "none", "all", "音乐"], ["我们", "喜欢", "音乐"] * 2)
    page.goto("about:blank")
    page.go_back()
    assert (controls(page), listed(page, ".word")) == chosen
    page.locator(".errors a").first.click()
    assert controls(page) != chosen[0]
    page.go_back()
    assert (controls(page), listed(page, ".word")) == chosen


def test_errors_lead_to_their_sentences(open_report):
    more = "研究/VERB 生命/NOUN 音乐/NOUN\n"  # the same words, without the errors
    for name, line in {"gold.txt": more, "good.txt": more, "poor.txt": "研究 生命 音乐"}.items():
        Path(name).write_text(FILES[name] + line, encoding="utf-8")
    evaluate("gold.txt names.jsonl --predictions good.txt --predictions poor.txt --predictions found.jsonl")
    page = open_report()
    assert page.locator(".errors tr", has_text="研究生").inner_text().split() == [
        "研究|生命",
        "研究生|命",
        "1",
    ]
    for link, marked in {
        ".errors tr:has-text('研究生') a": ["研究", "生命", "研究生", "命"],
        ".errors tr:has-text('音乐') a": ["音乐", "音乐"],
        ".matrix a[aria-label$='NOUN as VERB']": ["音乐", "音乐"],
        ".errors tr:has-text('ORG') a": ["北京大学"],
        ".errors tr:has-text('LOC') a": ["北京"],
    }.items():
        page.click(link)
        assert (page.locator(".sentence").count(), listed(page, "mark")) == (1, marked)
    assert page.locator("#list .words").first.inner_text().split() == ["𠮷田", "PER", "在北京大学", "ORG"]


def test_find_marks_what_it_found_and_an_empty_list_says_why(open_report):
    evaluate("gold.txt --predictions good.txt --predictions poor.txt")
    page = open_report()
    page.fill("#find", "喜欢")
    assert "is in 1 of the sentences, but not in such an error" in page.inner_text("#reason")
    page.select_option("#show", "all")
    assert listed(page, "mark") == ["喜欢"] * 3
    page.fill("#find", "propn")
    assert listed(page, "mark") == ["𠮷田"] * 3
    page.fill("#find", "")
    page.select_option("#show", "crossing")
    assert (page.inner_text("#count"), page.inner_text("#reason")) == ("1 of 3 sentences", "")
    page.select_option("#system", "poor.txt")
    for show, reason in {"tags": "No chosen system has these tags", "disagree": "needs two systems"}.items():
        page.select_option("#show", show)
        assert reason in page.inner_text("#reason")


def test_page_by_keyboard(open_report):
    Path("gold.txt").write_text("甲 乙\n" * 30 + "丙 丁\n" * 21, encoding="utf-8")
    Path("poor.txt").write_text("甲乙\n" * 30 + "丙丁\n" * 21, encoding="utf-8")
    evaluate("gold.txt --predictions poor.txt")
    page = open_report(390)
    page.focus(".card:has(.errors) summary")
    for key in ("Tab", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    assert (page.inner_text("#count"), page.evaluate("document.activeElement.id")) == (
        "21 of 51 sentences",
        "sentences",
    )
    page.press("#more", "Enter")
    assert page.evaluate("document.activeElement === document.querySelector('.sentence:nth-child(21)')")
    page.go_back()
    assert (page.inner_text("#count"), page.evaluate("document.activeElement.text")) == (
        "51 of 51 sentences",
        "21",
    )


@pytest.mark.parametrize(
    ("confidence", "judgement"), [(0.8, "can be trusted"), (0.99, "too high"), (0.5, "too low")]
)
def test_page_says_whether_confidence_can_be_trusted(open_report, confidence, judgement):
    Path("gold.txt").write_text("甲 乙 丙 丁 戊 己", encoding="utf-8")
    Path("poor.txt").write_text("甲 乙 丙 丁 戊己", encoding="utf-8")
    pq.write_table(read_corpus("poor.txt").append_column("confidence", [[[confidence] * 5]]), "poor.parquet")
    evaluate("gold.txt --predictions poor.parquet")
    page = open_report()
    assert judgement in page.inner_text(".trust")
    assert "span, not its tag" in page.inner_text("main")
    assert page.inner_text("td[data-title=Right]") == "80.00"


def test_corpus_text_stays_text(open_report):
    markup = ["</script><script>alert(1)</script>", "<!--<script>", "{{7*7}}", "[a](b)|`c`", '"><b>&amp;']
    Path("gold.txt").write_text(" ".join(f"{word}/<i> 字/n" for word in markup), encoding="utf-8")
    Path("poor.txt").write_text(" ".join(f"{word}字/<u>" for word in markup), encoding="utf-8")
    evaluate("<s>=gold.txt --predictions <em>=poor.txt --predictions gold.txt --model default")
    page = open_report()
    missed = page.locator("#list .missed").evaluate_all("all => all.map(e => e.firstChild.data)")
    assert missed[::2] == markup
    assert page.locator("i, u, s, em").count() == 0
    assert page.locator("script").count() == 2
    assert page.locator(".reliability circle").count() > 0
    markdown = Path("out/report.md").read_text(encoding="utf-8")
    assert "<s" not in markdown
    assert r"\[a\](b)\|\`c\` 字" in markdown


def test_corpus_page(open_report, run_folder):
    evaluate(run_folder)
    page = open_report()
    assert page.inner_text("h1").startswith("4 documents")
    assert "line 5" in page.inner_text("main")


@pytest.mark.parametrize("extension", ["utf8", "txt"])
def test_official_sighan_figures(data_dir, extension):
    folder = data_dir / "gold"
    (result,) = evaluate(
        folder / f"as_distributed/pku_test_gold.{extension}",
        *("--predictions", folder / "as_distributed/pku_maxmatch.txt"),
        *("--train", folder / "pku/training_words.txt"),
    )["results"]
    assert (result["gold_words"], result["predicted_words"]) == (104_372, 112_281)
    keys = ("word_recall", "word_precision", "word_f1", "oov_rate", "oov_recall", "iv_recall")
    assert [round(result[key], 1) for key in keys] == [90.7, 84.3, 87.4, 5.8, 6.9, 95.8]


def test_conll_2018_figures_on_gsd(data_dir):
    gold = data_dir / "gold/ud_gsd/test.conllu"
    with Path("predicted.conllu").open("w", encoding="utf-8") as file:
        for row in Tagger.load().tag(read_corpus(gold)["text"]).to_pylist():
            for n, (word, upos, xpos) in enumerate(zip(row["words"], row["upos"], row["xpos"], strict=True)):
                print(n + 1, word, "_", upos, xpos, "_", min(n, 1), "dep", "_", "_", sep="\t", file=file)
            print(file=file)
    official = udeval.evaluate(*(udeval.load_conllu_file(str(path)) for path in (gold, "predicted.conllu")))
    for result in evaluate(gold, "--model default --predictions predicted.conllu")["results"]:
        ours = [result[f"{layer}_f1"] for layer in ("word", "upos", "xpos")]
        assert ours == pytest.approx(
            [100 * official[name].f1 for name in ("Words", "UPOS", "XPOS")], abs=1e-9
        )
