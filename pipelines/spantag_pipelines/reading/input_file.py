"""One file of the input: what it is called, and what tells that it has changed."""

import hashlib
import io
import os
import re
import tempfile
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import parse_qsl, urlencode

from spantag_core import storage
from spantag_core.errors import SpantagError
from spantag_pipelines.reading.options import BATCH_BYTES

# What stores call a file's version, the most exact first. On GCS, `etag` changes with the metadata too.
_VERSION_KEYS = (
    *("generation", "ETag", "etag", "blob_id", "xet_hash", "CRC", "Content-MD5", "Digest"),
    *("mtime", "last_modified", "Last-Modified", "modificationTime", "modify", "created"),
)
# The parameters of a signed URL, which differ each time that it is signed.
_SIGNING = re.compile(
    r"x-(amz|goog|oss)-.*|q-.*|.*(sig|signature|token|secret|password|accessid|accesskeyid)"
    r"|expires|policy|key-pair-id|auth(_key)?|s[eprtv]|spr|sk(oid|tid|t|e|s|v)",
    re.IGNORECASE,
)
_TRANSCODED = "+gzip"
_QUERY = re.compile(r"\?([^=/]*=(?:(?!::).)*)")
_AZURE_CONTAINER = re.compile(r"(?:abfs|wasb)s?://([^/:@]+)@")


class Member(NamedTuple):
    """Plain values without credentials, so that a manifest can hold them."""

    place: int
    """The index in a zip, the offset in a tar."""
    is_sequential: bool
    """Whether reaching it means decompressing all that precedes it."""
    archive_size: int
    archive_stamp: str


class InputFile(NamedTuple):
    url: str
    """May hold credentials: never store or log it. For a member of an archive, the archive's."""
    name: str
    """The absolute path, or the URL without credentials."""
    size: int
    stamp: str
    """Changes when the file does."""
    member: Member | None = None
    former_stamp: str | None = None
    """The stamp in manifests of format version 1, if it differs and also changes when the file does."""

    @property
    def is_transcoded(self) -> bool:
        """Whether the store sends it decompressed, which GCS does only whole and not at the listed size."""
        return not self.member and self.stamp.endswith(_TRANSCODED)

    def matches(self, stamp: str) -> bool:
        return stamp == self.stamp or stamp == self.former_stamp

    def __repr__(self) -> str:
        return f"InputFile({self.name!r}, size={self.size}, stamp={self.stamp!r})"


def local_file(path: str, status: os.stat_result) -> InputFile:
    name = path if path.isascii() else os.fsencode(path).decode("utf-8", "backslashreplace")
    return InputFile(path, name, status.st_size, f"{status.st_size}-{status.st_mtime_ns}")


def remote_file(url: str, info: dict[str, Any]) -> InputFile:
    size = info.get("size") or 0

    def stamp(keys: tuple[str, ...]) -> str:
        return f"{size}-" + next((str(info[key]).strip('"') for key in keys if info.get(key)), "")

    former = stamp(("etag",)) if info.get("generation") and info.get("etag") else None
    mark = _TRANSCODED if info.get("contentEncoding") == "gzip" else ""
    return InputFile(url, _remote_name(url), size, stamp(_VERSION_KEYS) + mark, None, former)


def _remote_name(url: str) -> str:
    """What redaction removes may still say which file is meant, so the name ends in a digest of it."""
    telling = _AZURE_CONTAINER.findall(url) if "@" in url else []
    for query in _QUERY.findall(url) if "?" in url else ():
        pairs = parse_qsl(query, keep_blank_values=True)
        telling += [urlencode([pair]) for pair in pairs if not _SIGNING.fullmatch(pair[0])]
    return with_digest(storage.redact(url), "&".join(telling)) if telling else storage.redact(url)


def with_digest(name: str, text: str) -> str:
    return f"{name}#{hashlib.sha256(text.encode()).hexdigest()[:12]}"


def own_name(name: str) -> str:
    """In lower case, and ending in the file's suffix: with no digest, and no rest of a chain of URLs."""
    if "://" in name:
        link = next(link for link in name.split("::") if "://" in link)
        name = re.sub(r"#[0-9a-f]{12}\Z", "", link)
    return name.lower()


def changed(file: InputFile) -> SpantagError:
    return SpantagError(f"{file.name}: changed while the job ran; run the command again")


def is_small_and_remote(file: InputFile) -> bool:
    return "://" in file.url and 0 < file.size <= BATCH_BYTES and not (file.member or file.is_transcoded)


def is_ranged(file: InputFile) -> bool:
    """Whether `open_whole` gives a stream on a store that serves any range of bytes in one request."""
    is_streamed = not (file.member or file.is_transcoded or is_small_and_remote(file))
    return (
        is_streamed and file.url.startswith(("s3://", "s3a://", "gs://", "gcs://")) and "::" not in file.url
    )


def open_whole(file: InputFile) -> BinaryIO:
    """A file that is no member of an archive."""
    if file.is_transcoded:
        store, path = storage.filesystem(file.url)
        with tempfile.TemporaryDirectory(prefix="spantag-") as folder:
            store.get_file(path, f"{folder}/content")
            return storage.open_binary(f"{folder}/content")  # which outlives its name
    # Opening a remote file costs a request before the one that reads it.
    if is_small_and_remote(file):
        return io.BytesIO(storage.read_bytes(file.url))
    return storage.open_binary(file.url)
