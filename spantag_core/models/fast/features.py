"""The rows of the embedding tables that units look up: one definition for training and inference."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spantag_core.jit import helper, kernel
from spantag_core.key_table import Slots, build_table, expect, find
from spantag_core.text.kinds import ADDRESS, INTEGER, N_KINDS
from spantag_core.text.scanning import mix
from spantag_core.text.units import SENTENCE, Units

ORDERS = 4  # the lexicon holds runs of 2 to ORDERS units
N_SHAPES = 2 * N_KINDS  # a unit's kind, and whether a space comes before it
TAPS = 5  # of each convolution
REACH = TAPS // 2  # rows that it sees on each side
N_LENGTHS = 8  # word lengths that the tagger tells apart

_LOOK_AHEAD = 8 * ORDERS  # keys; enough to hide a trip to memory


def ngram_keys(units: Units) -> NDArray[np.int64]:
    """[n_units, ORDERS] the key of the k + 1 units that end with unit i; 0 where they leave the sentence."""
    keys = np.empty((len(units.keys), ORDERS), np.int64)
    _hash_ngrams(units.keys, units.kinds, units.links, keys)
    return keys


def shapes(units: Units) -> NDArray[np.uint8]:
    return units.kinds + units.kinds + units.spaced


def entry_rows(tensors: Mapping[str, NDArray[Any]]) -> NDArray[np.int32]:
    """The lexicon row of each stored key. The first keys have one each, and the others share theirs."""
    shared = tensors.get("shared_rows", np.empty(0, np.int32))
    return np.concatenate(
        [np.arange(1, len(tensors["ngram_keys"]) - len(shared) + 1), shared], dtype=np.int32
    )


@dataclass(frozen=True)
class KeyRows:
    """The units and the runs of units that have a vector. Row 0 of each table stands for the rest."""

    unit_slots: Slots
    ngram_slots: Slots

    @classmethod
    def from_keys(
        cls, unit_keys: NDArray[np.int64], ngram_keys: NDArray[np.int64], ngram_rows: NDArray[np.integer]
    ) -> "KeyRows":
        return cls(
            build_table(unit_keys, np.arange(1, len(unit_keys) + 1)), build_table(ngram_keys, ngram_rows)
        )

    def rows(self, units: Units) -> NDArray[np.int32]:
        """[n_units, ORDERS] as `ngram_keys`: a row of the unit table, then rows of the lexicon."""
        keys = ngram_keys(units)
        rows = np.empty(keys.shape, np.int32)
        _find_rows(self.unit_slots, self.ngram_slots, keys.reshape(-1), rows.reshape(-1))
        return rows


@kernel
def _hash_ngrams(
    keys: NDArray[np.int64], kinds: NDArray[np.uint8], links: NDArray[np.uint8], out: NDArray[np.int64]
) -> None:
    one = two = three = none = np.int64(0)  # the keys that end with the unit before
    for unit in range(len(keys)):
        # Numbers of one shape behave alike, and so do all addresses.
        symbol = np.int64(kinds[unit]) if (kinds[unit] >= INTEGER) | (kinds[unit] == ADDRESS) else keys[unit]
        if links[unit] == SENTENCE:
            one = two = three = none
        out[unit, 3] = _extended(three, symbol)
        one, two, three = mix(none, symbol), _extended(one, symbol), _extended(two, symbol)
        out[unit, 0], out[unit, 1], out[unit, 2] = one, two, three


@helper
def _extended(key: int, symbol: int) -> int:
    return mix(key, symbol) * (key != 0)


@kernel
def _find_rows(
    unit_slots: Slots, ngram_slots: Slots, keys: NDArray[np.int64], rows: NDArray[np.int32]
) -> None:
    for first in range(0, len(keys), ORDERS):
        rows[first] = find(unit_slots, keys[first])
        for at in range(first + 1, first + ORDERS):
            expect(ngram_slots, keys[min(at + _LOOK_AHEAD, len(keys) - 1)])
            rows[at] = find(ngram_slots, keys[at])  # no slot holds the key 0 with a value
