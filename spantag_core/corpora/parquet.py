"""The pipeline's own output as a corpus."""

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spantag_core.corpora.table import CORPUS_SCHEMA
from spantag_core.errors import SpantagError
from spantag_core.schema import OFFSETS

_SCHEMA = CORPUS_SCHEMA.append(pa.field("sentence_ends", OFFSETS))
_REQUIRED = ("text", "starts", "ends")


def read_parquet_corpus(filesystem: fsspec.AbstractFileSystem, path: str) -> pa.Table:
    """One file, checked by `checked_corpus`."""
    try:
        with filesystem.open(path, "rb") as stream:
            file = pq.ParquetFile(stream)
            columns = [name for name in _SCHEMA.names if name in file.schema_arrow.names]
            # Arrow cannot read lists of dictionary strings across row groups in one call.
            groups = [file.read_row_group(group, columns) for group in range(file.num_row_groups)]
            table = pa.concat_tables(groups or [file.schema_arrow.empty_table()])
    except pa.ArrowException as error:
        raise SpantagError(f"{path}: not readable as Parquet: {error}") from error
    return checked_corpus(table, path)


def checked_corpus(table: pa.Table, name: str) -> pa.Table:
    """The corpus columns of `table`, if its words lie in order inside their text."""
    if missing := [column for column in _REQUIRED if column not in table.column_names]:
        raise SpantagError(f"{name}: no column {', '.join(missing)}; a corpus has {', '.join(_REQUIRED)}")
    columns = {}
    for field in _SCHEMA:
        if field.name in table.column_names:
            try:
                columns[field.name] = table[field.name].cast(field.type)
            except pa.ArrowException as error:
                raise SpantagError(f"{name}: column {field.name} is not of type {field.type}") from error
        else:
            columns[field.name] = pa.nulls(len(table), field.type)
    table = pa.table(columns | {"text": columns["text"].fill_null("")})

    counts = pc.list_value_length(table["starts"]).fill_null(0)
    for column in ("ends", "upos", "xpos"):
        lengths = pc.list_value_length(table[column])
        unequal = pc.not_equal(lengths.fill_null(0) if column == "ends" else lengths, counts)
        if (row := pc.index(unequal, True).as_py()) >= 0:
            raise SpantagError(f"{name}, row {row + 1}: {column} and starts differ in length")

    starts, ends = (pc.list_flatten(table[column]).fill_null(-1).to_numpy() for column in ("starts", "ends"))
    rows = np.repeat(np.arange(len(table), dtype=np.int32), counts.to_numpy())
    bad = (starts < 0) | (ends <= starts) | (ends > pc.utf8_length(table["text"]).to_numpy()[rows])
    bad[1:] |= (starts[1:] < ends[:-1]) & (rows[1:] == rows[:-1])
    if bad.any():
        word = bad.argmax()
        raise SpantagError(
            f"{name}, row {rows[word] + 1}: the word at {starts[word]}:{ends[word]} is empty, "
            "overlaps the one before or lies outside the text"
        )
    return table
