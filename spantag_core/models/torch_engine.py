"""Runs any `Network` as an `Engine`, on the CPU or a GPU."""

import logging
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from queue import LifoQueue
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spantag_core.decoding.lattice import Lattice
from spantag_core.errors import SpantagError
from spantag_core.models.engine import BARRED, Labelling, SlabTooLargeError
from spantag_core.models.network import Network, to_array
from spantag_core.models.precision import inference_half_type
from spantag_core.text.kinds import HAN
from spantag_core.text.units import SENTENCE, Units

# A slab is the window within which sentences are sorted by length, so larger ones need less padding.
CPU_SLAB_UNITS = 1 << 15
GPU_SLAB_UNITS = 1 << 18
_SMALLEST_SLAB_UNITS = 1 << 12
_GPU_BYTES_PER_SLAB_UNIT = 1 << 16  # leaves room for several threads' slabs of BERT's states
_TURNS, _STREAMS = 2, 3  # more would only take memory

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


class TorchEngine:
    """Uses the network where and as it is, so training can score one that it goes on changing."""

    def __init__(self, network: Network, criterion: int = 0) -> None:
        self.network = network
        self.config = network.config
        self.criterion = criterion
        self.slab_units = CPU_SLAB_UNITS
        self._shrinking, self._shrinkings, self._may_refuse_slabs = threading.Lock(), 0, False
        # A turn for each slab in the model at once. With a stream each, one thread's copies
        # do not wait for another's kernels. Labelling is short, and goes first.
        self._turns: LifoQueue[torch.cuda.Stream | None] = LifoQueue()
        self._urgent: torch.cuda.Stream | None = None
        turns: list[torch.cuda.Stream | None] = [None] * _TURNS
        if network.device.type == "cuda":
            turns = [torch.cuda.Stream(network.device) for _ in range(_STREAMS)]
            self._urgent = torch.cuda.Stream(network.device, priority=-1)
            memory = torch.cuda.get_device_properties(network.device).total_memory
            self.slab_units = min(GPU_SLAB_UNITS, memory // _GPU_BYTES_PER_SLAB_UNIT)
        for turn in turns:
            self._turns.put(turn)

    @classmethod
    def for_inference(cls, network: Network, device: str, criterion: int = 0) -> "TorchEngine":
        """Takes the network over, and makes it as fast as the device allows, for a `Tagger`."""
        try:
            network.eval().requires_grad_(False).to(device)
            network.prepare_for_inference(inference_half_type(network.device))
        except torch.OutOfMemoryError:
            raise _out_of_memory(device, "for the model's weights") from None
        engine = cls(network, criterion)
        engine._may_refuse_slabs = True
        return engine

    def in_turn(self, n_units: int, work: Callable[[], _Result]) -> _Result:
        return work()

    def score(self, units: Units) -> tuple[Lattice, Tensor]:
        criteria = np.full(np.count_nonzero(units.links == SENTENCE), self.criterion, np.int32)

        def compute() -> tuple[Lattice, Tensor]:
            states = self.network.encode(units, criteria)
            return self.network.lattice(states, units), states

        stream = self._turns.get()
        try:
            return self._within_memory(compute, stream, len(units.keys))
        finally:
            self._turns.put(stream)

    def label(
        self, units: Units, states: Tensor, bounds: NDArray[np.int32], entities: bool = False
    ) -> Labelling:
        network, rows = self.network, self.config.label_rows(self.criterion)
        is_han = (units.kinds[bounds[:-1]] == HAN) | (units.kinds[bounds[1:] - 1] == HAN)

        def compute() -> Labelling:
            scores, entity_scores = network.word_scores(states, units, bounds, entities)
            labels = np.zeros(len(is_han), np.int32)
            if scores is not None and rows:
                is_punctuation = network.tensor(np.array(self.config.punctuation_of(self.criterion)))
                scores = scores.index_select(1, network.tensor(np.array(rows))).float()
                scores = scores + BARRED * (network.tensor(is_han)[:, None] & is_punctuation)
                labels = scores.argmax(-1).int().cpu().numpy()
            return Labelling(labels, to_array(torch.empty(0, 1) if entity_scores is None else entity_scores))

        return self._within_memory(compute, self._urgent, len(units.keys))

    def _within_memory(
        self, compute: Callable[[], _Result], stream: torch.cuda.Stream | None, n_units: int
    ) -> _Result:
        """`compute` must end by copying its result to the host, so that no stream has work left."""
        while True:
            shrinkings = self._shrinkings
            try:
                with torch.inference_mode(), _on_stream(stream):
                    return compute()
            except torch.OutOfMemoryError:
                pass  # leaving the handler frees the tensors that its traceback holds
            with self._shrinking:
                # Threads that fail together shrink once, and a slab cut before a shrinking proves nothing.
                if shrinkings == self._shrinkings and not self._is_too_large(n_units):
                    self._shrink()
            if self._is_too_large(n_units):
                raise SlabTooLargeError

    def _is_too_large(self, n_units: int) -> bool:
        return self._may_refuse_slabs and n_units > self.slab_units

    def _shrink(self) -> None:
        device, slab_units = self.network.device, max(self.slab_units // 2, _SMALLEST_SLAB_UNITS)
        if not self.network.shrink_batches() and slab_units >= self.slab_units:
            raise _out_of_memory(device, "even for the smallest batch")
        self.slab_units = slab_units
        self._shrinkings += 1
        _log.warning("%s ran out of memory; going on with smaller batches", device)
        torch.cuda.empty_cache()


def _out_of_memory(device: torch.device | str, purpose: str) -> SpantagError:
    return SpantagError(
        f"{device} is out of memory {purpose}. Stop other programs that use it, or pass --device cpu."
    )


def _on_stream(stream: torch.cuda.Stream | None) -> AbstractContextManager[object]:
    if stream is None:
        return nullcontext()
    stream.wait_stream(torch.cuda.current_stream(stream.device))  # which may still be writing the weights
    return torch.cuda.stream(stream)
