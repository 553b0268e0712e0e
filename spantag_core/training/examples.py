"""Annotated sentences as flat arrays, with words counted in units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.errors import SpantagError
from spantag_core.jit import kernel
from spantag_core.tag_set import Label
from spantag_core.text.units import CUT, FREE, JOIN, Units, split_units
from spantag_core.training.labels import NO_LABEL, label_indices

MAX_TEXT_BYTES = 2_000_000_000  # byte offsets are int32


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
    criteria: NDArray[np.int32]  # [n_sentences] into the model's criteria
    sources: NDArray[np.int32]  # [n_sentences] which of the tables
    origins: NDArray[np.int32]  # [n_sentences] each sentence's number before any `take`

    @classmethod
    def from_tables(
        cls, tables: Sequence[pa.Table], labels: Sequence[Label] = (), criteria: Sequence[int] | None = None
    ) -> "Examples":
        """From corpus tables, each with its criterion. Rows are cut into sentences as in tagging."""
        corpus = pa.concat_tables(table.select(["text", "starts", "ends"]) for table in tables)
        if (size := pc.sum(pc.binary_length(corpus["text"])).as_py() or 0) > MAX_TEXT_BYTES:
            raise SpantagError(f"{size:,} bytes of training text; the limit is {MAX_TEXT_BYTES:,}")
        split = split_units(corpus["text"].cast(pa.string()).combine_chunks())
        word_offsets = _offsets(pc.list_value_length(corpus["starts"]).fill_null(0).to_numpy())
        word_starts, word_ends = (
            np.array(pc.list_flatten(corpus[column]), np.int32) for column in ("starts", "ends")
        )
        word_labels = np.concatenate([label_indices(table, labels) for table in tables])
        bounds, kept_labels = np.empty((2, len(split.starts) + 1), np.int32)
        n_words = _align(
            split.document_offsets,
            split.starts,
            split.ends,
            split.units.links,
            word_offsets,
            word_starts,
            word_ends,
            word_labels,
            bounds,
            kept_labels,
        )
        table_ends = split.document_offsets[np.cumsum([len(table) for table in tables])]
        sources = np.searchsorted(table_ends, split.units.sentence_offsets()[:-1], "right").astype(np.int32)
        return cls(
            units=split.units,
            bounds=bounds[: n_words + 1],
            labels=kept_labels[:n_words],
            criteria=np.array(criteria or [0] * len(tables), np.int32)[sources],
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

    def take(self, sentences: NDArray[np.integer]) -> "Examples":
        """These sentences, in this order; one may come several times."""
        words = ranges(self.word_offsets[sentences], self.word_offsets[sentences + 1])
        return Examples(
            units=self.units.take(ranges(self.unit_offsets[sentences], self.unit_offsets[sentences + 1])),
            bounds=_offsets(self.bounds[words + 1] - self.bounds[words]),
            labels=self.labels[words],
            criteria=self.criteria[sentences],
            sources=self.sources[sentences],
            origins=self.origins[sentences],
        )

    def with_words(self, bounds: NDArray[np.int32]) -> "Examples":
        """The same text cut another way, without labels."""
        return replace(self, bounds=bounds, labels=np.full(len(bounds) - 1, NO_LABEL, np.int32))

    def span_targets(self) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """`gold` and `possible`, each [n_units, MAX_SPAN_LENGTH] by last unit and length - 1.

        `gold` is True along the gold path through the lattice, which crosses a tied word unit by unit.
        `possible` is True for the spans that the links allow, outside tied words.
        """
        gold, possible = np.zeros((2, self.n_units, MAX_SPAN_LENGTH), np.bool_)
        _mark_spans(self.units.links, self.bounds, gold, possible)
        return gold, possible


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
    word_labels: NDArray[np.int32],
    bounds: NDArray[np.int32],
    labels: NDArray[np.int32],
) -> int:
    """Fills `bounds` and `labels`, ties long words in `links`, and returns the number of words."""
    count = 0
    for row in range(len(unit_offsets) - 1):
        word, stop, previous = word_offsets[row], word_offsets[row + 1], -1
        for unit in range(unit_offsets[row], unit_offsets[row + 1]):
            while word < stop and word_ends[word] <= unit_starts[unit]:
                word += 1
            inside = word < stop and word_starts[word] < unit_ends[unit]
            if links[unit] != JOIN and (links[unit] != FREE or not inside or word != previous):
                bounds[count] = unit
                labels[count] = word_labels[word] if inside else NO_LABEL
                count += 1
            while word + 1 < stop and word_starts[word + 1] < unit_ends[unit]:
                word += 1
                labels[count - 1] = NO_LABEL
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
            reach = min(reach + 1, MAX_SPAN_LENGTH) if links[unit] == FREE else 1
            if tied:
                gold[unit, 0] = True
            else:
                for extra in range(reach):
                    possible[unit, extra] = True
