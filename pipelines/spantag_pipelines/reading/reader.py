"""Reading a shard: every record becomes a row or a rejected record, in order."""

import codecs
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spantag_pipelines.reading import delimited, jsonl, parquet
from spantag_pipelines.reading.blocks import Block, line_blocks, whole_block
from spantag_pipelines.reading.input_file import is_small_and_remote
from spantag_pipelines.reading.layout import Layout
from spantag_pipelines.reading.options import BATCH_BYTES, ReadOptions
from spantag_pipelines.reading.origin import Origin, Syntax, rejected_record
from spantag_pipelines.reading.records import (
    EXCERPT_BYTES,
    REJECTED_SCHEMA,
    Fault,
    Indices,
    Parsed,
    Record,
    as_strings,
    bad_bytes,
    invalid_utf8,
    select,
    to_mask,
    without_line_ends,
)
from spantag_pipelines.reading.shards import STORE_THREADS, Piece, Shard
from spantag_pipelines.reading.source import OpenFile
from spantag_pipelines.reading.spread_json import Spread

# Roughly what a row takes beside its text.
_ROW_BYTES = 100


@dataclass(frozen=True)
class Batch:
    rows: pa.Table
    """In `Layout.schema`."""
    rejected: pa.Table
    """In `REJECTED_SCHEMA`."""
    encodings: dict[str, str] = field(default_factory=dict)
    """By file name, each encoding that was guessed and is not UTF-8."""


@dataclass(frozen=True)
class Stretch:
    """Consecutive records, parsed but not yet fitted to a layout."""

    parsed: Parsed
    files: pa.Array
    positions: Indices
    rejected: list[dict[str, Any]]


def read_shard(shard: Shard, options: ReadOptions, layout: Layout) -> Iterator[Batch]:
    """Batches of about `BATCH_BYTES`. Errors of the store are raised, so that the shard can be retried."""
    tables: list[pa.Table] = []
    rejected: list[dict[str, Any]] = []
    guesses: dict[str, str] = {}
    size = 0
    for stretch in read_stretches(shard.pieces, options, layout.json_fields, guesses=guesses):
        tables.append(layout.rows(stretch.parsed, stretch.files, stretch.positions, options))
        rejected += stretch.rejected
        size += tables[-1].nbytes + sum(_ROW_BYTES + len(record["content"]) for record in stretch.rejected)
        if size >= BATCH_BYTES // 2:
            yield _batch(tables, rejected, guesses)
            tables, rejected, size = [], [], 0
    if size:
        yield _batch(tables, rejected, guesses)


def _batch(tables: list[pa.Table], rejected: list[dict[str, Any]], guesses: dict[str, str]) -> Batch:
    rows, encodings = pa.concat_tables(tables).combine_chunks(), guesses.copy()
    guesses.clear()
    return Batch(rows, pa.Table.from_pylist(rejected, REJECTED_SCHEMA), encodings)


def read_stretches(
    pieces: Sequence[Piece],
    options: ReadOptions,
    json_fields: pa.Schema | None,
    stretch_bytes: int = BATCH_BYTES,
    guesses: dict[str, str] | None = None,
) -> Iterator[Stretch]:
    """Blocks of one syntax are parsed together, so a tiny file costs little more than opening it.

    `guesses` gets each encoding that was detected and is not UTF-8.
    """
    group: list[tuple[Origin, Block]] = []
    ended: list[Origin] = []
    size = 0

    def flush() -> Iterator[Stretch]:
        nonlocal group, size
        if group:
            stretch, group, size = _parse_group(group, options, json_fields), [], 0
            yield stretch
        for origin in ended:
            if origin.invalid and (damage := origin.verdict()):
                yield _lone_reject(damage)
        ended.clear()

    for piece, source in zip(pieces, _open_ahead(pieces, options), strict=True):
        with source:
            if guesses is not None and source.encoding != "utf-8" and not options.encoding:
                guesses[piece.file.name] = source.encoding
            if not source.fault and source.format in ("parquet", "wet", "tmx", "markup"):
                yield from flush()
                if source.format == "parquet":
                    yield from _parquet_stretches(source, piece, options)
                else:
                    yield from _record_stretches(source, piece, options, stretch_bytes)
                continue
            origin, blocks = _blocks(source, piece, options)
            for block in blocks:
                if group and (block.fault or group[0][0].syntax != origin.syntax):
                    yield from flush()
                if block.fault:
                    yield _lone_reject(origin.reject(block, 0, block.fault, block.data))
                    continue
                group.append((origin, block))
                size += len(block.data)
                if size >= stretch_bytes:
                    yield from flush()
            ended.append(origin)
    yield from flush()


def _open_ahead(pieces: Sequence[Piece], options: ReadOptions) -> Iterator[OpenFile]:
    """Each piece's file. Small remote files are fetched side by side, as their cost is all waiting."""
    if not any(is_small_and_remote(piece.file) for piece in pieces[1:]):
        yield from (OpenFile(piece.file, options) for piece in pieces)
        return
    with ThreadPoolExecutor(STORE_THREADS) as pool:
        opening: deque[Future[OpenFile]] = deque()
        for piece in pieces:
            opening.append(pool.submit(OpenFile, piece.file, options))
            if len(opening) > STORE_THREADS:
                yield opening.popleft().result()
        while opening:
            yield opening.popleft().result()


def _blocks(source: OpenFile, piece: Piece, options: ReadOptions) -> tuple[Origin, Iterator[Block]]:
    origin = Origin(
        source.file, source.spread or source.format, source.encoding, None if source.spread else 0
    )
    try:
        if source.fault:
            raise source.fault
        if source.format == "document":
            return origin, iter([whole_block(source.chunks())])
        if source.format in ("csv", "tsv") and (source.head.strip() or options.text_column):
            dialect, header = delimited.detect_dialect(source.head, source.format, options, source.is_quoted)
            origin.syntax = dialect
            if dialect.quoting or dialect.header:
                blocks = delimited.record_blocks(line_blocks(source.chunks(), 0, 0, None), dialect, header)
                return origin, delimited.within(blocks, piece.start, piece.end)
        elif source.format in ("csv", "tsv"):
            # Nothing to read, unless this is an archive that is damaged from its start.
            origin.syntax = delimited.Dialect(",", (options.text_field,))
    except Fault as fault:
        return origin, iter([] if piece.start else [Block(0, 0, source.head[:EXCERPT_BYTES], fault=fault)])
    entry = piece.start - 1 if piece.start and source.is_seekable else 0
    origin.entered_at = entry or origin.entered_at
    return origin, line_blocks(source.chunks(entry, piece.end), entry, piece.start, piece.end)


def _parse_group(
    group: list[tuple[Origin, Block]], options: ReadOptions, fields: pa.Schema | None
) -> Stretch:
    syntax = group[0][0].syntax
    # A byte order mark is dropped, but the first record still starts at 0.
    marks = np.array([3 * (b.position == 0 and b.data.startswith(codecs.BOM_UTF8)) for _, b in group])
    parts = [block.data[mark:] for (_, block), mark in zip(group, marks.tolist(), strict=True)]
    data, block_starts = b"".join(parts), np.cumsum([0, *map(len, parts)])
    spans = [
        (start + max(0, first - mark), start + last - mark)
        for (_, block), start, mark in zip(group, block_starts.tolist(), marks.tolist(), strict=False)
        for first, last in block.spans
    ]
    breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    ends = breaks[np.searchsorted(np.ravel(spans), breaks, "right") % 2 == 0] if spans else breaks
    bounds = np.concatenate([[0], ends + 1])
    owners = np.searchsorted(block_starts, bounds[:-1], "right") - 1
    offsets = bounds[:-1] - block_starts[owners]
    offsets += np.where(offsets > 0, marks[owners], 0)
    positions = np.array([block.position for _, block in group])[owners] + offsets
    files = pa.array([origin.file.name for origin, _ in group], pa.string()).take(owners)

    lines = as_strings(data, bounds)
    counts = np.bincount(owners[~to_mask(pc.string_is_ascii(lines))], minlength=len(group))
    for (origin, _), count in zip(group, counts.tolist(), strict=True):
        origin.non_ascii += count
    valid = np.ones(len(lines), bool)
    valid[invalid_utf8(lines)] = False
    kept = np.flatnonzero(valid)
    parsed = _parse(select(lines, valid), syntax, options, fields) if len(kept) else Parsed()

    faults = {int(kept[index]): fault for index, fault in parsed.faults.items()}
    for index in np.flatnonzero(~valid).tolist():
        faults[index] = bad_bytes(group[owners[index]][0].encoding)
    rejected = []
    for index in sorted(faults):
        origin, block = group[owners[index]]
        before, at = np.searchsorted(breaks, [block_starts[owners[index]], bounds[index]]).tolist()
        content = data[bounds[index] : bounds[index + 1]].rstrip(b"\r\n")
        rejected.append(origin.reject(block, int(offsets[index]), faults[index], content, at - before))
    return Stretch(parsed, select(files, valid), positions[valid], rejected)


def _parse(lines: pa.StringArray, syntax: Syntax, options: ReadOptions, fields: pa.Schema | None) -> Parsed:
    if isinstance(syntax, delimited.Dialect):
        return delimited.parse(lines, syntax, options)
    if syntax == "jsonl" or isinstance(syntax, Spread):
        return jsonl.parse(lines, options, fields, syntax if isinstance(syntax, Spread) else None)
    if syntax == "document":
        texts = pc.binary_replace_slice(lines, -1, 2**31, "")
    else:
        texts = without_line_ends(lines)
    return Parsed(pa.table({options.text_field: texts}), np.arange(len(lines)), is_fieldless=True)


def _lone_reject(record: dict[str, Any]) -> Stretch:
    return Stretch(Parsed(), pa.array([], pa.string()), np.empty(0, np.int64), [record])


def _records(source: OpenFile, piece: Piece, options: ReadOptions) -> Iterator[Record]:
    """Damage is reported by the piece that meets it, at the last record before it."""
    from spantag_pipelines.reading import markup, tmx, wet  # most runs need neither lxml nor warcio

    entry = piece.start if source.is_seekable else 0
    position = entry
    try:
        chunks = source.chunks(entry, piece.end)
        if source.format == "tmx":
            records = tmx.records(chunks, entry, piece.start, options)
        else:
            records = (wet if source.format == "wet" else markup).records(chunks, options)
        for record in records:
            position = record.position
            if piece.end is not None and position >= piece.end:
                return
            if position >= piece.start:
                yield record
    except Fault as fault:
        if position >= piece.start:
            yield Record(position, fault.detached(), b"")


def _record_stretches(
    source: OpenFile, piece: Piece, options: ReadOptions, stretch_bytes: int
) -> Iterator[Stretch]:
    origin = Origin(source.file, source.format, source.encoding, None)
    records = _records(source, piece, options)
    while True:
        parsed = Parsed(is_fieldless=source.format == "wet")
        positions: list[int] = []
        rejected, size = [], 0
        for position, rows, content in records:
            origin.non_ascii += not content.isascii() or (
                isinstance(rows, Fault) and rows.reason == "invalid_encoding"
            )
            if isinstance(rows, Fault):
                rejected.append(origin.reject(Block(position, 0, b""), 0, rows, content))
            else:
                for row in rows:
                    parsed.objects.append((len(positions), row))
                positions.append(position)
            if (size := size + len(content) + _ROW_BYTES) >= stretch_bytes:
                break
        if not size:
            break
        files = pa.repeat(pa.scalar(source.file.name), len(positions))
        yield Stretch(parsed, files, np.array(positions, np.int64), rejected)
    if damage := origin.verdict():
        yield _lone_reject(damage)


def _parquet_stretches(source: OpenFile, piece: Piece, options: ReadOptions) -> Iterator[Stretch]:
    row = piece.start
    try:
        for table in parquet.read_rows(source.stream, piece.start, piece.end, options):
            parsed = parquet.parse(table, options)
            rejected = [
                rejected_record(source.file, row + index, None, fault, parquet.content(table, index, fault))
                for index, fault in sorted(parsed.faults.items())
            ]
            files = pa.repeat(pa.scalar(source.file.name), len(table))
            yield Stretch(parsed, files, np.arange(row, row + len(table)), rejected)
            row += len(table)
    except Fault as fault:
        yield _lone_reject(rejected_record(source.file, row, None, fault, ""))
