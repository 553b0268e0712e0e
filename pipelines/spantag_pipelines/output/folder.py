"""The files of an output folder, on any store."""

import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from spantag_core.errors import SpantagError
from spantag_core.locking import locked_folder
from spantag_core.storage import filesystem, redact
from spantag_pipelines.faults import retrying
from spantag_pipelines.output.manifest import Manifest

T = TypeVar("T")
U = TypeVar("U")

MANIFEST = "_manifest.json"
SUCCESS = "_SUCCESS"
REJECTED = "_rejected"
REMOVED = "_removed"
IN_PROGRESS = "_in_progress"

_OUR_NAME = re.compile(r"(part-\d{6,}-[0-9a-f]{12})\.(?:parquet|jsonl)")
# An upload to these appears whole or not at all. Any other store gets a temporary name, if it can rename.
_OBJECT_STORES = {"s3", "s3a", "gs", "gcs", "abfs", "abfss", "az", "oss", "cos", "cosn", "obs", "oci", "tos"}
_TIME_KEYS = ("mtime", "LastModified", "last_modified", "modificationTime")
_SET_ASIDE = ".old"


class FileState(NamedTuple):
    size: int
    modified: Any  # in the store's own terms, if it tells


def rows_file(part: str) -> str:
    return f"{part}.parquet"


def rejected_file(part: str) -> str:
    return f"{REJECTED}/{part}.jsonl"


def our_parts(file_names: Iterable[str]) -> set[str]:
    """The parts that these files belong to. A file with any other name is never touched."""
    return {match[1] for name in file_names if (match := _OUR_NAME.fullmatch(name))}


class Folder:
    """Names are relative to the folder. Every method but `open` and `publishing` retries."""

    def __init__(self, url: str, retry_seconds: float = 60.0) -> None:
        self.store, root = filesystem(url)
        self.is_local = isinstance(self.store, LocalFileSystem)
        self.url = root if self.is_local else url
        self.name = redact(url)
        self.retry_seconds = retry_seconds
        self._root = root.rstrip("/")
        self._is_object_store = url.partition("://")[0] in _OBJECT_STORES

    def path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def retry(self, verb: str, name: str, action: Callable[[], T]) -> T:
        doing = f"{verb} {posixpath.join(self.name, name)}"
        return retrying(action, doing=doing, seconds=self.retry_seconds)

    def list(self, name: str = "") -> set[str]:
        return set(self.listing(name))

    def listing(self, name: str = "") -> dict[str, FileState]:
        def list_files() -> dict[str, FileState]:
            self.store.invalidate_cache()
            try:
                entries = self.store.ls(self.path(name).rstrip("/"), detail=True)
            except FileNotFoundError:
                return {}
            return {
                posixpath.basename(entry["name"].rstrip("/")): FileState(
                    entry.get("size") or 0, next((entry[key] for key in _TIME_KEYS if key in entry), None)
                )
                for entry in entries
            }

        return self.retry("list", name, list_files)

    def open(self, name: str) -> BinaryIO:
        return self.store.open(self.path(name), "rb")

    def read(self, name: str, **span: int) -> bytes | None:
        def read_bytes() -> bytes | None:
            try:
                return self.store.cat_file(self.path(name), **span)
            except FileNotFoundError:
                return None

        return self.retry("read", name, read_bytes)

    def write(self, name: str, data: bytes, draft_name: str | None = None) -> None:
        def write_bytes() -> None:
            with self.publishing(name, draft_name) as draft:
                draft.write_bytes(data)

        self.retry("write", name, write_bytes)

    @contextmanager
    def publishing(self, name: str, draft_name: str | None = None) -> Iterator[Path]:
        """A local path to write, which becomes `name` in one step if the block ends without an error."""
        draft_name = draft_name or f"{IN_PROGRESS}/{uuid.uuid4().hex}.tmp"
        with ExitStack() as cleanup:
            if self.is_local:
                draft = Path(self.path(draft_name))
                draft.parent.mkdir(parents=True, exist_ok=True)
                cleanup.callback(draft.unlink, missing_ok=True)
                yield draft
                _rename_durably(draft, Path(self.path(name)))
            else:
                draft = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="spantag-"))) / "draft"
                yield draft
                self.retry("write", name, lambda: self._upload(draft, draft_name, name))

    def _upload(self, draft: Path, draft_name: str, name: str) -> None:
        store, target = self.store, self.path(name)
        # The generic `mv` is a copy, which is no safer than an upload, and takes brackets for a glob.
        can_rename = not self._is_object_store and type(store).mv is not AbstractFileSystem.mv
        uploaded = self.path(draft_name) if can_rename else target
        if not self._is_object_store:
            for path in (uploaded, target):
                store.makedirs(posixpath.dirname(path), exist_ok=True)
        store.put_file(str(draft), uploaded)
        if can_rename:
            self._rename(uploaded, name)

    def _rename(self, uploaded: str, name: str) -> None:
        """WebHDFS silently ignores a rename onto an existing name, and SMB and some FTP servers refuse it."""
        aside = posixpath.join(posixpath.dirname(name), f".{posixpath.basename(name)}{_SET_ASIDE}")
        if self.store.exists(self.path(name)):
            if self.store.exists(self.path(aside)):
                self.remove(aside)
            self.store.mv(self.path(name), self.path(aside))
        self.store.mv(uploaded, self.path(name))
        self.store.invalidate_cache()
        if self.store.exists(uploaded):
            raise OSError("the store did not rename the upload")
        if self.store.exists(self.path(aside)):
            self.remove(aside)

    def remove(self, name: str) -> None:
        def remove_file() -> None:
            with suppress(FileNotFoundError):
                self.store.rm_file(self.path(name))

        self.retry("remove", name, remove_file)

    def list_tree(self, name: str) -> tuple[str, ...]:
        paths = self.retry("list", name, lambda: self.store.find(self.path(name)))
        names = (path.removeprefix(self.path("")) for path in paths)
        # Some stores list an emptied folder as if it were a file.
        return tuple(found for found in names if found != name and not found.endswith("/"))

    def remove_tree(self, name: str) -> None:
        # Not `rm(recursive=True)`, which takes brackets in a folder's name for a glob.
        self.map(self.remove, self.list_tree(name))
        if not self._is_object_store:
            with suppress(OSError):
                for parent, _, _ in reversed([*self.store.walk(self.path(name))]):
                    self.store.rmdir(parent)

    def remove_part(self, part: str) -> None:
        self.remove(rows_file(part))
        self.remove(rejected_file(part))

    def keep_only(self, parts: set[str]) -> None:
        """Remove every part of ours that is not among `parts`."""
        self.map(self.remove_part, our_parts(self.list() | self.list(REJECTED)) - parts)
        if self.is_local:
            with suppress(OSError):  # unless it is empty
                Path(self.path(REJECTED)).rmdir()

    def map(self, function: Callable[[T], U], items: Iterable[T], threads: int = 16) -> tuple[U, ...]:
        """Many small requests to the store at once."""
        with ThreadPoolExecutor(threads) as pool:
            return tuple(pool.map(function, items))

    def read_manifest(self) -> Manifest | None:
        data = self.read(MANIFEST)
        if data is None:  # a run may have been killed between the two steps of `_rename`
            data = self.read(f".{MANIFEST}{_SET_ASIDE}")
        return None if data is None else Manifest.from_bytes(data, posixpath.join(self.name, MANIFEST))

    def write_manifest(self, manifest: Manifest, draft_name: str | None = None) -> None:
        self.write(MANIFEST, manifest.to_bytes(), draft_name)

    def claim(self, run_id: str) -> None:
        """Make `run_id` the only run whose workers may publish, and clear what earlier runs left."""
        self.remove_tree(IN_PROGRESS)
        self.write(f"{IN_PROGRESS}/{run_id}.run", b"spantag\n")

    def check_claim(self, run_id: str) -> None:
        span = {"start": 0, "end": 1} if self._is_object_store else {}  # or s3fs first asks for the size
        if self.read(f"{IN_PROGRESS}/{run_id}.run", **span) is None:
            raise SpantagError(
                f"{self.name} has been taken over by a later run, or this worker cannot see it; "
                "workers on other machines need a folder that they share with the driver"
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second run on this machine out of a local folder. Elsewhere, `claim` applies."""
        with ExitStack() as cleanup:
            if self.is_local:
                if Path(self._root).is_file():
                    raise SpantagError(f"{self.name} is a file; --output takes a folder")
                self.retry("create", "", lambda: Path(self._root).mkdir(parents=True, exist_ok=True))
                cleanup.enter_context(
                    locked_folder(self._root, f"another spantag run is writing to {self.name}")
                )
            yield


def _rename_durably(draft: Path, target: Path) -> None:
    with draft.open("rb") as written:
        os.fsync(written.fileno())  # or a power cut could leave the name without its data
    target.parent.mkdir(parents=True, exist_ok=True)
    draft.replace(target)
