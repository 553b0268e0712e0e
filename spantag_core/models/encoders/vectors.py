"""Pretrained vectors in word2vec's or GloVe's text format. Such files run to gigabytes, mostly of words."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spantag_core.errors import SpantagError
from spantag_core.storage import redact, stream_lines
from spantag_core.text.units import split_units

_LINES_AT_ONCE = 2000


def read_vectors(url: str) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Keys and vectors of the entries of one unit; the first of each key."""
    vectors: dict[int, NDArray[np.float32]] = {}
    width, entries = 0, _entries(url)
    while batch := list(islice(entries, _LINES_AT_ONCE)):
        split = split_units(pa.array([entry for _, entry, _ in batch], pa.string()))
        for row in np.flatnonzero(np.diff(split.document_offsets) == 1):
            key, (line, _, numbers) = int(split.units.keys[split.document_offsets[row]]), batch[row]
            if key in vectors:
                continue
            width = width or len(numbers.split())
            try:
                vectors[key] = np.asarray_chkfinite(numbers.split(), np.float32).reshape(max(width, 1))
            except ValueError:
                raise SpantagError(
                    f"{redact(url)}, line {line}: expected a character and {width or 'its'} numbers"
                ) from None
    if not vectors:
        raise SpantagError(f"{redact(url)}: no line holds a character followed by its vector")
    return np.array(list(vectors), np.int64), np.stack(list(vectors.values()))


def _entries(url: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number, entry and vector, without word2vec's header."""
    lines = ((number, line) for number, line in enumerate(stream_lines(url), 1) if not line.isspace())
    for place, (number, line) in enumerate(lines):
        if place or not (len(header := line.split()) == 2 and all(map(str.isdigit, header))):
            entry, _, numbers = line.rstrip().replace("\t", " ").partition(" ")
            yield number, entry, numbers
