"""A lattice's partition function, differentiable, for training."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spantag_core.decoding.spans import SCORE_LIMIT, sum_partitions
from spantag_core.text.links import SENTENCE

# From weights and links to the marginals, and factors whose product over a sentence is its total.
Summation = Callable[
    [NDArray[np.float32], NDArray[np.uint8]], tuple[NDArray[np.float32], NDArray[np.float64]]
]


def _sum_spans(
    weights: NDArray[np.float32], links: NDArray[np.uint8]
) -> tuple[NDArray[np.float32], NDArray[np.float64]]:
    posterior, growth = sum_partitions(weights, links)
    return posterior.spans, growth


def log_partition(
    scores: torch.Tensor, links: NDArray[np.uint8], summation: Summation = _sum_spans
) -> torch.Tensor:
    """[n_sentences] log of the summed `exp(score)` of all partitions, from [n_units, 8] scores.

    They are span scores, or a CRF's with `crf.sum_paths`. They count as clipped to `SCORE_LIMIT`: clip
    those of the gold partition alike.
    """
    return _LogPartition.apply(scores.float().clamp(-SCORE_LIMIT, SCORE_LIMIT), links, summation)


class _LogPartition(torch.autograd.Function):
    """The recursion is sequential, so it runs compiled on the CPU; its gradient is the marginals."""

    @staticmethod
    def forward(
        ctx: Any, scores: torch.Tensor, links: NDArray[np.uint8], summation: Summation
    ) -> torch.Tensor:
        marginals, growth = summation(scores.exp().contiguous().cpu().numpy(), links)
        totals = np.add.reduceat(np.log(growth), np.flatnonzero(links == SENTENCE)).astype(np.float32)
        arrays = totals, marginals, np.cumsum(links == SENTENCE) - 1
        result, *saved = (torch.from_numpy(array).to(scores.device, non_blocking=True) for array in arrays)
        ctx.save_for_backward(*saved)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:  # type: ignore[override]
        marginals, sentences = ctx.saved_tensors
        return marginals * gradient[sentences, None], None, None
