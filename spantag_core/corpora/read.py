"""Chooses the reader for a corpus."""

import re
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc

from spantag_core import storage
from spantag_core.corpora.conllu import looks_like_conllu, parse_conllu
from spantag_core.corpora.parquet import read_parquet_corpus
from spantag_core.corpora.spaced import parse_spaced
from spantag_core.errors import SpantagError


def read_corpus(url: storage.Location, encoding: str | None = None, *, lines: bool = False) -> pa.Table:
    """CoNLL-U, space-separated words, `word/TAG` or Parquet (a file or a folder), a row per sentence.

    The columns are `text`, `starts`, `ends`, `upos` and `xpos`, and for Parquet `sentence_ends`.
    A row without tags has null for them, as has a single word tagged `_` in CoNLL-U.
    With `lines`, the text formats also give each row's `line` in the file.
    """
    name = storage.redact(url)
    filesystem, path = storage.filesystem(url)
    if filesystem.isdir(path):
        parts = sorted(
            part
            for part in filesystem.ls(path, detail=False)
            if re.fullmatch(r"(?i)[^_.].*\.parquet", PurePosixPath(part).name)
        )
        if not parts:
            raise SpantagError(f"{name}: the folder holds no .parquet file; name a corpus file instead")
        table = pa.concat_tables(read_parquet_corpus(filesystem, part) for part in parts)
    elif name.lower().endswith(".parquet"):
        table = read_parquet_corpus(filesystem, path)
    else:
        text = read_lines(url, encoding)
        conllu = ".conllu" in PurePosixPath(name.lower()).suffixes or looks_like_conllu(text)
        table, numbers = (parse_conllu if conllu else parse_spaced)(text, name)
        if lines:
            table = table.append_column("line", pa.array(numbers, pa.int64()))
    if not pc.sum(pc.list_value_length(table["starts"])).as_py():
        raise SpantagError(f"{name}: the corpus holds no words")
    return table


def read_lines(url: storage.Location, encoding: str | None = None) -> pa.Array:
    """Files joined with `cat` keep their byte order marks, which belong to no word."""
    text = storage.read_text(url, encoding).replace("\ufeff", "")
    return pa.array(text.split("\n"), pa.string())
