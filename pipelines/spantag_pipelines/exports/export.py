"""Exporting a finished output folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from spantag_core.arrays import concatenated
from spantag_pipelines.exports import bulk
from spantag_pipelines.exports.destination import writing
from spantag_pipelines.exports.lines import line_records
from spantag_pipelines.exports.options import LINE_FORMATS, ExportOptions
from spantag_pipelines.exports.records import bulk_records, conllu_records, jsonl_records, pyserini_records
from spantag_pipelines.exports.rows import Rows
from spantag_pipelines.output import Output
from spantag_pipelines.progress import ProgressBar

_RECORDS = {
    "text": line_records,
    "moses": line_records,
    "conllu": conllu_records,
    "jsonl": jsonl_records,
    "pyserini": pyserini_records,
    "elasticsearch": bulk_records,
}


@dataclass(frozen=True, kw_only=True)
class ExportSummary:
    run: int
    """The last run that the export covers: the next export's `since`."""
    documents: int
    removed: int
    """Since the run that was named. Only `elasticsearch` has a record for them."""
    overwritten: int
    """By a later document with the same id, which only `elasticsearch` does."""
    rejected: int
    holds_rejected: bool
    """Whether each rejected record has a line in its place."""
    bytes: int
    """Before compression."""


def export(
    folder: str | os.PathLike[str],
    url: str | os.PathLike[str],
    options: ExportOptions,
    progress: bool = False,
) -> ExportSummary:
    """Write the rows of `folder`, in input order, to a path, an fsspec URL, `-` or a search server."""
    output, url = Output.open(folder).since(options.since), os.fspath(url)
    size, is_shown = 0, progress and url != "-"
    with (
        ProgressBar(
            total=output.n_documents,
            unit=" documents",
            unit_scale=True,
            leave=False,
            disable=None if is_shown else True,
        ) as bar,
        _writer(url, output, options) as write,
    ):
        rows = Rows(output, bar.update)
        for records in _RECORDS[options.format](rows, options):
            write(records)
            size += len(concatenated(records))
        removed = sum(map(len, rows.removed_ids()))
        rejected = sum(map(len, output.rejected())) if options.since else output.manifest.counts.rejected
    return ExportSummary(
        run=output.run_number,
        documents=rows.count,
        removed=removed,
        overwritten=rows.count_repeated_ids(),
        rejected=rejected,
        holds_rejected=options.format in LINE_FORMATS and not options.sentences,
        bytes=size,
    )


@contextmanager
def _writer(url: str, output: Output, options: ExportOptions) -> Iterator[Callable[[pa.Array], object]]:
    if options.format == "elasticsearch" and bulk.is_server(url):
        with bulk.sending(url, options.index, is_update=options.since > 0) as sender:
            yield sender.write
    else:
        with writing(url, output) as stream:
            yield lambda records: stream.write(concatenated(records))
