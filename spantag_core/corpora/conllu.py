"""CoNLL-U (universaldependencies.org/format.html): FORM, UPOS, XPOS, `SpaceAfter` and `NER`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora.table import ENTITY_COLUMNS, as_universal, corpus_table, matches, row_offsets
from spantag_core.errors import SpantagError

_USED = {"ID": 0, "FORM": 1, "UPOS": 3, "XPOS": 4, "MISC": 9}
_FIELDS = 10
_HEAD_LINES = 10_000
_LINES_AT_ONCE = 1 << 14
_ENTITY_LABEL = r"(?i)(?:^|\|)(?:NER?|name)=(?P<label>[^|]*)"  # ours and Stanza's, spaCy's, and NorNE's


def looks_like_conllu(lines: pa.Array) -> bool:
    """True if the first line that is no comment is a numbered row of fields."""
    first = pc.index(pc.match_substring_regex(lines[:_HEAD_LINES], r"^\s*[^#\s]"), True).as_py()
    if first < 0:
        return False
    line = lines[first].as_py()
    fields = line.split() or [""]
    return fields[0].split("-")[0] == "1" and (line.count("\t") == _FIELDS - 1 or fields.count("_") > 1)


def parse_conllu(lines: pa.Array, name: str) -> tuple[pa.Table, NDArray[np.integer]]:
    """The corpus, and the line number of each sentence's first word."""
    # The fields that nobody needs are most of a file, so they are dropped piece by piece.
    rows = pa.concat_batches(
        [_rows(lines, first, name) for first in range(0, len(lines) or 1, _LINES_AT_ONCE)]
    )
    numbers, (ids, forms, upos, xpos, misc) = rows["line"].to_numpy(), rows.columns[1:]
    sentences = np.cumsum(_is_blank(lines), dtype=np.int64)[numbers - 1]

    def refuse(bad: NDArray[np.bool_], cause: str) -> None:
        if bad.any():
            raise SpantagError(f"{name}, line {numbers[bad.argmax()]}: {cause}")

    refuse(~matches(ids, r"^\d{1,9}([-.]\d{1,9})?$"), "ID is not a number")
    refuse(_flags(pc.equal(forms, "")), "FORM is empty")

    is_word = _flags(pc.ascii_is_decimal(ids))
    offsets = row_offsets(sentences[is_word])
    misnumbered = np.zeros_like(is_word)
    misnumbered[is_word] = ids.filter(is_word).cast(pa.int64()).to_numpy() != (
        np.arange(is_word.sum()) - np.repeat(offsets[:-1], np.diff(offsets)) + 1
    )
    refuse(misnumbered, "IDs must count 1, 2, 3, ..., with a blank line between sentences and none inside")

    spaced = ~matches(misc, r"(?i)(^|\|)SpaceAfter=No($|\|)")
    # Without one SpaceAfter=No the file says nothing of spacing, and a space after every word
    # would give the gold boundaries away.
    knows_spacing = not spaced.all()
    for token in np.flatnonzero(_flags(pc.match_substring(ids, "-"))):
        first, last = map(int, ids[token].as_py().split("-"))
        parts = slice(token + 1, token + 2 + last - first)
        if "".join(forms[parts].to_pylist()) != forms[token].as_py():
            raise SpantagError(
                f"{name}, line {numbers[token]}: the words of a multiword token must spell it, "
                "since every word is a slice of the text"
            )
        spaced[parts] = False
        spaced[parts.stop - 1] = spaced[token]

    table = corpus_table(
        forms.filter(is_word),
        offsets,
        spaced=spaced[is_word] if knows_spacing else None,
        upos=_tags(pc.coalesce(as_universal(upos), upos).filter(is_word)),
        xpos=_tags(xpos.filter(is_word)),
    )
    numbers = numbers[is_word]
    return _with_entities(table, misc.filter(is_word), offsets, refuse), numbers[offsets[:-1]]


def _is_blank(lines: pa.Array) -> NDArray[np.bool_]:
    return _flags(pc.or_(pc.equal(lines, ""), pc.utf8_is_space(lines)))


def _rows(lines: pa.Array, first: int, name: str) -> pa.RecordBatch:
    """The number and the fields in `_USED` of each line that is neither blank nor a comment."""
    lines = pc.utf8_trim_whitespace(lines[first : first + _LINES_AT_ONCE])
    kept = np.flatnonzero(~_is_blank(lines) & ~_flags(pc.starts_with(lines, "#")))
    fields, numbers = pc.split_pattern(lines.take(kept), "\t"), first + kept + 1
    if (bad := fields.value_lengths().to_numpy() != _FIELDS).any():
        raise SpantagError(
            f"{name}, line {numbers[bad.argmax()]}: a CoNLL-U word has 10 fields parted by tabs"
        )
    starts = fields.offsets.to_numpy()[:-1]
    used = {field: pc.utf8_trim_whitespace(fields.values.take(starts + at)) for field, at in _USED.items()}
    return pa.record_batch({"line": numbers, **used})


def _with_entities(
    table: pa.Table,
    misc: pa.Array,
    offsets: NDArray[np.integer],
    refuse: Callable[[NDArray[np.bool_], str], None],
) -> pa.Table:
    """BIO or BIOES labels. A sentence with none is not annotated, unless the file never writes `O`."""
    coded = misc.dictionary_encode()
    labels = pc.utf8_upper(pc.struct_field(pc.extract_regex(coded.dictionary, _ENTITY_LABEL), "label"))
    if labels.null_count == len(labels):
        return table
    labels = labels.take(coded.indices)
    annotated = np.add.reduceat(_flags(labels.is_valid()), offsets[:-1]) > 0
    annotated |= not pc.equal(labels, "O").true_count
    labels = labels.fill_null("O")
    refuse(~matches(labels, r"^(O|[BIESLU][-_].+)$"), "an entity label is B-TYPE, I-TYPE or O")

    types = pc.utf8_slice_codeunits(labels, 2).dictionary_encode()
    inside = ~matches(labels, "^O")
    continues = matches(labels, "^[IEL]") & np.roll(matches(labels, "^[BI]"), 1)
    continues &= np.diff(types.indices.to_numpy(), prepend=-1) == 0
    continues[offsets[:-1]] = False
    firsts, lasts = np.flatnonzero(inside & ~continues), np.flatnonzero(inside & ~np.roll(continues, -1))
    starts, ends = (pc.list_flatten(table[column]).to_numpy() for column in ("starts", "ends"))
    values = starts[firsts], ends[lasts], types.take(firsts).cast(pa.string()).dictionary_encode()
    bounds = np.searchsorted(firsts, offsets).astype(np.int32)
    for column, flat in zip(ENTITY_COLUMNS, values, strict=True):
        lists = pa.ListArray.from_arrays(bounds, flat, mask=pa.array(~annotated))
        table = table.set_column(table.column_names.index(column), column, lists)
    return table


def _flags(values: pa.BooleanArray) -> NDArray[np.bool_]:
    return values.to_numpy(zero_copy_only=False)


def _tags(field: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(field, pa.array(["_", ""])), None, field)
