"""The formats that give a record for each document or sentence, and none for what was rejected."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from spantag_core.errors import SpantagError
from spantag_core.search import check_tags, search_columns, terms_of_documents
from spantag_core.string_columns import concat
from spantag_pipelines.exports import bulk, conllu
from spantag_pipelines.exports.entities import ENTITY_COLUMNS, has_entities, names_by_type
from spantag_pipelines.exports.json_text import json_objects
from spantag_pipelines.exports.options import ExportOptions
from spantag_pipelines.exports.rows import Rows

# Elasticsearch refuses a document that holds one of its metadata fields.
_METADATA_FIELDS = {
    "_data_stream_timestamp", "_doc_count", "_feature", "_field_names", "_id", "_ignored", "_ignored_source",
    "_index", "_nested_path", "_routing", "_seq_no", "_source", "_tier", "_tsid", "_type", "_version",
}  # fmt: skip
_OUR_FIELDS = {"contents", "term_starts", "term_ends"}


def conllu_records(rows: Rows, options: ExportOptions) -> Iterator[pa.Array]:
    number = 1
    for batch in rows.batches([name for name in conllu.COLUMNS if name in rows.ours]):
        yield from conllu.conllu_sentences(batch, number, options.offsets)
        number += len(batch)


def jsonl_records(rows: Rows, options: ExportOptions) -> Iterator[pa.Array]:
    names = [rows.column(name) for name in options.fields or rows.schema.names]
    for batch in rows.batches(names):
        yield json_objects({name: batch[name] for name in names}, "\n")


def pyserini_records(rows: Rows, options: ExportOptions) -> Iterator[pa.Array]:
    for ids, document in _search_documents(rows, options, usual=[]):
        yield json_objects({"id": ids, **document}, "\n")


def bulk_records(rows: Rows, options: ExportOptions) -> Iterator[pa.Array]:
    """A record is an action line and a document line. Deletes come last, so that pairs stay on even lines."""
    usual = ["text", *rows.passed_through, "extra_fields", *["entities"] * has_entities(rows.ours)]
    for ids, document in _search_documents(rows, options, usual):
        rows.note_ids(ids)
        lines = json_objects(document, "\n")
        if (unfit := bulk.unfit_ids(ids)).true_count:
            lines = pc.if_else(unfit, json_objects({"id": ids, **document}, "\n"), lines)
        yield concat(bulk.actions("index", options.index, ids), lines)
    for ids in rows.removed_ids():
        yield bulk.actions("delete", options.index, ids)


def _search_documents(
    rows: Rows, options: ExportOptions, usual: list[str]
) -> Iterator[tuple[pa.Array, dict[str, pa.Array]]]:
    search, fields = options.search, list(usual if options.fields is None else options.fields)
    if search.subwords and "subword_starts" not in rows.ours:
        raise SpantagError(f"{rows.name} has no sub-words; make it with `spantag run --subwords`")
    if search.filters_tags and (known := rows.tags({*search.keep_tags, *search.drop_tags})) is not None:
        check_tags(search, known)
    with_entities = has_entities(rows.ours) and "entities" in fields
    if with_entities:
        fields.remove("entities")  # once: an input column of that name is written beside ours
    names = [rows.column(name) for name in fields]
    taken = _OUR_FIELDS | _METADATA_FIELDS | ({"entities"} if with_entities else set())
    keys = {name: _free_name(name, names, taken) for name in names}

    for batch in rows.batches(["id", *search_columns(search), *names, *ENTITY_COLUMNS * with_entities]):
        document = terms_of_documents(batch, search).columns(options.offsets)
        document |= {key: batch[name] for name, key in keys.items()}
        yield batch["id"], document | ({"entities": names_by_type(batch)} if with_entities else {})


def _free_name(name: str, names: list[str], taken: set[str]) -> str:
    key = name
    while key in taken or (key != name and key in names):
        key = f"input_{key}"
    return key
