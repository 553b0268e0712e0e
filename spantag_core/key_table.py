"""A hash table from hashed unit sequences to small numbers, for use inside kernels.

A slot holds a key's upper bits and a value. The lower bits pick a bucket of eight slots: one cache
line, searched without a branch. A full bucket spills into the next.
"""

import numpy as np
from numpy.typing import NDArray

from spantag_core.jit import helper, kernel
from spantag_core.simd import BUCKET, aligned, prefetch, search_bucket

MAX_VALUE = (1 << 24) - 1

Slots = NDArray[np.int64]


def build_table(keys: NDArray[np.int64], values: NDArray[np.integer]) -> Slots:
    """Keys come from `mix`; values run from 1 to `MAX_VALUE`. Those of a repeated key are OR-ed."""
    slots = aligned(1 << (2 * len(keys) + BUCKET).bit_length(), np.int64)
    slots.fill(0)
    _insert(slots, keys & ~MAX_VALUE | values, keys & (len(slots) - BUCKET))
    return slots


@helper
def expect(slots: Slots, key: int) -> None:
    """Starts fetching the memory that `find` will read."""
    prefetch(slots, key & (len(slots) - BUCKET))


@helper
def find(slots: Slots, key: int) -> int:
    """The key's value, or 0."""
    at = key
    while True:
        at &= len(slots) - BUCKET
        value = search_bucket(slots, at, key & ~MAX_VALUE, MAX_VALUE)
        if slots[np.uint64(at + BUCKET - 1)] == 0 or value:
            return value
        at += BUCKET


@kernel
def _insert(slots: Slots, entries: NDArray[np.int64], homes: NDArray[np.int64]) -> None:
    for row in range(len(entries)):
        prefetch(slots, homes[min(row + 16, len(homes) - 1)])
        at = homes[row]
        while slots[at] and slots[at] ^ entries[row] > MAX_VALUE:
            at = (at + 1) & (len(slots) - 1)
        slots[at] |= entries[row]
