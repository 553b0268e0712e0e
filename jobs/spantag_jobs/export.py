"""`spantag export`: tagged Parquet to the formats of translation and search tools."""

import signal
import sys
from typing import Any

import click

from spantag_jobs.cli import Command
from spantag_jobs.search_options import names, pop_search_options, search_options
from spantag_pipelines.exports.options import FORMATS, ExportOptions


@click.command(cls=Command)
@click.argument("folder", metavar="DIR")
@click.option("--format", "-f", type=click.Choice(FORMATS), required=True)
@click.option("--output", "-o", metavar="PATH", default="-", help="File or URL. [default: standard output]")
@click.option(
    "--fields",
    metavar="NAME,...",
    multiple=True,
    callback=lambda ctx, parameter, values: names(ctx, parameter, values) if values else None,
    help="The columns to write. In text and moses, tabs separate them and `text` is the segmented one.",
)
@click.option("--header", is_flag=True, help="text, moses: start with a line of the fields' names.")
@click.option("--sentences", is_flag=True, help="text, moses: a line per sentence, not per record.")
@click.option("--tags", type=click.Choice(["upos", "xpos"]), help="text: word/TAG; moses: word|TAG.")
@click.option("--index", default=ExportOptions.index, show_default=True, help="elasticsearch: the index.")
@search_options
@click.option("--offsets", is_flag=True, help="Search, conllu: add each term's or word's start and end.")
@click.option("--quiet", "-q", is_flag=True, help="No progress bar and no summary.")
def main(folder: str, output: str, quiet: bool, **options: Any) -> None:
    """Write the output of `spantag run` in another format, in input order.

    The file appears whole or not at all. The search options apply to pyserini and elasticsearch; give the
    same ones to `spantag tag --format search` for the queries.
    """
    from spantag_core.storage import redact
    from spantag_pipelines.exports.export import export

    search = pop_search_options(options)
    # A scheduler's SIGTERM should clear the unfinished file away, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        summary = export(folder, output, ExportOptions(search=search, **options), progress=not quiet)
    finally:
        signal.signal(signal.SIGTERM, previous)
    if not quiet and (output != "-" or summary.rejected):
        name = "standard output" if output == "-" else redact(output)
        fate = "have a line with no words" if summary.holds_rejected else "are left out"
        rejected = f"; {summary.rejected:,} rejected records {fate}" if summary.rejected else ""
        click.echo(f"{name}: {summary.documents:,} documents, {summary.bytes:,} bytes{rejected}", err=True)


if __name__ == "__main__":
    main()
