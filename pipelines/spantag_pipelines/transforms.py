"""Beam transforms: `TagTexts` for anyone's pipeline, and `TagShards`, which `spantag run` executes."""

import pickle
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from spantag_core.errors import SpantagError
from spantag_core.options import TagOptions
from spantag_pipelines.output.parts import with_plain_tags
from spantag_pipelines.runners.imports import hidden
from spantag_pipelines.runners.tag_shards import NAMESPACE, TagShards, count
from spantag_pipelines.worker.elements import (
    count_characters,
    find_texts,
    joined_schema,
    to_tables,
    total_characters,
)
from spantag_pipelines.worker.gpu_sharing import Tag
from spantag_pipelines.worker.model import TaggerSpec, shared_tagger

# That module brings torch, for seconds. Beam imports it again for a pipeline that uses it.
with hidden("apache_beam.ml.inference.model_manager"):
    from apache_beam.ml.inference.base import ModelHandler, RunInference

__all__ = ["TagShards", "TagTexts", "TaggerHandler"]


class _TableCoder(beam.coders.Coder):
    """Runners sample the sizes of elements, which Beam's default coder finds by pickling them."""

    def encode(self, value: pa.Table) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> pa.Table:
        return pickle.loads(encoded)

    def estimate_size(self, value: pa.Table) -> int:
        return value.get_total_buffer_size()


beam.coders.registry.register_coder(pa.Table, _TableCoder)


@beam.typehints.with_output_types(pa.Table)
class TagTexts(beam.PTransform):
    """`str`, `dict` or `pyarrow.Table` elements in; tables of their fields and the annotations out.

    The arguments are those of `TaggerHandler`.
    """

    def __init__(self, text_field: str = "text", **options: Any) -> None:
        super().__init__()
        self._handler = TaggerHandler(text_field, **options)

    def output_schema(self, fields: pa.Schema | None = None) -> pa.Schema:
        """Of the tables, for a sink, given the input's: by default `schema`, or else the text alone."""
        handler = self._handler
        return handler.output_schema(fields or handler.schema or pa.schema({handler.text_field: pa.string()}))

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        if "Dataflow" in type(elements.pipeline.runner).__name__:
            self._handler.spec = replace(self._handler.spec, threads=1)  # it starts a process per vCPU
        tables = elements | RunInference(self._handler)
        tables.element_type = pa.Table  # which chooses the coder
        return tables


class TaggerHandler(ModelHandler[Any, pa.Table, Tag]):
    """A batch of elements gives one table, not a result each: Python objects would cost more than the model.

    `options` are the fields of `TagOptions`. `schema` fixes the input's fields and types. `plain_tags` gives
    tags as strings, for sinks that cannot take Arrow's dictionaries.
    """

    def __init__(
        self,
        text_field: str = "text",
        *,
        device: str = "auto",
        schema: pa.Schema | None = None,
        plain_tags: bool = False,
        batch_characters: int = 1 << 18,
        **options: Any,
    ) -> None:
        if batch_characters < 1:
            raise SpantagError(f"batch_characters must be at least 1, not {batch_characters}")
        if schema is not None:
            find_texts(schema.empty_table(), text_field)

        def size(element: Any) -> int:
            try:
                return 1 + count_characters(element, text_field)  # empty ones count too
            except SpantagError:
                return batch_characters  # it fails in `run_inference`, alone, where Beam can set it aside

        super().__init__(
            min_batch_size=batch_characters, max_batch_size=batch_characters, element_size_fn=size
        )
        self.text_field, self.schema, self._plain_tags = text_field, schema, plain_tags
        self.spec = TaggerSpec.pin(TagOptions(**options), device)

    def output_schema(self, fields: pa.Schema) -> pa.Schema:
        annotations = self.spec.options.schema
        return joined_schema(fields, with_plain_tags(annotations) if self._plain_tags else annotations)

    def load_model(self) -> Tag:
        return shared_tagger(self.spec)

    def run_inference(
        self, batch: Sequence[Any], model: Tag, inference_args: dict[str, Any] | None = None
    ) -> list[pa.Table]:
        tables = []
        for table in to_tables(batch, self.text_field, self.schema):
            texts = find_texts(table, self.text_field)
            tagged = model(texts)
            # Columns that differ from the schema are cast to it.
            tables.append(
                pa.table([*table.columns, *tagged.columns], schema=self.output_schema(table.schema))
            )
            words = pc.sum(pc.list_value_length(tagged["starts"]), min_count=0).as_py()
            count(documents=len(table), characters=total_characters(texts), words=words)
        return tables

    def get_num_bytes(self, batch: Sequence[Any]) -> int:
        """Roughly. Beam's own answer would pickle the batch."""
        return sum(getattr(element, "nbytes", None) or sys.getsizeof(element) for element in batch)

    def get_metrics_namespace(self) -> str:
        return NAMESPACE
