"""Whatever a caller passes as text, as checked Arrow strings in batches of a handy size."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from spantag_core.errors import SpantagError
from spantag_core.text.strings import string_buffers

MAX_TEXT_BYTES = 1 << 30  # offsets are int32

_STRING = pa.string()
_OTHER_STRINGS = (pa.large_string(), pa.string_view(), pa.null())


def text_batches(
    texts: Iterable[str | None] | pa.Array | pa.ChunkedArray, size: int
) -> Iterator[pa.StringArray]:
    """Runs of whole texts, of about `size` bytes each."""
    waiting: list[pa.StringArray] = []
    room = size
    for chunk in _chunks(texts):
        offsets, start = string_buffers(chunk)[1], 0
        while start < len(chunk):
            if offsets[-1] - offsets[start] <= room:
                end = len(chunk)
            else:
                end = max(start + 1, int(offsets.searchsorted(offsets[start] + np.int32(room))) - 1)
            room -= int(offsets[end] - offsets[start])
            if room < -MAX_TEXT_BYTES:
                raise SpantagError(f"one text may have {MAX_TEXT_BYTES:,} bytes; split it at line breaks")
            waiting.append(chunk if end - start == len(chunk) else chunk[start:end])
            if end < len(chunk) or room <= 0:
                yield _joined(waiting)
                waiting, room = [], size
            start = end
    if waiting:
        yield _joined(waiting)


def _joined(arrays: list[pa.StringArray]) -> pa.StringArray:
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def _chunks(texts: Iterable[str | None] | pa.Array | pa.ChunkedArray) -> Iterator[pa.StringArray]:
    if isinstance(texts, str | bytes):
        raise TypeError("tag() takes a list of texts; put a single text in a list")
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        texts = _from_python(texts if hasattr(texts, "__len__") else list(texts))
    for chunk in texts.chunks if isinstance(texts, pa.ChunkedArray) else [texts]:
        if pa.types.is_dictionary(chunk.type):
            chunk = chunk.dictionary_decode()
        if chunk.type == _STRING:
            yield _validated(chunk)
        elif chunk.type not in _OTHER_STRINGS:
            raise TypeError(f"tag() takes strings, not {chunk.type}")
        elif chunk.nbytes > MAX_TEXT_BYTES and len(chunk) > 1:
            yield from _chunks(pa.chunked_array([chunk[: len(chunk) // 2], chunk[len(chunk) // 2 :]]))
        else:
            yield _validated(
                pa.concat_arrays([chunk]).cast(_STRING)
            )  # a slice's offsets may not fit in int32


def _from_python(texts: Iterable[str | None]) -> pa.Array | pa.ChunkedArray:
    try:
        return pa.array(texts, _STRING, from_pandas=True)
    except UnicodeEncodeError as error:
        row = next(row for row, text in enumerate(texts) if text == error.object)
        raise SpantagError(f"text {row} has a lone surrogate at character {error.start}") from None


def _validated(strings: pa.StringArray) -> pa.StringArray:
    # The kernels trust the bytes, and Arrow's readers do not all check them.
    try:
        strings.validate(full=True)
    except pa.ArrowInvalid as error:
        raise SpantagError(f"the texts are not valid UTF-8: {error}") from None
    return strings
