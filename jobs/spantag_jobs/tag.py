"""`spantag tag`: a quick look at some text, or the terms of queries."""

import os
import sys
from typing import TYPE_CHECKING, Any

import click

from spantag_jobs.cli import Command
from spantag_jobs.pipe import answer_lines, encoding_option
from spantag_jobs.search_options import given_options, pop_search_options, term_options
from spantag_jobs.tag_options import pop_tag_options, tag_options
from spantag_pipelines.exports.options import LINE_FORMATS, SEARCH_FORMATS, WordOptions, flag

if TYPE_CHECKING:
    import pyarrow as pa

_FORMATS = ("tagged", "text", "moses", "jsonl", "search")
_WORD_FORMATS = ("tagged", *LINE_FORMATS)
_FORMATS_OF_OPTION = {
    **dict.fromkeys(["model", "dictionary", "criterion", "device", "no_tags"], _FORMATS),
    **dict.fromkeys(["tags", "normalize"], _WORD_FORMATS),
    "joiner": LINE_FORMATS,
    "fold": (*_WORD_FORMATS, "search"),
    "entities": ("tagged", "text", "jsonl"),
    "confidence": ("jsonl",),
    "subwords": ("jsonl", "search"),
}  # the rest are for search
_CLASHES = [
    *(("no_tags", name) for name in ("tags", "keep_tags", "drop_tags")),
    ("phrase", "document"),
    ("joiner", "entities"),
]


def _format(ctx: click.Context, parameter: click.Parameter, name: str) -> str:
    # Queries can then be tagged with the very arguments of the export.
    return "search" if name in SEARCH_FORMATS else click.Choice(_FORMATS).convert(name, parameter, ctx)


@click.command(cls=Command)
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@click.option(
    "--format",
    "-f",
    default="tagged",
    metavar=f"[{'|'.join(_FORMATS)}]",
    callback=_format,
    help="word/UPOS; plain words; escaped words; JSON with offsets; a query's search terms.",
)
@click.option("--tags", type=click.Choice(["upos", "xpos"]), help="The tags to write after the words.")
@click.option("--no-tags", is_flag=True, help="Words alone, which is faster.")
@tag_options(without=("tags", "subwords"))
@encoding_option
@term_options
@click.option("--phrase", is_flag=True, help="Search: the terms for a phrase query.")
@click.option("--document", is_flag=True, help="Search: a document's terms, as the exports write them.")
@click.option("--offsets", is_flag=True, help="Search: write JSON, with each term's start and end.")
def main(texts: tuple[str, ...], format: str, encoding: str | None, **options: Any) -> None:
    """Segment and tag each TEXT, or each line of standard input. Line N out is line N in."""
    _check(given_options(options, is_lines=format in _WORD_FORMATS), format)
    words = WordOptions(**{name: options.pop(name) for name in ("tags", "joiner", "normalize")})
    search = pop_search_options(options)
    options |= {"tags": not options.pop("no_tags"), "subwords": search.subwords}
    tagging = pop_tag_options(options)

    from spantag_pipelines.exports.answers import Answers
    from spantag_pipelines.runners.imports import keep_pandas_from_arrow

    keep_pandas_from_arrow()
    tagger = tagging.load(options.pop("device"))
    answers = Answers(tagger=tagger, tagging=tagging, format=format, words=words, search=search, **options)
    if texts:
        sys.stdout.buffer.writelines(answers(_argument_lines(texts, encoding)))
        sys.stdout.buffer.flush()
    else:
        answer_lines(answers, encoding)


def _check(given: dict[str, Any], format: str) -> None:
    """An option that would have no effect is a mistake."""
    for name, value in given.items():
        if format not in (formats := _FORMATS_OF_OPTION.get(name, ("search",))):
            raise click.UsageError(f"{flag(name, value)} needs --format {' or '.join(formats)}")
    for first, second in _CLASHES:
        if first in given and second in given:
            raise click.UsageError(f"{flag(first, True)} does not go with {flag(second, True)}")


def _argument_lines(texts: tuple[str, ...], encoding: str | None) -> "pa.StringArray":
    import pyarrow as pa

    from spantag_core.arrays import from_python
    from spantag_core.encodings import decode_text

    text = decode_text(b"\n".join(os.fsencode(text).removesuffix(b"\n") for text in texts), "TEXT", encoding)
    return from_python(text.split("\n")).cast(pa.string())


if __name__ == "__main__":
    main()
