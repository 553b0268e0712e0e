"""Folding: width, letter case and traditional to simplified script, one code point for one."""

import numpy as np
import pyarrow as pa

from spantag_core.text.characters import character_table, fold_utf8
from spantag_core.text.strings import string_buffers


def fold(strings: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """The strings as models see them. Offsets in code points stay valid, and nulls stay null."""
    if isinstance(strings, pa.ChunkedArray):
        return pa.chunked_array([fold(chunk) for chunk in strings.chunks], pa.string())
    utf8, offsets = string_buffers(strings.cast(pa.string()))
    data = np.empty(2 * int(offsets[-1] - offsets[0]), np.uint8)  # a character grows by one byte at most
    out_offsets = np.zeros(len(offsets), np.int64)
    fold_utf8(character_table(), utf8, offsets, data, out_offsets)
    validity = strings.is_valid().buffers()[1] if strings.null_count else None
    buffers = [validity, pa.py_buffer(out_offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string(), len(strings), buffers).cast(pa.string())
