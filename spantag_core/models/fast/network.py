"""The `fast` network in plain torch: what training and CUDA run, and what the CPU kernels must equal.

A unit starts as its own vector, plus those of the lexicon entries that start and that end with it.
Convolutions spread context, and a span scores `start[first, length] + end[last, length]`. The chosen
words then get convolutions of their own, over words, before they are labelled.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.models.config import ModelConfig
from spantag_core.models.fast.features import N_LENGTHS, N_SHAPES, ORDERS, TAPS, Vocabulary, shapes
from spantag_core.models.fast.lexicon import choose_keys
from spantag_core.models.fast.settings import ACTIVATION_LIMIT, FastSettings
from spantag_core.models.network import Network
from spantag_core.settings import parse_settings
from spantag_core.text.units import SENTENCE, Units
from spantag_core.training.examples import Examples

_TABLES = ("unit_vectors", "ngram_vectors")
_SIZE_STEP = 256  # rows; convolution libraries prepare each new shape


def _clip(values: Tensor) -> Tensor:
    return functional.hardtanh(values, -ACTIVATION_LIMIT, ACTIVATION_LIMIT)


def _shift(values: Tensor, rows: int) -> Tensor:
    """Row i of the result is row i - rows, or zero."""
    padded = functional.pad(values, (0, 0, max(rows, 0), max(-rows, 0)))
    return padded[: len(values)] if rows >= 0 else padded[-rows:]


def _look_up(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, -1)


class _Depthwise(nn.Conv1d):
    """Over [rows, width]. As a channels-last image they need no copy, unlike with `conv1d`."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, TAPS, groups=width, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        image = input.view(1, len(input), 1, -1).permute(0, 3, 1, 2)
        mixed = functional.conv2d(image, self.weight[..., None], padding=(TAPS // 2, 0), groups=self.groups)
        return mixed.permute(0, 2, 3, 1).reshape(input.shape)


class Blocks(nn.Module):
    """Residual blocks `x + relu(pointwise(depthwise(x)))` that see nothing beyond their sentence."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.depthwise = nn.ModuleList(_Depthwise(width) for _ in range(count))
        self.pointwise = nn.ModuleList(nn.Linear(width, width) for _ in range(count))

    def forward(self, states: Tensor, opens_sentence: NDArray[np.bool_]) -> Tensor:
        """`states` is [rows, width]. Sentences are laid out with zero rows between them."""
        reach = TAPS // 2
        layout = np.arange(len(states)) + reach * np.cumsum(opens_sentence)
        places = torch.from_numpy(layout).to(states.device, non_blocking=True)
        size = (int(layout[-1]) // _SIZE_STEP + 1) * _SIZE_STEP
        spread = states.new_zeros(size, states.shape[1]).index_copy(0, places, states)
        in_sentence = states.new_zeros(size, 1).index_fill(0, places, 1)
        for depthwise, pointwise in zip(self.depthwise, self.pointwise, strict=True):
            spread = torch.addcmul(spread, pointwise(_clip(depthwise(spread))).relu(), in_sentence)
        return spread.index_select(0, places)


class FastNetwork(Network):
    keep_rates: Tensor  # [lexicon rows] how often training shows each entry

    def __init__(self, config: ModelConfig) -> None:
        self.settings = settings = parse_settings(FastSettings, config.settings, "model")
        super().__init__(replace(config, settings=asdict(settings)))
        width = settings.width
        self.shape_vectors = nn.Parameter(torch.zeros(N_SHAPES, width))
        self.criterion_vectors = nn.Parameter(torch.zeros(max(1, len(config.criteria)), width))
        self.unit_blocks = Blocks(width, settings.unit_blocks)
        self.span_output = nn.Linear(width, 2 * MAX_SPAN_LENGTH)
        self.word_input = nn.Linear(2 * width + width // 2, width)
        self.length_vectors = nn.Parameter(torch.zeros(N_LENGTHS, width))
        self.word_blocks = Blocks(width, settings.word_blocks)
        self.label_output = nn.Linear(width, len(config.labels)) if config.labels else None
        no_keys = np.empty(0, np.int64)
        self._set_tables(no_keys, no_keys, torch.zeros(1, width), torch.zeros(1, width // 2))

    def _set_tables(
        self, unit_keys: NDArray[np.int64], ngram_keys: NDArray[np.int64], units: Tensor, ngrams: Tensor
    ) -> None:
        self.unit_keys, self.ngram_keys = unit_keys, ngram_keys
        self.vocabulary = Vocabulary.from_keys(unit_keys, ngram_keys)
        self.unit_vectors, self.ngram_vectors = nn.Parameter(units), nn.Parameter(ngrams)
        self.register_buffer(
            "keep_rates", torch.full([len(ngrams)], 1 - self.settings.lexicon_dropout), False
        )

    @classmethod
    def create(cls, config: ModelConfig, examples: Examples) -> Self:
        network = cls(config)
        network._extend_tables(examples)
        nn.init.normal_(network.unit_vectors, std=0.1)
        return network

    def adapt(self, config: ModelConfig, examples: Examples) -> None:
        known = dict(zip(self.config.criteria, self.criterion_vectors.detach(), strict=False))
        first = self.criterion_vectors.detach()[0]
        self.criterion_vectors = nn.Parameter(
            torch.stack([known.get(name, first) for name in config.criteria or [""]])
        )
        super().adapt(config, examples)
        self._extend_tables(examples)

    def _extend_tables(self, examples: Examples) -> None:
        """New units start as the unknown unit, and new lexicon entries at zero, so no score changes."""
        unit_keys, ngram_keys = choose_keys(examples, self.settings.lexicon_size)
        unit_keys = unit_keys[~np.isin(unit_keys, self.unit_keys)]
        ngram_keys = ngram_keys[~np.isin(ngram_keys, self.ngram_keys)]
        units, ngrams = self.unit_vectors.detach(), self.ngram_vectors.detach()
        self._set_tables(
            np.concatenate([self.unit_keys, unit_keys]),
            np.concatenate([self.ngram_keys, ngram_keys]),
            torch.cat([units, units[:1].expand(len(unit_keys), -1)]),
            functional.pad(ngrams, (0, 0, 0, len(ngram_keys))),
        )
        # New text holds many words that the lexicon lacks; hiding the rare entries rehearses that.
        counts = np.bincount(self.vocabulary.rows(examples.units)[:, 1:].ravel())[len(ngrams) :]
        self.keep_rates[len(ngrams) :] *= torch.from_numpy(counts / (counts + self.settings.rare_dropout))

    @property
    def label_width(self) -> int:
        return self.settings.width

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        """The two large tables are stored as int8, each with one scale."""
        tensors = super().to_tensors() | {"unit_keys": self.unit_keys, "ngram_keys": self.ngram_keys}
        for name in _TABLES:
            scale = np.abs(tensors[name]).max(keepdims=True).ravel().clip(1e-6) / np.float32(127)
            tensors[name], tensors[f"{name}_scale"] = np.rint(tensors[name] / scale).astype(np.int8), scale
        return tensors

    def from_tensors(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        weights = dict(tensors)
        for name in _TABLES:
            weights[name] = weights[name] * weights.pop(f"{name}_scale")
        tables = (torch.from_numpy(weights[name]).to(self.device) for name in _TABLES)
        self._set_tables(weights.pop("unit_keys"), weights.pop("ngram_keys"), *tables)
        super().from_tensors(weights)

    def encode(self, units: Units, criteria: NDArray[np.int32] | None = None) -> Tensor:
        """[n_units, width + (ORDERS - 1) * width / 2]: a unit's state, then the entries that end with it."""
        rows = self.tensor(self.vocabulary.rows(units))
        unit_rows, ngram_rows = rows[:, 0], rows[:, 1:]
        present = ngram_rows > 0
        if self.training:
            chance = torch.rand(rows.shape, device=rows.device)
            unit_rows = unit_rows * (chance[:, 0] >= self.settings.unit_dropout)
            present &= chance[:, 1:] < self.keep_rates[ngram_rows]
        ngrams = (
            _look_up(self.ngram_vectors, ngram_rows) * present[..., None]
        )  # [n_units, ORDERS - 1, width / 2]
        starting = torch.stack([_shift(vectors, -extra) for extra, vectors in enumerate(ngrams.unbind(1), 1)])
        opens_sentence = units.links == SENTENCE
        # One small table for shape and criterion together.
        contexts = (self.criterion_vectors[:, None] + self.shape_vectors).flatten(0, 1)
        context_rows = shapes(units).astype(np.int32)
        if criteria is not None and criteria.any():
            context_rows += N_SHAPES * criteria[np.cumsum(opens_sentence) - 1]
        states = _look_up(self.unit_vectors, unit_rows) + functional.embedding(
            self.tensor(context_rows), contexts
        )
        states = states + torch.cat([starting.sum(0), ngrams.sum(1)], 1)
        return torch.cat([_clip(self.unit_blocks(states, opens_sentence)), ngrams.flatten(1)], 1)

    def span_scores(self, states: Tensor, units: Units) -> Tensor:
        as_first, as_last = self.span_output(states[:, : self.settings.width]).float().chunk(2, 1)
        firsts = torch.arange(len(states), device=states.device)[:, None] - torch.arange(
            MAX_SPAN_LENGTH, device=states.device
        )
        return as_last + as_first.gather(0, firsts.clamp(min=0))

    def label_scores(self, states: Tensor, units: Units, bounds: NDArray[np.int32]) -> Tensor:
        assert self.label_output is not None
        width, lengths = self.settings.width, np.diff(bounds)
        first = states[:, :width].index_select(0, self.tensor(bounds[:-1]))
        last, ngrams = states.index_select(0, self.tensor(bounds[1:] - 1)).tensor_split([width], 1)
        is_whole_word = self.tensor(lengths[:, None] == np.arange(2, ORDERS + 1))
        own = (ngrams.unflatten(1, (ORDERS - 1, -1)) * is_whole_word[..., None]).sum(1)
        words = self.word_input(torch.cat([first, last, _clip(own)], 1))
        words = words + functional.embedding(
            self.tensor(lengths.clip(max=N_LENGTHS) - 1), self.length_vectors
        )
        return self.label_output(_clip(self.word_blocks(words, units.links[bounds[:-1]] == SENTENCE)))

    def segmentation_loss(self, states: Tensor, examples: Examples) -> Tensor:
        return self.partition_loss(states, examples)
