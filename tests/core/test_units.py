from itertools import pairwise

import pyarrow as pa
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from spantag_core.text.folding import fold
from spantag_core.text.units import split_units


def units_of(text):
    split = split_units(pa.array([text]))
    return [text[start:end] for start, end in zip(split.starts, split.ends, strict=True)]


def sentences_of(text):
    split = split_units(pa.array([text]))
    offsets = split.units.sentence_offsets()
    return [text[split.starts[first] : split.ends[end - 1]] for first, end in pairwise(offsets)]


@pytest.mark.parametrize(
    "whole",
    [
        *["47", "2.5", "1,234,567.89", "6.8%", "３．５％", "12:30:05", "3/4", "2024-01-15", "010-88886666"],
        *["138-0000-1111", "192.168.0.1", "v1.2.3", "XK-420", "5G", "COVID-19", "snake_case", "C++", "C#"],
        *[
            "AT&T",
            "don't",
            "Node.js",
            "Ｗｉｎ１０",
            "café",
            "cafe\u0301",
            "добрый",
            "ありがとう",
            "안녕하세요",
        ],
        *["https://example.com/a_(b)?x=1&y=%E4#z", "www.example.cn", "example.org/a/b", "ftp://example.com"],
        *[
            "first.last+tag@mail.example.com",
            "👩\u200d👩\u200d👧",
            "👍🏾",
            "1\ufe0f\u20e3",
            "🇨🇳",
            "……",
            "——",
            "...",
        ],
        *["🏴\U000e0067\U000e0062\U000e0065\U000e006e\U000e0067\U000e007f", "辻\U000e0100", "𠮷"],
    ],
)
def test_is_one_unit(whole):
    assert units_of(f"见{whole}了") == ["见", whole, "了"]


@pytest.mark.parametrize(
    "pieces",
    [
        "1 , 2 , 3",
        "100 ， 200",
        "1990 - 1995",
        "1 . Python",
        "( https://example.com/a ) .",
        "https://example.com/a ， 好",
        "🇨🇳 🇯🇵",
        "1\ufe0f\u20e3 2\ufe0f\u20e3",
        "@ name",
        "a @ b",
    ],
)
def test_is_several_units(pieces):
    assert units_of(pieces.replace(" ", "")) == pieces.split()


@pytest.mark.parametrize(
    "sentences",
    [
        ["他说：“好。”", "大家笑了。"],
        ['他说"好。"', '"走吧。"'],
        ["真的吗？！", "真的。"],
        ["“加油！”的喊声很响。"],
        ["《你好！世界》很好看。", "是吗？"],
        ["他（真的？）来了。"],
        ["苹果……等水果。"],
        ["版本是3.5。", "1. 安装"],
        ["Dr. Li and J. Smith have arrived.", "They left."],
    ],
)
def test_sentences(sentences):
    separator = " " if sentences[0].isascii() else ""
    assert sentences_of(separator.join(sentences)) == sentences


def test_a_line_break_ends_a_sentence():
    assert sentences_of("标题\r\n\r\n正文") == ["标题", "正文"]


@given(
    st.lists(
        st.sampled_from(["好", "a", "7", "\u0301", "\ufe0f", "😀", "🏽", "🇨", "。", "각", "ᄀ", "ᅡ", "ำ", "ก"])
    )
)
def test_units_never_cut_a_grapheme_cluster(characters):
    text = "".join(characters)
    cluster_starts = {match.start() for match in regex.finditer(r"\X", text)}
    assert set(split_units(pa.array([text])).starts.tolist()) <= cluster_starts


def test_folding():
    assert fold(pa.array(["ＡＢＣ１，臺灣「後」", None, ""])).to_pylist() == ["abc1,台湾“后”", None, ""]


def test_folding_keeps_length_and_is_idempotent_over_all_of_unicode():
    text = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    folded = fold(pa.array([text]))
    assert len(folded[0].as_py()) == len(text)
    assert fold(folded) == folded
