"""`spantag run`: raw text to tagged Parquet."""

import atexit
import gc
import os
import re
import signal
import sys
from pathlib import Path
from typing import Any

import click

from spantag_jobs.cli import Command
from spantag_jobs.read_options import pop_read_options, read_options
from spantag_jobs.tag_options import tag_options

_CLOUD = ("project", "region", "container", "machine_type", "gpu_type", "gpu_count", "temp_location")


class _RunCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ours = args.index("--") if "--" in args else len(args)
        ctx.meta["beam_options"] = tuple(args[ours + 1 :])
        return super().parse_args(ctx, args[:ours])

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- BEAM OPTIONS]"]


def _size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?([kmg]?)i?b?", str(text).lower())
    if not match:
        raise ValueError(f"{text!r} is not a size such as 500K or 16M")
    return int(match[1]) * 1024 ** " kmg".index(match[2] or " ")


@click.command(cls=_RunCommand)
@click.argument("inputs", metavar="INPUT...", nargs=-1)
@click.option("--output", "-o", metavar="DIR", required=True, help="Folder or URL for the Parquet parts.")
@click.option("--prune", is_flag=True, help="Remove the rows of files that are gone from the input.")
@click.option(
    "--retag", is_flag=True, help="Apply another model or options to the stored text; needs no INPUT."
)
@click.option("--overwrite", is_flag=True, help="Replace what spantag wrote there before.")
@click.option(
    "--dry-run", is_flag=True, help="Print what would be tagged, replaced and removed; write nothing."
)
@tag_options()
@read_options
@click.option(
    "--max-rejected",
    type=float,
    metavar="SHARE",
    help="Fail above this share of rejected records. [default: 0.1; 0.5 below 1,000 records]",
)
@click.option(
    "--runner", type=click.Choice(["local", "dask", "dataflow"]), default="local", show_default=True
)
@click.option("--workers", type=int, help="Processes, or Dataflow's most machines. [default: all cores]")
@click.option("--shard-size", "shard_bytes", type=_size, metavar="SIZE", help="Input per part, such as 8M.")
@click.option(
    "--retry-for",
    "retry_seconds",
    type=click.FloatRange(min=0),
    default=60,
    metavar="SECONDS",
    help="How long to wait for a failing store or an empty cluster. [default: 60]",
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Dask: the scheduler. [default: a cluster on this machine]"
)
@click.option("--project", help="Dataflow: the Google Cloud project.")
@click.option("--region", help="Dataflow: the region.")
@click.option("--container", metavar="IMAGE", help="Dataflow: the image built from spantag's Dockerfile.")
@click.option("--machine-type", help="Dataflow: the workers' machine type.")
@click.option("--gpu-type", help="Dataflow: the workers' GPU, such as nvidia-l4.")
@click.option("--gpu-count", type=int, help="Dataflow: GPUs per worker. [default: 1]")
@click.option("--temp-location", metavar="URL", help="Dataflow: its own files. [default: DIR/_dataflow]")
@click.option(
    "--quiet", "-q", is_flag=True, help="Print nothing, unless input was rejected, replaced or missing."
)
@click.pass_context
def main(ctx: click.Context, quiet: bool, **options: Any) -> None:
    """Segment and tag files, folders, globs or URLs into a folder of Parquet.

    The same command finishes an interrupted run, and later processes only new or changed files.
    """
    if not (options["inputs"] or options["retag"]):
        raise click.UsageError("Missing argument 'INPUT...'.")
    if is_fresh := "pyarrow" not in sys.modules:
        _hasten(ctx, options)

    from spantag_core.storage import redact
    from spantag_jobs.run_summary import describe_plan, describe_run
    from spantag_pipelines.job import Cloud, Job
    from spantag_pipelines.run import run
    from spantag_pipelines.runners.imports import own_process

    if is_fresh:
        own_process()
    job = Job(
        reading=pop_read_options(options),
        cloud=Cloud(**{name: options.pop(name) for name in _CLOUD}),
        beam_options=ctx.meta["beam_options"],
        **options,
    )
    # Also needed to stop at all as a container's first process, which ignores signals by default.
    previous = signal.signal(signal.SIGTERM, _interrupt)
    ctx.call_on_close(lambda: signal.signal(signal.SIGTERM, previous))
    try:
        summary = run(job, progress=not quiet)
    except KeyboardInterrupt as interrupt:
        click.echo("\nInterrupted. The same command resumes from the finished parts.", err=True)
        sys.exit(128 + (interrupt.args[0] if interrupt.args else signal.SIGINT))
    if summary and job.dry_run:
        click.echo(describe_plan(summary, redact(job.output).rstrip("/")))
    elif summary and not (quiet and summary.is_uneventful):
        click.echo(describe_run(summary, redact(job.output).rstrip("/")))


def _hasten(ctx: click.Context, options: dict[str, Any]) -> None:
    """For a process that has its imports before it."""
    from spantag_pipelines.worker.devices import count_cores
    from spantag_pipelines.worker.process import head_start

    is_plain = options["runner"] == "local" and not (options["dry_run"] or ctx.meta["beam_options"])
    has_work = options["overwrite"] or options["retag"] or not Path(options["output"], "_SUCCESS").exists()
    if is_plain and has_work and count_cores() > 1:
        ctx.with_resource(head_start())
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # or NumPy's idle threads spin for 0.1 s
    atexit.register(gc.freeze)  # which spares the last collections


def _interrupt(number: int, frame: object) -> None:
    raise KeyboardInterrupt(number)


if __name__ == "__main__":
    main()
