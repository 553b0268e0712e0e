"""Dividing files into shards of about equal work: large files are split, small ones grouped."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import pyarrow as pa

from spantag_pipelines.reading import parquet
from spantag_pipelines.reading.formats import COMPRESSED_SUFFIXES
from spantag_pipelines.reading.input_file import InputFile, own_name
from spantag_pipelines.reading.options import ReadOptions
from spantag_pipelines.reading.records import Fault
from spantag_pipelines.reading.source import OpenFile

STORE_THREADS = 16
_SHARDS_PER_WORKER = 16
_SMALLEST_SHARD, LARGEST_SHARD = 1 << 20, 16 << 20
# Opening a file costs about as much as tagging this many bytes.
_FILE_WEIGHT = 300
_USUAL_COMPRESSION_RATIO = 2.5
# With more large files than this there is work for everyone, so the smaller ones are left whole.
_MAX_FILES_TO_SPLIT = 2000
# Each piece of a stream or row group first decodes all that precedes it.
_MAX_SKIPPING_PIECES = 64
_RATIO_SAMPLE_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Piece:
    """The records of a file whose positions lie in [start, end)."""

    file: InputFile
    start: int = 0
    end: int | None = None


@dataclass(frozen=True)
class Shard:
    pieces: tuple[Piece, ...]
    weight: int
    """Roughly the bytes of text."""

    @property
    def files(self) -> list[InputFile]:
        return [piece.file for piece in self.pieces]

    @property
    def key(self) -> str:
        """The same for two shards only if they hold the same records."""
        pieces = [(piece.file.name, piece.file.stamp, piece.start, piece.end) for piece in self.pieces]
        return hashlib.sha256(json.dumps(pieces).encode()).hexdigest()[:16]

    def to_json(self) -> dict[str, Any]:
        pieces = [[piece.file.name, piece.start, piece.end] for piece in self.pieces]
        return {"pieces": pieces, "weight": self.weight}

    @classmethod
    def from_json(cls, data: dict[str, Any], files: Mapping[str, InputFile]) -> Self:
        return cls(
            tuple(Piece(files[name], start, end) for name, start, end in data["pieces"]), data["weight"]
        )


def plan_shards(
    files: Sequence[InputFile],
    options: ReadOptions,
    workers: int = 1,
    shard_bytes: int | None = None,
    largest_shard: int = LARGEST_SHARD,
) -> list[Shard]:
    """Shards in input order. The pieces of a split file share their shards with no other file."""
    weights = {file.name: _estimate(file) for file in files}
    even = math.ceil(sum(weights.values()) / (workers * _SHARDS_PER_WORKER))
    target = shard_bytes or min(max(even, _SMALLEST_SHARD), largest_shard)
    # A shard of a compressed tar may have to decompress all that precedes it.
    archives: Counter[str] = Counter()
    for file in files:
        if file.member and file.member.is_sequential:
            archives[file.url] += weights[file.name]

    def target_of(file: InputFile) -> int:
        return max(target, archives[file.url] // _MAX_SKIPPING_PIECES) if file.member else target

    large = [file for file in files if weights[file.name] > target * 1.25]
    large = [file for file in large if weights[file.name] > target_of(file) * 1.25]
    largest = set(sorted(large, key=lambda file: -weights[file.name])[:_MAX_FILES_TO_SPLIT])
    large = [file for file in large if file in largest]
    can_taper = workers > 1 and not shard_bytes and target >= 4 * _SMALLEST_SHARD
    tapered = max(large, key=lambda file: weights[file.name], default=None) if can_taper else None
    with ThreadPoolExecutor(store_threads(large)) as pool:
        plans = pool.map(lambda file: _split(file, options, target_of(file), workers, file is tapered), large)
        split = {file.name: plan for file, plan in zip(large, plans, strict=True)}

    shards: list[Shard] = []
    group: list[Piece] = []
    weight = 0
    for file in files:
        if group and (file.name in split or weight + weights[file.name] / 2 > target_of(file)):
            shards.append(Shard(tuple(group), weight))
            group, weight = [], 0
        if file.name in split:
            shards += split[file.name]
        else:
            group.append(Piece(file))
            weight += weights[file.name]
    return [*shards, Shard(tuple(group), weight)] if group else shards


def store_threads(files: Sequence[InputFile]) -> int:
    """Members of an archive are opened one after another, so that it is opened once."""
    return 1 if any(file.member for file in files) else STORE_THREADS


def _estimate(file: InputFile) -> int:
    packed = own_name(file.name).endswith((*COMPRESSED_SUFFIXES, ".parquet", ".pq")) or file.is_transcoded
    return _FILE_WEIGHT + int(file.size * (_USUAL_COMPRESSION_RATIO if packed else 1))


def _split(file: InputFile, options: ReadOptions, target: int, workers: int, taper: bool) -> list[Shard]:
    try:
        with OpenFile(file, options) as source:
            if source.fault:
                cuts = []
            elif source.format == "parquet":
                cuts = list(_parquet_cuts(parquet.row_groups(source.stream), target, workers))
            else:
                cuts = _stream_cuts(source, options, target, workers, taper)
    except (Fault, pa.ArrowException, OSError):
        # Reading meets the trouble again, and reports or retries it.
        cuts = []
    cuts = cuts or [(0, _estimate(file))]
    ends = [*(start for start, _ in cuts[1:]), None]
    return [
        Shard((Piece(file, start, end),), weight) for (start, weight), end in zip(cuts, ends, strict=True)
    ]


def _stream_cuts(
    source: OpenFile, options: ReadOptions, target: int, workers: int, taper: bool
) -> list[tuple[int, int]]:
    """The start and the weight of each piece."""
    size = source.file.size if source.is_seekable else _decoded_size(source)
    count = max(1, round(size / target))
    has_quotes_or_header = source.format in ("csv", "tsv") and (source.is_quoted or not options.text_column)
    if source.format == "document":
        count = 1
    elif not source.is_seekable or has_quotes_or_header:
        is_slow = source.compression in ("bz2", "xz") or source.spread or source.format == "markup"
        count = min(count, workers if is_slow else 2 * workers, _MAX_SKIPPING_PIECES)
    elif taper and count > workers:
        # Halves and quarters, which are tagged last, let the workers end together.
        quarters = size * workers // (2 * count)
        whole = size - 2 * quarters
        return [
            *_even_cuts(0, whole, whole, count - workers),
            *_even_cuts(whole, quarters, quarters, workers),
            *_even_cuts(size - quarters, quarters, quarters, 2 * workers),
        ]
    return _even_cuts(0, size, size, count)


def _even_cuts(start: int, length: int, weight: int, count: int) -> list[tuple[int, int]]:
    bounds = sorted({start + length * piece // count for piece in range(count + 1)})
    return [(first, weight * (last - first) // length) for first, last in pairwise(bounds)]


def _decoded_size(source: OpenFile) -> int:
    """An estimate from the file's start. The last piece is open-ended, so an error costs only balance."""
    size = 0
    for chunk in source.chunks():
        size += len(chunk)
        if size >= _RATIO_SAMPLE_BYTES:
            read = source.stream.tell()
            return size * source.stream.seek(0, 2) // read
    return size


def _parquet_cuts(groups: list[tuple[int, int]], target: int, workers: int) -> Iterator[tuple[int, int]]:
    start = row = weight = 0
    for rows, size in groups:
        if row > start and weight + size / 2 > target:
            yield start, weight
            start, weight = row, 0
        row, weight = row + rows, weight + size
        if row > start and (count := min(round(weight / target), 2 * workers, _MAX_SKIPPING_PIECES)) > 1:
            yield from _even_cuts(start, row - start, weight, count)
            start, weight = row, 0
    if row > start:
        yield start, weight
