"""One open input file: its format, and its content as UTF-8 whatever the compression and encoding."""

import codecs
from collections.abc import Iterator
from functools import partial
from itertools import chain
from types import TracebackType
from typing import Any, BinaryIO, Self

from spantag_core import storage
from spantag_core.encodings import HEAD_BYTES, choose_encoding, ends_lines_with_cr, standardize
from spantag_core.errors import SpantagError
from spantag_pipelines.reading import archives, delimited, spread_json
from spantag_pipelines.reading.formats import detect_format, is_wet, suffix_of
from spantag_pipelines.reading.input_file import InputFile, Member, changed, is_ranged, open_whole
from spantag_pipelines.reading.options import BATCH_BYTES, ReadOptions
from spantag_pipelines.reading.records import DAMAGED_FILE, Fault

_LARGEST_REQUEST = 16 << 20


def _mark_invalid(error: UnicodeError) -> tuple[str, int]:
    """Spell out bad bytes after a 0xFF, so that their record, and no other, is invalid UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    return "\udcff" + "".join(f"\\x{byte:02x}" for byte in error.object[error.start : error.end]), error.end


codecs.register_error("spantag.mark", _mark_invalid)


def printable(content: bytes, encoding: str) -> str:
    """Bytes from `OpenFile.chunks` as text, with those that were invalid in the file written `\\xNN`."""
    if encoding != "utf-8":
        content = content.replace(b"\xff", b"")
    return content.decode("utf-8", "backslashreplace")


def open_stored(file: InputFile) -> BinaryIO:
    """The file's own bytes, wherever it lies."""
    return archives.open_member(file, Member(*file.member)) if file.member else open_whole(file)


class OpenFile:
    """Positions count bytes of what `chunks` gives, which for a plain UTF-8 file is the file itself."""

    def __init__(self, file: InputFile, options: ReadOptions) -> None:
        self.file, self.format, self.encoding, self.head = file, "", "utf-8", b""
        self.compression: str | None = None
        self.spread: spread_json.Spread | None = None
        self.fault: Fault | None = None
        """Why nothing can be read."""
        self.is_quoted = False
        """Whether a table with no header has quoted cells."""
        self._ends_lines_with_cr = False
        try:
            self.stream = open_stored(file)
        except (FileNotFoundError, PermissionError) as error:
            raise SpantagError(f"{file.name}: cannot be opened: {storage.redact(str(error))}") from None
        try:
            self._inspect(options)
        except Fault as fault:
            self.fault = fault.detached()
        except BaseException:
            self.stream.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.stream.close()

    def _inspect(self, options: ReadOptions) -> None:
        file = self.file
        head = self._stored_head = (
            self._fetch(0, HEAD_BYTES) if is_ranged(file) else self.stream.read(HEAD_BYTES)
        )
        self._is_short = len(head) < HEAD_BYTES
        size = len(head) if self._is_short else getattr(self.stream, "size", None) or self.stream.seek(0, 2)
        if file.size and size != file.size and not file.is_transcoded:
            raise changed(file)
        suffix = suffix_of(file.name)
        if suffix in archives.ARCHIVE_SUFFIXES:
            if file.member:
                raise Fault("not_text", "an archive inside an archive; unpack the outer one")
            archives.list_members(file)  # Listing left it whole, and this says why.
            raise changed(file)
        self.compression = storage.detect_compression(head)
        if head.startswith(b"PAR1\x15") or options.format == "parquet":
            self.format = "parquet"
            if file.member:
                self.stream = archives.unpacked(self.stream)
            return
        if self.compression:
            head = _first_bytes(self._decompressed())
        if options.format == "wet" or (not options.format and is_wet(head)):
            self.format = "wet"  # Its lengths count the stored bytes, so it is not transcoded.
            return
        self.encoding = choose_encoding(self._telling(head), options.encoding)
        if self.encoding != "utf-8":
            head = _first_bytes(transcode(iter([head]), self.encoding))
        self.head = head
        self.format = options.format or detect_format(suffix, head, options)
        if (
            b"\r" in head
            and self.format != "document"
            and ends_lines_with_cr(head, has_multiline_cells=self.format == "csv")
        ):
            self._ends_lines_with_cr, self.head = True, head.replace(b"\r", b"\n")
        if self.format == "jsonl":
            is_per_line = options.format or suffix in ("jsonl", "ndjson")
            self.spread = spread_json.detect(self.head, None if is_per_line else self._long_head, options)
        elif self.format in ("csv", "tsv") and options.text_column:
            self.is_quoted = not delimited.is_line_per_record(self.format, options) or (
                options.delimiter in (None, "\t") and delimited.is_quoted_tsv(self._long_head())
            )

    def _telling(self, head: bytes) -> bytes:
        """A head of plain ASCII tells no encodings apart. Escaped JSON stays so, and is spared the search."""
        if len(head) < HEAD_BYTES or not head.isascii() or b"\0" in head or b"\\u" in head:
            return head
        longer = self._long_head()
        return longer[: longer.rfind(b"\n") + 1] or longer if len(longer) == BATCH_BYTES else longer

    def _long_head(self) -> bytes:
        return _first_bytes(self.chunks(), BATCH_BYTES)

    @property
    def is_seekable(self) -> bool:
        """Whether a reader can jump to a position and find the next record there."""
        if self.compression or self.file.member or self.file.is_transcoded:
            return False
        is_rewritten = self.encoding != "utf-8" or self._ends_lines_with_cr or self.spread
        return not is_rewritten and self.format not in ("wet", "markup")

    def chunks(self, start: int = 0, end: int | None = None) -> Iterator[bytes]:
        """The content from `start`, which must be 0 unless `is_seekable`. Raises `Fault` at damage.

        `end` is about where the caller will stop.
        """
        if self.compression:
            chunks = self._decompressed()
        elif self._is_short:
            chunks = iter([self._stored_head[start:]])
        elif is_ranged(self.file) and self.is_seekable:
            chunks = self._requested(start, end)
        else:
            self.stream.seek(start)
            # A small first chunk keeps sampling cheap.
            first = self.stream.read(HEAD_BYTES)
            chunks = chain([first], iter(partial(self.stream.read, BATCH_BYTES), b""))
        if self.encoding != "utf-8":
            chunks = transcode(chunks, self.encoding)
        if self._ends_lines_with_cr:
            chunks = (chunk.replace(b"\r", b"\n") for chunk in chunks)
        return spread_json.one_per_line(chunks, self.spread) if self.spread else chunks

    def _fetch(self, start: int, size: int) -> bytes:
        """Past the stream's cache, which would read megabytes ahead."""
        stream: Any = self.stream
        return stream.cache.fetcher(start, min(start + size, stream.size)) if start < stream.size else b""

    def _requested(self, at: int, end: int | None) -> Iterator[bytes]:
        """A piece of a file in one request. Without an `end` the requests grow, as a sample stops early."""
        data, size = self._stored_head[at:], BATCH_BYTES
        while True:
            yield from (data[first : first + BATCH_BYTES] for first in range(0, len(data), BATCH_BYTES))
            at += len(data)
            wanted = end - at + HEAD_BYTES if end and at < end else size
            if not (data := self._fetch(at, min(wanted, _LARGEST_REQUEST))):
                return
            size = min(8 * size, _LARGEST_REQUEST) if not end or at >= end else size

    def _decompressed(self) -> Iterator[bytes]:
        assert self.compression
        self.stream.seek(0)
        archive = storage.decompress(self.stream, self.compression)
        try:
            # `read` would drop what it had gathered when it met the damage.
            yield from iter(partial(archive.read1, BATCH_BYTES), b"")
        except (OSError, *storage.ARCHIVE_ERRORS) as error:
            raise archives.as_damage(error, self.compression) or error from None


def _first_bytes(chunks: Iterator[bytes], size: int = HEAD_BYTES) -> bytes:
    head = bytearray()
    try:
        for chunk in chunks:
            head += chunk
            if len(head) >= size:
                break
    except Fault:
        pass  # Reading meets it again, and then knows the position.
    return bytes(head[:size])


def transcode(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """UTF-8, except in the lines whose bytes were invalid, which `printable` can show."""
    decoder = codecs.getincrementaldecoder(encoding)("spantag.mark")
    try:
        for chunk in chunks:
            yield standardize(decoder.decode(chunk), encoding).encode("utf-8", "surrogateescape")
        yield decoder.decode(b"", True).encode("utf-8", "surrogateescape")
    except UnicodeError as error:
        raise Fault(DAMAGED_FILE, f"not {encoding}: {error}") from None
