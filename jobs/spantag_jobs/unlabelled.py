"""`--unlabelled`: raw text, in any form that `spantag run` reads, as it is or labelled by a teacher."""

import hashlib
import logging
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from spantag_core.corpora import read_corpus
from spantag_core.errors import SpantagError
from spantag_core.models.store import describe_model
from spantag_core.storage import filesystem, redact
from spantag_core.tagger import Tagger
from spantag_core.training.data import Corpus
from spantag_core.training.doubt import doubtful_sentences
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
    inputs: Sequence[str],
    text_field: str,
    teacher: str,
    device: str,
    model_folder: str,
    doubtful: float = 1.0,
    student: str = "default",
    criterion: str | None = None,
) -> Corpus:
    """Runs the pipeline into a folder within `model_folder`, which stays, as labels can serve again.

    The teacher gets the `doubtful` share of the text that `student` is least sure of. It labels under
    `criterion` if it has one of that name.
    """
    from spantag_pipelines.run import Job, run

    names, (config, fingerprint) = ", ".join(map(redact, inputs)), describe_model(teacher)
    if criterion not in config.criteria:
        criterion = None
    elif criterion != config.criteria[0]:
        fingerprint += f" {criterion}"
    if doubtful < 1:
        inputs, text_field = (
            [_write_doubtful(read_texts(inputs, text_field), student, doubtful, model_folder)],
            "text",
        )
        names = f"the most doubtful {doubtful:.0%} of {names}"
    output = f"{model_folder}/_labelled-{_short_digest(f'{fingerprint} {text_field}'.encode())}"
    _log.info("labelling %s with %s into %s", names, redact(teacher), redact(output))
    job = Job(
        inputs=tuple(inputs),
        output=output,
        model=teacher,
        criterion=criterion,
        entities=bool(config.entity_types),
        device=device,
        reading=ReadOptions(text_field=text_field),
        prune=True,
    )
    summary = run(job, progress=True)
    if summary and summary.counts.rejected:
        _log.warning("left out %d records that could not be read", summary.counts.rejected)
    return Corpus(f"{names}, labelled by {redact(teacher)}", read_corpus(output), criterion)


def _write_doubtful(texts: pa.Array, student: str, share: float, model_folder: str) -> str:
    """The file is named after its content, so that a resumed job finds its labels up to date."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        pa.table({"text": doubtful_sentences(texts, Tagger.load(student), share)}), sink, row_group_size=2000
    )
    data = sink.getvalue().to_pybytes()
    store, path = filesystem(url := f"{model_folder}/doubtful-{_short_digest(data)}.parquet")
    if not store.exists(path) or store.size(path) != len(data):
        store.pipe_file(path, data)
    return url


def _short_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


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
