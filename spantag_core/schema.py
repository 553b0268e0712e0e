"""The annotation columns. Offsets count code points and are half-open."""

from functools import cache

import pyarrow as pa

OFFSETS = pa.list_(pa.int32())
TAGS = pa.list_(pa.dictionary(pa.int32(), pa.string()))


@cache
def annotation_schema(*, confidence: bool = False, subwords: bool = False) -> pa.Schema:
    """What `Tagger.tag` returns for these options."""
    fields = [
        ("words", pa.list_(pa.string())),
        ("starts", OFFSETS),
        ("ends", OFFSETS),
        ("upos", TAGS),
        ("xpos", TAGS),
    ]
    if confidence:
        fields.append(("confidence", pa.list_(pa.float32())))
    fields.append(("sentence_ends", OFFSETS))
    if subwords:
        fields += [("subword_starts", OFFSETS), ("subword_ends", OFFSETS)]
    return pa.schema(fields)
