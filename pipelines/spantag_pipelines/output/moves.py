"""Recognising input that has been moved, renamed, copied or touched, by the rows that it gives.

Nothing is hashed while a file is tagged. When a file is no longer where and as it was, its first stored rows,
its *opening*, are compared with those of each unknown file, and only files that open alike are read in full.
"""

import hashlib
import itertools
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from posixpath import basename, commonprefix
from typing import Any

import numpy as np
import pyarrow as pa

from spantag_pipelines.output.folder import Folder
from spantag_pipelines.output.manifest import Input, Origin, location
from spantag_pipelines.output.parts import from_sources, read_rows
from spantag_pipelines.reading import InputFile, Layout, Piece, ReadOptions, Shard, read_shard
from spantag_pipelines.reading.types import python_values

_OPENING_ROWS = 8
# Large files do not share a name, an exact size and a time by chance. Small ones do.
_TRUSTED_BYTES = 1 << 20
# Of the files that open alike, so that a heap of near copies costs no more than their number.
_MAX_RIVALS = 16
_READERS = 16

_Hashes = dict[str, "array[int]"]  # of each file's rows


@dataclass
class Moves:
    """By the names of the folder's inputs."""

    same: dict[str, InputFile] = field(default_factory=dict)
    edited: dict[str, InputFile] = field(default_factory=dict)  # moved, and added to as well
    openings: dict[str, list[Any]] = field(default_factory=dict)  # worth keeping while a file is missing


@dataclass(frozen=True)
class RowComparer:
    folder: Folder
    stored: Sequence[Origin]  # in input order
    reading: ReadOptions
    layout: Layout

    def find_moves(self, old: Sequence[Input], new: Sequence[InputFile]) -> Moves:
        """`old` are the inputs that are not where and as they were, and `new` the files not accounted for."""
        moves = Moves()
        large = {(basename(file.name), file.stamp): file for file in new if file.size >= _TRUSTED_BYTES}
        for entry in old:
            if file := large.pop((basename(location(entry)), entry["stamp"]), None):
                moves.same[entry["name"]] = file
        occupied = {file.name for file in new}
        places = {entry["name"]: location(entry) for entry in old}
        old, new = _unmatched(old, new, moves)
        if not (old and new):
            return moves
        alike = self._alike(old, new, moves)
        # A file that has changed its size in place needs no second look.
        alike = [
            (entries, files)
            for entries, files in alike
            if [location(entry) for entry in entries] != [file.name for file in files]
            or any(entry["size"] == file.size for entry, file in zip(entries, files, strict=True))
        ]
        before = self._stored_hashes({entry["name"] for entries, _ in alike for entry in entries})
        now = self._input_hashes(new, {file.name for _, files in alike for file in files})
        _pair_equals(old, new, before, now, moves)

        old, new = _unmatched([entry for entry in old if location(entry) not in occupied], new, moves)
        shifts = Counter(_moved_folders(places[name], file.name) for name, file in moves.same.items())
        folders = [shift for shift, _ in shifts.most_common(_MAX_RIVALS) if shift]
        pairs = list(_likely_edits(old, new, alike, folders))
        before |= self._stored_hashes({entry["name"] for entry, _ in pairs} - before.keys())
        now |= self._input_hashes(new, {file.name for _, file in pairs} - now.keys())
        taken: set[str | InputFile] = set()
        for entry, file in pairs:
            name = entry["name"]
            if taken.isdisjoint((name, file)) and _succeeds(entry, file, before, now):
                is_same = not now[file.name] and entry["size"] == file.size  # both are without rows
                (moves.same if is_same else moves.edited)[name] = file
                taken |= {name, file}
        return moves

    def _alike(
        self, old: Sequence[Input], new: Sequence[InputFile], moves: Moves
    ) -> list[tuple[list[Input], list[InputFile]]]:
        """An opening is the position of its last row and a digest, or is empty for a file without rows."""
        moves.openings = self._stored_openings({entry["name"] for entry in old if "opening" not in entry})
        entries, files, end = defaultdict(list), defaultdict(list), 1
        for entry in old:
            if opening := entry.get("opening", moves.openings.get(entry["name"])):
                entries[opening[1]].append(entry)
                end = max(end, opening[0] + 1)
        by_name = {file.name: file for file in new}

        def read_openings(some: Sequence[InputFile]) -> dict[str, list[tuple[int, str]]]:
            return _first_rows(self._read(some, end))

        for found in self.folder.map(read_openings, _shares(new if entries else [])):
            for name, rows in found.items():
                for digest in _digests(rows):
                    files[digest].append(by_name[name])
        return [(entries[digest], files[digest]) for digest in entries if digest in files]

    def _stored_openings(self, names: set[str]) -> dict[str, list[Any]]:
        def read_openings(share: tuple[Origin, set[str]]) -> dict[str, list[Any]]:
            origin, wanted = share
            found = _first_rows(self._read_stored(origin, wanted), len(wanted))
            return {origin.sources[name]: [rows[-1][0], _digests(rows)[-1]] for name, rows in found.items()}

        openings: dict[str, list[Any]] = {name: [] for name in names}
        shares, unseen = [], set(names)
        for origin in self.stored:
            if wanted := unseen.intersection(origin.sources.values()):
                shares.append((origin, wanted))
                unseen -= wanted
        for found in self.folder.map(read_openings, shares, 4):
            openings |= found
        return openings

    def _stored_hashes(self, names: set[str]) -> _Hashes:
        hashes: _Hashes = {name: array("q") for name in names}
        for origin in self.stored:
            if wanted := names.intersection(origin.sources.values()):
                for name, row_hashes in _hash_rows(self._read_stored(origin, wanted)).items():
                    hashes[origin.sources[name]] += row_hashes
        return hashes

    def _input_hashes(self, files: Sequence[InputFile], names: set[str]) -> _Hashes:
        hashes: _Hashes = {name: array("q") for name in names}
        files = [file for file in files if file.name in names]  # in order, as an archive reads forward
        for found in self.folder.map(lambda some: _hash_rows(self._read(some, None)), _shares(files)):
            hashes |= found
        return hashes

    def _read_stored(self, origin: Origin, names: set[str]) -> Iterator[pa.RecordBatch]:
        wanted = pa.array([stored for stored, name in origin.sources.items() if name in names], pa.string())
        for batch in read_rows(self.folder, origin.part, self.layout.schema.names):
            yield from_sources(batch, wanted)

    def _read(self, files: Sequence[InputFile], end: int | None) -> Iterator[pa.RecordBatch]:
        shard = Shard(tuple(Piece(file, 0, end) for file in files), 0)
        for batch in read_shard(shard, self.reading, self.layout):
            yield from batch.rows.to_batches()


def _shares(files: Sequence[InputFile]) -> list[Sequence[InputFile]]:
    """Threads only hide a store's delays: on a local disk they would wait for each other."""
    size = -(-len(files) // _READERS) if files and "://" in files[0].name else len(files)
    return [files[first : first + size] for first in range(0, len(files), size or 1)]


def _unmatched(
    old: Sequence[Input], new: Sequence[InputFile], moves: Moves
) -> tuple[list[Input], list[InputFile]]:
    taken = {file.name for file in moves.same.values()}
    entries = [entry for entry in old if entry["name"] not in moves.same]
    return entries, [file for file in new if file.name not in taken]


def _spelled(batch: pa.RecordBatch) -> Iterator[tuple[str, str]]:
    """Each row's file, and all that the row says apart from where it is from."""
    own = ["id", "source_file", "source_position"]
    columns = [*batch.select(own).columns, *batch.drop_columns(own).columns]
    for row_id, name, position, *values in zip(*map(python_values, columns), strict=True):
        yield name, repr((row_id.removeprefix(f"{name}:{position}"), values))


def _hash_rows(batches: Iterable[pa.RecordBatch]) -> _Hashes:
    hashes: _Hashes = defaultdict(lambda: array("q"))
    for batch in batches:
        for name, row in _spelled(batch):
            hashes[name].append(hash(row))
    return hashes


def _first_rows(batches: Iterable[pa.RecordBatch], n_files: int = -1) -> dict[str, list[tuple[int, str]]]:
    """With their positions. Stops when `n_files` have all theirs."""
    rows: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for batch in batches:
        files = batch["source_file"].dictionary_encode().indices.to_numpy()
        is_early = np.ones(len(files), bool)
        is_early[_OPENING_ROWS:] = files[_OPENING_ROWS:] != files[:-_OPENING_ROWS]
        early = batch.filter(is_early)
        for position, (name, row) in zip(early["source_position"].to_pylist(), _spelled(early), strict=True):
            if len(rows[name]) < _OPENING_ROWS:
                rows[name].append((position, hashlib.sha256(row.encode()).hexdigest()))
        if len(rows) == n_files and all(len(first) == _OPENING_ROWS for first in rows.values()):
            break
    return rows


def _digests(rows: list[tuple[int, str]]) -> list[str]:
    """Of the first row, of the first two, and so on."""
    joined = itertools.accumulate(row for _, row in rows)
    return [hashlib.sha256(text.encode()).hexdigest()[:16] for text in joined]


def _pair_equals(
    old: Sequence[Input], new: Sequence[InputFile], before: _Hashes, now: _Hashes, moves: Moves
) -> None:
    """Among identical files, one that has stayed in its place is itself, and the rest pair off in order."""
    equals: dict[tuple[int, bytes], dict[str, InputFile]] = defaultdict(dict)
    for file in reversed(new):
        if now.get(file.name):
            equals[file.size, hashlib.sha256(now[file.name]).digest()][file.name] = file
    rivals = [
        (entry, equals[entry["size"], hashlib.sha256(before[entry["name"]]).digest()])
        for entry in old
        if entry["name"] in before
    ]
    for entry, files in rivals:
        if location(entry) in files:
            moves.same[entry["name"]] = files.pop(location(entry))
    for entry, files in rivals:
        if files and entry["name"] not in moves.same:
            moves.same[entry["name"]] = files.popitem()[1]


def _likely_edits(
    old: Sequence[Input],
    new: Sequence[InputFile],
    alike: list[tuple[list[Input], list[InputFile]]],
    folders: list[tuple[str, str]],
) -> Iterator[tuple[Input, InputFile]]:
    """A file where its neighbours have moved to, or one that opens alike."""
    by_name, names = {file.name: file for file in new}, {entry["name"] for entry in old}
    for entry in old:
        for source, target in folders:
            path = location(entry)
            if path.startswith(source) and (file := by_name.get(target + path.removeprefix(source))):
                yield entry, file
    for entries, files in alike:
        rivals = [file for file in files if file.name in by_name][:_MAX_RIVALS]
        yield from itertools.product([entry for entry in entries if entry["name"] in names], rivals)


def _moved_folders(before: str, now: str) -> tuple[str, str] | None:
    """What is left of the two names without their common end."""
    common = commonprefix([before[::-1], now[::-1]]).rfind("/")
    return (before[:-common], now[:-common]) if common > 0 else None


def _succeeds(entry: Input, file: InputFile, before: _Hashes, now: _Hashes) -> bool:
    """Only if the file has all the stored rows, so that none is lost: it may be another day's snapshot."""
    if not before[entry["name"]]:
        return basename(location(entry)) == basename(file.name)
    return bool(np.isin(before[entry["name"]], now[file.name]).all())
