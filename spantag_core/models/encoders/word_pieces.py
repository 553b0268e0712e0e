"""What the transformers share: from units to the vectors of their word pieces."""

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor

from spantag_core.models.encoders.encoder import Encoder
from spantag_core.models.network import to_tensor
from spantag_core.text.units import Units, unit_texts

ENCODER_FILE = "encoder.json"
TOKENIZER_FILE = "tokenizer.json"

MAX_PIECES = 4
MAX_WINDOW = 254
_MAX_TOKENISED_CHARACTERS = 32
_MAX_CACHED_UNITS = 200_000
# Folding narrows the first marks, which Chinese encoders know best in full width; BERT lacks the others.
_USUAL_MARKS = dict(zip(",:;!?()“”‘’—…", "，：；！？（）「」『』─⋯", strict=True))


class WordPieceEncoder(Encoder):
    """A unit of several word pieces, such as a Latin word, is the mean of the first `MAX_PIECES`."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        special_ids: list[int],
        *,
        input_width: int,
        width: int,
        positions: int,
        n_criteria: int,
    ) -> None:
        # Two positions go to the start and end tokens, and RoBERTa leaves two unused.
        window = min(MAX_WINDOW, positions - 4)
        super().__init__(input_width=input_width, width=width, window=window, n_criteria=n_criteria)
        self.tokenizer = tokenizer
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.special_ids = special_ids  # padding, start, end, mask; then unknown
        self._pieces: dict[int, list[int]] = {}

    def piece_vectors(self, ids: Tensor) -> Tensor:
        raise NotImplementedError

    def piece_ids(self, units: Units, indices: NDArray[np.int64]) -> NDArray[np.int64]:
        """[len(indices), MAX_PIECES] word pieces of these units, filled up with -1."""
        if len(self._pieces) > _MAX_CACHED_UNITS:
            self._pieces = {}
        cache, keys = self._pieces, units.keys[indices].tolist()
        if new := [place for place, key in enumerate(keys) if key not in cache]:
            for place, text in zip(new, unit_texts(units, indices[new]).to_pylist(), strict=True):
                cache[keys[place]] = (self._tokenise(text) + [-1] * MAX_PIECES)[:MAX_PIECES]
        return np.array([cache[key] for key in keys], np.int64).reshape(-1, MAX_PIECES)

    def _tokenise(self, text: str) -> list[int]:
        for form in (_USUAL_MARKS.get(text, text), text):
            if (whole := self.tokenizer.token_to_id(form)) is not None:
                return [whole]
        pieces = self.tokenizer.encode(text[:_MAX_TOKENISED_CHARACTERS], add_special_tokens=False)
        return pieces.ids or self.special_ids[-1:]

    def embed(self, units: Units, distinct: NDArray[np.int64]) -> Tensor:
        special = [[id_] + [-1] * (MAX_PIECES - 1) for id_ in self.special_ids[:-1]]
        ids = np.concatenate([special, self.piece_ids(units, distinct)])
        shares = ((ids >= 0) / (ids >= 0).sum(1, keepdims=True)).astype(np.float32)
        pieces = self.piece_vectors(to_tensor(np.maximum(ids, 0), self.kinds.device))
        return (pieces * to_tensor(shares, pieces.device)[..., None]).sum(1).to(pieces.dtype)
