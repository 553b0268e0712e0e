"""Chooses the reader for a corpus."""

from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spantag_core import storage
from spantag_core.corpora import parquet
from spantag_core.corpora.conllu import looks_like_conllu, parse_conllu
from spantag_core.corpora.jsonl import looks_like_json, parse_jsonl
from spantag_core.corpora.spaced import parse_spaced
from spantag_core.corpora.table import MAX_TEXT_BYTES
from spantag_core.errors import SpantagError

_MAX_COMPRESSION = 30  # xz reaches about 15 on CoNLL-U


def read_corpus(url: storage.Location, encoding: str | None = None, *, details: bool = False) -> pa.Table:
    """CoNLL-U, space-separated words, `word/TAG`, JSON Lines or Parquet (a file or a folder).

    There is a row per sentence, with the columns of `CORPUS_SCHEMA`, and for Parquet `sentence_ends`.
    A row has null for the words, tags or entities that it does not speak of, as has a single word
    tagged `_` in CoNLL-U.
    With `details`, the text formats also give each row's `line`, and Parquet its `confidence`.
    """
    name = storage.redact(url)
    if parquet.is_parquet(url):
        table = parquet.parquet_corpus(parquet.row_groups(url, parquet.COLUMNS), name)
    else:
        table = parse_corpus(read_lines(url, encoding), name)
        pa.default_memory_pool().release_unused()  # several times the table's size, which numpy cannot reuse
    if not any(pc.sum(pc.list_value_length(table[spans])).as_py() for spans in ("starts", "entity_starts")):
        raise SpantagError(f"{name}: the corpus holds no words or entities")
    return table if details else table.drop_columns(table.column_names[-1])


def read_lines(url: storage.Location, encoding: str | None = None) -> pa.Array:
    name = storage.redact(url)
    # Files joined with `cat` keep their byte order marks, which belong to no word.
    data = storage.read_text(url, encoding, limit=_limit(url)).replace("\ufeff", "").rstrip("\0\x1a").encode()
    if len(data) > MAX_TEXT_BYTES:
        raise SpantagError(f"{name}: over {MAX_TEXT_BYTES:,} bytes of text; split it into several files")
    if (position := data.find(0)) >= 0:
        line = data.count(b"\n", 0, position) + 1
        raise SpantagError(f"{name}, line {line}: a NUL byte; this is not a text file")
    bounds = pa.py_buffer(np.array([0, len(data)], np.int32))
    return pc.split_pattern(pa.StringArray.from_buffers(1, bounds, pa.py_buffer(data)), "\n").values


def _limit(url: storage.Location) -> int:
    """A small archive that swells as no corpus does is refused before it fills the memory."""
    store, path = storage.filesystem(url)
    try:
        stored = store.size(path) or 0
    except OSError:
        stored = 0  # reading it will name the cause
    return min(MAX_TEXT_BYTES, max(storage.MAX_TEXT_BYTES, _MAX_COMPRESSION * stored))


def parse_corpus(lines: pa.Array, name: str) -> pa.Table:
    suffixes = set(PurePosixPath(name.lower()).suffixes)
    if suffixes & {".jsonl", ".json", ".ndjson"} or looks_like_json(lines):
        parse = parse_jsonl
    else:
        parse = parse_conllu if ".conllu" in suffixes or looks_like_conllu(lines) else parse_spaced
    table, numbers = parse(lines, name)
    return table.append_column("line", pa.array(numbers, pa.int64()))
