"""The span lattice's partition function, differentiable, for training."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from spantag_core.decoding.spans import SCORE_LIMIT, sum_partitions
from spantag_core.text.links import SENTENCE


def log_partition(scores: torch.Tensor, links: NDArray[np.uint8]) -> torch.Tensor:
    """[n_sentences] log of the summed `exp(score)` of all partitions, from [n_units, 8] span scores.

    Scores count as clipped to `SCORE_LIMIT`: clip those of the gold partition alike.
    """
    return _LogPartition.apply(scores.float().clamp(-SCORE_LIMIT, SCORE_LIMIT), links)


class _LogPartition(torch.autograd.Function):
    """The recursion is sequential, so it runs compiled on the CPU; its gradient is the span marginals."""

    @staticmethod
    def forward(ctx: Any, scores: torch.Tensor, links: NDArray[np.uint8]) -> torch.Tensor:
        posterior, growth = sum_partitions(scores.exp().contiguous().cpu().numpy(), links)
        sentences = torch.from_numpy(links == SENTENCE).to(scores.device).cumsum(0) - 1
        ctx.save_for_backward(torch.from_numpy(posterior.spans).to(scores.device), sentences)
        totals = np.add.reduceat(np.log(growth), np.flatnonzero(links == SENTENCE))
        return torch.from_numpy(totals).to(scores)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:  # type: ignore[override]
        marginals, sentences = ctx.saved_tensors
        return marginals * gradient[sentences, None], None
