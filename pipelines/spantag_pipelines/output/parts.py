"""Writing and reading one part: a Parquet file of rows, and a JSONL file of rejected records.

The Parquet file is published last and carries the counts in its footer, so its existence means "finished".
"""

import base64
import itertools
import json
import posixpath
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import BinaryIO, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spantag_core.errors import SpantagError
from spantag_core.options import EVERY_COLUMN
from spantag_core.schema import OFFSETS, TAGS
from spantag_pipelines.output.folder import Folder, rejected_file, rows_file
from spantag_pipelines.output.manifest import Counts, Part
from spantag_pipelines.reading import DAMAGED_FILE, REJECTED_SCHEMA

ROW_GROUP_BYTES = 24 << 20  # in memory; larger groups are no smaller on disk
# pyarrow's `ParquetFile` cannot read version 1's lists of dictionary strings across row groups in one call.
_DICTIONARY_ROW_GROUP_BYTES = 160 << 20

_COUNTS_KEY, _ENCODINGS_KEY = b"spantag.counts", b"spantag.encodings"
_BATCH_BYTES = 8 << 20
_TAG_COLUMNS = [field.name for field in EVERY_COLUMN.schema if field.type == TAGS]
_OFFSET_COLUMNS = [field.name for field in EVERY_COLUMN.schema if field.type == OFFSETS]


class DamagedPartError(SpantagError):
    def __init__(self, folder: Folder, name: str, cause: object) -> None:
        super().__init__(
            f"{posixpath.join(folder.name, name)} is damaged ({str(cause).strip()}); delete "
            f"{rows_file(posixpath.splitext(posixpath.basename(name))[0])} and repeat its `spantag run` "
            "to make it again"
        )


@dataclass(frozen=True)
class Footer:
    counts: Counts
    encodings: dict[str, str]  # of the files whose encoding was guessed, and is not UTF-8


class PartWriter:
    def __init__(self, rows: pq.ParquetWriter, open_rejected: Callable[[], TextIO], group_bytes: int) -> None:
        self.counts = Counts()
        self.encodings: dict[str, str] = {}
        self._rows = rows
        self._open_rejected = open_rejected
        self._rejected: TextIO | None = None
        self._row_group: list[pa.Table] = []
        self._row_group_bytes, self._row_group_limit = 0, group_bytes

    def add_rows(self, rows: pa.Table) -> None:
        if not len(rows):
            return
        self.counts += Counts(
            documents=len(rows),
            characters=pc.sum(pc.utf8_length(rows["text"]), min_count=0).as_py(),
            words=pc.sum(pc.list_value_length(rows["starts"]), min_count=0).as_py(),
        )
        self._row_group.append(rows)
        self._row_group_bytes += rows.nbytes
        if self._row_group_bytes >= self._row_group_limit:
            self.flush()

    def add_rejected(self, rejected: pa.Table | pa.RecordBatch) -> None:
        if not len(rejected):
            return
        records = rejected.to_pylist()
        self.counts += Counts(rejected=len(records), reasons=Counter(record["reason"] for record in records))
        self._rejected = self._rejected or self._open_rejected()
        self._rejected.writelines(_json_line(record) for record in records)

    def flush(self) -> None:
        if self._row_group:
            rows = pa.concat_tables(self._row_group)
            self._row_group, self._row_group_bytes = [], 0
            self._rows.write_table(rows, row_group_size=len(rows))


def _json_line(record: dict[str, object]) -> str:
    line = json.dumps(record, ensure_ascii=False)
    for line_end in "\x85\u2028\u2029":  # some readers split lines at these
        line = line.replace(line_end, f"\\u{ord(line_end):04x}")
    return line + "\n"


@contextmanager
def writing_part(
    folder: Folder, part: str, schema: pa.Schema, run_id: str, dictionary_tags: bool
) -> Iterator[PartWriter]:
    """Nothing is published unless the block ends without an error."""
    with folder.publishing(rows_file(part)) as draft, ExitStack() as files:

        def open_rejected() -> TextIO:
            path = files.enter_context(folder.publishing(rejected_file(part)))
            return files.enter_context(path.open("w", encoding="utf-8"))

        with _parquet_writer(str(draft), schema) as rows:
            group_bytes = _DICTIONARY_ROW_GROUP_BYTES if dictionary_tags else ROW_GROUP_BYTES
            writer = PartWriter(rows, open_rejected, group_bytes)
            yield writer
            writer.flush()
            # The pages are the same as those of strings, so no tag is spelled out on the way.
            declared = schema if dictionary_tags else with_plain_tags(schema)
            rows.add_key_value_metadata(
                {
                    b"ARROW:schema": base64.b64encode(declared.serialize()),
                    _COUNTS_KEY: json.dumps(vars(writer.counts)),
                    _ENCODINGS_KEY: json.dumps(writer.encodings),
                }
            )
        folder.check_claim(run_id)


def with_plain_tags(schema: pa.Schema) -> pa.Schema:
    """Not every reader or sink copes with lists of dictionary strings."""
    return pa.schema(
        field.with_type(pa.list_(pa.string())) if field.type == TAGS else field for field in schema
    )


def _leaves(lists: Sequence[str]) -> list[str]:
    return [f"{name}.list.element" for name in lists]


def _parquet_writer(path: str, schema: pa.Schema) -> pq.ParquetWriter:
    """Faster than pyarrow's defaults, and smaller: offsets are stored as differences, and no time goes into
    the least and greatest word or text, which no query uses."""
    offsets = [field.name for field in schema if field.name in _OFFSET_COLUMNS and field.type == OFFSETS]
    flat = [field.name for field in schema if not pa.types.is_nested(field.type) and field.name != "text"]
    repetitive = [name for name in flat if name not in ("id", "source_position")]
    return pq.ParquetWriter(
        path,
        schema,
        compression="zstd",
        compression_level=1,
        use_dictionary=[*repetitive, *_leaves(["words", *_TAG_COLUMNS])],
        column_encoding=dict.fromkeys(["source_position", *_leaves(offsets)], "DELTA_BINARY_PACKED"),
        write_statistics=flat,
        write_page_checksum=True,
        store_schema=False,
    )


@contextmanager
def reading(folder: Folder, name: str) -> Iterator[BinaryIO]:
    """Tells damage from a failing store, whose errors pass."""
    with folder.open(name) as stream:
        try:
            yield stream
        except (SpantagError, MemoryError):
            raise
        except (pa.ArrowException, ValueError, KeyError, OSError) as error:
            # Arrow reports a wrong checksum or header as a plain OSError without a number.
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise
            raise DamagedPartError(folder, name, error) from None


@contextmanager
def _reading_rows(folder: Folder, part: str) -> Iterator[pq.ParquetFile]:
    with reading(folder, rows_file(part)) as stream:
        footer = pq.read_metadata(stream)
        tags = [leaf.path for leaf in footer.schema if leaf.path in _leaves(_TAG_COLUMNS)]
        yield pq.ParquetFile(stream, metadata=footer, read_dictionary=tags, page_checksum_verification=True)


def read_footer(folder: Folder, part: str) -> Footer:
    def read() -> Footer:
        with reading(folder, rows_file(part)) as stream:
            stored = pq.read_metadata(stream).metadata or {}
            return Footer(
                Counts(**json.loads(stored[_COUNTS_KEY])), json.loads(stored.get(_ENCODINGS_KEY, "{}"))
            )

    return folder.retry("read", rows_file(part), read)


def read_schema(folder: Folder, part: str) -> pa.Schema:
    with _reading_rows(folder, part) as file:
        return file.schema_arrow.remove_metadata()


def read_rows(folder: Folder, part: str, columns: Sequence[str] | None = None) -> Iterator[pa.RecordBatch]:
    """With the tags as lists of dictionary strings, as the tagger gives them."""
    with _reading_rows(folder, part) as file:
        n_rows = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            size = max(1, group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1))
            for batch in file.iter_batches(min(size, 1 << 16), [index], columns, use_threads=False):
                n_rows += len(batch)
                if columns is not None and batch.num_columns < len(columns):
                    raise ValueError("a column is missing")
                yield batch.replace_schema_metadata()
        # No checksum covers the footer or the pages' headers.
        if n_rows != json.loads((file.metadata.metadata or {})[_COUNTS_KEY])["documents"]:
            raise ValueError("rows are missing")


def read_rejected(folder: Folder, part: str) -> Iterator[pa.RecordBatch]:
    """Only a part with rejected records has this file."""
    with reading(folder, rejected_file(part)) as lines:
        while records := [json.loads(line) for line in itertools.islice(lines, 1024)]:
            yield pa.RecordBatch.from_pylist(records, REJECTED_SCHEMA)


def damaged_inputs(folder: Folder, parts: Sequence[Part]) -> dict[str, str]:
    """The cause, for each input file that could not be read to its end."""
    return {
        record["source_file"]: record["cause"]
        for part in parts
        if part.counts and DAMAGED_FILE in part.counts.reasons
        for batch in read_rejected(folder, part.name)
        for record in batch.filter(pc.equal(batch["reason"], DAMAGED_FILE)).to_pylist()
    }


def from_sources(records: pa.RecordBatch, sources: pa.Array) -> pa.RecordBatch:
    return records.filter(pc.is_in(records["source_file"], sources))
