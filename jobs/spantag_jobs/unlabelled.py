"""`--unlabelled`: raw text, in any form that `spantag run` reads, as it is or labelled by a teacher."""

import hashlib
import logging
from collections.abc import Sequence

import pyarrow as pa

from spantag_core.corpora import read_corpus
from spantag_core.errors import SpantagError
from spantag_core.models.store import locate_model, model_fingerprint
from spantag_core.storage import redact
from spantag_core.training.data import Corpus
from spantag_pipelines.reading import (
    DAMAGED_FILE,
    ReadOptions,
    find_files,
    infer_layout,
    plan_shards,
    read_shard,
)

_log = logging.getLogger("spantag_core.training")


def label_texts(
    inputs: Sequence[str], text_field: str, teacher: str, device: str, model_folder: str
) -> Corpus:
    """Runs the pipeline into a folder within `model_folder`, which stays, as labels can serve again."""
    from spantag_pipelines.run import Job, run

    names = ", ".join(map(redact, inputs))
    key = hashlib.sha256(f"{model_fingerprint(locate_model(teacher))} {text_field}".encode()).hexdigest()
    output = f"{model_folder}/_labelled-{key[:8]}"
    _log.info("labelling %s with %s into %s", names, redact(teacher), redact(output))
    reading = ReadOptions(text_field=text_field)
    summary = run(
        Job(inputs=tuple(inputs), output=output, model=teacher, device=device, reading=reading), progress=True
    )
    if summary and summary.counts.rejected:
        _log.warning("left out %d records that could not be read", summary.counts.rejected)
    return Corpus(f"{names}, labelled by {redact(teacher)}", read_corpus(output))


def read_texts(inputs: Sequence[str], text_field: str) -> pa.Array:
    options = ReadOptions(text_field=text_field)
    files = find_files(inputs)
    layout = infer_layout(files, options)
    texts, rejected = [], []
    for shard in plan_shards(files, options):
        for batch in read_shard(shard, options, layout):
            texts += batch.rows["text"].drop_null().chunks
            rejected += batch.rejected.select(["source_file", "reason", "cause"]).to_pylist()
    if damaged := next((record for record in rejected if record["reason"] == DAMAGED_FILE), None):
        raise SpantagError(f"{damaged['source_file']}: {damaged['cause']}")
    if rejected:
        _log.warning("left out %d records that could not be read", len(rejected))
    return pa.chunked_array(texts, pa.string()).combine_chunks()
