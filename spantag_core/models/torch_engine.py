"""Runs any `Network` as an `Engine`, on the CPU or a GPU."""

import logging
import threading
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spantag_core.decoding.lattice import Lattice
from spantag_core.errors import SpantagError
from spantag_core.models.engine import BARRED, Labelling, SlabTooLargeError
from spantag_core.models.lanes import lanes_of
from spantag_core.models.network import Network, to_array
from spantag_core.models.precision import inference_half_type
from spantag_core.text.kinds import HAN
from spantag_core.text.units import SENTENCE, Units

# A slab is the window within which sentences are sorted by length, so larger ones need less padding.
CPU_SLAB_UNITS = 1 << 15
GPU_SLAB_UNITS = 1 << 18
_SMALLEST_SLAB_UNITS = 1 << 12
_GPU_BYTES_PER_SLAB_UNIT = 1 << 16  # leaves room for each lane's slab of BERT's states

_log = logging.getLogger(__name__)
_Result = TypeVar("_Result")


class TorchEngine:
    """Uses the network where and as it is, so training can score one that it goes on changing."""

    def __init__(self, network: Network, criterion: int = 0) -> None:
        self.network = network
        self.config = network.config
        self.criterion = criterion
        self.slab_units = CPU_SLAB_UNITS
        if network.device.type == "cuda":
            memory = torch.cuda.get_device_properties(network.device).total_memory
            self.slab_units = min(GPU_SLAB_UNITS, memory // _GPU_BYTES_PER_SLAB_UNIT)
        self._free_lanes = list(lanes_of(network.device))
        self._running, self._ran_out = 0, False
        self._changed = threading.Condition()

    @classmethod
    def for_inference(cls, network: Network, device: str, criterion: int = 0) -> "TorchEngine":
        """Takes the network over, and makes it as fast as the device allows, for a `Tagger`."""
        # Narrowed before they move, the weights never take twice their room on the device.
        network.eval().requires_grad_(False).prepare_for_inference(inference_half_type(torch.device(device)))
        try:
            return cls(network.to(device), criterion)
        except torch.OutOfMemoryError:
            raise _out_of_memory(device, "for the model's weights") from None

    def in_turn(self, n_units: int, work: Callable[[], _Result]) -> _Result:
        with self._changed:
            # After a failure all slabs leave first: they shrink once together, and with their memory free.
            self._changed.wait_for(lambda: not self._running if self._ran_out else self._free_lanes)
            if self._ran_out:
                self._ran_out = False
                self._changed.notify_all()
                self._use_less_memory()
            if n_units > self.slab_units:
                raise SlabTooLargeError
            lane = self._free_lanes.pop()
            self._running += 1
        ran_out = False
        try:
            if (result := lane.run(work)) is not None:
                return result
            ran_out = True
            raise SlabTooLargeError
        finally:
            with self._changed:
                self._free_lanes.append(lane)
                self._running -= 1
                self._ran_out |= ran_out
                self._changed.notify_all()

    @torch.inference_mode()
    def score(self, units: Units) -> tuple[Lattice, Tensor]:
        criteria = np.full(np.count_nonzero(units.links == SENTENCE), self.criterion, np.int32)
        states = self.network.encode(units, criteria)
        return self.network.lattice(states, units), states

    @torch.inference_mode()
    def label(
        self, units: Units, states: Tensor, bounds: NDArray[np.int32], entities: bool = False
    ) -> Labelling:
        network, rows = self.network, self.config.label_rows(self.criterion)
        is_han = (units.kinds[bounds[:-1]] == HAN) | (units.kinds[bounds[1:] - 1] == HAN)
        scores, entity_scores = network.word_scores(states, units, bounds, entities)
        labels = np.zeros(len(is_han), np.int32)
        if scores is not None and rows:
            is_punctuation = network.tensor(np.array(self.config.punctuation_of(self.criterion)))
            scores = scores.index_select(1, network.tensor(np.array(rows))).float()
            scores = scores + BARRED * (network.tensor(is_han)[:, None] & is_punctuation)
            labels = scores.argmax(-1).int().cpu().numpy()
        return Labelling(labels, to_array(torch.empty(0, 1) if entity_scores is None else entity_scores))

    def _use_less_memory(self) -> None:
        device, slab_units = self.network.device, max(self.slab_units // 2, _SMALLEST_SLAB_UNITS)
        if self.network.shrink_batches() or slab_units < self.slab_units:
            self.slab_units = min(slab_units, self.slab_units)
            _log.warning("%s ran out of memory; going on with smaller batches", device)
        elif len(self._free_lanes) > 1:
            del self._free_lanes[1:]
            _log.warning("%s ran out of memory; going on with one batch at a time", device)
        else:
            raise _out_of_memory(device, "even for the smallest batch")
        torch.cuda.empty_cache()


def _out_of_memory(device: torch.device | str, purpose: str) -> SpantagError:
    return SpantagError(
        f"{device} is out of memory {purpose}. Stop other programs that use it, or pass --device cpu."
    )
