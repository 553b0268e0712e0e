"""Units: the pieces of text that words are made of, as flat arrays."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Links say what may happen just before a unit.
FREE = 0  # the model decides whether a word starts here
CUT = 1  # a word starts here
JOIN = 2  # the word goes on: the inside of a forced span
SENTENCE = 3  # a word and a sentence start here


class Units(NamedTuple):
    """Whole sentences of units. `links[0]` is SENTENCE; a model's context is one sentence."""

    keys: NDArray[np.uint32]  # [n_units] folded code point, or a hash >= 2**31 of several
    kinds: NDArray[np.uint8]  # [n_units] Han, number, capitalised word, ...; below N_KINDS
    links: NDArray[np.uint8]  # [n_units]
    spaced: NDArray[np.bool_]  # [n_units] True after whitespace
    byte_starts: NDArray[np.int32]  # [n_units] into `utf8`
    byte_ends: NDArray[np.int32]  # [n_units]
    utf8: NDArray[np.uint8]  # the untouched text
