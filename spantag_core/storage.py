"""Opening paths and fsspec URLs, plain or compressed."""

import bz2
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, BinaryIO, cast

from spantag_core.encodings import HEAD_BYTES, decode_text, detect_encoding
from spantag_core.errors import SpantagError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Location = str | os.PathLike[str]

MAX_TEXT_BYTES = 256 << 20
"""For a dictionary, a corpus or a recipe, after decompression."""

_MAX_LINE_CHARACTERS = 1_000_000

ARCHIVE_ERRORS = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError)

_SIGNATURE = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P))|(?P<xz>\xfd7zXZ\x00)"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18)"
)
_OPENERS: dict[str, Any] = {"gzip": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zstd": zstd.open}
# Listings go stale while a job runs, and gcsfs would wait for ever on a silent server.
_GCS_SETTINGS = {"use_listings_cache": False, "requests_timeout": 120}
_STORE_SETTINGS: dict[str, dict[str, Any]] = {
    "s3": {"use_listings_cache": False},
    "gs": _GCS_SETTINGS,
    "gcs": _GCS_SETTINGS,
}


def redact(text: Location) -> str:
    """A URL, or a message that quotes URLs, without user names, passwords and query strings."""
    text = os.fspath(text)
    if "://" not in text:
        return text
    # A secret key may hold slashes, so `user:secret@` is matched across them, unlike `host:port/a@b`.
    text = re.sub(r"(?<=://)(?:[^\s/:@]*:(?!\d+/)(?:(?!://)[^\s@])*@)?(?:[^\s/]*@)?", "", text)
    return re.sub(r"(://[^\s?]*)\?[^\s=/]*=(?:(?!::)[^\s'\"])*", r"\1", text)


def filesystem(url: Location) -> "tuple[AbstractFileSystem, str]":
    """The file system that holds a path or URL, and the path within it."""
    import fsspec

    url = os.fspath(url)
    protocol = url.partition("://")[0]
    # What the user configured for fsspec wins.
    settings = _STORE_SETTINGS.get(protocol, {}).items()
    configured = {key for name in ("gs", "gcs", protocol) for key in fsspec.config.conf.get(name, {})}
    try:
        return fsspec.url_to_fs(url, **{key: value for key, value in settings if key not in configured})
    except (ImportError, ValueError) as error:
        raise SpantagError(f"{redact(url)}: {redact(str(error))}") from None


def open_binary(url: Location) -> BinaryIO:
    """The stored bytes of one file. The name is never taken for a glob."""
    url = os.fspath(url)
    if "://" not in url:
        # pathlib would add a fifth to the time that a tiny file takes to read.
        return open(os.path.expanduser(url), "rb", io.DEFAULT_BUFFER_SIZE)  # noqa: PTH111, PTH123
    store, path = filesystem(url)
    # s3fs would read 50 MB ahead of every seek.
    stream = store.open(path, "rb", block_size=4 << 20)
    stream.keep_alive = store  # A zip file system closes its members when it is collected.
    return stream


def read_bytes(url: Location) -> bytes:
    """A whole file in one request."""
    if "://" not in os.fspath(url):
        with open_binary(url) as stream:
            return stream.read()
    store, path = filesystem(url)
    return store.cat_file(path)


def detect_compression(head: bytes) -> str | None:
    """`gzip`, `bz2`, `xz` or `zstd`, from a file's first ten bytes."""
    match = _SIGNATURE.match(head)
    return match.lastgroup if match else None


def decompress(stream: BinaryIO, compression: str) -> io.BufferedIOBase:
    """A reader that raises one of `ARCHIVE_ERRORS` at damage, or a plain OSError for bz2."""
    return _OPENERS[compression](stream, "rb")


def read_text(url: Location, encoding: str | None = None, *, limit: int = MAX_TEXT_BYTES) -> str:
    """A whole file, plain or compressed, as `decode_text` gives it. Split it with `.split("\\n")`."""
    name = redact(url)
    too_large = SpantagError(f"{name}: holds more than the limit of {limit >> 20} MiB for a file read whole")
    with _naming_faults(name):
        if "://" in name:
            store, path = filesystem(url)
            if (store.size(path) or 0) > limit:
                raise too_large
            data = store.cat_file(path)  # Not every server can send a range.
        else:
            with open_binary(url) as stream:
                data = _read_past(stream, limit)
        if len(data) <= limit and (compression := detect_compression(data)):
            data = _read_past(decompress(io.BytesIO(data), compression), limit)
    if len(data) > limit:
        raise too_large
    return decode_text(data, name, encoding)


def stream_lines(url: Location) -> Iterator[str]:
    """The lines of a file of any size, plain or compressed. An invalid byte is read as U+FFFD."""
    with _naming_faults(redact(url)), open_binary(url) as stored:
        stream = io.BufferedReader(cast(io.RawIOBase, stored), HEAD_BYTES)
        if compression := detect_compression(stream.peek()):
            stream = io.BufferedReader(cast(io.RawIOBase, decompress(stream, compression)), HEAD_BYTES)
        text = io.TextIOWrapper(stream, detect_encoding(stream.peek()), "replace")
        while line := text.readline(_MAX_LINE_CHARACTERS):
            if len(line) == _MAX_LINE_CHARACTERS:
                raise SpantagError(f"{redact(url)}: a line has {_MAX_LINE_CHARACTERS:,} characters or more")
            yield line.removeprefix("\ufeff")


@contextmanager
def _naming_faults(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise SpantagError(f"{name}: no such file") from None
    except (OSError, *ARCHIVE_ERRORS) as error:
        raise SpantagError(f"{name}: cannot be read: {redact(str(error))}") from None


def _read_past(stream: BinaryIO | io.BufferedIOBase, limit: int) -> bytes:
    """All of a stream, or a little more than `limit` bytes of it."""
    data = io.BytesIO()
    while data.tell() <= limit and (chunk := stream.read(4 << 20)):
        data.write(chunk)
    return data.getvalue()
