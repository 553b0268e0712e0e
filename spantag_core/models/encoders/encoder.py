"""What the encoders share: one position per unit, read in batches of like length."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.models.encoders.batching import length_batches, split_windows
from spantag_core.models.network import to_tensor
from spantag_core.text.kinds import N_KINDS
from spantag_core.text.units import Units

# The first rows of what `Encoder.embed` returns.
PADDING, START, END, MASK = range(4)
N_SPECIAL = 4

# Positions in a batch, and how many of them may be padding. A GPU loses more by a small batch.
_BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}
_BATCH_PADDING = {"cpu": 16, "cuda": 1536}
_TRAINING_PADDING = {"cpu": 128, "cuda": 8192}


class Encoded(NamedTuple):
    hidden: Tensor  # [n_positions, width] with each window's start and end tokens, and padding
    positions: NDArray[np.int64]  # [n_units] into `hidden`

    def states(self, shift: int = 0) -> Tensor:
        """[n_units, width] of each unit, or of the token just before (-1) or after (1) it."""
        return self.hidden.index_select(0, to_tensor(self.positions + shift, self.hidden.device))


class Encoder(nn.Module):
    """A unit's input is its own vector, plus one for its kind and one for the sentence's word standard."""

    def __init__(self, *, input_width: int, width: int, window: int, n_criteria: int) -> None:
        super().__init__()
        self.width = width
        self.window = window
        self.unit_dropout = 0.0
        self.halvings = 0
        self.kinds = nn.Parameter(torch.zeros(1 + 2 * N_KINDS, input_width))  # row 0 is for special tokens
        self.criteria = nn.Parameter(torch.zeros(max(1, n_criteria), input_width))

    def embed(self, units: Units, distinct: NDArray[np.int64]) -> Tensor:
        """[N_SPECIAL + n_distinct, input_width]: the special tokens, then the units at these indices."""
        raise NotImplementedError

    def read(self, inputs: Tensor, lengths: NDArray[np.int64]) -> Tensor:
        """[batch, length, input_width] to [batch, length, width]. `lengths` [batch] leave out padding."""
        raise NotImplementedError

    def files(self) -> dict[str, bytes]:
        """What it takes, beside the weights, to build this encoder again."""
        raise NotImplementedError

    def depths(self) -> dict[str, int]:
        """For each pretrained parameter, by name, how many layers lie above it."""
        return {}

    def forward(
        self, units: Units, criteria: NDArray[np.int32] | None = None, masked: NDArray[np.bool_] | None = None
    ) -> Encoded:
        """`masked` [n_units] is True for units to hide behind the mask token."""
        device = self.kinds.device
        table, rows, kinds = self._inputs(units, masked)
        windows = split_windows(units.sentence_offsets(), self.window)
        lengths = windows.lengths + 2
        first_positions = np.empty(len(lengths), np.int64)
        outputs, filled = [], 0
        for batch in self.batches(lengths):
            columns = np.arange(lengths[batch].max())
            at = np.minimum(windows.starts[batch, None] + columns - 1, len(rows) - 1)  # [batch, length]
            is_unit = (columns > 0) & (columns <= windows.lengths[batch, None])
            batch_rows = np.where(is_unit, rows[at], PADDING)
            batch_rows[:, 0] = START
            batch_rows[np.arange(len(batch)), lengths[batch] - 1] = END
            inputs = functional.embedding(to_tensor(batch_rows, device), table)
            inputs = inputs + functional.embedding(to_tensor(kinds[at] * is_unit, device), self.kinds)
            if len(self.criteria) > 1:
                chosen = (
                    np.zeros(len(batch), np.int32) if criteria is None else criteria[windows.sentences[batch]]
                )
                inputs = inputs + functional.embedding(to_tensor(chosen, device), self.criteria)[:, None]
            outputs.append(self.read(inputs, lengths[batch]).flatten(0, 1))
            first_positions[batch] = filled + 1 + np.arange(len(batch)) * len(columns)
            filled += batch_rows.size
        positions = (first_positions - windows.starts)[windows.owners] + np.arange(len(rows))
        return Encoded(torch.cat(outputs) if outputs else table.new_zeros(0, self.width), positions)

    def _inputs(
        self, units: Units, masked: NDArray[np.bool_] | None
    ) -> tuple[Tensor, NDArray[np.int64], NDArray[np.int64]]:
        """The vectors of the distinct units; and [n_units] rows into them and into `self.kinds`."""
        keys = pa.array(units.keys).dictionary_encode()
        rows = keys.indices.to_numpy().astype(np.int64)
        distinct = np.empty(len(keys.dictionary), np.int64)
        distinct[rows] = np.arange(len(rows))
        rows += N_SPECIAL
        kinds = 1 + 2 * units.kinds.astype(np.int64) + units.spaced
        if self.training and self.unit_dropout:
            rows[(torch.rand(len(rows)) < self.unit_dropout).numpy()] = MASK
        if masked is not None:
            rows[masked], kinds[masked] = MASK, 0
        return self.embed(units, distinct), rows, kinds

    def _batch_tokens(self) -> int:
        return _BATCH_TOKENS[self.kinds.device.type] >> self.halvings

    def batches(self, lengths: NDArray[np.int64]) -> Iterator[NDArray[np.intp]]:
        """Which windows to read together."""
        limits = _TRAINING_PADDING if self.training else _BATCH_PADDING
        return length_batches(lengths, self._batch_tokens(), limits[self.kinds.device.type])

    def shrink_batches(self) -> bool:
        if self._batch_tokens() <= self.window:
            return False
        self.halvings += 1
        return True

    def rename_criteria(self, known: Sequence[str], wanted: Sequence[str]) -> None:
        """Known criteria keep their vectors; new ones start from the default's."""
        rows = [known.index(name) if name in known else 0 for name in wanted] or [0]
        vectors = self.criteria.detach()[rows]
        if len(rows) == 1:  # a lone criterion's vector is never added, so the kinds take it over
            self.kinds.data += vectors
            vectors = torch.zeros_like(vectors)
        self.criteria = nn.Parameter(vectors)
