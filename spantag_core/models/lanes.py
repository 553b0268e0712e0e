"""Where a slab's work runs: in the caller's thread on a CPU, and on one of a few streams on a GPU."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

_CPU_LANES, _GPU_LANES = 2, 3  # more would only take memory

_Result = TypeVar("_Result")


class Lane:
    def run(self, work: Callable[[], _Result]) -> _Result | None:
        """None if memory ran out. The error stays here, since its traceback keeps tensors alive."""
        try:
            return work()
        except torch.OutOfMemoryError:
            return None


class _GpuLane(Lane):
    """A stream, so that one slab's copies do not wait for another's kernels, and a thread to drive it.

    cuBLAS keeps up to 32 MiB for each pair of a thread and a stream that it ever meets.
    """

    def __init__(self, device: torch.device) -> None:
        self._stream, self._thread = torch.cuda.Stream(device), ThreadPoolExecutor(1)

    def run(self, work: Callable[[], _Result]) -> _Result | None:
        """`work` must end by copying its result to the host, so that the stream has nothing left to do."""
        device = self._stream.device
        self._stream.wait_stream(torch.cuda.current_stream(device))  # which may still be writing the weights

        def on_stream() -> _Result:
            with torch.cuda.stream(self._stream):
                # cuBLAS takes its memory first: cut from a slab's freed block, it would pin all of that.
                ones = torch.ones(2, 2, device=device)
                torch.addmm(ones[0], ones @ ones, ones)
                return work()

        return self._thread.submit(super().run, on_stream).result()


@cache
def lanes_of(device: torch.device) -> tuple[Lane, ...]:
    """All engines share them, as a stream's cached memory serves no other stream."""
    if device.type == "cuda":
        return tuple(_GpuLane(device) for _ in range(_GPU_LANES))
    return (Lane(),) * _CPU_LANES
