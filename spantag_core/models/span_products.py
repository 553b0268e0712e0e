"""Scores of all short spans from vectors for their two ends."""

import torch
from torch import Tensor
from torch.nn import functional

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH


def span_products(first: Tensor, last: Tensor) -> Tensor:
    """[n_units, width] twice, to [n_units, MAX_SPAN_LENGTH]: `first[i - k] · last[i]`."""
    return torch.stack([(shifted * last).sum(-1) for shifted in _shifts(first)], 1)


def by_last_unit(scores: Tensor) -> Tensor:
    """[n_units, MAX_SPAN_LENGTH] scores by first unit and length - 1, to the same by last unit."""
    return torch.stack([shifted[:, extra] for extra, shifted in enumerate(_shifts(scores))], 1)


def _shifts(rows: Tensor) -> list[Tensor]:
    padded = functional.pad(rows, (0, 0, MAX_SPAN_LENGTH, 0))
    return [padded.narrow(0, MAX_SPAN_LENGTH - extra, len(rows)) for extra in range(MAX_SPAN_LENGTH)]
