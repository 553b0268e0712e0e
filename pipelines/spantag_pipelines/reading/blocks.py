"""Cutting a stream into blocks of whole lines. A record belongs to the range in which it starts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from spantag_pipelines.reading.options import MAX_RECORD_BYTES
from spantag_pipelines.reading.records import EXCERPT_BYTES, Fault, too_large

Span = tuple[int, int]
_FEW_BYTES = 1 << 13  # from here on NumPy counts faster, up to five times


@dataclass(slots=True)
class Block:
    position: int
    lines_before: int
    """Counted from where the stream was entered."""
    data: bytes
    """Ends with a line feed, unless there is a fault."""
    spans: Sequence[Span] = ()
    """Byte ranges of `data` whose line feeds end no record."""
    fault: Fault | None = None
    """Makes the block one rejected record, with `data` as its content."""


def line_blocks(chunks: Iterator[bytes], position: int, start: int, end: int | None) -> Iterator[Block]:
    """The lines that start in [start, end) of a stream whose first byte is at `position`."""
    pending: list[bytes] = []  # The unfinished line, which starts at `position`.
    size = lines = 0
    try:
        for chunk in chunks:
            first = chunk.find(b"\n") + 1
            if position < start or size + (first - 1 if first else len(chunk)) > MAX_RECORD_BYTES:
                # Someone else's line, or one past the limit: keep an excerpt and only measure the rest.
                pending = [(b"".join(pending[:2]) + chunk[: first or EXCERPT_BYTES])[:EXCERPT_BYTES]]
                if first:
                    if position >= start:
                        yield Block(position, lines, pending[0], fault=too_large())
                    skipped = max(first, chunk.rfind(b"\n", 0, max(0, start - 1 - position - size)) + 1)
                    if position + size + skipped < start:
                        skipped = chunk.find(b"\n", skipped) + 1 or skipped
                    position, lines = position + size + skipped, lines + _count_lines(chunk, skipped)
                    pending, size, chunk = [], 0, chunk[skipped:]
                else:
                    size, chunk = size + len(chunk), b""
            if end is not None and (position >= end or position < start <= end <= position + size):
                return
            cut = chunk.rfind(b"\n") + 1
            if end is not None and position + size + cut > end:
                cut = chunk.find(b"\n", max(0, end - 1 - position - size)) + 1
            if cut:
                block = Block(position, lines, b"".join([*pending, memoryview(chunk)[:cut]]))
                position, lines = position + size + cut, lines + _count_lines(chunk, cut)
                pending, size = [], 0
                yield block
                if end is not None and position >= end:
                    return
            if cut < len(chunk):
                pending.append(chunk[cut:])
                size += len(chunk) - cut
    except Fault as fault:
        if position >= start:
            yield Block(position, lines, b"".join(pending)[:EXCERPT_BYTES], fault=fault)
        return
    if size > MAX_RECORD_BYTES and position >= start:
        yield Block(position, lines, pending[0], fault=too_large())
    elif size and position >= start:
        yield Block(position, lines, b"".join([*pending, b"\n"]))


def _count_lines(chunk: bytes, end: int) -> int:
    if end < _FEW_BYTES:
        return chunk.count(b"\n", 0, end)
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8, end) == ord("\n")))


def whole_block(chunks: Iterator[bytes]) -> Block:
    """The stream as one record."""
    parts, size = [], 0
    try:
        for chunk in chunks:
            parts.append(chunk)
            size += len(chunk)
            if size > MAX_RECORD_BYTES:
                raise too_large()
    except Fault as fault:
        return Block(0, 0, b"".join(parts[:2])[:EXCERPT_BYTES], fault=fault)
    return Block(0, 0, b"".join([*parts, b"\n"]), [(0, size)])
