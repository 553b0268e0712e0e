"""The `bert` recipe's network: span scores for optimal decoding, and one label for both tag sets."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.corpora.examples import Examples
from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.models.config import ModelConfig
from spantag_core.models.encoders import EncodedNetwork, Encoder, EncoderSettings
from spantag_core.models.span_products import by_last_unit, span_products
from spantag_core.text.units import Units


@dataclass(frozen=True, kw_only=True)
class SpanSettings(EncoderSettings):
    head_width: int = 300
    # "binary" judges each span alone; "global" is the likelihood of the gold partition among all.
    span_loss: Literal["binary", "global"] = "binary"
    label_smoothing: float = 0.0


class SpanNetwork(EncodedNetwork):
    """With f and l projections of a span's first and last unit, and k its length:

    score = fᵀ W l + u_kᵀ f + v_kᵀ l
    label = softmax(A [f'; l'; f' ⊙ l'] + b)
    entity tag = softmax(E [first unit's state; last unit's state] + e)
    """

    settings_type = SpanSettings
    marks_entities = True

    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__(config, encoder)
        width = self.settings.head_width
        self.span_first, self.span_last, self.label_first, self.label_last = (
            nn.Sequential(nn.Linear(encoder.width, width), nn.GELU(), self.dropout) for _ in range(4)
        )
        self.span_product = nn.Parameter(torch.zeros(width, width))
        self.first_lengths = nn.Linear(width, MAX_SPAN_LENGTH)
        self.last_lengths = nn.Linear(width, MAX_SPAN_LENGTH, bias=False)
        self._add_outputs()

    @property
    def label_width(self) -> int:
        return 3 * len(self.span_product)

    @property
    def entity_width(self) -> int:
        return 2 * self.encoder.width

    def projections(self) -> list[nn.Linear]:
        heads = self.span_first, self.span_last, self.label_first, self.label_last
        return [layer for head in heads for layer in head if isinstance(layer, nn.Linear)]

    def span_scores(self, states: Tensor, units: Units) -> Tensor:
        first, last = self.span_first(states), self.span_last(states)
        # Scaled, or a step of the heads' learning rate would move a score by tens.
        products = span_products(functional.linear(first, self.span_product), last) / first.shape[1] ** 0.5
        return products.float() + by_last_unit(self.first_lengths(first)) + self.last_lengths(last)

    def label_scores(self, states: Tensor, units: Units, bounds: NDArray[np.int32]) -> Tensor:
        assert self.label_output is not None
        edges = self.tensor(bounds).long()
        first = self.label_first(states.index_select(0, edges[:-1]))
        last = self.label_last(states.index_select(0, edges[1:] - 1))
        return self.label_output(torch.cat([first, last, first * last], 1))

    def word_scores(
        self, states: Tensor, units: Units, bounds: NDArray[np.int32], entities: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        labels, _ = super().word_scores(states, units, bounds, entities)
        if not entities or self.entity_output is None:
            return labels, None
        ends = self.tensor(np.stack([bounds[:-1], bounds[1:] - 1], 1).ravel())
        return labels, self.entity_output(states.index_select(0, ends).view(-1, self.entity_width))

    def segmentation_loss(self, states: Tensor, examples: Examples) -> Tensor:
        if self.settings.span_loss == "binary":
            return super().segmentation_loss(states, examples)
        return self.partition_loss(states, examples)

    def label_loss(self, states: Tensor, examples: Examples, smoothing: float = 0.0) -> Tensor:
        return super().label_loss(states, examples, smoothing or self.settings.label_smoothing)
