"""Sub-words for search: the spans inside a long word that the model also takes for possible words."""

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH, Lattice
from spantag_core.jit import kernel
from spantag_core.text.links import CUT, FREE, JOIN

# Chosen on dev queries: below this, more sub-words lower the ranking and find little more.
MIN_PROBABILITY = 0.01


def find_subwords(
    lattice: Lattice, links: NDArray[np.uint8], bounds: NDArray[np.int32], temperature: float
) -> NDArray[np.int32]:
    """[n_subwords, 2] the first and the last unit of each, in order. They have two units or more."""
    inner = np.where(links == JOIN, FREE, links)
    inner[bounds[:-1]] = np.maximum(inner[bounds[:-1]], CUT)
    found = np.empty((len(links) * (MAX_SPAN_LENGTH - 1), 2), np.int32)
    return found[: _likely_parts(lattice.posterior(inner, temperature).spans, bounds, found)].copy()


@kernel
def _likely_parts(spans: NDArray[np.float32], bounds: NDArray[np.int32], found: NDArray[np.int32]) -> int:
    count = 0
    for word in range(len(bounds) - 1):
        start, end = bounds[word], bounds[word + 1]
        if end - start < 3:
            continue
        for first in range(start, end - 1):
            for last in range(first + 1, min(end - (first == start), first + MAX_SPAN_LENGTH)):
                if spans[last, last - first] > MIN_PROBABILITY:
                    found[count, 0], found[count, 1] = first, last
                    count += 1
    return count
