"""Words found in units, and their form as Arrow columns."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spantag_core.schema import OFFSETS, TAGS
from spantag_core.text.strings import slice_strings
from spantag_core.text.units import SENTENCE, SplitText


class Words(NamedTuple):
    """Positions count units. What was not asked for is empty."""

    firsts: NDArray[np.int32]  # [n_words] each word's first unit
    labels: NDArray[np.int32]  # [n_words] into the model's labels
    entries: NDArray[np.int32]  # [n_words] the dictionary entry, or 0
    confidence: NDArray[np.float32]  # [n_words]
    subwords: NDArray[np.int32]  # [n_subwords, 2] first and last unit


NO_WORDS = Words(*np.empty((3, 0), np.int32), np.empty(0, np.float32), np.empty((0, 2), np.int32))  # type: ignore[call-arg]


def _wrap(values: NDArray[np.int32]) -> pa.Array:
    return pa.Array.from_buffers(OFFSETS.value_type, len(values), [None, pa.py_buffer(values)])


def to_record_batch(
    split: SplitText, words: Words, bounds: NDArray[np.int32], tags: list[pa.Array | None], schema: pa.Schema
) -> pa.RecordBatch:
    """A row per document. `tags` is each word's UPOS and XPOS."""
    units, n_documents = split.units, len(split.document_offsets) - 1
    firsts, lasts = words.firsts.astype(np.intp), np.subtract(bounds[1:], 1, dtype=np.intp)
    word_offsets = bounds.searchsorted(split.document_offsets).astype(np.int32)

    sentence_firsts = (units.links.take(firsts) == SENTENCE).nonzero()[0]
    sentence_offsets = sentence_firsts.searchsorted(word_offsets).astype(np.int32)
    sentence_ends = np.concatenate([sentence_firsts, [len(firsts)]], dtype=np.int32)[1:]
    sentence_ends -= word_offsets[:-1].repeat(sentence_offsets[1:] - sentence_offsets[:-1])

    by_word = pa.py_buffer(word_offsets)
    columns = {
        "words": (
            by_word,
            slice_strings(units.utf8, units.byte_starts.take(firsts), units.byte_ends.take(lasts)),
        ),
        "starts": (by_word, _wrap(split.starts.take(firsts))),
        "ends": (by_word, _wrap(split.ends.take(lasts))),
        "upos": (by_word, tags[0]),
        "xpos": (by_word, tags[1]),
    }
    if "confidence" in schema.names:
        columns["confidence"] = by_word, pa.array(words.confidence)
    columns["sentence_ends"] = pa.py_buffer(sentence_offsets), _wrap(sentence_ends)
    if "subword_starts" in schema.names:
        by_subword = pa.py_buffer(words.subwords[:, 0].searchsorted(split.document_offsets).astype(np.int32))
        columns["subword_starts"] = by_subword, _wrap(split.starts.take(words.subwords[:, 0]))
        columns["subword_ends"] = by_subword, _wrap(split.ends.take(words.subwords[:, 1]))
    arrays = [
        pa.nulls(n_documents, TAGS)
        if values is None
        else pa.Array.from_buffers(list_type, n_documents, [None, offsets], children=[values])
        for list_type, (offsets, values) in zip(schema.types, columns.values(), strict=True)
    ]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)
