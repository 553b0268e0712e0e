"""`spantag train`: a recipe and corpora in, a model folder out."""

import json
import logging
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spantag_core.errors import SpantagError
from spantag_jobs.cli import Command

if TYPE_CHECKING:
    from spantag_core.training.recipe import Recipe

RECIPES = Path(__file__).with_name("recipes")
_FILE_LISTS = ("--train", "--dev", "--labelled", "--unlabelled", "--word-lists")


class _TrainCommand(Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reads `--train a b`, as a shell's glob gives it, as `--train a --train b`."""
        ctx.meta["arguments"] = list(args)
        spread: list[str] = []
        for argument in args:
            if len(spread) > 2 and spread[-2] in _FILE_LISTS and not argument.startswith("-"):
                spread.append(spread[-2])
            spread.append(argument)
        return super().parse_args(ctx, spread)


@click.command(cls=_TrainCommand)
@click.argument("recipe")
@click.option(
    "--train", "gold", multiple=True, metavar="FILE...", help="Gold corpora. NAME=FILE names a word standard."
)
@click.option(
    "--dev",
    multiple=True,
    metavar="FILE...",
    help="Corpora that choose the weights. [default: 5% of --train]",
)
@click.option(
    "--output", "-o", required=True, metavar="DIR", help="The model's folder: a path or fsspec URL."
)
@click.option(
    "--labelled", multiple=True, metavar="DIR...", help="Model-labelled text, such as `spantag run` writes."
)
@click.option(
    "--unlabelled", multiple=True, metavar="TEXT...", help="Raw text, for --teacher or the smp recipe."
)
@click.option("--teacher", metavar="MODEL", help="Labels --unlabelled, for the new model to learn from.")
@click.option(
    "--doubtful",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    metavar="SHARE",
    help="Give --teacher only this share of the text: the sentences that the starting model doubts most.",
)
@click.option(
    "--text-field", default="text", show_default=True, help="Where records of --unlabelled hold their text."
)
@click.option(
    "--word-lists",
    multiple=True,
    metavar="FILE...",
    help="Lists of words, such as a field's terms, for fast.",
)
@click.option("--init", metavar="MODEL", help="A model to start from, or `none`.")
@click.option("--encoder", metavar="NAME", help="A Hugging Face encoder's id or folder.")
@click.option("--epochs", type=click.IntRange(min=1), help="Passes over the data.")
@click.option("--seed", type=click.IntRange(min=0), help="Seeds the weights and the order of the data.")
@click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Changes any value of the recipe."
)
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@click.option(
    "--credit", metavar="FILE", help="Markdown on the data's makers and licences, for the model card."
)
@click.option("--overwrite", is_flag=True, help="Replace the model or unfinished run in --output.")
@click.pass_context
def main(
    ctx: click.Context,
    recipe: str,
    gold: tuple[str, ...],
    dev: tuple[str, ...],
    output: str,
    labelled: tuple[str, ...],
    unlabelled: tuple[str, ...],
    teacher: str | None,
    doubtful: float,
    text_field: str,
    word_lists: tuple[str, ...],
    init: str | None,
    encoder: str | None,
    epochs: int | None,
    seed: int | None,
    overrides: tuple[str, ...],
    device: str,
    credit: str | None,
    overwrite: bool,
) -> None:
    """Train a model.

    RECIPE is fast, bert, spansegtag, spansegtag-bilstm, smp, smp-bilstm, smp-paper, or a TOML file.
    Corpora are CoNLL-U, space-separated words, word/TAG, JSON Lines or Parquet. Without any, it
    downloads UD Chinese GSD.
    The same command goes on from where an interrupted one stopped.
    """
    from spantag_core.storage import read_text, redact

    shortcuts = {
        "init": "" if init == "none" else init,
        "model.encoder": encoder,
        "epochs": epochs,
        "seed": seed,
    }
    changes = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in shortcuts.items()
        if value is not None
    ]
    chosen = load_recipe(recipe, [*overrides, *changes])
    if teacher and not unlabelled:
        raise click.UsageError("--teacher needs --unlabelled, the text for it to label")
    if doubtful < 1 and not teacher:
        raise click.UsageError("--doubtful needs --teacher")
    if unlabelled and not (teacher or chosen.procedure):
        raise click.UsageError("--unlabelled needs --teacher, or the smp recipe")
    _show_progress(ctx)

    from spantag_core.criteria.word_lists import read_word_lists
    from spantag_core.models.loading import choose_device
    from spantag_core.training.data import Corpus
    from spantag_core.training.job import TrainingJob, train
    from spantag_core.training.output import OutputFolder, reserved
    from spantag_core.training.treebank import CREDIT, download_treebank

    choose_device(device)
    credits = [read_text(credit)] if credit else []
    gold_corpora, dev_corpora, labelled_corpora = (
        [Corpus.read(url) for url in urls] for urls in (gold, dev, labelled)
    )
    sizes = [
        [(corpus.name, corpus.criterion, corpus.n_words) for corpus in corpora]
        for corpora in (gold_corpora, dev_corpora, labelled_corpora)
    ]
    lists = read_word_lists(word_lists)
    described = (
        chosen,
        sizes,
        unlabelled,
        teacher,
        doubtful,
        text_field,
        [(each.name, len(each.words)) for each in lists],
    )
    ctx.with_resource(reserved(output))
    folder = OutputFolder(output, overwrite, redact(repr(described)))
    if not (gold or labelled or unlabelled):
        gold_corpora = [download_treebank("train")]
        dev_corpora = dev_corpora or [download_treebank("dev")]
        credits.append(CREDIT)
    texts = None
    if unlabelled:
        from spantag_jobs.unlabelled import label_texts, read_texts

        if teacher:
            student = chosen.init or "default"
            criterion = next((corpus.criterion for corpus in gold_corpora if corpus.criterion), None)
            labelled_corpora.append(
                label_texts(unlabelled, text_field, teacher, device, folder.url, doubtful, student, criterion)
            )
        else:
            texts = read_texts(unlabelled, text_field)
    train(
        TrainingJob(
            recipe=chosen,
            output=folder,
            gold=gold_corpora,
            labelled=labelled_corpora,
            dev=dev_corpora,
            unlabelled=texts,
            word_lists=lists,
            device=device,
            command=shlex.join(["spantag", "train", *map(redact, ctx.meta["arguments"])]),
            credit="\n\n".join(credits),
        )
    )


def load_recipe(recipe: str, overrides: list[str]) -> "Recipe":
    """`recipe` is a built-in recipe's name, or a path or URL."""
    from spantag_core.storage import read_text, redact
    from spantag_core.training.recipe import Recipe

    built_in = {path.stem: path for path in RECIPES.glob("*.toml")}
    if recipe not in built_in and not any(mark in recipe for mark in "./"):
        raise SpantagError(f"unknown recipe {recipe!r}; use {', '.join(sorted(built_in))} or a TOML file")
    return Recipe.parse(read_text(built_in.get(recipe, recipe)), redact(recipe), overrides)


def _show_progress(ctx: click.Context) -> None:
    log, handler = logging.getLogger("spantag_core.training"), logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    ctx.call_on_close(lambda: log.removeHandler(handler))


if __name__ == "__main__":
    main()
