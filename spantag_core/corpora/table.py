"""The corpus table, and the raw text that a list of words stands for."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.errors import SpantagError
from spantag_core.schema import ENTITY_FIELDS, OFFSETS, TAGS
from spantag_core.tag_set import UNIVERSAL_TAGS

CORPUS_SCHEMA = pa.schema(
    [
        ("text", pa.string()),
        ("starts", OFFSETS),
        ("ends", OFFSETS),
        ("upos", TAGS),
        ("xpos", TAGS),
        *ENTITY_FIELDS,
    ]
)
ENTITY_COLUMNS = tuple(name for name, _ in ENTITY_FIELDS)
MAX_TEXT_BYTES = 2_000_000_000  # an Arrow string array has 32-bit offsets

_LETTER = r"[^\P{L}\p{Han}]|[\x{300}-\x{36f}]"  # with the accents of decomposed text
_DIGIT = r"\p{Nd}"


def spaces_between_runs(words: pa.Array) -> NDArray[np.bool_]:
    """True for each word that would fuse with the next: a letter meets a letter, or a digit a digit.

    Real text has a space there and no system could find the boundary without one. A space
    anywhere else would give a gold boundary away.
    """
    first = pc.utf8_slice_codeunits(words, 0, 1)
    last = pc.utf8_slice_codeunits(words, -1)
    spaced = np.zeros(len(words), bool)
    for pattern in (_LETTER, _DIGIT):
        spaced[:-1] |= matches(last, pattern)[:-1] & matches(first, pattern)[1:]
    return spaced


def matches(strings: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Quick where few strings are distinct."""
    coded = strings.dictionary_encode()
    distinct = pc.match_substring_regex(coded.dictionary, pattern)
    return distinct.to_numpy(zero_copy_only=False)[coded.indices.to_numpy()]


def corpus_table(
    words: pa.Array,
    offsets: NDArray[np.integer],
    *,
    spaced: NDArray[np.bool_] | None = None,
    upos: pa.Array | None = None,
    xpos: pa.Array | None = None,
) -> pa.Table:
    """A row for each `words[offsets[i]:offsets[i + 1]]`. `spaced` is True where a space follows a word."""
    offsets = offsets.astype(np.int32)
    counts = np.diff(offsets)
    spaced = spaces_between_runs(words) if spaced is None else spaced.copy()
    spaced[offsets[1:][counts > 0] - 1] = False

    lengths = pc.utf8_length(words).to_numpy()
    positions = np.concatenate([[0], np.cumsum(lengths + spaced)])
    starts = (positions[:-1] - np.repeat(positions[offsets[:-1]], counts)).astype(np.int32)
    pieces = pc.binary_join_element_wise(words, pc.if_else(pa.array(spaced), " ", ""), "")
    columns = [
        pc.binary_join(pa.ListArray.from_arrays(offsets, pieces), ""),
        pa.ListArray.from_arrays(offsets, starts),
        pa.ListArray.from_arrays(offsets, starts + lengths),
        _tag_lists(upos, offsets),
        _tag_lists(xpos, offsets),
        *(pa.nulls(len(counts), kind) for _, kind in ENTITY_FIELDS),
    ]
    return pa.Table.from_arrays(columns, schema=CORPUS_SCHEMA)


def check_spans(table: pa.Table, place: Callable[[int], str]) -> None:
    """Words, and entities, must lie in order inside their text. `place` names a row in messages."""
    text_lengths = pc.utf8_length(table["text"]).to_numpy()
    for kind, columns in (
        ("word", ("starts", "ends", "upos", "xpos", "confidence")),
        ("entity", ENTITY_COLUMNS),
    ):
        counts = pc.list_value_length(table[columns[0]]).fill_null(0)
        for column in (column for column in columns[1:] if column in table.column_names):
            lengths = pc.list_value_length(table[column])
            unequal = pc.not_equal(
                lengths if column in columns[2:] and kind == "word" else lengths.fill_null(0), counts
            )
            if (row := pc.index(unequal, True).as_py()) >= 0:
                raise SpantagError(f"{place(row)}: {column} and {columns[0]} differ in length")

        starts, ends = (pc.list_flatten(table[column]).fill_null(-1).to_numpy() for column in columns[:2])
        rows = np.repeat(np.arange(len(table), dtype=np.int32), counts.to_numpy())
        bad = (starts < 0) | (ends <= starts) | (ends > text_lengths[rows])
        bad[1:] |= (starts[1:] < ends[:-1]) & (rows[1:] == rows[:-1])
        if bad.any():
            span = bad.argmax()
            raise SpantagError(
                f"{place(rows[span])}: the {kind} at {starts[span]}:{ends[span]} is empty, "
                "overlaps the one before or lies outside the text"
            )


def _tag_lists(tags: pa.Array | None, offsets: NDArray[np.int32]) -> pa.Array:
    """A row in which no word has a tag is null."""
    if tags is None:
        return pa.nulls(len(offsets) - 1, TAGS)
    tagged = np.concatenate([[0], np.cumsum(tags.is_valid().to_numpy(zero_copy_only=False))])
    untagged = np.diff(tagged[offsets]) == 0
    counts = np.diff(offsets)
    kept = tags.filter(np.repeat(~untagged, counts)).dictionary_encode()
    kept_offsets = np.concatenate([[0], np.cumsum(counts * ~untagged)]).astype(np.int32)
    return pa.ListArray.from_arrays(kept_offsets, kept, mask=pa.array(untagged))


def as_universal(tags: pa.Array) -> pa.Array:
    """Each universal tag in its own spelling (`noun` is NOUN), and null for any other."""
    coded = tags.dictionary_encode()
    spelled = pc.utf8_rtrim(pc.utf8_upper(pc.utf8_normalize(coded.dictionary, "NFKC")), ".")
    known = pc.is_in(spelled, pa.array(sorted(UNIVERSAL_TAGS)))
    return pc.if_else(known, spelled, None).take(coded.indices)


def row_offsets(rows: NDArray[np.integer]) -> NDArray[np.int64]:
    """Where each run of equal numbers starts, and where the last one ends."""
    return np.append(np.flatnonzero(np.diff(rows, prepend=-1)), len(rows))
