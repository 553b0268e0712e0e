"""The Beam options that follow `--` on the command line."""

from collections.abc import Sequence

from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions

from spantag_core.errors import SpantagError
from spantag_pipelines.job import Job

_BEAM_NAMES = {"local": ("direct", "fnapi"), "dask": ("dask",), "dataflow": ("dataflow",)}


def parse_beam_options(job: Job, runner: str, defaults: Sequence[str] = ()) -> PipelineOptions:
    """The user's options on top of `defaults`."""
    try:
        options = PipelineOptions([*defaults, *job.beam_options])
        named = options.view_as(StandardOptions).runner
        options.get_all_options(retain_unknown_options=True)
    except SystemExit:  # argparse has said what is wrong
        raise SpantagError("invalid Beam options") from None
    if named and named.rsplit(".", 1)[-1].lower().removesuffix("runner") not in _BEAM_NAMES[runner]:
        raise SpantagError(f"the Beam option --runner={named} contradicts spantag's --runner {runner}")
    return options
