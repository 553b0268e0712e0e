"""Word lists: a word a line, then perhaps a second spelling, a count and a kind."""

import csv
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.errors import SpantagError
from spantag_core.storage import Location, filesystem, read_text, redact
from spantag_core.text.folding import fold

MAX_LINES, MAX_WORD_CHARACTERS, MAX_KINDS = 5_000_000, 256, 1000

_COUNT = r"^\d{1,15}(?:\.\d*)?$|^\d(?:\.\d+)?e\+?(?:0?\d|1[0-5])$"
_THOUSANDS = r"^\d{1,3}(?:[, \xa0']\d{3}){1,4}$"
_HEADER = r"(?i)^(?:words?|terms?|entry|phrase|name|simplified|[词詞][语語条條]?)$"


@dataclass(frozen=True)
class WordList:
    name: str  # the file's name, without folder and extensions
    words: pa.StringArray  # folded and distinct
    counts: NDArray[np.int64] | None  # summed over a word's lines; None if the file gives none
    kinds: pa.DictionaryArray | None  # a tag, domain or the like; null where a line gives none


def read_word_lists(paths: Iterable[Location]) -> list[WordList]:
    """A list for each file, in the order given. A folder stands for its files, by name."""
    return [read_word_list(url) for path in paths for url in _files(path)]


def read_word_list(url: Location) -> WordList:
    """Plain words, jieba's `word count tag`, TSV or CSV. The cells after the word come in any order."""
    name = redact(url)
    lines = pc.split_pattern(pa.array([read_text(url)], pa.large_string()), "\n").values
    if len(lines) > MAX_LINES + 1:
        raise SpantagError(f"{name} has {len(lines):,} lines; a word list may have {MAX_LINES:,}")
    lines = pc.utf8_trim(lines.cast(pa.string()), " \r\u3000\xa0\ufeff")
    lines = pc.if_else(pc.match_substring_regex(lines, "^# |^sep=.$"), "", lines)

    def refuse(wrong: NDArray[np.integer], cause: str) -> None:
        if len(wrong):
            raise SpantagError(f"{name}, line {wrong[0] + 1}: {cause}: {lines[wrong[0]].as_py()[:80]!r}")

    refuse(np.flatnonzero(pc.match_substring(lines, "\0")), "a NUL byte; this is not a text file")
    refuse(np.flatnonzero(pc.greater(pc.utf8_length(lines), 4 * MAX_WORD_CHARACTERS)), "too long for a word")
    cells = _cells(lines)
    offsets, values = cells.offsets.to_numpy(), pc.utf8_trim_whitespace(cells.values)
    line_of = np.repeat(np.arange(len(lines)), np.diff(offsets))
    column = np.arange(len(values)) - offsets[line_of]
    filled = pc.binary_length(values).to_numpy() > 0
    folded = fold(values)
    words = folded.take(offsets[:-1])
    is_row = np.bincount(line_of[filled], minlength=len(lines)) > 1
    first = is_row.argmax()
    is_at_top = is_row[first] and filled[: offsets[first]].sum() <= 1  # a title may stand above the header
    if is_at_top and pc.match_substring_regex(words[first], _HEADER).as_py():
        filled[line_of <= first] = False

    is_word = filled & (column == 0)
    second = filled & (column == 1)
    if 2 * _flags(pc.equal(folded.filter(second), words.take(line_of[second]))).sum() > second.sum():
        is_word |= second  # CC-CEDICT: the same word in the other script
    is_number = _flags(pc.match_substring_regex(folded, f"{_COUNT}|{_THOUSANDS}"))
    is_count, is_kind = filled & ~is_word & is_number, filled & ~is_word & ~is_number
    after_numbers = line_of[is_kind & is_number[offsets[line_of]]]
    if 2 * len(after_numbers) > is_word.sum():
        refuse(after_numbers, "the word must come first")
    refuse(line_of[filled & ~filled[offsets[line_of]]], "the word is missing")
    for taken in (line_of[is_count], line_of[is_kind]):
        refuse(taken[1:][np.diff(taken) == 0], "expected a word, then at most a count and a tag")
    too_long = is_word & (pc.utf8_length(values).to_numpy() > MAX_WORD_CHARACTERS)
    refuse(line_of[too_long], f"a word may have {MAX_WORD_CHARACTERS} characters")
    if not is_word.any():
        raise SpantagError(f"{name}: the word list holds no words")

    digits = pc.replace_substring_regex(folded.filter(is_count), r"[, \xa0']", "")
    counts = np.zeros(len(values), np.int64)  # by cell, so that two spellings count once
    counts[offsets[line_of[is_count]]] = digits.cast(pa.float64()).to_numpy()
    named = values.filter(is_kind).dictionary_encode()
    if len(named.dictionary) > MAX_KINDS:
        raise SpantagError(
            f"{name} has {len(named.dictionary):,} different tags, over {MAX_KINDS}; "
            "expected a word a line, with the word first"
        )
    kinds = np.full(len(lines), -1, np.int32)
    kinds[line_of[is_kind]] = named.indices.to_numpy()
    distinct, totals, chosen = _distinct(folded.filter(is_word), counts[is_word], kinds[line_of[is_word]])
    return WordList(
        PurePosixPath(name).name.partition(".")[0],
        distinct,
        totals if is_count.any() else None,
        pa.DictionaryArray.from_arrays(chosen, named.dictionary, mask=chosen < 0) if is_kind.any() else None,
    )


def _files(path: Location) -> list[Location]:
    store, inner = filesystem(path)
    if not store.isdir(inner):
        return [path]
    names = [
        PurePosixPath(entry["name"]).name for entry in store.ls(inner, True) if entry["type"] != "directory"
    ]
    names = [name for name in sorted(names) if not name.startswith((".", "_")) and not name.endswith(".md")]
    if not names:
        raise SpantagError(f"{redact(path)}: the folder holds no word lists")
    return [f"{str(path).rstrip('/')}/{name}" for name in names]


def _cells(lines: pa.StringArray) -> pa.ListArray:
    """Cells are parted by tabs, or else by what most lines hold. Otherwise a line is one word."""
    head = lines.filter(pc.not_equal(lines, ""))[:1000]
    separator = "\t"
    if not pc.any(pc.match_substring(lines, "\t")).as_py():
        separator = next((s for s in ",;" if 2 * _flags(pc.match_substring(head, s)).sum() > len(head)), " ")
    if separator == " ":  # a word may hold spaces, so only a count or a tag at the line's end is cut off
        lines = pc.replace_substring_regex(lines, r"^(.*[^ ]) +(\d+) +([A-Za-z]+)$", "\\1\t\\2\t\\3")
        lines = pc.replace_substring_regex(lines, r"^([^\t]*\p{Han}) +(\d+|[a-z]+|[A-Z]{3,5})$", "\\1\t\\2")
        separator = "\t"
    if pc.any(pc.match_substring_regex(lines, f'(?:^|{separator})"')).as_py():
        texts = pc.replace_substring(lines, "\r", " ").to_pylist()
        return pa.array([next(csv.reader([text], delimiter=separator)) or [""] for text in texts])
    return pc.split_pattern(lines, separator)


def _distinct(
    words: pa.StringArray, counts: NDArray[np.int64], kinds: NDArray[np.int32]
) -> tuple[pa.StringArray, NDArray[np.int64], NDArray[np.int32]]:
    """A repeated word has the kind of its highest count, or else the one that is commoner in the list."""
    coded = words.dictionary_encode()
    codes = coded.indices.to_numpy()
    kind_sizes = np.append(np.bincount(kinds[kinds >= 0]), 0)
    order = np.lexsort((-kind_sizes[kinds], -counts, codes))
    best = order[np.diff(codes[order], prepend=-1) > 0]
    return coded.dictionary, np.bincount(codes, counts).astype(np.int64), kinds[best]


def _flags(array: pa.BooleanArray) -> NDArray[np.bool_]:
    return array.to_numpy(zero_copy_only=False)
