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

from spantag_core.corpora.examples import Examples
from spantag_core.criteria.word_lists import WordList
from spantag_core.errors import SpantagError
from spantag_core.models.config import ModelConfig
from spantag_core.models.loading import choose_device, criterion_index
from spantag_core.models.network import Network
from spantag_core.models.store import check_files, locate_model, network_class, read_config, save_model
from spantag_core.storage import redact
from spantag_core.training.card import model_card
from spantag_core.training.data import Corpus, hold_out, name_criteria, tag_columns
from spantag_core.training.dev import dev_scores, dev_temperatures
from spantag_core.training.doubt import doubt_repeats
from spantag_core.training.loop import Progress, describe_scores, fit
from spantag_core.training.output import OutputFolder
from spantag_core.training.preparation import (
    configure,
    join_entities,
    part_by_words,
    taggers_of,
    to_examples,
    with_scaffolding,
)
from spantag_core.training.recipe import PROCEDURES, Recipe
from spantag_core.training.rehearsal import rehearse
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
    word_lists: Sequence[WordList] = ()  # features for a fast model
    device: str = "auto"
    command: str = ""  # for the card
    credit: str = ""  # Markdown, for the card


@dataclass(kw_only=True)
class TrainingRun:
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
    known_temperatures: dict[str, float] = field(default_factory=dict)  # the start's, by criterion
    notes: list[str] = field(default_factory=list)  # for the card

    def score_dev(self, network: Network) -> dict[str, float]:
        return dev_scores(network, self.dev)

    def checkpoint(self, stage: str) -> str:
        return self.output.work_url(f"{stage}.safetensors")

    def note(self, text: str) -> None:
        _log.info("%s", text)
        self.notes.append(text)

    def fit(self) -> Progress:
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
    job = _with_dev(job)
    job = replace(job, gold=part_by_words(job.gold), labelled=part_by_words(job.labelled))
    run = _prepare(job, device)
    _procedure(job.recipe)(run)

    network = run.network.to(device).eval()
    tensors = network.to_tensors()
    network.from_tensors(tensors)  # so that the scores are those of the stored, perhaps quantised, weights
    scores = run.score_dev(network)
    config = replace(network.config, temperatures=dev_temperatures(network, job.dev, run.known_temperatures))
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


def _procedure(recipe: Recipe) -> Callable[[TrainingRun], object]:
    if not recipe.procedure:
        return TrainingRun.fit
    module, name = PROCEDURES[recipe.procedure][0].split(":")
    return getattr(import_module(module), name)


def _with_dev(job: TrainingJob) -> TrainingJob:
    if not (job.gold or job.labelled):
        if not (job.recipe.procedure and job.recipe.init and job.unlabelled is not None and job.dev):
            raise SpantagError("nothing to train on: pass --train, or --init with --unlabelled and --dev")
        return job
    job = replace(job, gold=join_entities(job.gold))
    if job.dev:
        return job
    kept, dev = zip(*map(hold_out, job.gold or job.labelled), strict=True)
    return replace(job, gold=kept, dev=dev) if job.gold else replace(job, labelled=kept, dev=dev)


def _prepare(job: TrainingJob, device: str) -> TrainingRun:
    recipe = job.recipe
    settings = recipe.training_settings(labelled=bool(job.labelled))
    torch.manual_seed(settings.seed)
    start = _load_start(recipe) if recipe.init else None
    config = start.config if start else ModelConfig(architecture=recipe.architecture, settings=recipe.model)
    criteria = name_criteria(job.gold, config.criteria, lead=recipe.init == "default")
    config = replace(config, criteria=name_criteria([c for c in job.labelled if c.criterion], criteria))
    for corpus in job.dev:
        criterion_index(config, corpus.criterion)
    if job.word_lists and config.architecture != "fast":
        raise SpantagError(f"word lists are for fast models, not {config.architecture} ones")

    network, examples, repeats, notes = start, None, None, []
    known = dict(zip(start.config.criteria or [""], start.config.temperatures, strict=False)) if start else {}
    if job.gold or job.labelled:
        network_type = network_class(config.architecture)
        corpora = _corpora_to_learn(job, config, network_type.marks_entities, device)
        config = configure(
            replace(config, temperatures=()),
            start.config if start else None,
            corpora,
            network_type.marks_entities,
        )
        examples = to_examples(corpora, config)
        repeats = _repeats(job, examples, config, settings) if job.labelled else None
        _log.info(
            "%s sentences, %s words, %d labels, on %s",
            *(f"{examples.n_sentences:,}", f"{len(examples.labels):,}", len(config.labels), device),
        )
        if start:
            start.adapt(config, examples)
        network = start or network_type.create(config, examples)
        network.use_examples(examples, job.word_lists)
    assert network is not None
    if start:
        notes.append(
            f"Started from the model `{redact(recipe.init)}`, which labelled whatever the data left open."
        )
    if job.word_lists:
        notes.append(
            f"Word lists: {', '.join(f'{each.name} ({len(each.words):,})' for each in job.word_lists)}."
        )
    return TrainingRun(
        recipe=recipe,
        settings=settings,
        network=network,
        examples=examples,
        repeats=repeats,
        dev=job.dev,
        unlabelled=job.unlabelled,
        device=device,
        output=job.output,
        known_temperatures=known,
        notes=notes,
    )


def _repeats(
    job: TrainingJob, examples: Examples, config: ModelConfig, settings: TrainingSettings
) -> NDArray[np.float64]:
    """[n_sentences] how often each comes in an epoch, where there is model-labelled text."""
    is_gold = examples.sources < len(job.gold)
    repeats = gold_repeats(np.diff(examples.unit_offsets), is_gold, settings.gold_share)
    if settings.doubt_share:
        labelled, judge = examples.take(np.flatnonzero(~is_gold)), job.recipe.init or "default"
        repeats[~is_gold] = doubt_repeats(labelled, config, judge, settings.doubt_share)
    return repeats


def _corpora_to_learn(job: TrainingJob, config: ModelConfig, entities: bool, device: str) -> list[Corpus]:
    """The gold ones, then the others, with the tags that the recipe asks for and what the start knew."""
    recipe, corpora = job.recipe, [*job.gold, *job.labelled]
    # Gold decides the tag sets: a teacher's other tags would compete with them.
    is_tagged = any(corpus.has_tags("upos") or corpus.has_tags("xpos") for corpus in job.gold)
    columns = tag_columns(recipe.tags, job.gold if is_tagged else corpora)
    corpora = [corpus.keeping(columns) for corpus in corpora]
    if not recipe.init:
        return with_scaffolding(corpora)
    allowed = {"both": ["upos", "xpos"], "first": columns or ["upos"]}.get(recipe.tags, columns)
    completed, others = rehearse(corpora, config.criteria, taggers_of(recipe.init, device), allowed, entities)
    return [*completed, *others]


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
    except (KeyError, RuntimeError, TypeError) as error:
        if not recipe.model_changes:
            raise
        raise SpantagError(
            f"the settings {', '.join(recipe.model_changes)} do not fit the model {redact(recipe.init)}; "
            f"pass --init none to train from the start ({str(error).splitlines()[0]})"
        ) from None
