"""How likely each word is to be right, and the calibration of that figure."""

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH, Lattice, Posterior
from spantag_core.text.links import JOIN


def word_confidence(
    posterior: Posterior, links: NDArray[np.uint8], bounds: NDArray[np.int32]
) -> NDArray[np.float32]:
    """[n_words] the probability of each word's span; 1 for a forced one."""
    lasts, lengths = bounds[1:] - 1, bounds[1:] - bounds[:-1]
    confidence = posterior.spans.take(lasts * MAX_SPAN_LENGTH + np.minimum(lengths, MAX_SPAN_LENGTH) - 1)
    # A forced or very long word has no entry of its own; its two ends speak for it.
    others = ((lengths > MAX_SPAN_LENGTH) | (links.take(lasts) == JOIN)).nonzero()[0]
    confidence[others] = posterior.boundaries[bounds[others]] * posterior.boundaries[bounds[others + 1]]
    return np.minimum(confidence, 1, out=confidence)


def fit_temperature(lattice: Lattice, links: NDArray[np.uint8], gold_bounds: NDArray[np.int32]) -> float:
    """The temperature under which confidence best predicts which decoded words are right (log loss)."""
    from scipy.optimize import minimize_scalar

    bounds = lattice.best_bounds(links)
    gold_ends = np.zeros(len(links), np.int32)
    gold_ends[gold_bounds[:-1]] = gold_bounds[1:]
    right = gold_ends[bounds[:-1]] == bounds[1:]

    def log_loss(temperature: float) -> float:
        confidence = word_confidence(lattice.posterior(links, temperature), links, bounds)
        return -float(np.log(np.where(right, confidence, 1 - confidence).clip(1e-4)).mean())

    return round(float(minimize_scalar(log_loss, bounds=(0.5, 8), options={"xatol": 0.01}).x), 2)
