"""SpanSegTag (Nguyen et al., PACLIC 2021): biaffine scorers over fenceposts, in two stages.

Departures: it reads units rather than characters, forced boundaries rule candidates out, the
non-word tag has a class of its own, and that class is never given to a word in the output.
Each loss is a mean over the batch's spans, as in the authors' code; the paper averages by sentence.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.corpora.examples import Examples
from spantag_core.decoding.lattice import Lattice
from spantag_core.decoding.postprocessor import PostProcessedLattice
from spantag_core.decoding.spans import SCORE_LIMIT, SpanLattice
from spantag_core.models.config import ModelConfig
from spantag_core.models.encoders import EncodedNetwork, Encoder, EncoderSettings
from spantag_core.models.network import to_array, to_tensor
from spantag_core.models.span_products import span_products
from spantag_core.text.units import SENTENCE, Units

MAX_CANDIDATE_LENGTH = 7
_WORDS_AT_ONCE = 4096  # the tag scorer holds [n_words, n_labels, head_width + 1]


@dataclass(frozen=True, kw_only=True)
class SpanSegTagSettings(EncoderSettings):
    head_width: int = 300
    decoder: Literal["postprocessor", "optimal"] = "postprocessor"


class Mlp(nn.Module):
    """Linear, LeakyReLU, then dropout with one mask for all of a sentence."""

    def __init__(self, input_width: int, width: int, dropout: nn.Dropout) -> None:
        super().__init__()
        self.linear = nn.Linear(input_width, width)
        self.dropout = dropout
        nn.init.orthogonal_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, fenceposts: Tensor, sentences: NDArray[np.int64]) -> Tensor:
        """[n, input_width] to [n, width]; `sentences` [n] ascends."""
        hidden = functional.leaky_relu(self.linear(fenceposts), 0.1)
        if not self.training:
            return hidden
        masks = self.dropout(hidden.new_ones(int(sentences[-1]) + 1, hidden.shape[1]))
        return hidden * masks[to_tensor(sentences, hidden.device)]


class SpanSegTagNetwork(EncodedNetwork):
    """With fenceposts h_i = f_i ⊕ b_(i+1), from the forward and backward halves of the states:

    p(l, r)    = sigmoid([L_seg(h_l); 1]ᵀ W R_seg(h_r))
    s(l, r, t) = [L_tag(h_l); 1]ᵀ W_t [R_tag(h_r); 1]
    """

    settings_type = SpanSegTagSettings

    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder)
        width = self.settings.head_width
        self.span_left, self.span_right, self.tag_left, self.tag_right = (
            Mlp(encoder.width, width, self.dropout) for _ in range(4)
        )
        self.span_weights = nn.Parameter(torch.zeros(width + 1, width))
        self.non_word_weights = nn.Parameter(torch.zeros(1, (width + 1) ** 2))
        self.label_output = None
        if config.labels:
            self.label_output = nn.Linear(self.label_width, len(config.labels), bias=False)  # W_t, a row each
            nn.init.zeros_(self.label_output.weight)

    @property
    def label_width(self) -> int:
        return self.non_word_weights.shape[1]

    def projections(self) -> list[nn.Linear]:
        return [head.linear for head in (self.span_left, self.span_right, self.tag_left, self.tag_right)]

    def encode(self, units: Units, criteria: NDArray[np.int32] | None = None) -> Tensor:
        """[n_units, 2 * width]: the fenceposts to the left and to the right of each unit."""
        encoded = self.encoder(units, criteria)
        encoded = encoded._replace(hidden=self.dropout(encoded.hidden))
        half = self.encoder.width // 2
        before, own, after = (encoded.states(shift) for shift in (-1, 0, 1))
        return torch.cat([before[:, :half], own[:, half:], own[:, :half], after[:, half:]], 1)

    def span_scores(self, states: Tensor, units: Units) -> Tensor:
        left, right = states.chunk(2, 1)
        sentences = _sentences(units)
        first = _with_one(self.span_left(left.float(), sentences)) @ self.span_weights
        scores = span_products(first, self.span_right(right.float(), sentences)).float()
        too_long = scores.shape[1] - MAX_CANDIDATE_LENGTH
        return functional.pad(scores[:, :MAX_CANDIDATE_LENGTH], (0, too_long), value=-SCORE_LIMIT)

    def lattice(self, states: Tensor, units: Units) -> Lattice:
        return self._lattice(self.span_scores(states, units))

    def _lattice(self, scores: Tensor) -> Lattice:
        return (SpanLattice if self.settings.decoder == "optimal" else PostProcessedLattice)(to_array(scores))

    def label_scores(self, states: Tensor, units: Units, bounds: NDArray[np.int32]) -> Tensor:
        return self._tag_scores(states, units, bounds)[:, :-1]

    def _tag_scores(self, states: Tensor, units: Units, bounds: NDArray[np.int32]) -> Tensor:
        """[n_words, n_labels + 1]; the last is the non-word tag."""
        assert self.label_output is not None
        edges, sentences = self.tensor(bounds).long(), _sentences(units)[bounds[:-1]]
        left, right = states.chunk(2, 1)
        left = _with_one(self.tag_left(left.index_select(0, edges[:-1]).float(), sentences))
        right = _with_one(self.tag_right(right.index_select(0, edges[1:] - 1).float(), sentences))
        width = left.shape[1]
        weights = torch.cat([self.label_output.weight, self.non_word_weights]).view(-1, width)
        scores = [
            (functional.linear(rights, weights).unflatten(1, (-1, width)) * lefts[:, None]).sum(-1)
            for lefts, rights in zip(left.split(_WORDS_AT_ONCE), right.split(_WORDS_AT_ONCE), strict=True)
        ]
        return torch.cat(scores)

    def loss(self, examples: Examples) -> Tensor:
        """J_seg + J_tag, each a mean over the batch's spans. Tags are learnt on the predicted words."""
        states = self.encode(examples.units, examples.criteria)
        scores = self.span_scores(states, examples.units)
        gold, possible = examples.span_targets()
        possible[:, MAX_CANDIDATE_LENGTH:] = False
        loss = functional.binary_cross_entropy_with_logits(
            scores, self.tensor(gold).float(), weight=self.tensor(possible).float(), reduction="sum"
        ) / max(1, int(possible.sum()))
        if not self.config.labels:
            return loss
        bounds = self._lattice(scores).best_bounds(examples.units.links)
        targets = tag_targets(examples, bounds, non_word=len(self.config.labels))
        criteria = examples.criteria[_sentences(examples.units)[bounds[:-1]]]
        scores = self._tag_scores(states, examples.units, bounds)
        return loss + self.label_cross_entropy(scores, targets, criteria=criteria)


def tag_targets(examples: Examples, bounds: NDArray[np.int32], non_word: int) -> NDArray[np.int32]:
    """[n_words] the gold label for a predicted word that is a gold word, and `non_word` for any other."""
    words = np.searchsorted(examples.bounds, bounds[:-1], "right") - 1
    exact = (examples.bounds[words] == bounds[:-1]) & (examples.bounds[words + 1] == bounds[1:])
    return np.where(exact, examples.labels[words], np.int32(non_word))


def _sentences(units: Units) -> NDArray[np.int64]:
    return np.cumsum(units.links == SENTENCE) - 1


def _with_one(vectors: Tensor) -> Tensor:
    return functional.pad(vectors, (0, 1), value=1.0)
