"""Stored `fast` weights, packed for the CPU kernels. Needs no torch."""

import threading
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.entities import n_entity_tags
from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.decoding.spans import SpanLattice
from spantag_core.models.config import ModelConfig
from spantag_core.models.engine import BARRED, Labelling
from spantag_core.models.fast.features import N_LENGTHS, N_SHAPES, REACH, TAPS, KeyRows, entry_rows
from spantag_core.models.fast.kernels import Dense, Narrow, Scratch, Stack, label_words, score_spans
from spantag_core.models.fast.quantisation import ACTIVATION_SCALES, quantise_weights
from spantag_core.models.fast.settings import FastSettings
from spantag_core.products import GROUP, TILE_ROWS, pack_weights
from spantag_core.simd import LANES, aligned, aligned_copy
from spantag_core.text.units import Units

_Result = TypeVar("_Result")
_States = tuple[NDArray[np.int32], Narrow]  # the table rows and the state of each unit


class FastEngine:
    slab_units = 1 << 17  # large, to spread the cost of the Python around the kernels

    def __init__(self, config: ModelConfig, tensors: Mapping[str, NDArray[Any]], criterion: int = 0) -> None:
        self.config, self.criterion, self._tensors = config, criterion, tensors
        settings = FastSettings(**config.settings)
        self._width, self._bits = width, _ = settings.width, settings.bits
        self._narrow: Any = np.uint8 if self._bits == 8 else np.int16
        self._scale = ACTIVATION_SCALES[self._bits]
        unit_keys, rows = tensors["unit_keys"], entry_rows(tensors)
        if rows.min(initial=0) < 0:
            raise ValueError("a lexicon entry has a negative row")
        self._finder = KeyRows.from_keys(unit_keys, tensors["ngram_keys"], rows)
        ngrams = aligned_copy(
            self._tensor("ngram_vectors", int(rows.max(initial=0)) + 1, width // 2), np.int8
        )
        ngrams[: width // 2] = 0  # no entry
        lexicon = (ngrams, tensors["ngram_vectors_scale"].item())
        contexts = self._tensor("shape_vectors", N_SHAPES, width) + tensors["criterion_vectors"][criterion]
        common = ((0,) * (width // LANES), self._scale)
        self._unit_model = (
            *common,
            aligned_copy(self._tensor("unit_vectors", len(unit_keys) + 1, width), np.int8),
            tensors["unit_vectors_scale"].item(),
            *lexicon,
            aligned_copy(contexts, np.float32),
            self._stack("unit_blocks", settings.unit_blocks, settings.unit_share),
            self._dense(["span_output"], 2 * MAX_SPAN_LENGTH, width),
        )
        own = config.label_rows(criterion)
        label_output = self._dense(["label_output"] if own else [], len(config.labels), width, own)
        penalties = np.zeros((2, len(label_output[1]) // 2))  # for words without, and with, Han characters
        penalties[1, : len(own)] = BARRED * np.array(config.punctuation_of(criterion))
        n_types = len(config.entity_types)
        entity_output = self._dense(["entity_output"] if n_types else [], n_entity_tags(n_types), width)
        self._word_model = (
            *common,
            *lexicon,
            (0,) * (min(width, settings.word_depth // 2) // LANES),
            aligned_copy(self._tensor("length_vectors", N_LENGTHS, width), np.float32),
            self._dense(["word_input"], width, settings.word_depth),
            self._stack("word_blocks", settings.word_blocks, settings.word_share),
            label_output,
            aligned_copy(penalties, np.float32),
            self._stack("entity_blocks", settings.entity_blocks if n_types else 0, settings.entity_share),
            entity_output,
        )
        self._entity_columns, self._label_columns = len(entity_output[1]) // 2, penalties.shape[1]
        self._threads = threading.local()
        del self._tensors

    def score(self, units: Units) -> tuple[SpanLattice, _States]:
        rows = self._finder.rows(units)
        states = np.empty((len(rows) + TILE_ROWS) * self._width, self._narrow)
        scores = np.empty((len(rows), MAX_SPAN_LENGTH), np.float32)
        scratch = self._scratch(len(rows))[0]
        score_spans(rows, units.kinds, units.spaced, units.links, self._unit_model, scratch, states, scores)
        return SpanLattice(scores), (rows, states)

    def label(
        self, units: Units, states: _States, bounds: NDArray[np.int32], entities: bool = False
    ) -> Labelling:
        count = len(bounds) - 1
        labels = np.empty(count, np.int32)
        entity_scores = np.empty(((count + TILE_ROWS) * entities, self._entity_columns), np.float32)
        words = (states[0], units.kinds, bounds, units.links.take(bounds[:-1]), states[1])
        label_words(*words, self._word_model, *self._scratch(count), labels, entity_scores.ravel())
        return Labelling(labels, entity_scores[:count])

    def in_turn(self, n_units: int, work: Callable[[], _Result]) -> _Result:
        return work()

    def _scratch(self, rows: int) -> tuple[Scratch, NDArray[np.float32]]:
        """This thread's working memory, and that for labels. Only a long sentence goes beyond their start."""
        if getattr(self._threads, "rows", -1) < rows:
            self._threads.rows = rows = max(rows, self.slab_units)
            rows, width = rows + TILE_ROWS, self._width
            states = aligned((1 + REACH) * rows * width, np.float32)  # each row may be a sentence
            scratch = states, aligned(3 * rows * width, self._narrow), *np.empty((2, rows), np.int64)
            self._threads.scratch = scratch, aligned(rows * self._label_columns, np.float32)
        return self._threads.scratch

    def _tensor(self, name: str, *shape: int) -> NDArray[Any]:
        # The kernels check no bounds, so nothing of another shape may reach them.
        if (tensor := self._tensors[name]).shape != shape:
            raise ValueError(f"{name} has the shape {tensor.shape}, not {shape}")
        return tensor

    def _stack(self, name: str, count: int, share: float) -> Stack:
        width = self._width
        taps = [self._tensor(f"{name}.depthwise.{block}.weight", width, 1, TAPS).T for block in range(count)]
        layers = [f"{name}.pointwise.{block}" for block in range(count)]
        gates, biases = np.zeros((count, width)), np.ones(count)  # always open
        if count and share < 1:
            gates = self._tensor(f"{name}.gate_vectors", count, width)
            biases = self._tensor(f"{name}.gate_biases", count)
        scaled = aligned_copy(np.array(taps) * self._scale, np.float32)
        return (
            aligned_copy(gates, np.float32),
            aligned_copy(biases, np.float32),
            scaled,
            *self._dense(layers, width, width),
        )

    def _dense(self, names: list[str], columns: int, depth: int, kept: list[int] | None = None) -> Dense:
        """Linear layers side by side, filled up to whole vectors with columns that never win."""
        if not names:
            return aligned(0, np.int8), aligned(0, np.float32)
        weights = np.concatenate([self._tensor(f"{name}.weight", columns, depth) for name in names])
        biases = np.concatenate([self._tensor(f"{name}.bias", columns) for name in names])
        if self._bits == 8:
            steps = np.concatenate([self._tensor(f"{name}.weight_scale", columns, 1) for name in names])
        else:
            weights, steps = quantise_weights(weights, self._bits)
        if kept is not None:
            weights, steps, biases = weights[kept], steps[kept], biases[kept]
        spare = -len(biases) % LANES
        weights = np.pad(weights.astype(f"int{self._bits}"), ((0, spare), (0, -depth % GROUP)))
        affine = (
            np.pad(steps[:, 0] / self._scale, (0, spare)),
            np.pad(biases, (0, spare), constant_values=-1e30),
        )
        return pack_weights(weights), aligned_copy(
            np.hstack([part.reshape(-1, LANES) for part in affine]), np.float32
        )
