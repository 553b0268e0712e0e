import json
import subprocess
import sys
import unicodedata
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spantag_core import SpantagError, Tagger
from spantag_core.corpora import read_corpus
from spantag_core.evaluation import score
from spantag_core.schema import annotation_schema

AWKWARD = st.sampled_from(
    [
        *"我们的国家經濟發展。！？“”《》\"'.,-:/@%aB7 \n\t\0\u200d\u200b\ufe0f\u0301😀🇨𠮷…",
        "http://",
        "www.",
        "北京大学",
    ]
)
TEXTS = st.lists(AWKWARD | st.characters(codec="utf-8"), max_size=40).map("".join)


@pytest.fixture(scope="module")
def tagger():
    return Tagger.load()


def assert_lossless(text, row):
    assert row["words"] == [text[start:end] for start, end in zip(row["starts"], row["ends"], strict=True)]
    assert all(word and word == word.strip() for word in row["words"])
    assert len(row["upos"]) == len(row["xpos"]) == len(row["words"])
    for end, start in zip([0, *row["ends"]], [*row["starts"], len(text)], strict=True):
        assert end <= start
        assert all(c.isspace() or unicodedata.category(c) in ("Cc", "Cf") for c in text[end:start])
    ends = [0, *row["sentence_ends"]]
    assert ends[-1] == len(row["words"])
    assert all(first < second for first, second in pairwise(ends))


def test_a_sentence(tagger):
    table = tagger.tag(["我们喜欢音乐。你呢？"])
    table.validate(full=True)
    assert table.schema == annotation_schema()
    row = table.to_pylist()[0]
    assert row["words"] == ["我们", "喜欢", "音乐", "。", "你", "呢", "？"]
    assert row["upos"][:4] == ["PRON", "VERB", "NOUN", "PUNCT"]
    assert row["xpos"][:4] == ["PRP", "VV", "NN", "."]
    assert row["sentence_ends"] == [4, 7]


def test_both_scripts_give_the_same_annotation(tagger):
    traditional, simplified = (
        tagger.tag(["這個國家的經濟發展很快。", "这个国家的经济发展很快。"]).drop("words").to_pylist()
    )
    assert traditional == simplified


def test_emoji_and_addresses_are_symbols(tagger):
    row = tagger.tag(["请看https://example.com/a，或写信给li@example.com👍"]).to_pylist()[0]
    symbols = [word for word, tag in zip(row["words"], row["upos"], strict=True) if tag == "SYM"]
    assert symbols == ["https://example.com/a", "li@example.com", "👍"]


@settings(max_examples=300)
@given(st.lists(TEXTS, max_size=6))
def test_lossless_and_independent_of_the_batch(tagger, texts):
    table = tagger.tag(texts, confidence=True, subwords=True)
    table.validate(full=True)
    for text, row in zip(texts, table.to_pylist(), strict=True):
        assert_lossless(text, row)
        assert all(0 <= confidence <= 1 for confidence in row["confidence"])
        assert tagger.tag([text], confidence=True, subwords=True).to_pylist() == [row]


def test_lossless_over_every_code_point(tagger):
    characters = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    texts = [characters[start : start + 50_000] for start in range(0, len(characters), 50_000)]
    for text, row in zip(texts, tagger.tag(texts).to_pylist(), strict=True):
        assert_lossless(text, row)


def test_a_sentence_far_longer_than_a_slab_is_cut_between_words(tagger):
    text = "他" + "研究问题" * 10_000
    alone = tagger.tag([text], confidence=True, subwords=True).to_pylist()
    assert_lossless(text, alone[0])
    assert alone[0]["words"] == ["他"] + ["研究", "问题"] * 10_000
    assert alone[0]["sentence_ends"] == [20_001]
    assert tagger.tag(["天气很好。" * 333, text], confidence=True, subwords=True).to_pylist()[1:] == alone


@pytest.mark.parametrize(
    "piece", ["a", "1.", "a-", "a@", "(", "a://", "\u0301", "😀\u200d", "1,", "a.b+", " "]
)
def test_a_long_run_of_one_pattern(tagger, piece):
    text = piece * 30_000
    assert_lossless(text, tagger.tag([text]).to_pylist()[0])


@pytest.mark.parametrize(
    "convert",
    [
        tuple,
        iter,
        lambda texts: pa.array(["x", *texts])[1:],
        lambda texts: pa.array(texts, pa.large_string()),
        lambda texts: pa.array(texts, pa.string_view()),
        lambda texts: pa.array(texts).dictionary_encode(),
        lambda texts: pa.chunked_array([texts[:1], [], texts[1:]], pa.string()),
    ],
)
def test_forms_of_input(tagger, convert):
    texts = ["今天下雨。", None, "", "明天晴"]
    rows = tagger.tag(convert(texts)).to_pylist()
    assert rows == tagger.tag(texts).to_pylist()
    assert [bool(row["words"]) for row in rows] == [True, False, False, True]


def test_no_texts(tagger):
    assert tagger.tag([]) == annotation_schema().empty_table()


def test_bad_input_is_named(tagger):
    with pytest.raises(SpantagError, match="text 1 has a lone surrogate at character 2"):
        tagger.tag(["好", "你好\ud800"])
    with pytest.raises(SpantagError, match="not valid UTF-8"):
        tagger.tag(pa.array([b"\xe4\xbd"]).view(pa.string()))
    with pytest.raises(TypeError, match="in a list"):
        tagger.tag("你好")
    with pytest.raises(TypeError, match="int64"):
        tagger.tag(pa.array([1]))


def test_threads_share_a_tagger(tagger):
    batches = [[f"第{n}届会议在北京举行。" * n] * 50 for n in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(tagger.tag, batches)) == [tagger.tag(batch) for batch in batches]


def test_the_built_in_model_needs_no_heavy_library():
    code = "import sys, spantag_core; spantag_core.Tagger.load().tag(['好']); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"torch", "transformers", "apache_beam", "click"} & set(loaded)


def test_faults_reported_against_other_segmenters(data_dir, tmp_path):
    for line in (data_dir.parent / "cases" / "text.jsonl").read_text(encoding="utf-8").splitlines():
        case = json.loads(line)
        dictionary = tmp_path / "words.tsv"
        dictionary.write_text(
            "".join(f"{e['word']}\t{e['tag']}\n" for e in case["dictionary"]), encoding="utf-8"
        )
        text, expected = case["input"] * case["repeat"], case["expect"]
        row = Tagger.load(dictionary=dictionary if case["dictionary"] else None).tag([text]).to_pylist()[0]
        assert_lossless(text, row)
        assert set(expected["words"]) <= set(row["words"]), case["fault"]
        for before, after in expected["boundaries"]:
            assert text.index(before + after) + len(before) in row["starts"], case["fault"]
        assert expected["sentences"] in (None, len(row["sentence_ends"])), case["fault"]


@pytest.mark.parametrize("treebank", ["ud_gsd", "ud_gsdsimp"])
def test_accuracy_of_the_built_in_model(tagger, data_dir, treebank):
    gold = read_corpus(data_dir / "gold" / treebank / "test.conllu")
    scores = score(gold, tagger.tag(gold["text"]))
    assert scores.word.f1 >= 97.5
    assert scores.upos.f1 >= 94.0
