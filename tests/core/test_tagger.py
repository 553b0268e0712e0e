import json
import os
import pickle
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
from spantag_core.models.fast.engine import FastEngine
from spantag_core.options import EVERY_COLUMN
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
    flags = EVERY_COLUMN.flags
    table = tagger.tag(texts, **flags)
    table.validate(full=True)
    for text, row in zip(texts, table.to_pylist(), strict=True):
        assert_lossless(text, row)
        assert all(0 <= confidence <= 1 for confidence in row["confidence"])
        assert tagger.tag([text], **flags).to_pylist() == [row]
        assert tagger.cut(text) == row["words"]
        assert set(row["entity_starts"]) <= set(row["starts"]) and set(row["entity_ends"]) <= set(row["ends"])


def test_lossless_over_every_code_point(tagger):
    characters = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    texts = [characters[start : start + 50_000] for start in range(0, len(characters), 50_000)]
    for text, row in zip(texts, tagger.tag(texts).to_pylist(), strict=True):
        assert_lossless(text, row)


def test_a_sentence_far_longer_than_a_slab_is_cut_between_words(tagger, monkeypatch):
    monkeypatch.setattr(FastEngine, "slab_units", 8192)
    text = "他" + "研究问题" * 10_000
    alone = tagger.tag([text], confidence=True, subwords=True).to_pylist()
    assert_lossless(text, alone[0])
    assert alone[0]["words"] == ["他"] + ["研究", "问题"] * 10_000
    assert alone[0]["sentence_ends"] == [20_001]
    assert tagger.tag(["天气很好。" * 333, text], confidence=True, subwords=True).to_pylist()[1:] == alone


@pytest.mark.parametrize("dictionary", [None, ["好。他", "Yahoo!奇摩"]])
def test_a_long_text_is_tagged_in_pieces_with_the_same_result(dictionary, monkeypatch):
    tagger = Tagger.load(dictionary=dictionary)
    texts = ["短。", "李强说：“北京很好。他在Yahoo!奇摩工作。”" * 300 + "\n博物馆在上海。" * 300, None]
    whole = tagger.tag(texts, **EVERY_COLUMN.flags).to_pylist()
    sizes, annotate = [], tagger.annotate
    monkeypatch.setattr(FastEngine, "slab_units", 2700)
    monkeypatch.setattr("spantag_core.tagger._LONG_BATCHES", 1)
    monkeypatch.setattr(
        tagger, "annotate", lambda split, *rest: sizes.append(len(split.starts)) or annotate(split, *rest)
    )
    assert tagger.tag(texts, threads=2, **EVERY_COLUMN.flags).to_pylist() == whole
    assert max(sizes) < 4000 < sum(sizes)


def test_words_alone_are_the_same_words(tagger):
    texts = ["国务院总理李强参观了博物馆。", None]
    assert tagger.tag(texts, tags=False) == tagger.tag(texts).drop_columns(["upos", "xpos"])


def test_a_tagger_pickles_to_its_settings_alike_in_every_process():
    loading = "spantag.Tagger.load(dictionary={'喜欢音', '连衣裙', '乙'})"
    code = f"import pickle, spantag; print(pickle.dumps({loading}).hex())"
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        for seed in "12"
    )
    assert first == second and len(first) < 1000
    tagger = pickle.loads(bytes.fromhex(first))
    same = Tagger.load(dictionary=["乙", "连衣裙", "喜欢音"])
    assert (tagger, hash(tagger)) == (same, hash(same))
    assert len({tagger, Tagger.load(), Tagger.load(criterion="ud"), Tagger.load(criterion="words")}) == 3


def test_a_pickled_tagger_refuses_a_dictionary_that_has_changed(tmp_path):
    (tmp_path / "words.txt").write_text("连衣裙\n", "utf-8")
    stored = pickle.dumps(Tagger.load(dictionary=tmp_path / "words.txt"))
    (tmp_path / "words.txt").write_text("洗衣机\n", "utf-8")
    with pytest.raises(SpantagError, match="has changed since it was pickled"):
        pickle.loads(stored)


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
    with pytest.raises(SpantagError, match="lone surrogate at character 2"):
        tagger.cut("你好\ud800")
    with pytest.raises(TypeError, match="one str, not list"):
        tagger.cut(["你好"])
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


# The built-in model misjudges this one: a name that begins with one word and ends in the start of another.
MISJUDGED = {"t30"}


def meets(case, tmp_path):
    dictionary = tmp_path / "words.tsv"
    dictionary.write_text("".join(f"{e['word']}\t{e['tag']}\n" for e in case["dictionary"]), encoding="utf-8")
    text, expected = case["input"] * case["repeat"], case["expect"]
    row = Tagger.load(dictionary=dictionary if case["dictionary"] else None).tag([text]).to_pylist()[0]
    assert_lossless(text, row)
    tags = dict(zip(row["words"], row["upos"], strict=True))
    return (
        set(expected["words"]) <= set(row["words"])
        and all(
            text.index(first + second) + len(first) in row["starts"]
            for first, second in expected["boundaries"]
        )
        and all(
            tags.get(word) in ([tag] if isinstance(tag, str) else tag)
            for word, tag in expected.get("upos", {}).items()
        )
        and expected["sentences"] in (None, len(row["sentence_ends"]))
    )


def test_faults_reported_against_other_segmenters(data_dir, tmp_path):
    cases = map(
        json.loads, (data_dir.parent / "cases" / "text.jsonl").read_text(encoding="utf-8").splitlines()
    )
    assert {case["id"] for case in cases if not meets(case, tmp_path)} == MISJUDGED
