"""Sparing a process the optional imports of its libraries."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import pyarrow as pa

# Optional to Beam, which spends most of its import on them. Our files go through fsspec.
_BEAM_EXTRAS = (
    *("apache_beam.io.gcp.bigquery", "apitools", "azure", "boto3", "bson", "dill", "google.api_core"),
    *("google.auth", "google.cloud", "hdfs"),
)
_is_ours = False


@contextmanager
def hidden(*packages: str) -> Iterator[None]:
    """As if they were not installed."""

    def refuse(name: str, *place: object) -> None:
        if name in packages:
            raise ModuleNotFoundError(name=name)

    finder: Any = SimpleNamespace(find_spec=refuse)
    sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


def keep_pandas_from_arrow() -> None:
    """Arrow's first array imports pandas if it can, which takes longer than importing Arrow."""
    with hidden("pandas"):
        pa.array([])


def own_process() -> None:
    """For a process that runs no user's code, which might want what is left out."""
    global _is_ours
    _is_ours = True
    keep_pandas_from_arrow()


def import_beam(options: Sequence[str] = ()) -> None:
    """Whole if there are Beam `options`, as one may name a place in the cloud."""
    with hidden("pandas", *() if options else _BEAM_EXTRAS) if _is_ours else nullcontext():
        import apache_beam.runners.portability.fn_api_runner  # noqa: F401
