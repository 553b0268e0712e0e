"""Choosing the layout from the first records of a spread of files, and failing early on useless input."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from spantag_core.errors import SpantagError
from spantag_pipelines.reading.files import InputFile
from spantag_pipelines.reading.layout import Layout
from spantag_pipelines.reading.options import ReadOptions
from spantag_pipelines.reading.reader import read_runs
from spantag_pipelines.reading.shards import STORE_THREADS, Piece
from spantag_pipelines.reading.source import format_by_name
from spantag_pipelines.reading.types import common_type, infer_type, values_by_name

_SAMPLE_FILES = 256
_SAMPLE_BYTES = 4 << 20
_RUN_BYTES = 1 << 15
# A file that starts with this many bad records, and no good one, is taken to have none.
_HOPELESS_REJECTS = 10_000


@dataclass
class _Sample:
    types: list[tuple[str, pa.DataType]] = field(default_factory=list)
    rows: int = 0
    rejects: int = 0
    first_rejected: dict[str, Any] | None = None


def infer_layout(files: Sequence[InputFile], options: ReadOptions) -> Layout:
    """A column for each field in the sample. Raises `SpantagError` if the sample has no usable record."""
    chosen = _choose([file for file in files if file.size] or files)
    with ThreadPoolExecutor(STORE_THREADS if any("://" in file.url for file in chosen) else 1) as pool:
        samples = list(pool.map(lambda file: _sample(file, options, _SAMPLE_BYTES // len(chosen)), chosen))
    if not any(sample.rows for sample in samples):
        raise SpantagError(_nothing_usable(files, samples))
    types: dict[str, dict[pa.DataType, None]] = defaultdict(dict)
    for sample in samples:
        for name, kind in sample.types:
            if name not in (options.text_field, options.id_field):
                types[name][kind] = None
    return Layout.from_types({name: common_type(kinds) for name, kinds in types.items()})


def _choose(files: Sequence[InputFile]) -> list[InputFile]:
    """Files at even steps, and the first of each format in each folder."""
    firsts = {(file.name.rpartition("/")[0], format_by_name(file.name)): file for file in reversed(files)}
    chosen = {*_spread(files), *_spread(list(firsts.values()))}
    return [file for file in files if file in chosen]


def _spread(files: Sequence[InputFile]) -> list[InputFile]:
    return [files[step * len(files) // _SAMPLE_FILES] for step in range(_SAMPLE_FILES) if files]


def _sample(file: InputFile, options: ReadOptions, size: int) -> _Sample:
    sample = _Sample()
    for run in read_runs([Piece(file)], options, None, _RUN_BYTES):
        table, objects = run.parsed.table, run.parsed.objects
        if table is not None:
            sample.types += zip(table.column_names, table.schema.types, strict=True)
        sample.types += [
            (name, infer_type(items)) for name, items in values_by_name(objects.values()).items()
        ]
        sample.rows += len(run.parsed.table_indices) + len(objects)
        sample.rejects += len(run.rejected)
        sample.first_rejected = sample.first_rejected or next(iter(run.rejected), None)
        # Only in JSON can a later record bring a new field.
        has_enough = len(run.parsed.table_indices) or (objects and run.positions[-1] >= size)
        if has_enough or sample.rejects >= _HOPELESS_REJECTS:
            break
    return sample


def _nothing_usable(files: Sequence[InputFile], samples: list[_Sample]) -> str:
    record = next((sample.first_rejected for sample in samples if sample.first_rejected), None)
    if record is None:
        others = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        return f"nothing usable in the input: no records in {files[0].name}{others}"
    place = f"line {record['line']}" if record["line"] else f"position {record['source_position']}"
    return f"nothing usable in the input: {record['source_file']}, {place}: {record['cause']}"
