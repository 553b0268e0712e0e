"""The `fast` network's convolution blocks, in torch."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.models.fast.features import REACH, TAPS
from spantag_core.models.fast.quantisation import ACTIVATION_SCALES
from spantag_core.models.fast.settings import FastSettings

_SIZE_STEP = 256  # rows; convolution libraries prepare each new shape
_OPEN_AT_FIRST = 3.0  # a gate's bias
_HIGHEST_PRICE = 0.05  # of open gates, in loss for each share of the rows; more would shut them at random


def rounded(values: Tensor, bits: int) -> Tensor:
    """As the CPU holds the input of a matrix product. The gradient passes through, unless it is clipped."""
    step, limit = 1 / ACTIVATION_SCALES[bits], 1 << bits - 1
    clipped = functional.hardtanh(values.float(), -limit * step, (limit - 1) * step)
    # Next to this number, float32 has just that step. torch's `fake_quantize` is far slower on a CPU.
    rounder = 1.5 * 2**23 * step
    clipped.detach().add_(rounder).sub_(rounder)
    return clipped


class _Depthwise(nn.Conv1d):
    """Over [rows, width]. As a channels-last image they need no copy, unlike with `conv1d`."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, TAPS, groups=width, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        image = input.view(1, len(input), 1, -1).permute(0, 3, 1, 2)
        mixed = functional.conv2d(image, self.weight[..., None], padding=(REACH, 0), groups=self.groups)
        return mixed.permute(0, 2, 3, 1).reshape(input.shape)


class Blocks(nn.Module):
    """Residual blocks `x + relu(pointwise(depthwise(x)))` that see nothing beyond their sentence.

    With an `open_share` below 1, each has a linear gate, and leaves a row as it is unless `gate(x) > 0`.
    Gates learn through noise and the gradient of a sigmoid, as in Verelst and Tuytelaars (2020).
    """

    def __init__(self, settings: FastSettings, count: int, open_share: float) -> None:
        super().__init__()
        self.settings, self.open_share, width = settings, open_share, settings.width
        self.depthwise = nn.ModuleList(_Depthwise(width) for _ in range(count))
        self.pointwise = nn.ModuleList(nn.Linear(width, width) for _ in range(count))
        self.has_gates = open_share < 1 and count > 0
        if self.has_gates:
            self.gate_vectors = nn.Parameter(torch.zeros(count, width))
            self.gate_biases = nn.Parameter(torch.full((count,), _OPEN_AT_FIRST))
        self._opened: list[Tensor] = []  # each block's share of open rows, in the last training pass

    def forward(self, states: Tensor, opens_sentence: NDArray[np.bool_]) -> Tensor:
        """`states` is [rows, width]. Sentences are laid out with zero rows between them."""
        layout = np.arange(len(states)) + REACH * np.cumsum(opens_sentence)
        places = torch.from_numpy(layout).to(states.device, non_blocking=True)
        size = (int(layout[-1]) // _SIZE_STEP + 1) * _SIZE_STEP
        spread = states.new_zeros(size, states.shape[1]).index_copy(0, places, states)
        in_sentence = states.new_zeros(size, 1).index_fill(0, places, 1)
        self._opened = []
        for block, (depthwise, pointwise) in enumerate(zip(self.depthwise, self.pointwise, strict=True)):
            is_open = in_sentence * self._gate(spread, block) if self.has_gates else in_sentence
            if self.training and self.has_gates:
                self._opened.append(is_open.sum() / len(states))
            change = pointwise(rounded(depthwise(spread), self.settings.bits)).relu()
            spread = torch.addcmul(spread, change, is_open)
        return spread.index_select(0, places)

    def take_gate_loss(self) -> Tensor | float:
        """What the last training pass is charged for opening more than its share of gates."""
        opened, self._opened = self._opened, []
        if not opened:
            return 0.0
        excess = (torch.stack(opened).mean() - self.open_share).relu()
        return functional.huber_loss(excess, torch.zeros_like(excess), delta=_HIGHEST_PRICE)

    def _gate(self, states: Tensor, block: int) -> Tensor:
        """[rows, 1] 1 where it is open, and 0 where it is shut."""
        scores = states @ self.gate_vectors[block, :, None] + self.gate_biases[block]
        if not self.training:
            return scores > 0
        scores = scores + self.settings.gate_noise * torch.rand_like(scores).logit(1e-6)
        chances = scores.sigmoid()
        return (scores > 0) + (chances - chances.detach())
