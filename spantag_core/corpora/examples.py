"""Annotated sentences as flat arrays, with words counted in units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora.labels import NO_LABEL, label_indices
from spantag_core.corpora.table import MAX_TEXT_BYTES
from spantag_core.decoding import entities as tags
from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.errors import SpantagError
from spantag_core.jit import kernel
from spantag_core.tag_set import Label
from spantag_core.text.links import BOUND, CUT, FREE, JOIN
from spantag_core.text.units import SplitText, Units, split_units


@dataclass(frozen=True)
class Examples:
    """`bounds` is always a partition that the lattice can produce under `units.links`.

    To that end, gold words that share a unit are merged and have no label; a gold word is cut where
    the text forces a boundary, as at a space, and its pieces keep the label; and a word of more than
    `MAX_SPAN_LENGTH` units is tied together with JOIN links.
    """

    units: Units
    bounds: NDArray[np.int32]  # [n_words + 1] into the units
    labels: NDArray[np.int32]  # [n_words] see `label_indices`
    entities: NDArray[np.int32]  # [n_words] see `decoding.entities`; NO_LABEL where they are not annotated
    criteria: NDArray[np.int32]  # [n_sentences] into the model's criteria
    sources: NDArray[np.int32]  # [n_sentences] which of the tables
    origins: NDArray[np.int32]  # [n_sentences] each sentence's number before any `take`

    @classmethod
    def from_tables(
        cls,
        tables: Sequence[pa.Table],
        labels: Sequence[Label] = (),
        criteria: Sequence[int] | None = None,
        criterion_labels: Sequence[Sequence[int]] = (),
        entity_types: Sequence[str] = (),
    ) -> "Examples":
        """From corpus tables, each with its criterion. Rows are cut into sentences as in tagging."""
        criteria = criteria or [0] * len(tables)
        corpus = pa.concat_tables(table.select(["text", "starts", "ends"]) for table in tables)
        split, bounds, words = align_words(corpus)
        word_labels = [
            label_indices(table, labels, criterion_labels[criterion] if criterion_labels else None)
            for table, criterion in zip(tables, criteria, strict=True)
        ]
        table_rows = _offsets(np.array([len(table) for table in tables]))
        entities = np.full(len(words), NO_LABEL, np.int32)
        for table, first in zip(tables, table_rows, strict=False):
            if entity_types and "entity_starts" in table.column_names:
                _tag_entities(split, bounds, table, first, entity_types, entities)
        table_ends = split.document_offsets[table_rows[1:]]
        sources = np.searchsorted(table_ends, split.units.sentence_offsets()[:-1], "right").astype(np.int32)
        return cls(
            units=split.units,
            bounds=bounds,
            labels=np.concatenate([*word_labels, [NO_LABEL]], dtype=np.int32)[words],
            entities=entities,
            criteria=np.array(criteria, np.int32)[sources],
            sources=sources,
            origins=np.arange(len(sources), dtype=np.int32),
        )

    @property
    def n_units(self) -> int:
        return len(self.units.keys)

    @property
    def n_sentences(self) -> int:
        return len(self.origins)

    @cached_property
    def unit_offsets(self) -> NDArray[np.int32]:
        """[n_sentences + 1] each sentence's first unit."""
        return self.units.sentence_offsets()

    @cached_property
    def word_offsets(self) -> NDArray[np.int32]:
        """[n_sentences + 1] each sentence's first word."""
        return np.searchsorted(self.bounds, self.unit_offsets).astype(np.int32)

    @property
    def word_criteria(self) -> NDArray[np.int32]:
        return self.criteria.repeat(np.diff(self.word_offsets))

    def take(self, sentences: NDArray[np.integer], shortened: NDArray[np.bool_] | int = 0) -> "Examples":
        """These sentences, in order; one may come several times. The `shortened` lose their last word."""
        firsts, ends = self.word_offsets[sentences], self.word_offsets[sentences + 1] - shortened
        words = ranges(firsts, ends)
        return Examples(
            units=self.units.take(ranges(self.bounds[firsts], self.bounds[ends])),
            bounds=_offsets(self.bounds[words + 1] - self.bounds[words]),
            labels=self.labels[words],
            entities=self.entities[words],
            criteria=self.criteria[sentences],
            sources=self.sources[sentences],
            origins=self.origins[sentences],
        )

    def with_words(self, bounds: NDArray[np.int32]) -> "Examples":
        """The same text cut another way, without labels."""
        nothing = np.full(len(bounds) - 1, NO_LABEL, np.int32)
        return replace(self, bounds=bounds, labels=nothing, entities=nothing)

    def span_targets(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """`gold` and `possible`, each [n_units, MAX_SPAN_LENGTH] by last unit and length - 1.

        `gold` is True along the gold path through the lattice, which crosses a tied word unit by unit.
        `possible` is True for the spans that the links allow, outside tied words.
        """
        gold, possible = np.zeros((2, self.n_units, MAX_SPAN_LENGTH), np.bool_)
        _mark_spans(self.units.links, self.bounds, gold, possible)
        return gold, possible


def align_words(table: pa.Table) -> tuple[SplitText, NDArray[np.int32], NDArray[np.int32]]:
    """The units, the bounds that `Examples` describes, and which of the table's words each is, or -1."""
    if (size := pc.sum(pc.binary_length(table["text"])).as_py() or 0) > MAX_TEXT_BYTES:
        raise SpantagError(f"{size:,} bytes of training text; the limit is {MAX_TEXT_BYTES:,}")
    split = split_units(table["text"].cast(pa.string()).combine_chunks())
    word_offsets = _offsets(pc.list_value_length(table["starts"]).fill_null(0).to_numpy())
    starts, ends = (np.array(pc.list_flatten(table[column]), np.int32) for column in ("starts", "ends"))
    bounds, words = np.empty((2, len(split.starts) + 1), np.int32)
    places = split.document_offsets, split.starts, split.ends
    count = _align(*places, split.units.links, word_offsets, starts, ends, bounds, words)
    return split, bounds[: count + 1], words[:count]


def entity_offsets(table: pa.Table) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """All starts and ends, each with its row in the upper half, so that they are in order throughout."""
    rows = pc.list_parent_indices(table["entity_starts"]).to_numpy().astype(np.int64) << 32
    starts, ends = (pc.list_flatten(table[name]).to_numpy() for name in ("entity_starts", "entity_ends"))
    return rows + starts, rows + ends


def entity_units(split: SplitText, table: pa.Table, first_row: int = 0) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first unit of each of the table's entities, and the unit after its last."""
    offsets = split.document_offsets[first_row : first_row + len(table) + 1]
    unit_rows = np.arange(len(table), dtype=np.int64).repeat(np.diff(offsets)) << 32
    starts, ends = entity_offsets(table)
    own = slice(offsets[0], offsets[-1])
    return (
        offsets[0] + (unit_rows + split.ends[own]).searchsorted(starts, "right"),
        offsets[0] + (unit_rows + split.starts[own]).searchsorted(ends),
    )


def _tag_entities(
    split: SplitText,
    bounds: NDArray[np.int32],
    table: pa.Table,
    first_row: int,
    types: Sequence[str],
    out: NDArray[np.int32],
) -> None:
    """The words of an entity that starts or ends inside one of them stay without a tag."""
    row_words = bounds.searchsorted(split.document_offsets[first_row : first_row + len(table) + 1])
    is_annotated = table["entity_starts"].is_valid().to_numpy()
    out[row_words[0] : row_words[-1]] = np.where(is_annotated, 0, NO_LABEL).repeat(np.diff(row_words))
    starts, ends = (units.astype(np.int32) for units in entity_units(split, table, first_row))
    names = pc.list_flatten(table["entity_types"]).cast(pa.string())
    bases = tags.TAGS_PER_TYPE * pc.index_in(names, pa.array(types)).fill_null(-1).to_numpy()
    firsts, stops = bounds.searchsorted(starts, "right") - 1, bounds.searchsorted(ends)
    fits = (bounds[firsts] == starts) & (bounds[stops] == ends) & (bases >= 0) & (stops > firsts)
    out[ranges(firsts, stops)] = np.where(fits, bases + tags.INSIDE, NO_LABEL).repeat(stops - firsts)
    firsts, lasts, bases = firsts[fits], stops[fits] - 1, bases[fits]
    out[firsts] = bases + tags.BEGIN
    out[lasts] = bases + np.where(firsts == lasts, tags.SINGLE, tags.END)


def _offsets(lengths: NDArray[np.integer]) -> NDArray[np.int32]:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def ranges(starts: NDArray[Any], ends: NDArray[Any]) -> NDArray[np.int64]:
    """The numbers of all these ranges, one range after another."""
    offsets = _offsets(ends - starts)
    return np.arange(offsets[-1]) + np.repeat(starts - offsets[:-1], ends - starts)


@kernel
def _align(
    unit_offsets: NDArray[np.int32],
    unit_starts: NDArray[np.int32],
    unit_ends: NDArray[np.int32],
    links: NDArray[np.uint8],
    word_offsets: NDArray[np.int32],
    word_starts: NDArray[np.int32],
    word_ends: NDArray[np.int32],
    bounds: NDArray[np.int32],
    words: NDArray[np.int32],
) -> int:
    """Fills `bounds` and `words`, ties long words in `links`, and returns the number of words."""
    count = 0
    for row in range(len(unit_offsets) - 1):
        word, stop, previous = word_offsets[row], word_offsets[row + 1], -1
        for unit in range(unit_offsets[row], unit_offsets[row + 1]):
            while word < stop and word_ends[word] <= unit_starts[unit]:
                word += 1
            inside = word < stop and word_starts[word] < unit_ends[unit]
            goes_on = (links[unit] == FREE or links[unit] == BOUND) and inside and word == previous
            if links[unit] != JOIN and not goes_on:
                bounds[count], words[count] = unit, word if inside else -1
                links[unit] = FREE if links[unit] == BOUND else links[unit]
                count += 1
            while word + 1 < stop and word_starts[word + 1] < unit_ends[unit]:
                word += 1
                words[count - 1] = -1
            previous = word if inside else -1
    bounds[count] = len(links)
    for word in range(count):
        start, end = bounds[word], bounds[word + 1]
        if end - start > MAX_SPAN_LENGTH:
            for unit in range(start + 1, end):
                links[unit] = JOIN
            if links[start] == FREE:
                links[start] = CUT
            if end < len(links) and links[end] == FREE:
                links[end] = CUT
    return count


@kernel
def _mark_spans(
    links: NDArray[np.uint8], bounds: NDArray[np.int32], gold: NDArray[np.bool_], possible: NDArray[np.bool_]
) -> None:
    reach = 0
    for word in range(len(bounds) - 1):
        start, end = bounds[word], bounds[word + 1]
        tied = end - start > 1 and links[start + 1] == JOIN
        if not tied:
            gold[end - 1, end - start - 1] = True
        for unit in range(start, end):
            reach = min(reach + 1, MAX_SPAN_LENGTH) if links[unit] == FREE or links[unit] == BOUND else 1
            if tied:
                gold[unit, 0] = True
            else:
                for extra in range(reach):
                    possible[unit, extra] = True
