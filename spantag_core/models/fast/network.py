"""The `fast` network in plain torch: what training and CUDA run, and what the CPU kernels must equal.

A unit starts as its own vector, plus those of the lexicon entries that start and that end with it.
Convolutions spread context, and a span scores `start[first, length] + end[last, length]`. The chosen
words then get convolutions of their own, over words, before they are labelled, and a few more for entities.
Gates let each convolution pass over the rows that do not need it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.corpora.examples import Examples
from spantag_core.criteria.word_lists import WordList
from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.models.config import ModelConfig
from spantag_core.models.fast.blocks import Blocks, rounded
from spantag_core.models.fast.features import N_LENGTHS, N_SHAPES, ORDERS, shapes
from spantag_core.models.fast.lexicon import Tables
from spantag_core.models.fast.quantisation import quantise_weights
from spantag_core.models.fast.settings import FastSettings
from spantag_core.models.network import Network
from spantag_core.settings import parse_settings
from spantag_core.text.units import SENTENCE, Units


def _shift(values: Tensor, rows: int) -> Tensor:
    """Row i of the result is row i - rows, or zero."""
    padded = functional.pad(values, (0, 0, max(rows, 0), max(-rows, 0)))
    return padded[: len(values)] if rows >= 0 else padded[-rows:]


class FastNetwork(Network):
    marks_entities = True

    def __init__(self, config: ModelConfig) -> None:
        self.settings = settings = parse_settings(FastSettings, config.settings, "model")
        super().__init__(replace(config, settings=asdict(settings)))
        width = settings.width
        self.shape_vectors = nn.Parameter(torch.zeros(N_SHAPES, width))
        self.criterion_vectors = nn.Parameter(torch.zeros(config.n_criteria, width))
        self.length_vectors = nn.Parameter(torch.zeros(N_LENGTHS, width))
        self.tables = Tables(settings)
        self.unit_blocks = Blocks(settings, settings.unit_blocks, settings.unit_share)
        self.span_output = nn.Linear(width, 2 * MAX_SPAN_LENGTH)
        self.word_input = nn.Linear(settings.word_depth, width)
        self.word_blocks = Blocks(settings, settings.word_blocks, settings.word_share)
        self.entity_blocks = self._entity_blocks(config)
        self._add_outputs()

    def _entity_blocks(self, config: ModelConfig) -> Blocks:
        count = self.settings.entity_blocks if config.entity_types else 0
        return Blocks(self.settings, count, self.settings.entity_share)

    def adapt(self, config: ModelConfig, examples: Examples) -> None:
        known = dict(zip(self.config.criteria, self.criterion_vectors.detach(), strict=False))
        first = self.criterion_vectors.detach()[0]
        self.criterion_vectors = nn.Parameter(
            torch.stack([known.get(name, first) for name in config.criteria or [""]])
        )
        if bool(config.entity_types) != bool(self.config.entity_types):
            self.entity_blocks = self._entity_blocks(config)
        super().adapt(config, examples)

    def use_examples(self, examples: Examples, lists: Sequence[WordList]) -> None:
        is_new = not len(self.tables.unit_keys)
        self.tables.extend(examples, lists)
        if is_new:
            nn.init.normal_(self.tables.unit_vectors, std=0.1)

    @property
    def label_width(self) -> int:
        return self.settings.width

    def restore(self, weights: Mapping[str, Tensor]) -> None:
        tables = self.tables.state_dict()  # version 1 of checkpoints had them at the top level
        super().restore(
            {f"tables.{name}" if name in tables else name: value for name, value in weights.items()}
        )

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        """What is stored as integers has its steps in `NAME_scale`."""
        tensors = {
            name: value for name, value in super().to_tensors().items() if not name.startswith("tables.")
        }
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear) and self.settings.bits == 8:
                integers, tensors[f"{name}.weight_scale"] = quantise_weights(tensors[f"{name}.weight"], 8)
                tensors[f"{name}.weight"] = integers.astype(np.int8)
        return tensors | self.tables.to_tensors()

    def from_tensors(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        device = self.device
        weights = {
            name: value * tensors[f"{name}_scale"] if f"{name}_scale" in tensors else value
            for name, value in tensors.items()
        }
        self.tables.from_tensors(weights)
        super().from_tensors({name: weights[name.removeprefix("tables.")] for name in self.state_dict()})
        self.to(device)

    def encode(self, units: Units, criteria: NDArray[np.int32] | None = None) -> Tensor:
        """[n_units, width] states. If words take their lexicon entries, those that end with a unit follow."""
        states, ngrams = self.tables(units)
        starting = reduce(
            torch.add, (_shift(vectors, -extra) for extra, vectors in enumerate(ngrams.unbind(1), 1))
        )
        opens_sentence = units.links == SENTENCE
        # One small table for shape and criterion together.
        contexts = (self.criterion_vectors[:, None] + self.shape_vectors).flatten(0, 1)
        context_rows = shapes(units).astype(np.int32)
        if criteria is not None and criteria.any():
            context_rows += N_SHAPES * criteria.repeat(np.diff(units.sentence_offsets()))
        states = states + functional.embedding(self.tensor(context_rows), contexts)
        states = self.unit_blocks(states + torch.cat([starting, ngrams.sum(1)], 1), opens_sentence)
        states = rounded(states, self.settings.bits)
        return states if self.settings.word_input == "halves" else torch.cat([states, ngrams.flatten(1)], 1)

    def span_scores(self, states: Tensor, units: Units) -> Tensor:
        as_first, as_last = self.span_output(states[:, : self.settings.width]).float().chunk(2, 1)
        firsts = torch.arange(len(states), device=states.device)[:, None] - torch.arange(
            MAX_SPAN_LENGTH, device=states.device
        )
        return as_last + as_first.gather(0, firsts.clamp(min=0))

    def word_scores(
        self, states: Tensor, units: Units, bounds: NDArray[np.int32], entities: bool
    ) -> tuple[Tensor | None, Tensor | None]:
        bits, lengths = self.settings.bits, self.tensor(np.diff(bounds).clip(max=N_LENGTHS) - 1)
        words = self.word_input(self._word_inputs(states, bounds))
        words = words + functional.embedding(lengths, self.length_vectors)
        opens_sentence = units.links[bounds[:-1]] == SENTENCE
        words = self.word_blocks(words, opens_sentence)
        labels = None if self.label_output is None else self.label_output(rounded(words, bits))
        if not entities or self.entity_output is None:
            return labels, None
        return labels, self.entity_output(rounded(self.entity_blocks(words, opens_sentence), bits))

    def _word_inputs(self, states: Tensor, bounds: NDArray[np.int32]) -> Tensor:
        """[n_words, word_depth]"""
        width, firsts, lasts = self.settings.width, self.tensor(bounds[:-1]), self.tensor(bounds[1:] - 1)
        if self.settings.word_input == "halves":
            starting, ending = states.chunk(2, 1)
            return torch.cat([starting.index_select(0, firsts), ending.index_select(0, lasts)], 1)
        last, ngrams = states.index_select(0, lasts).tensor_split([width], 1)
        is_whole_word = (lasts - firsts)[:, None] == torch.arange(1, ORDERS, device=states.device)
        own = (ngrams.unflatten(1, (ORDERS - 1, -1)) * is_whole_word[..., None]).sum(1)
        return torch.cat(
            [states[:, :width].index_select(0, firsts), last, rounded(own, self.settings.bits)], 1
        )

    def loss(self, examples: Examples) -> Tensor:
        loss = super().loss(examples)
        return loss + sum(
            b.take_gate_loss() for b in (self.unit_blocks, self.word_blocks, self.entity_blocks)
        )

    def segmentation_loss(self, states: Tensor, examples: Examples) -> Tensor:
        return self.partition_loss(states, examples)
