from functools import partial
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spantag_core import Tagger
from spantag_pipelines import long_texts

FRAGMENTS = [
    "\n",
    "\n",
    "\r\n",
    "今天天气",
    "中华人民共和国",
    "。",
    "好。他",
    "＂",
    "\u2028",
    '"',
    "《",
    "！",
    "”",
    "的",
    " ",
    "𠮷",
    "\u0301",
    "3.5",
    "a.org/b",
]


@pytest.fixture(scope="module")
def tag():
    return partial(Tagger.load().tag, confidence=True, subwords=True)


@given(
    st.lists(
        st.none() | st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join), min_size=1, max_size=4
    )
)
def test_pieces_give_the_result_of_the_whole(tag, texts):
    array = pa.array(texts, pa.string())
    with patch.multiple(long_texts, LONG_BYTES=20, PIECE_BYTES=12):
        assert long_texts.tag_texts(tag, array, 2, has_dictionary=False).to_pylist() == tag(array).to_pylist()


@pytest.mark.parametrize(
    ("has_dictionary", "expected"),
    [(False, ["一二。", '他说"好。走"。', "完"]), (True, ['一二。他说"好。走"。完'])],
)
def test_a_long_line_is_cut_at_full_stops_outside_quotations(tag, has_dictionary, expected):
    pieces = []

    def record(texts):
        pieces.extend(texts.to_pylist())
        return tag(texts)

    with patch.multiple(long_texts, LONG_BYTES=4, PIECE_BYTES=4):
        long_texts.tag_texts(record, pa.array(["".join(expected)]), 1, has_dictionary)
    assert pieces == expected
