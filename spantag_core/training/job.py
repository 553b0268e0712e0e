"""From a recipe and corpora to a saved model."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from importlib import import_module

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

from spantag_core.errors import SpantagError
from spantag_core.models.config import ModelConfig
from spantag_core.models.loading import choose_device, criterion_index
from spantag_core.models.network import Network
from spantag_core.models.store import check_files, locate_model, network_class, read_config, save_model
from spantag_core.storage import redact
from spantag_core.tag_set import Label
from spantag_core.training.card import model_card
from spantag_core.training.data import Corpus, hold_out, name_criteria, tag_columns
from spantag_core.training.dev import dev_scores, dev_temperature
from spantag_core.training.examples import Examples
from spantag_core.training.labels import collect_labels
from spantag_core.training.loop import Outcome, describe_scores, fit
from spantag_core.training.output import OutputFolder
from spantag_core.training.recipe import PROCEDURES, Recipe
from spantag_core.training.schedule import TrainingSettings, gold_repeats

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    recipe: Recipe
    output: OutputFolder
    gold: Sequence[Corpus] = ()
    labelled: Sequence[Corpus] = ()  # by a model; gold is repeated so as not to drown in it
    dev: Sequence[Corpus] = ()  # held out from the training corpora if there is none
    unlabelled: pa.Array | None = None  # raw text, for a procedure
    device: str = "auto"
    command: str = ""  # for the card
    credit: str = ""  # Markdown, for the card


@dataclass(kw_only=True)
class Run:
    """A job made ready to train. A procedure changes `network` in place, and adds to `notes`."""

    recipe: Recipe
    settings: TrainingSettings
    network: Network
    examples: Examples | None  # None when there is only unlabelled text
    repeats: NDArray[np.float64] | None
    dev: Sequence[Corpus]
    unlabelled: pa.Array | None
    device: str
    output: OutputFolder
    notes: list[str] = field(default_factory=list)  # for the card

    def score_dev(self, network: Network) -> dict[str, float]:
        return dev_scores(network, self.dev)

    def checkpoint(self, stage: str) -> str:
        return self.output.work_url(f"{stage}.safetensors")

    def note(self, text: str) -> None:
        _log.info("%s", text)
        self.notes.append(text)

    def fit(self) -> Outcome:
        """The plain procedure: the network's own loss on the examples."""
        assert self.examples is not None
        outcome = fit(
            self.network,
            self.examples,
            self.settings,
            score_dev=self.score_dev,
            checkpoint=self.checkpoint("checkpoint"),
            device=self.device,
            repeats=self.repeats,
            keep_result=bool(self.recipe.procedure),
        )
        hardware = "the CPU" if self.device == "cpu" else torch.cuda.get_device_name(self.device)
        self.note(
            f"Trained for {outcome.history[-1]['epoch']:g} epochs ({outcome.steps:,} steps) in "
            f"{timedelta(seconds=round(outcome.seconds))} on {hardware}; "
            f"kept the weights from epoch {outcome.history[outcome.best]['epoch']:g}."
        )
        return outcome


def train(job: TrainingJob) -> dict[str, float]:
    """Trains, saves the model with its card, and returns its dev scores.

    The same job goes on from its checkpoint if it was interrupted.
    """
    device = choose_device(job.device)
    output = job.output
    job = _with_final_corpora(job)
    run = _prepare(job, device)
    _procedure(job.recipe)(run)

    network = run.network.to(device).eval()
    tensors = network.to_tensors()
    network.from_tensors(tensors)  # so that the scores are those of the stored, perhaps quantised, weights
    scores = run.score_dev(network)
    config = replace(network.config, temperature=dev_temperature(network, job.dev))
    card = model_card(
        recipe=job.recipe.name,
        config=config,
        settings=run.settings,
        corpora={"gold": job.gold, "model-labelled": job.labelled, "dev": job.dev},
        scores=scores,
        command=job.command,
        notes=run.notes,
        credit=job.credit,
    )
    save_model(output.url, config, tensors, card, network.extra_files())
    output.clean_up()
    _log.info("saved %s  dev %s", redact(output.url), describe_scores(scores))
    return scores


def _procedure(recipe: Recipe) -> Callable[[Run], object]:
    if not recipe.procedure:
        return Run.fit
    module, name = PROCEDURES[recipe.procedure][0].split(":")
    return getattr(import_module(module), name)


def _with_final_corpora(job: TrainingJob) -> TrainingJob:
    """With a dev set, and with only the tags that the recipe asks for."""
    if not (job.gold or job.labelled):
        if not (job.recipe.procedure and job.recipe.init and job.unlabelled is not None and job.dev):
            raise SpantagError("nothing to train on: pass --train, or --init with --unlabelled and --dev")
        return job
    if not job.dev:
        kept, dev = zip(*map(hold_out, job.gold or job.labelled), strict=True)
        job = replace(job, gold=kept, dev=dev) if job.gold else replace(job, labelled=kept, dev=dev)
    # Gold decides the tag sets: a teacher's other tags would compete with them.
    columns = tag_columns(job.recipe.tags, job.gold if any(_tagged(job.gold)) else [*job.gold, *job.labelled])
    gold, labelled = ([corpus.keeping(columns) for corpus in part] for part in (job.gold, job.labelled))
    return replace(job, gold=gold, labelled=labelled)


def _tagged(corpora: Sequence[Corpus]) -> list[bool]:
    return [corpus.has_tags("upos") or corpus.has_tags("xpos") for corpus in corpora]


def _prepare(job: TrainingJob, device: str) -> Run:
    recipe, corpora = job.recipe, [*job.gold, *job.labelled]
    settings = recipe.training_settings(labelled=bool(job.labelled))
    torch.manual_seed(settings.seed)
    start = _load_start(recipe) if recipe.init else None
    if start:
        config = replace(start.config, temperature=1.0)
    else:
        config = ModelConfig(architecture=recipe.architecture, settings=recipe.model)
    criteria = name_criteria(job.gold, config.criteria)
    config = replace(config, criteria=name_criteria([c for c in job.labelled if c.criterion], criteria))
    for corpus in job.dev:
        criterion_index(config, corpus.criterion)

    examples = repeats = None
    if corpora:
        indices = [criterion_index(config, corpus.criterion) for corpus in corpora]
        labels = _labels(corpora, indices)
        # A start's labels are kept if they cover the corpus, which may be too small to show them all.
        if not (labels and set(labels) <= set(config.labels)):
            config = replace(config, labels=labels)
        examples = Examples.from_tables([corpus.table for corpus in corpora], config.labels, indices)
        if not examples.n_units:
            raise SpantagError("the training corpora hold nothing but whitespace")
        if job.gold and job.labelled:
            repeats = gold_repeats(
                np.diff(examples.unit_offsets), examples.sources < len(job.gold), settings.gold_share
            )
        _log.info(
            "%s sentences, %s words, %d labels, on %s",
            *(f"{examples.n_sentences:,}", f"{len(examples.labels):,}", len(config.labels), device),
        )
        if start:
            start.adapt(config, examples)
    network = start or network_class(config.architecture).create(config, examples)  # type: ignore[arg-type]
    return Run(
        recipe=recipe,
        settings=settings,
        network=network,
        examples=examples,
        repeats=repeats,
        dev=job.dev,
        unlabelled=job.unlabelled,
        device=device,
        output=job.output,
        notes=[f"Started from the model `{redact(recipe.init)}`."] if start else [],
    )


def _labels(corpora: Sequence[Corpus], criteria: Sequence[int]) -> tuple[Label, ...]:
    """Each criterion may have tags of its own, so one's tags never complete another's."""
    labels: list[Label] = []
    for criterion in sorted(set(criteria)):
        pairs = zip(corpora, criteria, strict=True)
        labels += collect_labels(corpus.table for corpus, own in pairs if own == criterion)
    return tuple(dict.fromkeys(labels))


def _load_start(recipe: Recipe) -> Network:
    """The model's own settings hold, except those that were overridden."""
    folder = locate_model(recipe.init)
    config = read_config(folder)
    if config.architecture != recipe.architecture and not recipe.procedure:
        raise SpantagError(
            f"{redact(recipe.init)} is a {config.architecture} model, "
            f"but the recipe {recipe.name} trains {recipe.architecture} models"
        )
    check_files(folder)
    network_type = network_class(config.architecture)
    try:
        return network_type.load(folder, replace(config, settings=config.settings | recipe.model_changes))
    except (RuntimeError, TypeError) as error:
        if not recipe.model_changes:
            raise
        raise SpantagError(
            f"the settings {', '.join(recipe.model_changes)} do not fit the model {redact(recipe.init)}; "
            f"pass --init none to train from the start ({str(error).splitlines()[0]})"
        ) from None
