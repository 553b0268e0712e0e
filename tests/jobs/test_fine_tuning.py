"""Entities, criteria, word lists and doubt in `spantag train`, and what fine-tuning keeps."""

import json
import random
import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from spantag_core import Tagger
from spantag_core.training.doubt import doubtful_sentences
from spantag_jobs import train

RELEASED = Path(__file__).parents[1] / "fixtures" / "training-0.1.0"
SMALL = ["--epochs=10", "--set=batch_units=60", "--set=learning_rate=0.01", "--device=cpu"]
FROM_NOTHING = ["--init=none", "--set=width=32"]
TEXT = "王小明喜欢巧克力。"
TAGS = ["PROPN", "VERB", "NOUN", "PUNCT"]


def sentences(count):
    rng, choices = random.Random(0), ["王小明 李华", "喜欢 买 看见", "巧克力 书 音乐", "。"]
    return [[rng.choice(choice.split()) for choice in choices] for _ in range(count)]


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def entity_gold(path, rows, word, kind):
    def record(words):
        start = len("".join(words[:word]))
        entity = {"start": start, "end": start + len(words[word]), "type": kind}
        return json.dumps({"text": "".join(words), "entities": [entity]})

    return write(path, map(record, rows))


def trained(output, *arguments, recipe="fast"):
    result = CliRunner().invoke(train.main, [recipe, "-o", str(output), *map(str, [*SMALL, *arguments])])
    assert result.exit_code == 0, (result.output, result.exception)
    return result.output


def tagged(model, text=TEXT, criterion=None):
    tagger = Tagger.load(model, "cpu", criterion=criterion)
    row = tagger.tag([text], entities=tagger.marks_entities).to_pylist()[0]
    spans = zip(*(row.get(f"entity_{name}", []) for name in ("starts", "ends", "types")), strict=True)
    return row | {"entities": [(text[start:end], kind) for start, end, kind in spans]}


@pytest.fixture(scope="module")
def gold(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("gold"), sentences(48)
    write(folder / "upos.txt", (" ".join(map("/".join, zip(row, TAGS, strict=True))) for row in rows))
    write(folder / "own.txt", (" ".join(map("/".join, zip(row, "rvnw", strict=True))) for row in rows))
    write(folder / "fine.txt", (" ".join([row[0][0], row[0][1:], *row[1:]]) for row in rows))
    entity_gold(folder / "people.jsonl", rows, 0, "PER")
    return folder


@pytest.fixture(scope="module")
def start(gold):
    corpora = [f"whole={gold}/upos.txt", f"fine={gold}/fine.txt", gold / "people.jsonl"]
    trained(gold / "model", "--train", *corpora, "--dev", *corpora, *FROM_NOTHING)
    return gold / "model"


def test_an_untagged_criterion_neither_borrows_nor_erases_tags(start):
    whole, fine = tagged(start), tagged(start, criterion="fine")
    assert (whole["words"][0], whole["upos"]) == ("王小明", TAGS)
    assert (fine["words"][:2], fine["upos"]) == (["王", "小明"], None)


def test_entities_are_learnt_from_a_file_of_their_own_and_span_several_words(start):
    assert tagged(start)["entities"] == tagged(start, criterion="fine")["entities"] == [("王小明", "PER")]
    assert "Entity F1" in (start / "README.md").read_text("utf-8")


def test_a_transformer_learns_entities(gold, tiny_bert, tmp_path):
    corpora = ["--train", gold / "upos.txt", gold / "people.jsonl"]
    trained(
        tmp_path,
        *corpora,
        "--encoder",
        tiny_bert,
        "--set=head_width=16",
        "--set=learning_rate=3e-3",
        recipe="bert",
    )
    assert tagged(tmp_path)["entities"] == [("王小明", "PER")]


@pytest.mark.parametrize("in_one_file", [False, True])
def test_entities_on_other_sentences_teach_no_words(gold, tmp_path, in_one_file):
    people = entity_gold(tmp_path / "people.jsonl", [row[:3] for row in sentences(96)], 0, "PER")
    corpora = [gold / "fine.txt", people]
    if in_one_file:
        lines, records = (path.read_text("utf-8").splitlines() for path in corpora)
        corpora = [write(people, [*records, *(json.dumps({"words": line.split()}) for line in lines)])]
    trained(tmp_path / "model", "--train", *corpora, *FROM_NOTHING)
    assert tagged(tmp_path / "model", TEXT[:-1])["words"] == ["王", "小明", "喜欢", "巧克力"]


def test_tags_do_not_leak_between_criteria(gold, tmp_path):
    trained(tmp_path, "--train", f"a={gold}/upos.txt", f"b={gold}/own.txt", *FROM_NOTHING)
    first, second = (tagged(tmp_path, f"{TEXT}龘靐abc", name) for name in "ab")
    assert (first["upos"][:4], first["xpos"]) == (TAGS, None)
    assert (second["upos"], second["xpos"][:4]) == (None, list("rvnw"))
    assert len(Tagger.load(tmp_path).config.temperatures) == 2


def test_untagged_gold_keeps_the_tags_the_entities_and_the_other_criterion(start, tmp_path):
    joined = write(
        tmp_path / "joined.txt", (" ".join([row[0], row[1] + row[2], row[3]]) for row in sentences(48))
    )
    trained(tmp_path / "model", "--init", start, "--train", joined)
    row = tagged(tmp_path / "model")
    assert row["words"] == ["王小明", "喜欢巧克力", "。"]
    assert (row["upos"][0], row["entities"]) == ("PROPN", [("王小明", "PER")])
    assert tagged(tmp_path / "model", criterion="fine")["words"] == ["王", "小明", "喜欢", "巧克力", "。"]


def test_tags_of_ones_own_keep_upos(start, gold, tmp_path):
    trained(tmp_path, "--init", start, "--train", gold / "own.txt")
    row = tagged(tmp_path)
    assert (row["upos"], row["xpos"]) == (TAGS, list("rvnw"))


def test_entities_of_a_new_type_keep_the_old_ones(start, tmp_path):
    things = entity_gold(tmp_path / "things.jsonl", sentences(48), 2, "THING")
    trained(tmp_path / "model", "--init", start, "--train", things)
    row = tagged(tmp_path / "model")
    assert (row["upos"], row["entities"]) == (TAGS, [("王小明", "PER"), ("巧克力", "THING")])


def test_a_named_standard_on_the_built_in_model_becomes_the_default(gold, tmp_path):
    trained(tmp_path, "--train", f"fine={gold}/fine.txt", "--epochs=3", "--set=batch_units=200")
    assert Tagger.load(tmp_path).config.criteria == ("fine", *Tagger.load().config.criteria)


def test_a_listed_word_that_training_never_saw_is_a_word(tmp_path):
    rng, characters = random.Random(0), [chr(code) for code in range(0x5E00, 0x5E40) if code % 2]
    listed = sorted({"".join(rng.choices(characters, k=3)) for _ in range(2000)})
    rng.shuffle(listed)

    def row(word):
        return [
            *rng.choices(characters, k=rng.randint(1, 4)),
            word,
            *rng.choices(characters, k=rng.randint(1, 4)),
        ]

    corpus = write(tmp_path / "gold.txt", (" ".join(row(word)) for word in listed[:1500]))
    options = ["--train", corpus, *FROM_NOTHING, "--epochs=4", "--set=batch_units=300"]
    trained(tmp_path / "with", *options, "--word-lists", write(tmp_path / "terms.txt", listed))
    trained(tmp_path / "without", *options)
    # Fine-tuning, without the list, keeps what it taught.
    trained(
        tmp_path / "tuned",
        "--init",
        tmp_path / "with",
        "--train",
        corpus,
        "--epochs=1",
        "--set=learning_rate=1e-3",
    )
    unseen = [(word, "".join(row(word))) for word in listed[1500:1700]]
    found = {
        name: sum(word in tagger.cut(text) for word, text in unseen)
        for name in ("with", "without", "tuned")
        for tagger in [Tagger.load(tmp_path / name)]
    }
    assert min(found["with"], found["tuned"]) > 160 > 100 > found["without"], found


def test_doubtful_sentences_are_distinct_and_those_of_least_confidence(start):
    odd = "龘靐齉爨麤鱻。"
    chosen = doubtful_sentences(pa.array([TEXT * 5 + odd, None, odd + TEXT * 5]), Tagger.load(start), 0.05)
    assert chosen.to_pylist() == [odd]


def test_the_teacher_labels_only_the_doubtful_share_with_its_entities(start, gold, tmp_path):
    raw = write(tmp_path / "raw.txt", sorted({"".join(row) for row in sentences(200)}))
    options = ["--teacher", start, "--unlabelled", raw, "--doubtful=0.5", "--dev", gold / "upos.txt"]
    trained(tmp_path / "model", *options, *FROM_NOTHING)
    labels = pq.read_table(next((tmp_path / "model").glob("_labelled-*")))
    assert 7 <= len(labels) <= 11  # of 18
    assert Tagger.load(tmp_path / "model").config.entity_types == ("PER",)


def test_the_teacher_labels_under_the_criterion_of_the_gold(start, gold, tmp_path):
    options = ["--teacher", start, "--unlabelled", write(tmp_path / "raw.txt", [TEXT]), "--epochs=1"]
    trained(tmp_path / "model", "--train", f"fine={gold}/fine.txt", *options, *FROM_NOTHING)
    labels = pq.read_table(next((tmp_path / "model").glob("_labelled-*")))
    assert labels["words"][0].as_py()[:2] == ["王", "小明"]


@pytest.mark.parametrize("name", ["fast", "bert"])
def test_a_model_of_release_0_1_gives_what_it_gave(name):
    expected = json.loads((RELEASED / "expected.json").read_text("utf-8"))[name]
    for criterion, rows in expected.items():
        tagger = Tagger.load(RELEASED / name, "cpu", criterion=criterion or None)
        for row, found in zip(
            rows, tagger.tag([row["text"] for row in rows], confidence=True).to_pylist(), strict=True
        ):
            assert (found["words"], found["upos"], found["xpos"]) == (row["words"], row["upos"], row["xpos"])
            assert found["confidence"] == pytest.approx(row["confidence"], abs=0.01)


def test_a_model_of_release_0_1_can_be_fine_tuned(gold, tmp_path):
    trained(tmp_path, "--init", RELEASED / "fast", "--train", f"fine={gold}/fine.txt")
    assert tagged(tmp_path, criterion="fine")["words"][:2] == ["王", "小明"]
    assert tagged(tmp_path)["upos"] == TAGS


def test_a_run_that_release_0_1_left_unfinished_goes_on(tmp_path):
    shutil.copytree(RELEASED / "unfinished", tmp_path / "model")
    options = ["--train", RELEASED / "upos.txt", *FROM_NOTHING, "--set=unit_blocks=1", "--set=word_blocks=1"]
    assert "going on from the checkpoint" in trained(tmp_path / "model", *options, "--epochs=30")
    assert tagged(tmp_path / "model")["upos"] == TAGS
