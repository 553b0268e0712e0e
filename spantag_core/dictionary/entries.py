"""A dictionary's entries, from a file or from Python values."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spantag_core.dictionary.forms import CHINESE_TAG, HEADER, KNOWN_TAG, Flags, matching, with_tabs
from spantag_core.errors import SpantagError
from spantag_core.options import DictionarySource
from spantag_core.storage import read_text, redact

MAX_ENTRIES, MAX_ENTRY_CHARACTERS, MAX_TAGS = 5_000_000, 256, 1000

_HEAD_LINES = 100  # a title and comments may stand above the header
_CONTROL = "[\0-\x1f\x7f-\x9f\u2028\u2029]"
_NUMBER = r"^[-+]?[\d.,' ]*\d(?:[eE][-+]?\d+)?%?$"
_MISSING = r"^(?:|[-_]|NA|(?i:#?n/a|null|none|nan))$"  # as spreadsheets and data frames write an empty cell
_JSON = re.compile(r"""\s*(?:[\[{]\s*["'{\[]|\[\s*\]\s*$)""")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Entries:
    words: pa.StringArray
    tags: pa.DictionaryArray  # null where the model decides
    forced: Flags  # applies even against the model's judgement
    banned: Flags  # jieba's frequency 0: never one word


def read_entries(source: DictionarySource) -> Entries:
    """From a file, a collection of words, or a mapping of each word to its tag or None."""
    if not isinstance(source, str | os.PathLike):
        name, entries = "the dictionary", _from_values(source, "the dictionary")
    else:
        name, text = redact(source), read_text(source)
        entries = _from_json(text, name) if _JSON.match(text) else _from_lines(text, name)
    if (n_tags := len(entries.tags.dictionary)) > MAX_TAGS:
        raise SpantagError(f"{name} has {n_tags:,} different tags, over {MAX_TAGS}; is the word first?")
    return entries


def _check_size(count: int, name: str) -> None:
    if count > MAX_ENTRIES:
        raise SpantagError(f"{name} has {count:,} entries; a dictionary may have {MAX_ENTRIES:,}")


def _from_values(source: Iterable[Any], name: str) -> Entries:
    """A mapping's value may also be a frequency, as in a `Counter`."""
    words = list(source)
    _check_size(len(words), name)
    values = list(source.values()) if isinstance(source, Mapping) else [None] * len(words)
    is_word = re.compile(f"(?!.*{_CONTROL})[^\ud800-\udfff]{{1,{MAX_ENTRY_CHARACTERS}}}").fullmatch
    for number, (word, value) in enumerate(zip(words, values, strict=True), 1):
        if not isinstance(word, str) or not is_word(word.strip()):
            raise SpantagError(
                f"{name}, entry {number}: expected a word of 1 to {MAX_ENTRY_CHARACTERS} characters, "
                f"without tabs or line breaks: {word!r:.80}"
            )
        if not isinstance(value, str | Real | None):
            raise SpantagError(f"{name}, entry {number}: expected a tag or None for {word!r}: {value!r:.80}")
    tags = [(value.strip() or None) if isinstance(value, str) else None for value in values]
    return Entries(
        pa.array([word.strip() for word in words], pa.string()),
        pa.array(tags, pa.string()).dictionary_encode(),
        np.zeros(len(words), np.bool_),
        np.array([value == 0 for value in values], np.bool_),
    )


def _from_json(text: str, name: str) -> Entries:
    try:
        return _from_values(json.loads(text), name)
    except (json.JSONDecodeError, RecursionError) as error:
        raise SpantagError(
            f"{name}, line {getattr(error, 'lineno', 1)}: expected one JSON list of words, "
            f"or one object of words and their tags: {getattr(error, 'msg', error)}"
        ) from None


def _from_lines(text: str, name: str) -> Entries:
    _check_size(text.count("\n"), name)
    written = pc.split_pattern(pa.array([text.rstrip("\0\x1a")], pa.large_string()), "\n").values.cast(
        pa.string()
    )
    origins = np.arange(len(written))

    def message(wrong: Flags, cause: str) -> str:
        line = origins[wrong.argmax()]
        return f"{name}, line {line + 1}: {cause}: {written[line].as_py()[:80]!r}"

    def refuse(wrong: Flags, cause: str) -> None:
        if wrong.any():
            raise SpantagError(message(wrong, cause))

    def warn(doubtful: Flags, cause: str) -> None:
        if doubtful.any():
            _log.warning("%s", message(doubtful, cause))

    too_long = f"an entry may have {MAX_ENTRY_CHARACTERS} characters"
    lines = pc.utf8_trim(written, " \r\u3000\xa0\ufeff\u200b")
    remarked = pc.match_substring(lines, "#")
    bare = pc.replace_substring_regex(lines.filter(remarked), r'^#+(?:\s.*)?$|^"# .*| +# .*', "")
    lines = pc.replace_with_mask(lines, remarked, bare)
    refuse(pc.binary_length(lines).to_numpy() > 16 * MAX_ENTRY_CHARACTERS, too_long)
    refuse(matching(lines, r"^<\w[^<>]*>.+</\w+>$|^'.*',$"), "write the word alone, without markup or code")
    is_header = np.zeros(len(lines), np.bool_)
    is_header[:_HEAD_LINES] = matching(lines[:_HEAD_LINES], f"{HEADER}|^sep=.$")
    header = "".join(lines.filter(is_header)[:2].to_pylist())
    lines, origins = with_tabs(pc.if_else(is_header, "", lines), header, refuse, warn)

    cells = pc.split_pattern(lines, "\t")
    offsets = cells.offsets.to_numpy()
    values = pc.utf8_trim_whitespace(cells.values)
    values = _unquoted(values) if '"' in text else values
    words = values.take(offsets[:-1])
    lengths = pc.utf8_length(words).to_numpy()

    # The cells after the word may come in any order: a frequency, a tag, and "force".
    line_of = np.delete(np.repeat(np.arange(len(lines)), np.diff(offsets)), offsets[:-1])
    extras = values.take(np.delete(np.arange(len(values)), offsets[:-1])).dictionary_encode()
    spelled = pc.utf8_normalize(extras.dictionary, "NFKC")

    def are(pattern: str) -> Flags:
        return matching(spelled, pattern)[extras.indices.to_numpy()]

    def count(chosen: Flags) -> Any:
        return np.bincount(line_of[chosen], minlength=len(lines))

    is_filled, is_force = ~are(_MISSING), are("(?i)^force$")
    is_tag = is_filled & ~is_force & ~are(_NUMBER)
    refuse(count(is_tag) > 1, "expected a word, then at most a tag, a frequency and 'force'")
    refuse((count(is_filled) > 0) & (lengths == 0), "the word is missing")
    refuse(lengths > MAX_ENTRY_CHARACTERS, too_long)
    refuse(matching(words, _CONTROL), "a word cannot hold a control character or a line break")
    is_wordlike = is_tag & are(r"\p{Han}") & ~are(f"^(?:{CHINESE_TAG})$")
    refuse((count(is_wordlike) > 0) & matching(words, rf"^(?:{KNOWN_TAG}|\d+)$"), "the word must come first")

    kept = lengths > 0
    tag_of = np.full(len(lines), -1)
    tag_of[line_of[is_tag]] = np.flatnonzero(is_tag)
    tags = extras.take(pa.array(tag_of[kept], mask=tag_of[kept] < 0)).cast(pa.string()).dictionary_encode()
    return Entries(words.filter(kept), tags, count(is_force)[kept] > 0, count(are(r"^0+(\.0*)?$"))[kept] > 0)


def _unquoted(cells: pa.StringArray) -> pa.StringArray:
    """A spreadsheet may put any cell in quotation marks, and doubles those inside it."""
    quoted = pc.and_(pc.starts_with(cells, '"'), pc.ends_with(cells, '"'))
    quoted = pc.and_(quoted, pc.not_equal(cells, '"'))
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells.filter(quoted), 1, -1), '""', '"')
    return pc.replace_with_mask(cells, quoted, pc.utf8_trim_whitespace(inner))
