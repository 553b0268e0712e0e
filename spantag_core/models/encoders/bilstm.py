"""SpanSegTag's small encoder: one BiLSTM layer over unit vectors."""

import json
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from spantag_core.models.encoders.encoder import MASK, N_SPECIAL, Encoder
from spantag_core.models.encoders.vectors import read_vectors
from spantag_core.models.network import to_tensor
from spantag_core.text.units import Units

VOCABULARY_FILE = "vocabulary.json"
INPUT_WIDTH = 64
HIDDEN_WIDTH = 200
WINDOW = 1024


class BiLstmEncoder(Encoder):
    """An unknown unit gets the mask token's vector, which `unit_dropout` trains."""

    def __init__(self, keys: NDArray[np.int64], input_width: int, n_criteria: int) -> None:
        super().__init__(
            input_width=input_width, width=2 * HIDDEN_WIDTH, window=WINDOW, n_criteria=n_criteria
        )
        self.keys = keys  # sorted
        self.vectors = nn.Embedding(N_SPECIAL + len(keys), input_width)
        self.dropout = nn.Dropout(0.1)
        # Two LSTMs, since a bidirectional one needs packed sequences, which are slow on a CPU.
        self.forwards, self.backwards = (
            nn.LSTM(input_width, HIDDEN_WIDTH, batch_first=True) for _ in range(2)
        )

    @classmethod
    def from_units(cls, units: Units, vectors_url: str, n_criteria: int) -> Self:
        """Knows these units, and those in the file of pretrained vectors, if one is named."""
        if not vectors_url:
            return cls(np.unique(units.keys), INPUT_WIDTH, n_criteria)
        keys, vectors = read_vectors(vectors_url)
        encoder = cls(np.union1d(units.keys, keys), vectors.shape[1], n_criteria)
        # The units without a pretrained vector start at a standard deviation of 1.
        scaled = torch.from_numpy(vectors / (vectors.std() or np.float32(1)))
        encoder.vectors.weight.data[N_SPECIAL + np.searchsorted(encoder.keys, keys)] = scaled
        return encoder

    @classmethod
    def from_files(cls, folder: Path, n_criteria: int) -> Self:
        stored = json.loads((folder / VOCABULARY_FILE).read_bytes())
        return cls(np.array(stored["keys"], np.int64), stored["width"], n_criteria)

    def files(self) -> dict[str, bytes]:
        vocabulary = {"width": self.vectors.embedding_dim, "keys": self.keys.tolist()}
        return {VOCABULARY_FILE: json.dumps(vocabulary).encode()}

    def embed(self, units: Units, distinct: NDArray[np.int64]) -> Tensor:
        keys = units.keys[distinct]
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        rows = np.where(self.keys[places] == keys, N_SPECIAL + places, MASK)
        return self.vectors(to_tensor(np.concatenate([np.arange(N_SPECIAL), rows]), self.kinds.device))

    def read(self, inputs: Tensor, lengths: NDArray[np.int64]) -> Tensor:
        inputs = self.dropout(inputs)
        count, length = inputs.shape[:2]
        # Mirrors each sentence and leaves its padding after it, where it affects no state.
        mirrored = (lengths[:, None] - 1 - np.arange(length)) % length + length * np.arange(count)[:, None]
        order = to_tensor(mirrored.ravel(), inputs.device)

        def mirror(values: Tensor) -> Tensor:
            return values.flatten(0, 1).index_select(0, order).view(count, length, -1)

        return torch.cat([self.forwards(inputs)[0], mirror(self.backwards(mirror(inputs))[0])], 2)
