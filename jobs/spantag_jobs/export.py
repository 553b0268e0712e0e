"""`spantag export`: tagged Parquet to the formats of translation and search tools."""

import signal
import sys
from typing import Any

import click

from spantag_jobs.cli import Command
from spantag_jobs.search_options import given_options, names, pop_search_options, term_options
from spantag_jobs.wording import counted
from spantag_pipelines.exports.options import FORMATS, LINE_FORMATS, ExportOptions, check_applies


@click.command(cls=Command)
@click.argument("folder", metavar="DIR")
@click.option("--format", "-f", type=click.Choice(FORMATS), required=True)
@click.option(
    "--output",
    "-o",
    metavar="PATH",
    default="-",
    help="File, URL or search server. [default: standard output]",
)
@click.option(
    "--fields",
    metavar="NAME,...",
    multiple=True,
    callback=lambda ctx, parameter, values: names(ctx, parameter, values) if values else None,
    help="The columns to write. In text and moses, tabs separate them and `text` is the segmented one.",
)
@click.option(
    "--since", metavar="RUN", type=click.IntRange(0), default=0, help="Only what changed after that run."
)
@click.option("--header", is_flag=True, help="text, moses: start with a line of the fields' names.")
@click.option("--sentences", is_flag=True, help="text, moses: a line per sentence, not per record.")
@click.option("--tags", type=click.Choice(["upos", "xpos"]), help="text: word/TAG; moses: word|TAG.")
@click.option("--index", default=ExportOptions.index, show_default=True, help="elasticsearch: the index.")
@term_options
@click.option("--offsets", is_flag=True, help="Search, conllu: add each term's or word's start and end.")
@click.option("--quiet", "-q", is_flag=True, help="No progress bar and no summary.")
def main(folder: str, output: str, quiet: bool, **options: Any) -> None:
    """Write the output of `spantag run` in another format, in input order.

    The file appears whole or not at all. The search options apply to pyserini and elasticsearch; give the
    same ones to `spantag tag --format search` for the queries.
    """
    from spantag_core.storage import redact
    from spantag_pipelines.exports.export import export
    from spantag_pipelines.runners.imports import keep_pandas_from_arrow

    keep_pandas_from_arrow()
    for name, value in given_options(options, is_lines=options["format"] in LINE_FORMATS).items():
        check_applies(name, value, options["format"])
    search = pop_search_options(options)
    # A scheduler's SIGTERM should clear the unfinished file away, as Ctrl-C does.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        summary = export(folder, output, ExportOptions(search=search, **options), progress=not quiet)
    finally:
        signal.signal(signal.SIGTERM, previous)
    lacks_removals = summary.removed and options["format"] != "elasticsearch"
    if not quiet and (output != "-" or summary.rejected or lacks_removals):
        name = "standard output" if output == "-" else redact(output)
        documents = counted(summary.documents, "document")
        notes = [f"{name}: {documents} up to run {summary.run}, {counted(summary.bytes, 'byte')}"]
        if summary.removed:
            fate = "removed, which this format cannot say" if lacks_removals else "deleted"
            notes.append(f"{counted(summary.removed, 'document')} {fate}")
        if summary.rejected:
            fate = "given a line with no words" if summary.holds_rejected else "left out"
            notes.append(f"{counted(summary.rejected, 'rejected record')} {fate}")
        click.echo("; ".join(notes), err=True)
    if summary.overwritten:
        click.echo(
            f"The index loses {counted(summary.overwritten, 'document')} to later ones with the same id; "
            "for ids of their own, run again with another --id-field",
            err=True,
        )


if __name__ == "__main__":
    main()
