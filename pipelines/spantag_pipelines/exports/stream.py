"""Lines of a pipe or a terminal, in any encoding, handed on as soon as they arrive."""

import codecs
import io
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spantag_core import storage
from spantag_core.errors import SpantagError
from spantag_pipelines.exports.strings import from_bytes, from_python
from spantag_pipelines.reading.blocks import line_blocks
from spantag_pipelines.reading.options import BATCH_BYTES
from spantag_pipelines.reading.records import invalid_utf8
from spantag_pipelines.reading.source import transcode


def read_lines(
    stream: io.BufferedIOBase, encoding: str | None, reject: Callable[[int, str], None]
) -> Iterator[pa.StringArray]:
    """The whole lines that are waiting. An unreadable one is empty; `reject` gets its number and why."""
    chunks = iter(partial(stream.read1, BATCH_BYTES), b"")
    for block in line_blocks(_with_line_feeds(_as_utf8(chunks, encoding)), 0, 0, None):
        if block.fault:
            reject(block.lines_before + 1, block.fault.cause)
            yield from_python([""]).cast(pa.string())
            continue
        data = block.data.removeprefix(codecs.BOM_UTF8) if block.position == 0 else block.data
        bounds = np.concatenate([[0], np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n")) + 1])
        lines = from_bytes(data, bounds).cast(pa.string())
        if invalid := set(invalid_utf8(lines)):
            for index in sorted(invalid):
                reject(
                    block.lines_before + index + 1,
                    "holds invalid bytes; for another encoding, use --encoding",
                )
            kept = ["" if index in invalid else line.as_py() for index, line in enumerate(lines)]
            lines = from_python(kept).cast(pa.string())
        yield pc.ascii_rtrim(lines, "\r\n")


def _as_utf8(chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    head, is_start = b"", True
    while not encoding:
        chunk = next(chunks, b"")
        head += chunk
        if is_start and (compression := storage.detect_compression(head)):
            raise SpantagError(f"standard input is compressed with {compression}; decompress it first")
        if chunk and b"\n" not in chunk and len(head) < storage.HEAD_BYTES:
            continue
        if chunk and head.isascii() and not (is_start and b"\0" in head):
            yield head  # reads the same in every encoding but UTF-16, so the choice can wait
            head, is_start = b"", False
        else:
            encoding = storage.detect_encoding(_sample(head, is_final=not chunk))
    chunks = chain([head], chunks)
    yield from chunks if encoding == "utf-8" else transcode(chunks, encoding)


def _sample(head: bytes, is_final: bool) -> bytes:
    """From the first character that tells encodings apart to the last whole line."""
    if b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return head[: len(head) & ~1]
    head = head.lstrip(bytes(range(0x80)))
    return head if is_final else head[: head.rfind(b"\n") + 1 or None]


def _with_line_feeds(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Carriage returns end the lines of a text whose head has them and has no line feed."""
    head = b""
    for chunk in chunks:
        head += chunk
        if b"\n" in chunk or len(head) >= storage.HEAD_BYTES:
            break
    chunks = chain([head], chunks)
    if b"\n" in head or b"\r" not in head[: storage.HEAD_BYTES - 1]:
        return chunks
    return (chunk.replace(b"\r", b"\n") for chunk in chunks)
