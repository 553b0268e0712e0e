"""CSV and TSV: finding the header, the records and the cells.

Quoting follows RFC 4180, but a quotation mark that opens no well-formed cell is an ordinary character.
That is why records are found here, and Arrow's reader gets only those on which it would agree.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from spantag_core.arrays import concatenated
from spantag_pipelines.reading.blocks import Block, Span
from spantag_pipelines.reading.fields import expanded
from spantag_pipelines.reading.options import BATCH_BYTES, MAX_RECORD_BYTES, ReadOptions, match_field
from spantag_pipelines.reading.records import (
    DAMAGED_FILE,
    EXCERPT_BYTES,
    Fault,
    Parsed,
    no_text,
    select,
    to_mask,
    without_line_ends,
)

_DELIMITERS = (",", "\t", ";", "|")
_HEADER_SEARCH_LINES = 20
_OPENS_A_CELL = re.compile(rb'(?:^|[,\t;|])"')
_QUOTED = r'"(?:[^"]++|"")*+"'
_TSV_CELL = rf'(?:{_QUOTED}|[^"\t\n]*+)'
_QUOTED_TSV = re.compile(rf"{_TSV_CELL}(?:(?:\t|\r?\n){_TSV_CELL})*+")


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    header: tuple[str, ...] | None = None
    """Column names, with "" for a column that has none."""
    quoting: bool = True
    keeps_needless_quotes: bool = False
    """Whether `"好"` is speech: writers of TSV quote only the cells that need it, if any."""
    padded: bool = False
    """Whether spaces follow each delimiter."""

    def cells(self, record: str) -> list[str]:
        if not self.quoting or '"' not in record:
            cells = record.split(self.delimiter)
            return [cell.lstrip(" ") for cell in cells] if self.padded else cells
        return [self._unquote(quoted) if quoted else bare for quoted, bare in self._cell.findall(record)]

    def _unquote(self, cell: str) -> str:
        inner = cell[1:-1]
        if self.keeps_needless_quotes and inner and not re.search('["\t\r\n]', inner):
            return cell
        return inner.replace('""', '"')

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        gap, pad = re.escape(self.delimiter), " *+" * self.padded
        return re.compile(rf"(?:\A|(?<={gap})){pad}(?:({_QUOTED})|([^{gap}]*+))(?:{gap}|\Z)")

    @cached_property
    def _record_patterns(self) -> tuple[re.Pattern[bytes], re.Pattern[bytes]]:
        """A run of lines that open no quote past their end; and one record, however many lines."""
        gap, pad = re.escape(self.delimiter), " *+" * self.padded
        closed = rf'{pad}(?:"(?:[^"\n]++|"")*+"[^{gap}\n]*+|(?!")[^{gap}\n]*+)'
        cell = rf'{pad}(?:{_QUOTED}(?={gap}|\r*\n)|"(?:[^"]++|"")*+\Z|[^{gap}\n]*+)'
        # The bound keeps a chain of stray quotes from being scanned again from each of its lines.
        most = len(self.header) + 16 if self.header else 256
        return (
            re.compile(rf'(?:[^"\n]*+\n|{closed}(?:{gap}{closed})*+\n)*+'.encode()),
            re.compile(rf"{cell}(?:{gap}{cell}){{0,{most}}}+[^\n]*+(\n)?".encode()),
        )

    def multiline_records(self, data: bytes, is_final: bool) -> tuple[list[Span], int]:
        """The records that hold line breaks, and where the first one that `data` cannot settle starts."""
        simple_lines, any_record = self._record_patterns
        spans: list[Span] = []
        at = 0
        while (quote := data.find(b'"', at)) >= 0:
            run = simple_lines.match(data, max(at, data.rfind(b"\n", at, quote) + 1))
            assert run
            at = run.end()
            if at == len(data):
                break
            record = any_record.match(data, at)
            assert record
            if not record[1] and not is_final:
                return spans, at
            if record[1] and self._is_one_record(record[0]):
                spans.append((at, record.end() - 1))
                at = record.end()
            else:
                at = data.index(b"\n", at) + 1
        return spans, len(data)

    def _is_one_record(self, lines: bytes) -> bool:
        """False if two stray quotation marks explain these lines better than one quoted cell does."""
        if self.header is None:
            return True
        width = len(self.header)
        if self.keeps_needless_quotes:
            first, last = lines[: lines.index(b"\n")], lines[lines.rfind(b"\n", 0, -1) + 1 :]
            if min(first.count(b"\t"), last.count(b"\t")) >= width - 1:
                return False
        return not any(self.cells(lines.decode("utf-8", "replace").rstrip("\r\n"))[width:])

    @cached_property
    def regular_record(self) -> str:
        """An RE2 pattern, with a slot for the count of delimiters, for lines that Arrow reads as we do."""
        gap = rf"\x{{{ord(self.delimiter):x}}}"
        quoted = r'"(?:[^"\t\r\n]*(?:""|[\t\r\n]))+[^"\t\r\n]*"|""' if self.keeps_needless_quotes else None
        quoted = quoted or r'"(?:[^"]|"")*"'
        cell = rf'(?:{quoted}|[^"{gap}\r\n\x{{feff}}][^{gap}\r\n]*|)'
        return rf"^{cell}(?:{gap}{cell}){{%d}}\r?\n$"


def is_line_per_record(format: str, options: ReadOptions) -> bool:
    """Whether a file has neither header nor quoting, so that a reader can start at any line.

    A TSV without a header is a parallel corpus, in which quotation marks are text, unless `is_quoted_tsv`.
    """
    can_quote = format == "csv" and _can_quote(_usual_delimiter(format, options))
    return bool(options.text_column) and not can_quote


def _usual_delimiter(format: str, options: ReadOptions) -> str:
    return options.delimiter or ("\t" if format == "tsv" else ",")


def is_quoted_tsv(head: bytes) -> bool:
    """Whether a spreadsheet's quoting explains each quotation mark of a headerless TSV, and speech cannot."""
    if b'"' not in head:
        return False
    text = head.removeprefix(codecs.BOM_UTF8).decode("utf-8", "replace")
    if len(head) >= BATCH_BYTES:  # The last record is cut.
        text = text[: text.rfind("\n") + 1]
        while text.count('"') % 2:
            text = text[: text.rfind("\n", 0, text.rfind('"')) + 1]
    if not _QUOTED_TSV.fullmatch(text):
        return False
    quoted, bare = re.findall(_QUOTED, text), re.sub(_QUOTED, "\0", text)
    if any('""' in cell[1:-1] for cell in quoted) or _widths(text) > _widths(bare) == 1:
        return True
    # Some spreadsheets quote every cell, and Excel quotes those with a comma.
    is_rule = not bare.strip("\0\t\r\n") or ("," not in bare and all("," in cell for cell in quoted))
    return is_rule and len(quoted) >= 3


def _widths(text: str) -> int:
    return len({line.count("\t") for line in text.split("\n") if line.strip("\r")})


def format_by_header(head: bytes, options: ReadOptions) -> str | None:
    """For a table whose name does not say that it is one."""
    is_asked_for = options.text_field != "text"
    if not is_asked_for and b"text" not in head[:EXCERPT_BYTES].lower():
        return None
    try:
        dialect, lines = detect_dialect(head, "csv", options)
    except Fault:
        return None
    names = dialect.header or ()
    # A word list may have the line `text`, and prose the word between two commas.
    is_plausible = len(names) > 1 and not lines.start and not any(" " in name for name in names)
    if is_plausible or (is_asked_for and (len(names) > 1 or not lines.start)):
        return "tsv" if dialect.delimiter == "\t" else "csv"
    return None


def detect_dialect(
    head: bytes, format: str, options: ReadOptions, is_quoted: bool = False
) -> tuple[Dialect, range]:
    """The dialect, and the lines (from 0) of the header. `is_quoted` is for a table that has none."""
    usual = _usual_delimiter(format, options)
    if options.text_column:
        return Dialect(usual, quoting=is_quoted), range(0)
    lines = head.removeprefix(codecs.BOM_UTF8).split(b"\n", _HEADER_SEARCH_LINES)[:_HEADER_SEARCH_LINES]
    for start, line in enumerate(lines):
        stop = start + 1
        if line.count(b'"') % 2 and _OPENS_A_CELL.search(line):
            # A column's name may hold line breaks too.
            stop = next((at + 1 for at in range(stop, len(lines)) if lines[at].count(b'"') % 2), stop)
        header = b"\n".join(lines[start:stop]).decode("utf-8", "replace").rstrip("\r")
        if dialect := _header_dialect(header, usual, options):
            return dialect, range(start, stop)
    first = lines[0].decode("utf-8", "replace").strip()
    names = max((first.split(gap) for gap in (usual, *_DELIMITERS)), key=len)
    fault = no_text(options.text_field, names)
    raise Fault(DAMAGED_FILE, f"{fault.cause}, by name or, if there is no header, by number from 1")


def _can_quote(delimiter: str) -> bool:
    return len(delimiter.encode()) == 1


@lru_cache(maxsize=256)
def _header_dialect(line: str, usual: str, options: ReadOptions) -> Dialect | None:
    for delimiter in [usual] if options.delimiter else [usual, *_DELIMITERS]:
        padded = _can_quote(delimiter) and line.count(delimiter + " ") == line.count(delimiter) > 0
        dialect = Dialect(delimiter, quoting=_can_quote(delimiter), padded=padded)
        names = [name.strip() for name in dialect.cells(line)]
        if not any(match_field(field, names) for field in options.text_fields):
            continue
        speech = delimiter == "\t" and '"' not in line
        return replace(dialect, header=tuple(options.field_names(names)), keeps_needless_quotes=speech)
    return None


def record_blocks(lines: Iterator[Block], dialect: Dialect, header: range) -> Iterator[Block]:
    """A file's blocks of lines, from its start, as blocks of the whole records below its header."""
    if header:
        lines = _below_header(lines, header)
    if not dialect.quoting:
        yield from lines
        return
    pending: list[Block] = []
    size = unsettled = 0
    for block in lines:
        if block.fault:
            yield from _settle(pending, dialect, is_final=True)
            yield block
            size = unsettled = 0
            continue
        pending.append(block)
        size += len(block.data)
        # Waiting for twice the bytes keeps the scans of one long cell linear.
        if size >= min(2 * unsettled, MAX_RECORD_BYTES):
            yield from _settle(pending, dialect, is_final=False)
            if pending and len(pending[0].data) > MAX_RECORD_BYTES:
                yield from _release_first_line(pending)
            size = unsettled = sum(len(block.data) for block in pending)
    yield from _settle(pending, dialect, is_final=True)


def within(blocks: Iterator[Block], start: int, end: int | None) -> Iterator[Block]:
    """The blocks that start in [start, end). Every reader of a file cuts it into the same blocks."""
    for block in blocks:
        if end is not None and block.position >= end:
            return
        if block.position >= start:
            yield block


def _below_header(lines: Iterator[Block], header: range) -> Iterator[Block]:
    for block in lines:
        while not block.fault and block.data and block.lines_before < header.stop:
            line, block = _split(block, block.data.index(b"\n") + 1)
            content = line.data.removeprefix(codecs.BOM_UTF8).rstrip(b"\r\n")
            if line.lines_before < header.start and not re.fullmatch(rb'[\s,;|]*|"?sep=."?', content):
                yield replace(line, data=content, fault=Fault("above_header", "the line is above the header"))
        if block.data or block.fault:
            yield block


def _split(block: Block, at: int) -> tuple[Block, Block]:
    rest = Block(block.position + at, block.lines_before + block.data.count(b"\n", 0, at), block.data[at:])
    return Block(block.position, block.lines_before, block.data[:at]), rest


def _release_first_line(pending: list[Block]) -> Iterator[Block]:
    """Give up on a quote that stays open past the size limit."""
    line, pending[0] = _split(pending[0], pending[0].data.index(b"\n") + 1)
    cause = f"a quoted cell is still open after the limit of {MAX_RECORD_BYTES >> 20} MiB"
    yield replace(line, data=line.data.rstrip(b"\r\n"), fault=Fault("too_large", cause))


def _settle(pending: list[Block], dialect: Dialect, is_final: bool) -> Iterator[Block]:
    """Move whole records out of `pending`, in blocks of about a batch."""
    if not pending:
        return
    position, lines, data = pending[0].position, pending[0].lines_before, b"".join(b.data for b in pending)
    pending.clear()
    mark = len(codecs.BOM_UTF8) if position == 0 and data.startswith(codecs.BOM_UTF8) else 0
    spans, settled = dialect.multiline_records(data[mark:], is_final)
    spans, settled = [(first + mark, last + mark) for first, last in spans], settled and settled + mark
    start = 0
    while start < settled:
        end = data.find(b"\n", min(start + 2 * BATCH_BYTES, settled) - 1) + 1
        inside = [(first - start, last - start) for first, last in spans if start <= first < end]
        end = max(end, start + inside[-1][1] + 1) if inside else end
        yield Block(position + start, lines, data[start:end], inside)
        start, lines = end, lines + data.count(b"\n", start, end)
    if settled < len(data):
        pending.append(Block(position + settled, lines, data[settled:]))


def parse(lines: pa.StringArray, dialect: Dialect, options: ReadOptions) -> Parsed:
    records = without_line_ends(lines)
    filler = " \t\u3000" + (dialect.delimiter if dialect.header else "")
    blank = to_mask(pc.equal(pc.utf8_ltrim(records, filler), ""))
    first = records[int(blank.argmin())].as_py() if not dialect.header else ""
    width = len(dialect.header or dialect.cells(first))
    parsed = Parsed()
    unread = ~blank if dialect.header else np.ones(len(lines), bool)
    # RE2 counts to 1,000.
    if not dialect.padded and (options.text_column or 1) <= width <= 1000:
        if dialect.quoting:
            regular = ~blank & to_mask(pc.match_substring_regex(lines, dialect.regular_record % (width - 1)))
        else:
            regular = ~blank & to_mask(pc.equal(pc.count_substring(records, dialect.delimiter), width - 1))
        if regular.any():
            columns = _read_columns(select(lines if dialect.quoting else records, regular), dialect, width)
            parsed.table = pa.table(_name_columns(columns, dialect, options))
            parsed.table_indices = np.flatnonzero(regular)
            unread &= ~regular
    for index, record in zip(
        np.flatnonzero(unread).tolist(), select(records, unread).to_pylist(), strict=True
    ):
        try:
            parsed.objects.append((index, _read_record(record, dialect, options)))
        except Fault as fault:
            parsed.faults[index] = fault.detached()
    return expanded(parsed, options) if options.more_text_fields else parsed


def _read_columns(records: pa.StringArray, dialect: Dialect, width: int) -> list[pa.Array]:
    if not dialect.quoting:
        cells = pc.split_pattern(records, dialect.delimiter).flatten()
        return [cells.take(np.arange(at, len(cells), width)) for at in range(width)]
    data, names = concatenated(records), [str(at) for at in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
    )
    return [column.combine_chunks() for column in table.columns]


def _name_columns(columns: list[pa.Array], dialect: Dialect, options: ReadOptions) -> dict[str, pa.Array]:
    if dialect.header is None:
        return _number_cells(columns, options)
    named = {}
    for number, (name, column) in enumerate(zip(dialect.header, columns, strict=True), 1):
        if name:
            named[name] = column
        elif (filled := pc.not_equal(column, "")).true_count:
            named[f"column_{number}"] = pc.if_else(filled, column, None)
    return named


def _number_cells(cells: list, options: ReadOptions) -> dict:
    texts = {int(field): field for field in options.text_fields}
    named = {texts.get(number, f"column_{number}"): cell for number, cell in enumerate(cells, 1)}
    if f"column_{options.id_column}" in named:
        named[options.id_field] = named[f"column_{options.id_column}"]
    return named


def _read_record(record: str, dialect: Dialect, options: ReadOptions) -> dict[str, str]:
    cells, header = dialect.cells(record), dialect.header
    if header is None:
        fields = _number_cells(cells, options)
        if not fields.keys().isdisjoint(options.text_fields):
            return fields
        if len(cells) == 1 and not record.strip():
            return {options.text_field: record}
        cause = f"the line has no column {options.text_field} when split at {dialect.delimiter!r}"
        raise Fault("no_text", f"{cause}; for another separator, use --delimiter")
    if len(header) == 1 and len(cells) > 1:
        cells = [record]
    if any(cell.strip() for cell in cells[len(header) :]):
        cause = f"{len(cells)} cells under a header of {len(header)}; is a {dialect.delimiter!r} not quoted?"
        raise Fault("too_many_cells", cause)
    numbered = enumerate(zip(header, cells, strict=False), 1)
    fields = {name or f"column_{number}": cell for number, (name, cell) in numbered if name or cell}
    if fields.keys().isdisjoint(options.text_fields):
        raise Fault("no_text", f"the row ends before the column {options.text_field!r}")
    return fields
