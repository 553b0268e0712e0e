"""Words separated by spaces: the `text` and `moses` formats."""

import numpy as np
import pyarrow as pa

from spantag_pipelines.exports.strings import (
    CONTROLS,
    LINE_BREAKS,
    SPACES,
    TEXT,
    Escape,
    Indices,
    as_tokens,
    concat,
    flat_integers,
    join,
    list_offsets,
    literal,
)

_MOSES_ENTITIES = {
    "&": "&amp;", "|": "&#124;", "<": "&lt;", ">": "&gt;",
    "'": "&apos;", '"': "&quot;", "[": "&#91;", "]": "&#93;",
}  # fmt: skip
_as_moses_tokens = Escape(dict.fromkeys(CONTROLS + LINE_BREAKS + SPACES, "_") | _MOSES_ENTITIES)


def spaced_words(
    rows: pa.RecordBatch, offsets: Indices, *, tags: str | None, moses: bool = False
) -> pa.Array:
    """A string for each run of words between two offsets: `word`, `word/TAG` or, for Moses, `word|TAG`."""
    escape = _as_moses_tokens if moses else as_tokens
    tokens = escape(rows["words"].flatten())
    if tags:
        tokens = concat(tokens, word_tags(rows, tags, escape), separator="|" if moses else "/")
    return join(tokens, offsets)


def word_tags(rows: pa.RecordBatch, layer: str, escape: Escape = as_tokens) -> pa.Array:
    """[n_words] `upos` or `xpos`, with `_` where the model has none."""
    if rows[layer].null_count:
        return pa.repeat(literal("_"), int(list_offsets(rows["words"])[-1]))
    tags = escape(rows[layer].flatten()).cast(TEXT)
    return tags.fill_null(literal("_")) if tags.null_count else tags


def sentence_offsets(rows: pa.RecordBatch) -> Indices:
    """[n_sentences + 1] each sentence's first word in the batch, then the number of words."""
    ends = flat_integers(rows["sentence_ends"], list_offsets(rows["words"])[:-1])
    return np.concatenate([[0], ends])
