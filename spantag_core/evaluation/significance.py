"""Whether a difference is more than chance, and how far a score can be trusted."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spantag_core.evaluation.scores import Score, percent

RESAMPLES = 1000
_MAX_BLOCKS = 10_000


@dataclass(frozen=True)
class PairedTest:
    difference: float  # corpus F1 of the first system less that of the second
    mean_difference: float  # the same for mean sentence F1, which is what is tested
    p_value: float  # one-sided, in the direction of `mean_difference`


def paired_test(first: Score, second: Score) -> PairedTest:
    """The paired t-test on sentence F1, with the two-sided p halved (Nguyen et al. 2021)."""
    from scipy import stats

    differences = first.sentence_f1 - second.sentence_f1
    if len(differences) < 2 or not differences.any():
        p_value = 0.5  # no evidence either way
    elif np.ptp(differences) < 1e-9:
        p_value = 0.5 ** len(differences)  # t is undefined without variance; this is the sign test
    else:
        p_value = float(stats.ttest_rel(first.sentence_f1, second.sentence_f1).pvalue / 2)
    return PairedTest(first.f1 - second.f1, float(differences.mean()), p_value)


def f1_interval(score: Score, baseline: Score | None = None) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval of F1, or of its gain over `baseline`, over sentences.

    A corpus of more than 10,000 sentences is first dealt at random into that many blocks. Their
    sums have the variance of the sentences' sums, and the time stays bounded.
    """
    from scipy import stats

    n_sentences = len(score.gold)
    if n_sentences < 2:
        return None
    rng = np.random.default_rng(0)
    blocks = rng.permutation(n_sentences) % _MAX_BLOCKS

    def f1(of: Score, drawn: NDArray[np.intp]) -> NDArray[np.float64]:
        correct, words = (np.bincount(blocks, counts) for counts in (of.correct, of.gold + of.predicted))
        return percent(2 * correct[drawn].sum(-1), words[drawn].sum(-1))

    def statistic(drawn: NDArray[np.intp], axis: int) -> NDArray[np.float64]:
        return f1(score, drawn) - (0 if baseline is None else f1(baseline, drawn))

    sample = (np.arange(min(n_sentences, _MAX_BLOCKS)),)
    result = stats.bootstrap(
        sample, statistic, n_resamples=RESAMPLES, batch=200, method="percentile", rng=rng
    )
    return float(result.confidence_interval.low), float(result.confidence_interval.high)
