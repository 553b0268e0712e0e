"""Finding the files behind paths, folders, globs and URLs, opening none but archives."""

import glob
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any

from spantag_core.errors import SpantagError
from spantag_core.storage import Location, filesystem, redact
from spantag_pipelines.reading.archives import ARCHIVE_SUFFIXES, list_members
from spantag_pipelines.reading.formats import suffix_of
from spantag_pipelines.reading.input_file import InputFile, local_file, remote_file, with_digest
from spantag_pipelines.reading.records import Fault

# As in Hadoop and Arrow: markers, checksums and metadata.
_HIDDEN = (".", "_")
_HIDDEN_MEMBER = re.compile("/[._]")
_PART = re.compile(r"/part-\d{6,}-[0-9a-f]{12}\.parquet\Z")


Recall = Callable[[InputFile], list[InputFile]]
"""The members of an archive, if they are known without opening it."""


class _MissingError(SpantagError):
    pass


def find_files(
    inputs: Iterable[Location],
    output: Location | None = None,
    missing_ok: bool = False,
    recall: Recall = lambda archive: [],
) -> list[InputFile]:
    """Each file once: inputs in the order given, the files of each by name, the members of an archive in its
    order. None lies in `output`, nor in another spantag output that was not asked for."""
    output = os.fspath(output) if output is not None else None
    files: dict[str, InputFile] = {}
    earlier_outputs = []
    for url in [os.fspath(location) for location in inputs]:
        try:
            found = _find(url, output, recall)
        except _MissingError:
            if not missing_ok:
                raise
            continue
        except OSError as error:
            if not _is_local(url) and not isinstance(error, FileNotFoundError | PermissionError):
                raise  # The store may recover, so the caller can try again.
            raise SpantagError(f"{redact(url)}: cannot be listed: {redact(str(error))}") from None
        if found and _is_part(found[0].name) and not url.endswith(".parquet"):
            earlier_outputs.append(url)
        for file in found:
            known = files.setdefault(file.name, file)
            if known is not file and _is_another(file, known):
                file = file._replace(name=with_digest(file.name, file.url))
                files.setdefault(file.name, file)
    if earlier_outputs and not all(map(_is_part, files)):
        url = redact(earlier_outputs[0]).rstrip("/")
        raise SpantagError(
            f"{url}: is a spantag output among other input, whose documents it may repeat; "
            f"leave it out, or ask for it as '{url}/*.parquet'"
        )
    if not files and not missing_ok:
        raise SpantagError("no input was given")
    return list(files.values())


def _find(url: str, output: str | None, recall: Recall) -> list[InputFile]:
    stored = sorted((_find_local if _is_local(url) else _find_remote)(url, output), key=attrgetter("name"))
    files = []
    for file in stored:
        if suffix_of(file.name) in ARCHIVE_SUFFIXES:
            files += recall(file) or _unpack(file)
        else:
            files.append(file)
    parts = [file for file in files if _is_part(file.name)]
    if parts and not (url.endswith(".parquet") and len(parts) == len(files)):
        named = (redact(url) if "://" in stored[0].name else _local_path(url)).rstrip("/").removesuffix("/*")
        files = [file for file in files if not _is_part(file.name) or file.name.rpartition("/")[0] == named]
    if not files:
        raise _MissingError(
            f"{redact(url)}: holds no input files (outputs, and names starting with . or _, are skipped)"
        )
    return files


def _unpack(archive: InputFile) -> list[InputFile]:
    try:
        members = list_members(archive)
    except Fault:
        return [archive]  # Reading it reports the damage, and the other files are still tagged.
    return [file for file in members if not _HIDDEN_MEMBER.search(file.name, len(archive.name))]


def _is_part(name: str) -> bool:
    return name.endswith(".parquet") and bool(_PART.search(name))


def _is_another(file: InputFile, known: InputFile) -> bool:
    """Whether two URLs of one name, which differ only in what looks like credentials, are two files."""
    return (
        file.url != known.url and "://" in file.name and (file.stamp != known.stamp or file.stamp[-1] == "-")
    )


def _is_local(url: str) -> bool:
    return "://" not in url or url.startswith("file://")


def _local_path(url: str) -> str:
    # Not resolved: a link's name, unlike its target's, tells the format and stays the same between runs.
    return os.path.normpath(Path(url.removeprefix("file://")).expanduser().absolute())


def _is_within(path: str, folder: str | None) -> bool:
    return folder is not None and f"{path}/".startswith(folder.rstrip("/") + "/")


def _is_hidden(path: str, pattern: str) -> bool:
    """Whether a hidden name lies below the pattern's fixed folders, and the pattern did not ask for one."""
    fixed = re.split(r"[*?\[]", pattern)[0].rfind("/") if glob.has_magic(pattern) else len(pattern)
    return any(f"/{mark}" in path[fixed:] and f"/{mark}" not in pattern[fixed:] for mark in _HIDDEN)


def _inside_output(url: str) -> SpantagError:
    return SpantagError(f"{redact(url)}: is or lies in the output folder; choose another --output")


def _find_local(url: str, output: str | None) -> Iterator[InputFile]:
    path = _local_path(url)
    excluded = os.path.realpath(_local_path(output)) if output and _is_local(output) else None
    if _is_within(os.path.realpath(path), excluded):
        raise _inside_output(url)
    if url and os.path.lexists(path):
        matches = [path]
    else:
        matches = glob.glob(path, recursive=True) if url else []  # noqa: PTH207
        if not matches:
            raise _MissingError(f"{url}: no such file or folder")
        matches = [match.rstrip("/") for match in matches if not _is_hidden(match, path)]
    seen: set[str] = set()
    for match in sorted(matches):
        status = Path(match).stat()
        if stat.S_ISDIR(status.st_mode):
            yield from _walk(match, excluded, seen)
        elif not stat.S_ISREG(status.st_mode):
            raise SpantagError(f"{match}: is a pipe or device; save it to a file, or use `spantag tag`")
        elif not _is_within(os.path.realpath(match), excluded):
            yield local_file(match, status)


def _walk(folder: str, excluded: str | None, seen: set[str]) -> Iterator[InputFile]:
    real = os.path.realpath(folder)
    if real in seen or _is_within(real, excluded):
        return
    seen.add(real)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith(_HIDDEN):
            continue
        if entry.is_symlink() and _is_within(os.path.realpath(entry), excluded):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, excluded, seen)
        elif stat.S_ISREG((status := entry.stat()).st_mode):
            yield local_file(entry.path, status)


def _find_remote(url: str, output: str | None) -> Iterator[InputFile]:
    store, path = filesystem(url)
    store.invalidate_cache()
    excluded = None
    if output and not _is_local(output):
        output_store, output_path = filesystem(output)
        excluded = output_path if output_store.protocol == store.protocol else None
    if _is_within(path, excluded):
        raise _inside_output(url)
    if store.isfile(path):
        yield remote_file(url, store.info(path))
        return
    entries = {} if glob.has_magic(path) else store.find(path, detail=True)
    if not entries:
        entries = store.glob(path, detail=True) if glob.has_magic(path) else _entry(store, path)
        if not entries:
            raise _MissingError(f"{redact(url)}: no such file or folder")
        for folder in [name for name, info in entries.items() if info["type"] == "directory"]:
            entries |= store.find(folder, detail=True)
    # The URL as the user wrote it may carry a host, credentials or an enclosing archive.
    first, chain, rest = url.partition("::")
    before, found, _ = first.rpartition(path.strip("/"))
    for name, info in entries.items():
        is_file = info["type"] == "file" and not name.endswith("/")
        if is_file and not _is_hidden(name, path) and not _is_within(name, excluded):
            address = before + name.lstrip("/") if found else store.unstrip_protocol(name)
            yield remote_file(address + chain + rest, info)


def _entry(store: Any, path: str) -> dict[str, dict[str, Any]]:
    # Unlike `isfile` and `find`, `info` does not pass off a failing store as a missing file.
    try:
        return {path: store.info(path)}
    except FileNotFoundError:
        return {}
