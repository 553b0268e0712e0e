"""A hash table from hashed unit sequences to small numbers, for use inside kernels."""

import numpy as np
from numpy.typing import NDArray

from spantag_core.jit import helper, kernel
from spantag_core.simd import prefetch

# A slot holds a key's upper bits and a value, so a look-up reads one cache line.
MAX_VALUE = (1 << 24) - 1

Slots = NDArray[np.int64]


def build_table(keys: NDArray[np.int64], values: NDArray[np.integer]) -> Slots:
    """Keys come from `mix`; values run from 1 to `MAX_VALUE`. Those of a repeated key are OR-ed."""
    slots = np.zeros(1 << (2 * len(keys)).bit_length(), np.int64)
    _insert(slots, keys & ~MAX_VALUE | values, keys & (len(slots) - 1))
    return slots


@helper
def expect(slots: Slots, key: int) -> None:
    """Starts fetching the memory that `find` will read."""
    prefetch(slots, key & (len(slots) - 1))


@helper
def find(slots: Slots, key: int) -> int:
    """The key's value, or 0."""
    return slots[np.uint64(_probe(slots, key, key & (len(slots) - 1)))] & MAX_VALUE


@helper
def _probe(slots: Slots, key: int, at: int) -> int:
    while (slots[np.uint64(at)] != 0) & ((slots[np.uint64(at)] ^ key) > MAX_VALUE):
        at = (at + 1) & (len(slots) - 1)
    return at


@kernel
def _insert(slots: Slots, entries: NDArray[np.int64], homes: NDArray[np.int64]) -> None:
    for row in range(len(entries)):
        prefetch(slots, homes[min(row + 16, len(homes) - 1)])
        slots[_probe(slots, entries[row], homes[row])] |= entries[row]
