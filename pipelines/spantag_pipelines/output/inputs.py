"""What becomes of each input file: its rows stay, are replaced, or go."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from spantag_core.errors import SpantagError
from spantag_core.storage import redact
from spantag_pipelines.job import Job
from spantag_pipelines.output.folder import Folder, rows_file
from spantag_pipelines.output.manifest import Input, location
from spantag_pipelines.output.moves import Moves, RowComparer
from spantag_pipelines.output.parts import damaged_inputs
from spantag_pipelines.output.survey import Survey
from spantag_pipelines.reading import InputFile, Layout
from spantag_pipelines.reading.input_file import Member


@dataclass
class Changes:
    """What a run does. Input files are named by where they are, or were last seen."""

    new: list[str] = field(default_factory=list)
    replaced: list[str] = field(default_factory=list)  # they have changed, and their old rows go
    moved: dict[str, str] = field(default_factory=dict)  # from where, to where
    missing: list[str] = field(default_factory=list)  # their rows stay
    removed: list[str] = field(default_factory=list)  # their rows go
    remade: list[str] = field(default_factory=list)  # parts that were damaged or deleted
    retagged: list[str] = field(default_factory=list)  # parts


class SortedInputs:
    """Today's files against those that the folder knows."""

    def __init__(self, job: Job, folder: Folder, found: Survey, files: list[InputFile], run: int) -> None:
        self._job, self._folder, self._found, self._run = job, folder, found, run
        self._old = found.manifest
        self.changes = Changes()
        self.entries: list[Input] = []  # for the manifest; a missing file follows its old neighbour
        self.fresh: list[InputFile] = []  # to be read from their start
        self.staying: dict[str, Input] = {}  # those whose rows stay, by their old names
        self.unchanged: dict[str, InputFile] = {}  # those of them that are there, likewise

        self._unstored = {
            name: part for part in self._old.parts if part.name not in found.stored for name in part.sources
        }
        self._sort(files, self._match(files))
        self._free_names()

    def _match(self, files: list[InputFile]) -> Moves:
        unknown = {file.name: file for file in files}
        misread, same, changed = self._misread(), {}, []
        for entry in self._old.inputs:
            file = unknown.get(location(entry))
            if file and entry["name"] in misread:
                continue
            if file and file.matches(entry["stamp"]):
                same[entry["name"]] = unknown.pop(file.name)
            else:
                changed.append(entry)
        moves = Moves()
        if changed and unknown:
            stored, layout = list(self._found.stored.values()), Layout.from_json(self._old.layout)
            comparer = RowComparer(self._folder, stored, self._job.reading, layout)
            moves = comparer.find_moves(changed, list(unknown.values()))
        moves.same |= same
        return moves

    def _misread(self) -> set[str]:
        """The files that another --encoding is meant for. Those that were plainly UTF-8 are not."""
        encoding, inputs = self._job.reading.encoding, self._old.inputs
        if encoding == self._old.reading["encoding"]:
            return set()
        others = {
            entry["name"] for entry in inputs if encoding and entry.get("encoding", encoding) != encoding
        }
        return others | self._damaged()

    def _damaged(self) -> set[str]:
        finished = [part for part in self._old.parts if part.name in self._found.finished]
        return set(damaged_inputs(self._folder, finished))

    def _sort(self, files: list[InputFile], moves: Moves) -> None:
        changes, present = self.changes, {file.name for file in files}
        # A part that is yet to be made keeps its place only if its whole shard is as it was.
        again = {
            name
            for part in self._old.parts
            if part.name not in self._found.stored
            and (part.shard is None or not all(name in moves.same for name in part.sources))
            for name in part.sources
        }
        is_all_there = len(moves.same) == len(self._old.inputs)
        made = (
            set()
            if is_all_there
            else {name for part in self._old.parts if part.was_made for name in part.sources}
        )
        damaged = set() if is_all_there or not self._job.inputs else self._damaged()
        known: dict[str, Input | None] = {}  # by today's location
        missing_after: dict[str | None, list[Input]] = defaultdict(list)
        neighbour = None
        for entry in self._old.inputs:
            name, place = entry["name"], location(entry)
            if file := moves.same.get(name):
                neighbour, known[file.name] = file.name, None
                if file.name != place:
                    changes.moved[place] = file.name
                if name not in again:
                    self.unchanged[name] = file
                    self.staying[name] = known[file.name] = _found_as(entry, file)
            elif (file := moves.edited.get(name)) or place in present:
                neighbour = file.name if file else place
                if name in made:
                    known.setdefault(neighbour)
                    changes.replaced.append(neighbour)
            elif not self._job.inputs:
                self._check_stored(entry)
                self.staying[name] = entry
                missing_after[None].append(entry)
            elif name in made and entry["size"]:
                if self._job.prune or name in damaged:
                    changes.removed.append(place)
                else:
                    changes.missing.append(place)
                    self.staying[name] = self._kept_without_file(entry, moves)
                    missing_after[neighbour].append(self.staying[name])

        self.entries = missing_after.pop(None, [])
        for file in files:
            if file.name not in known:
                changes.new.append(file.name)
            self.entries.append(known.get(file.name) or self._read_anew(file))
            self.entries += missing_after.pop(file.name, ())

    def _check_stored(self, entry: Input) -> None:
        part = self._unstored.get(entry["name"])
        if part is None or (self._job.inputs and not part.was_made):
            return
        state = "damaged" if part.name in self._found.damaged else "missing"
        trouble = f"{self._folder.name}: {rows_file(part.name)} is {state}"
        if not self._job.inputs:
            raise SpantagError(f"{trouble}; name the INPUT too, so that it can be made")
        raise SpantagError(
            f"{trouble}, and cannot be made again without {location(entry)}; restore either, or give up that "
            "file's rows by putting an empty file in its place, or those of all missing files with --prune"
        )

    def _kept_without_file(self, entry: Input, moves: Moves) -> Input:
        self._check_stored(entry)
        kept: Input = {**entry, "missing": True}
        if entry["name"] in moves.openings:
            kept["opening"] = moves.openings[entry["name"]]
        if entry["name"] in self._unstored:  # it left half tagged, and is to be read again if it returns
            kept["size"], kept["stamp"] = -1, ""
        return kept

    def _read_anew(self, file: InputFile) -> Input:
        self.fresh.append(file)
        entry = _found_as(Input(name=file.name, size=0, stamp="", run=self._run), file)
        if self._job.reading.encoding:
            entry["encoding"] = self._job.reading.encoding
        return entry

    def _free_names(self) -> None:
        """Rows keep their file's first name, and so their ids, until another file needs that name."""
        for file in self.fresh:
            name = file.name
            while (entry := self.staying.get(name)) and entry["name"] == name:
                name = entry.pop("location")
                entry["name"], entry["run"] = name, self._run


class KnownArchives:
    """To list a compressed tar is to decompress it, so the manifest's list stands until it changes."""

    def __init__(self, job: Job, folder: Folder, arguments: list[str]) -> None:
        self._job, self._folder, self._arguments = job, folder, arguments

    @cached_property
    def _entries(self) -> dict[tuple[str, str], list[Input]]:
        entries, past = defaultdict(list), None
        with suppress(SpantagError):  # planning says what is wrong
            past = None if self._job.overwrite else self._folder.read_manifest()
        # Other arguments may choose other members.
        for entry in past.inputs if past and past.arguments == self._arguments else ():
            if "archive" in entry and (member := Member(*entry["archive"][1])).is_sequential:
                entries[entry["archive"][0], member.archive_stamp].append(entry)
        return entries

    def members(self, archive: InputFile) -> list[InputFile]:
        entries = self._entries.get((redact(archive.url), archive.stamp), [])
        has_no_version = archive.stamp.endswith("-")
        if has_no_version or any(
            "missing" in e or not location(e).startswith(f"{archive.name}/") for e in entries
        ):
            return []
        return [
            InputFile(archive.url, location(e), e["size"], e["stamp"], Member(*e["archive"][1]))
            for e in entries
        ]


def _found_as(entry: Input, file: InputFile) -> Input:
    if len(entry) == 4 and (entry["name"], entry["stamp"], None) == (file.name, file.stamp, file.member):
        return entry  # the usual case, many times over
    found = Input(name=entry["name"], size=file.size, stamp=file.stamp, run=entry["run"])
    if "encoding" in entry:
        found["encoding"] = entry["encoding"]
    if file.name != entry["name"]:
        found["location"] = file.name
    if file.member is not None:
        found["archive"] = [redact(file.url), file.member]
    return found


def file_of(entry: Input) -> InputFile:
    """For a worker that needs no credentials in the URL."""
    url, member = entry.get("archive", (location(entry), None))
    return InputFile(url, entry["name"], entry["size"], entry["stamp"], member)
