"""Opening paths and fsspec URLs, and turning their bytes into text."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import sys
import zlib
from typing import TYPE_CHECKING, Any, BinaryIO

from spantag_core.errors import SpantagError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

if TYPE_CHECKING:
    from fsspec import AbstractFileSystem

Location = str | os.PathLike[str]

HEAD_BYTES = 1 << 16
"""How much of a file decides its encoding."""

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
# GB2312's Han characters and punctuation. A query or a short word list in them is valid Big5 too, and
# gives the detector too little to go on; three Big5 characters in four fall outside them.
_EVERYDAY_GBK = re.compile(rb"(?:[\x00-\x7f]|[\xa1-\xa3\xb0-\xf7][\xa1-\xfe])*+")
_ASCII = bytes(range(128))
# Python's Big5 tables give these marks other code points than Windows and web browsers do.
_BIG5_MARKS = dict(zip("•､‾∼♁☉¥¢£", "‧﹑¯～⊕⊙￥￠￡", strict=True))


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


def detect_encoding(head: bytes) -> str:
    """The codec for a file that starts with `head`: UTF-8, UTF-16, GB18030 or Big5.

    Bytes that fit none of them are called UTF-8, so that decoding reports where they go wrong.
    """
    head = head[:HEAD_BYTES]
    if _is_mostly_utf8(head):
        return "utf-8"
    import charset_normalizer

    candidates = ["utf_8", "utf_16", "gb18030"]
    if not _EVERYDAY_GBK.fullmatch(head):
        candidates += ["big5hkscs", "cp950"]
    if b"\0" in head:
        candidates += ["utf_16_le", "utf_16_be", "utf_32"]
    if len(head) == HEAD_BYTES:
        head = _whole_characters(head)
    # The default threshold refuses about one Chinese passage in 200 as too untidy.
    best = charset_normalizer.from_bytes(
        head, cp_isolation=candidates, threshold=1.0, preemptive_behaviour=False
    ).best()
    return codecs.lookup(best.encoding).name if best else "utf-8"


def _is_mostly_utf8(head: bytes) -> bool:
    # Spares the usual file the detector's millisecond, and keeps a damaged line from deciding for the rest.
    invalid = len(head) - len(head.decode("utf-8", "ignore").encode())
    if head.count(0) * 8 > len(head) or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    return not invalid or invalid * 4 <= len(head.translate(None, _ASCII))


def _whole_characters(head: bytes) -> bytes:
    """Drop a character that the end of the head may have cut."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) or b"\0" in head:
        return re.sub(rb"(?s)(?:[\xd8-\xdb].|.[\xd8-\xdb])\Z", b"", head)
    # Only a high byte or a digit can stand before the end of a character.
    whole = len(head.rstrip(b"0123456789" + bytes(range(0x80, 0x100))))
    return head[: whole if whole > len(head) // 8 else len(head) - (len(head) - whole) % 2]


def check_encoding(encoding: str) -> str:
    """Python's name for a text encoding that a user named."""
    try:
        "".encode(encoding)
    except LookupError:
        raise SpantagError(f"unknown encoding {encoding!r}; try utf-8, utf-16, gb18030 or big5") from None
    name = codecs.lookup(encoding).name
    # Files labelled with the older standards routinely use their supersets' characters.
    return {"utf-8-sig": "utf-8", "gb2312": "gb18030", "gbk": "gb18030", "big5": "big5hkscs"}.get(name, name)


def standardize(text: str, encoding: str) -> str:
    """Decoded text with the code points that other software gives for the same bytes."""
    if encoding == "big5hkscs":
        for ours, usual in _BIG5_MARKS.items():
            text = text.replace(ours, usual)
    return text


def decode_text(data: bytes, name: str, encoding: str | None = None) -> str:
    """Text with no byte order mark and with `\\n` line ends. Errors speak of it as `name`."""
    encoding = check_encoding(encoding) if encoding else detect_encoding(data)
    try:
        text = standardize(data.decode(encoding), encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise SpantagError(
            f"{name}, line {line}: byte 0x{data[error.start]:02x} is not valid {encoding}; "
            "repair the line, or save the file as UTF-8"
        ) from None
    if "\r" not in text:
        return text
    # A carriage return inside a line ends no line, or line numbers would differ from other tools'.
    return re.sub(r"\r++(\n?)", _line_end, text) if "\n" in text else text.replace("\r", "\n")


def _line_end(match: re.Match[str]) -> str:
    return match[1] or match[0]


def read_text(url: Location, encoding: str | None = None) -> str:
    """A whole file, plain or compressed, as `decode_text` gives it. Split it with `.split("\\n")`."""
    name = redact(url)
    try:
        data = read_bytes(url)
        if compression := detect_compression(data):
            data = decompress(io.BytesIO(data), compression).read()
    except FileNotFoundError:
        raise SpantagError(f"{name}: no such file") from None
    except (OSError, *ARCHIVE_ERRORS) as error:
        raise SpantagError(f"{name}: cannot be read: {redact(str(error))}") from None
    return decode_text(data, name, encoding)
