"""A sentence a line, as `word word` or as `word/TAG word/TAG`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora.table import corpus_table, row_offsets
from spantag_core.errors import SpantagError

UPOS_TAGS = "ADJ ADP ADV AUX CCONJ DET INTJ NOUN NUM PART PRON PROPN PUNCT SCONJ SYM VERB X"
# Beside the slash: the Chinese Treebank's underscore, Stanford's hash and Moses's bar.
_TAG_SEPARATORS = "/_#|"
_SAMPLE_WORDS = 2000


def parse_spaced(lines: pa.Array, name: str) -> tuple[pa.Table, NDArray[np.integer]]:
    """The corpus, and the line number of each row. Blank lines are skipped."""
    split = pc.utf8_split_whitespace(lines)
    filled = pc.not_equal(split.flatten(), "")
    tokens = split.flatten().filter(filled)
    numbers = split.value_parent_indices().filter(filled).to_numpy() + 1
    offsets = row_offsets(numbers)

    separator = _tag_separator(tokens)
    if separator is None:
        return corpus_table(tokens, offsets), numbers[offsets[:-1]]

    distinct = tokens.dictionary_encode()
    pattern = f"^(?P<word>.+)[{separator}](?P<tag>[^{separator}]+|[{separator}])$"
    parts = pc.extract_regex(distinct.dictionary, pattern).take(distinct.indices)
    if parts.null_count:
        bad = pc.index(parts.is_null(), True).as_py()
        raise SpantagError(
            f"{name}, line {numbers[bad]}: expected word{separator}TAG, as elsewhere in the file, "
            f"but found {tokens[bad].as_py()[:40]!r}"
        )
    words, tags = parts.field("word"), parts.field("tag")
    if set(tags.unique().to_pylist()) <= set(UPOS_TAGS.split()):
        return corpus_table(words, offsets, upos=tags), numbers[offsets[:-1]]
    return corpus_table(words, offsets, xpos=tags), numbers[offsets[:-1]]


def _tag_separator(tokens: pa.Array) -> str | None:
    """The separator that most words carry, if any does: `km/h` and `1/2` are words too."""
    sample = tokens.take(np.arange(0, len(tokens), len(tokens) // _SAMPLE_WORDS + 1))
    for separator in _TAG_SEPARATORS:
        tagged = pc.match_substring_regex(sample, f".[{separator}][!-.:-~][!-.0-~]*$")
        if 2 * tagged.true_count > len(sample):
            return separator
    return None
