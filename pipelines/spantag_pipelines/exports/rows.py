"""An output folder as the exports read it."""

from array import array
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from spantag_core.arrays import list_offsets
from spantag_core.errors import SpantagError
from spantag_core.search import tag_names
from spantag_core.tag_set import UNIVERSAL_TAGS
from spantag_pipelines.output import Output
from spantag_pipelines.reading import ReadOptions

# Small enough for the arrays of one step to stay in cache for the next.
_BATCH_WORDS = 1 << 15


class Rows:
    def __init__(self, output: Output, advance: Callable[[int], object]) -> None:
        """`advance` hears of each batch's number of rows, once it has been used."""
        self.output, self.name, self.schema = output, output.folder.name, output.schema
        self.reading = ReadOptions(**output.manifest.reading)
        self.passed_through: list[str] = list(output.manifest.layout["columns"].values())
        # An input's column may have the name of an annotation that was not asked for.
        self.ours = set(self.schema.names) - set(self.passed_through)
        self.count = 0  # of the rows that have been used
        self._advance, self._id_hashes = advance, array("q")
        self._removed_ids: list[pa.Array] | None = None

    def column(self, name: str) -> str:
        """The column for a name in the output, or for a name or a column number in the input."""
        aliases = {self.reading.id_field: "id", self.reading.text_field: "text"}
        for candidate in (name, f"column_{name}", aliases.get(name, name)):
            if candidate in self.schema.names:
                return candidate
        raise SpantagError(f"{self.name} has no field {name!r}; it has {', '.join(self.schema.names)}")

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        for batch in self.output.batches(list(dict.fromkeys(columns))):
            for piece in _pieces(batch):
                yield piece
                self.count += len(piece)
                self._advance(len(piece))

    def note_ids(self, ids: pa.Array) -> None:
        self._id_hashes.extend(map(hash, ids.cast(pa.binary()).to_pylist()))

    def count_repeated_ids(self) -> int:
        """Among those that were noted."""
        hashes = np.frombuffer(self._id_hashes, np.int64)
        hashes.sort()
        return int(np.count_nonzero(hashes[1:] == hashes[:-1]))

    def removed_ids(self) -> list[pa.Array]:
        if self._removed_ids is None:
            self._removed_ids = list(self.output.removed_ids())
        return self._removed_ids

    def tags(self, sought: Collection[str], layers: Sequence[str] = ("upos", "xpos")) -> set[str] | None:
        """Reads until it has met the tags that are sought, or any if none is. None if there are no words."""
        if layers[0] not in self.ours:
            raise SpantagError(f"{self.name} was made with --no-tags; `spantag run --retag` adds tags")
        met: set[str] | None = None
        for batch in self.output.since(0).batches(["starts", *layers]):
            if len(batch["starts"].values):
                met = (met or set()) | tag_names(batch[layer] for layer in layers)
                if not met or set(sought) <= met | (UNIVERSAL_TAGS if UNIVERSAL_TAGS & met else set()):
                    break
        return met


def _pieces(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    by_word = next((name for name in ("words", "starts") if name in batch.schema.names), None)
    offsets = list_offsets(batch[by_word]) if by_word else np.zeros(1, np.int64)
    cuts = np.unique([0, *offsets.searchsorted(np.arange(0, offsets[-1], _BATCH_WORDS)), len(batch)]).tolist()
    return (batch[start:end] for start, end in pairwise(cuts))
