"""Chooses the reader for a corpus."""

from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from spantag_core import storage
from spantag_core.corpora import parquet
from spantag_core.corpora.conllu import looks_like_conllu, parse_conllu
from spantag_core.corpora.spaced import parse_spaced
from spantag_core.errors import SpantagError


def read_corpus(url: storage.Location, encoding: str | None = None, *, details: bool = False) -> pa.Table:
    """CoNLL-U, space-separated words, `word/TAG` or Parquet (a file or a folder), a row per sentence.

    The columns are `text`, `starts`, `ends`, `upos` and `xpos`, and for Parquet `sentence_ends`.
    A row without tags has null for them, as has a single word tagged `_` in CoNLL-U.
    With `details`, the text formats also give each row's `line`, and Parquet its `confidence`.
    """
    name = storage.redact(url)
    if parquet.is_parquet(url):
        table = parquet.parquet_corpus(parquet.row_groups(url, parquet.COLUMNS), name)
    else:
        table = parse_corpus(read_lines(url, encoding), name)
    if not pc.sum(pc.list_value_length(table["starts"])).as_py():
        raise SpantagError(f"{name}: the corpus holds no words")
    return table if details else table.drop_columns(table.column_names[-1])


def read_lines(url: storage.Location, encoding: str | None = None) -> pa.Array:
    # Files joined with `cat` keep their byte order marks, which belong to no word.
    text = storage.read_text(url, encoding).replace("\ufeff", "")
    if "\0" in text.rstrip("\0"):
        line = text.count("\n", 0, text.index("\0")) + 1
        raise SpantagError(f"{storage.redact(url)}, line {line}: a NUL byte; this is not a text file")
    return pa.array(text.rstrip("\0\x1a").split("\n"), pa.string())


def parse_corpus(lines: pa.Array, name: str) -> pa.Table:
    conllu = ".conllu" in PurePosixPath(name.lower()).suffixes or looks_like_conllu(lines)
    table, numbers = (parse_conllu if conllu else parse_spaced)(lines, name)
    return table.append_column("line", pa.array(numbers, pa.int64()))
