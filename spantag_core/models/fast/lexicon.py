"""Choosing the units and the runs of units that get a vector of their own."""

import numpy as np
from numpy.typing import NDArray

from spantag_core.models.fast.features import ORDERS, ngram_keys
from spantag_core.training.examples import Examples

_MIN_COUNT = 2  # what occurs once is left out, so that the model learns what to do with the unknown
_PAIR_WORTH = 0.5  # of any occurrence of a pair, beside one as a word


def choose_keys(examples: Examples, lexicon_size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The keys of the unit table and of the lexicon, commonest first, which keeps the hot rows together."""
    keys = ngram_keys(examples.units)
    units, unit_counts = np.unique(keys[:, 0], return_counts=True)
    lengths = np.diff(examples.bounds)
    candidates = []
    for extra in range(1, ORDERS):
        column = keys[:, extra]
        ngrams, counts = np.unique(column[column != 0], return_counts=True)
        ngrams, counts = ngrams[counts >= _MIN_COUNT], counts[counts >= _MIN_COUNT]
        words = np.sort(column[examples.bounds[1:][lengths == extra + 1] - 1])
        as_word = np.searchsorted(words, ngrams, "right") - np.searchsorted(words, ngrams)
        # A longer run counts only as a word. One that straddles words would learn the commoner reading
        # of an overlap, and outvote the words around it.
        worth = as_word + (_PAIR_WORTH * counts if extra == 1 else 0)
        candidates.append((ngrams[worth > 0], counts[worth > 0], worth[worth > 0]))
    ngrams, counts, worth = map(np.concatenate, zip(*candidates, strict=True))
    best = np.argsort(-worth, kind="stable")[:lexicon_size]
    common_units = np.argsort(-unit_counts, kind="stable")[: np.count_nonzero(unit_counts > _MIN_COUNT)]
    return units[common_units], ngrams[best[np.argsort(-counts[best], kind="stable")]]
