"""JSON Lines: `text` with `entities`, with `words`, or with the columns that spantag itself writes."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora.table import CORPUS_SCHEMA, ENTITY_COLUMNS, check_spans, spaces_between_runs
from spantag_core.errors import SpantagError

_LINES_AT_ONCE = 2000
_SPACES = re.compile(r"\s*")
_ENTITY_FORM = 'an entity is {"start": 0, "end": 2, "label": "LOC"} or [0, 2, "LOC"]'


def looks_like_json(lines: pa.Array) -> bool:
    head = "".join(pc.utf8_slice_codeunits(lines[:100], 0, 100).to_pylist())
    return re.match(r'\s*(\[\s*)?(\{\s*"[^"]*"\s*:|\[\s*"[^"]*"\s*[,\]])', head) is not None


def parse_jsonl(lines: pa.Array, name: str) -> tuple[pa.Table, NDArray[np.integer]]:
    """The corpus, and the line number of each row."""
    numbers: list[int] = []
    # A record takes many times more room as Python objects than in Arrow.
    pieces = [_rows(lines, first, name, numbers) for first in range(0, len(lines), _LINES_AT_ONCE)]
    table = pa.Table.from_batches(pieces, CORPUS_SCHEMA).combine_chunks()
    check_spans(table, lambda row: f"{name}, line {numbers[row]}")
    return table, np.array(numbers, np.int64)


def _rows(lines: pa.Array, first: int, name: str, numbers: list[int]) -> pa.RecordBatch:
    """Appends each row's line to `numbers`."""
    rows = []
    for number, line in enumerate(lines[first : first + _LINES_AT_ONCE].to_pylist(), first + 1):
        if line.strip():
            try:
                rows.append(_row(json.loads(line)))
            except (ValueError, RecursionError) as error:
                is_syntax = isinstance(error, json.JSONDecodeError | RecursionError)
                cause = f"expected one JSON object a line: {getattr(error, 'msg', error)}"
                raise SpantagError(f"{name}, line {number}: {cause if is_syntax else error}") from None
            numbers.append(number)
    return pa.RecordBatch.from_pylist(rows, CORPUS_SCHEMA)


def _row(record: Any) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError('expected one JSON object a line, such as {"words": ["你", "好"]}')
    text = record.get("text")
    if not isinstance(text, str | None):
        raise ValueError("text must be a string")
    row = {field.name: _list(record, field.name) for field in CORPUS_SCHEMA if field.name != "text"}
    if row["starts"] is None and (words := _list(record, "words")) is not None:
        text = _joined(words) if text is None else text
        row["starts"], row["ends"] = _locate(words, text)
    if row["entity_starts"] is None and record.get("entities") is not None:
        if not isinstance(record["entities"], list):
            raise ValueError("entities must be a list")
        entities = sorted(_entity(entity, text or "") for entity in record["entities"])
        row |= {column: [entity[i] for entity in entities] for i, column in enumerate(ENTITY_COLUMNS)}
    if row["starts"] is None and row["entity_starts"] is None:
        found = ", ".join(list(record)[:8]) or "no field"
        raise ValueError(f"expected a list of words or of entities, but the record has {found}")
    if text is None and (row["starts"] or row["entity_starts"]):
        raise ValueError("offsets need the text that they point into")
    (text := text or "").encode()  # JSON can spell half of a surrogate pair
    return row | {"text": text}


def _list(record: dict[str, Any], field: str) -> list[Any] | None:
    values = record.get(field)
    is_offsets = field.endswith(("starts", "ends"))
    kinds = {int} if is_offsets else {str, type(None)} if field.endswith("pos") else {str}
    if values is None:
        return None
    if not isinstance(values, list) or not set(map(type, values)) <= kinds:
        raise ValueError(f"{field} must be a list of {'whole numbers' if is_offsets else 'strings'}")
    if not is_offsets:
        "".join(filter(None, values)).encode()
    elif values and not 0 <= min(values) <= max(values) < 2**31:
        raise ValueError(f"{field} holds an offset outside the text")
    return values


def _joined(words: list[str]) -> str:
    spaced = spaces_between_runs(pa.array(words, pa.string()))
    return "".join(word + " " * int(space) for word, space in zip(words, spaced, strict=True))


def _locate(words: list[str], text: str) -> tuple[list[int], list[int]]:
    starts, ends, position = [], [], 0
    for word in words:
        position = _SPACES.match(text, position).end()  # type: ignore[union-attr]
        if word := word.strip():  # jieba gives spaces as words
            if not text.startswith(word, position):
                raise ValueError(f"the word {word[:40]!r} is not next in the text, at offset {position}")
            starts.append(position)
            ends.append(position := position + len(word))
    if text[position:].strip():
        raise ValueError(f"the words end at offset {position}, before the text does")
    return starts, ends


def _entity(entity: Any, text: str) -> tuple[int, int, str]:
    match entity:
        case (
            {"start": int(start), "end": int(end), "label": str(label)}
            | {"start": int(start), "end": int(end), "type": str(label)}
            | [int(start), int(end), str(label)]
        ) if label.strip():
            if not 0 <= start < end <= len(text):
                raise ValueError(f"the entity at {start}:{end} is empty or lies outside the text")
            quoted = entity.get("text") if isinstance(entity, dict) else None
            if quoted not in (None, text[start:end]):
                raise ValueError(
                    f"the entity {quoted!r} is not the text at {start}:{end}; "
                    "offsets count characters from 0 and leave out the end"
                )
            return start, end, label.strip().upper().encode().decode()
    raise ValueError(_ENTITY_FORM)
