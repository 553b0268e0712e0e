"""Arrow strings as flat buffers, and back."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spantag_core.jit import kernel


def string_buffers(strings: pa.StringArray) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes, and [n + 1] offsets into them. Nothing is copied."""
    _, offsets, data = strings.buffers()
    utf8 = np.frombuffer(data or b"", np.uint8)
    bounds = np.frombuffer(offsets if len(strings) else bytes(4), np.int32)
    # Arrow's buffers may or may not be writable, and numba would compile once for each.
    utf8.flags.writeable = bounds.flags.writeable = False
    return utf8, bounds[strings.offset : strings.offset + len(strings) + 1] if len(strings) else bounds


def slice_strings(
    utf8: NDArray[np.uint8], starts: NDArray[np.int32], ends: NDArray[np.int32]
) -> pa.StringArray:
    """The strings at these byte ranges."""
    offsets = np.zeros(len(starts) + 1, np.int32)
    np.add.accumulate(ends - starts, out=offsets[1:])
    data = np.empty(offsets[-1], np.uint8)
    _copy_ranges(utf8, starts, offsets, data)
    return pa.Array.from_buffers(pa.string(), len(starts), [None, pa.py_buffer(offsets), pa.py_buffer(data)])


@kernel
def _copy_ranges(
    utf8: NDArray[np.uint8], starts: NDArray[np.int32], offsets: NDArray[np.int32], out: NDArray[np.uint8]
) -> None:
    for row in range(len(starts)):
        shift = starts[row] - offsets[row]
        for at in range(offsets[row], offsets[row + 1]):
            out[np.uint64(at)] = utf8[np.uint64(at + shift)]
