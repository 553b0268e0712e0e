"""Stored `fast` weights, packed for the CPU kernels. Needs no torch."""

import threading
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.decoding.spans import SpanLattice
from spantag_core.models.config import ModelConfig
from spantag_core.models.fast.features import N_LENGTHS, N_SHAPES, TAPS, Vocabulary, shapes
from spantag_core.models.fast.kernels import ACTIVATION_SCALE, Dense, Stack, label_words, score_spans
from spantag_core.models.fast.settings import FastSettings
from spantag_core.simd import LANES, TILE_ROWS, aligned
from spantag_core.text.units import Units

_States = tuple[NDArray[np.int32], NDArray[np.int16]]  # the table rows and the state of each unit


class FastEngine:
    slab_units = 8192

    def __init__(self, config: ModelConfig, tensors: Mapping[str, NDArray[Any]], criterion: int = 0) -> None:
        self.config, self._tensors = config, tensors
        settings = FastSettings(**config.settings)
        self._width = width = settings.width
        unit_keys, ngram_keys = tensors["unit_keys"], tensors["ngram_keys"]
        self._vocabulary = Vocabulary.from_keys(unit_keys, ngram_keys)
        ngrams = _flat(self._tensor("ngram_vectors", len(ngram_keys) + 1, width // 2), np.int8)
        ngrams[: width // 2] = 0  # no entry
        lexicon = (ngrams, tensors["ngram_vectors_scale"].item())
        contexts = self._tensor("shape_vectors", N_SHAPES, width) + tensors["criterion_vectors"][criterion]
        self._unit_weights = (
            _flat(self._tensor("unit_vectors", len(unit_keys) + 1, width), np.int8),
            tensors["unit_vectors_scale"].item(),
            *lexicon,
            _flat(contexts, np.float32),
            self._stack("unit_blocks", settings.unit_blocks),
            self._dense(["span_output"], 2 * MAX_SPAN_LENGTH, width),
        )
        self._word_weights = (
            *lexicon,
            _flat(self._tensor("length_vectors", N_LENGTHS, width), np.float32),
            self._dense(["word_input"], width, 2 * width + width // 2),
            self._stack("word_blocks", settings.word_blocks),
            self._dense(["label_output"] if config.labels else [], len(config.labels), width),
        )
        self._threads = threading.local()
        del self._tensors

    def score(self, units: Units) -> tuple[SpanLattice, _States]:
        rows = self._vocabulary.rows(units)
        states = np.empty(len(rows) * self._width, np.int16)
        scores = np.empty((len(rows), MAX_SPAN_LENGTH), np.float32)
        scratch = self._scratch(len(rows))
        score_spans(
            rows, shapes(units), units.links, self._width, *self._unit_weights, *scratch, states, scores
        )
        return SpanLattice(scores), (rows, states)

    def label(self, units: Units, states: _States, bounds: NDArray[np.int32]) -> NDArray[np.int32]:
        labels = np.empty(len(bounds) - 1, np.int32)
        links, scratch = units.links.take(bounds[:-1]), self._scratch(len(labels))
        label_words(states[0], bounds, links, states[1], self._width, *self._word_weights, *scratch, labels)
        return labels

    def _scratch(self, rows: int) -> tuple[NDArray[np.float32], NDArray[np.int16]]:
        """This thread's working memory. Only a very long sentence touches more than its start."""
        if getattr(self._threads, "rows", -1) < rows:
            self._threads.rows = rows = max(rows, self.slab_units)
            size = (rows + TILE_ROWS) * max(3 * self._width, len(self.config.labels) + LANES)
            self._threads.scratch = aligned(size, np.float32), aligned(size, np.int16)
        return self._threads.scratch

    def _tensor(self, name: str, *shape: int) -> NDArray[Any]:
        # The kernels check no bounds, so nothing of another shape may reach them.
        if (tensor := self._tensors[name]).shape != shape:
            raise ValueError(f"{name} has the shape {tensor.shape}, not {shape}")
        return tensor

    def _stack(self, name: str, count: int) -> Stack:
        width = self._width
        taps = [self._tensor(f"{name}.depthwise.{block}.weight", width, 1, TAPS).T for block in range(count)]
        layers = [f"{name}.pointwise.{block}" for block in range(count)]
        return _flat(np.array(taps) * ACTIVATION_SCALE, np.float32), *self._dense(layers, width, width)

    def _dense(self, names: list[str], columns: int, depth: int) -> Dense:
        """Linear layers side by side, filled up to whole vectors with columns that never win."""
        weights = np.reshape([self._tensor(f"{name}.weight", columns, depth) for name in names], (-1, depth))
        biases = np.ravel([self._tensor(f"{name}.bias", columns) for name in names])
        spare = -len(biases) % LANES
        weights, biases = (
            np.pad(weights, ((0, spare), (0, 0))),
            np.pad(biases, (0, spare), constant_values=-1e30),
        )
        # As fine a step as keeps each weight in int16, and any column's sum in int32.
        sizes = np.abs(weights)
        steps = np.maximum(sizes.max(1) / 32767, sizes.sum(1) / (65535 - depth)).clip(1e-12)
        packed = np.rint(weights / steps[:, None]).reshape(-1, LANES, depth // 2, 2).transpose(0, 2, 1, 3)
        affine = np.hstack([(steps / ACTIVATION_SCALE).reshape(-1, LANES), biases.reshape(-1, LANES)])
        return _flat(packed, np.int16), _flat(affine, np.float32)


def _flat(values: NDArray[Any], dtype: type) -> NDArray[Any]:
    flat = aligned(values.size, dtype)
    flat[:] = values.ravel()
    return flat
