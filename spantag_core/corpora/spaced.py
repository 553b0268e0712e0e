"""A sentence a line, as `word word` or as `word/TAG word/TAG`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora.table import as_universal, corpus_table, row_offsets
from spantag_core.errors import SpantagError

# Beside the slash: the Chinese Treebank's underscore, Stanford's hash and Moses's bar.
_TAG_SEPARATORS = "/_#|"
_SAMPLE_WORDS = 2000
_LABELLED_WORD = r"^\s*(\d+\t)?[^\x00-\x7f]+([ \t]+[!-~]+)*[ \t]+[A-Za-z_][!-~]*\s*$"


def parse_spaced(lines: pa.Array, name: str) -> tuple[pa.Table, NDArray[np.integer]]:
    """The corpus, and the line number of each row. Blank lines are skipped."""
    _refuse_columns(lines, name)
    split = pc.utf8_split_whitespace(_without_compound_brackets(lines))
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
    if (universal := as_universal(tags)).null_count <= 0.1 * len(tags):
        return corpus_table(words, offsets, upos=pc.coalesce(universal, tags)), numbers[offsets[:-1]]
    return corpus_table(words, offsets, xpos=tags), numbers[offsets[:-1]]


def _without_compound_brackets(lines: pa.Array) -> pa.Array:
    """The People's Daily corpus marks compounds as `[中央/n 电台/n]nt`."""
    if not pc.match_substring(lines, "]").true_count:
        return lines
    return pc.replace_substring_regex(lines, r"\[((?:[^\s\[\]/]+/\w+\s*)+)\]/?[a-z]+", r"\1")


def _refuse_columns(lines: pa.Array, name: str) -> None:
    """Read as words, a file with a label beside each word or character would score as nonsense."""
    head = lines[:_SAMPLE_WORDS]
    labelled = pc.match_substring_regex(head, _LABELLED_WORD)
    if labelled.true_count > max(4, 2 / 3 * pc.match_substring_regex(head, r"\S").true_count):
        line = pc.index(labelled, True).as_py()
        raise SpantagError(
            f"{name}, line {line + 1}: this looks like one word or character a line with labels beside it; "
            "expected CoNLL-U, or a sentence a line as space-separated words or word/TAG"
        )


def _tag_separator(tokens: pa.Array) -> str | None:
    """The separator that most words carry, if any does: `km/h` and `1/2` are words too."""
    sample = tokens.take(np.arange(0, len(tokens), len(tokens) // _SAMPLE_WORDS + 1))
    for separator in _TAG_SEPARATORS:
        ascii_tag = f".[{separator}][!-.:-~][!-.0-~]*$"
        chinese_tag = rf"^[^{separator}]+[{separator}]\p{{Han}}{{1,6}}$"
        tagged = pc.match_substring_regex(sample, f"{ascii_tag}|{chinese_tag}")
        # A file that is tagged only in part must be refused, not read as words with slashes in them.
        chinese = pc.match_substring_regex(sample, rf"\p{{Han}}[{separator}][A-Za-z]+$").true_count
        if 2 * tagged.true_count > len(sample) or 0 < chinese >= min(
            len(sample) / 2, max(5, len(sample) / 5)
        ):
            return separator
    return None
