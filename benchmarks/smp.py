"""Segment, Mask, and Predict in the paper's four settings, beside the same training without minimum risk.

    python benchmarks/smp.py DATA --output results          # the whole grid; it wants a GPU
    python benchmarks/smp.py DATA --output more --only 'bert-*-ud'
    python benchmarks/smp.py --merge results --merge more   # only the table

A job trains a segmenter by likelihood, then goes on from those weights in three ways, on the same
batches at the same learning rates: by likelihood again, and by minimum risk with each form of the risk.
One predictor scores the windows for all jobs. Each job writes its JSON file as its results come.
"""

import json
import logging
import multiprocessing
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatch
from functools import cache
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch

from spantag_core.evaluation import paired_test, score
from spantag_core.evaluation.scores import Score
from spantag_core.models.config import ModelConfig
from spantag_core.models.crf import CrfNetwork
from spantag_core.models.loading import choose_device, criterion_index
from spantag_core.models.network import Network
from spantag_core.models.precision import half_type
from spantag_core.models.torch_engine import TorchEngine
from spantag_core.tagger import Tagger
from spantag_core.text.units import FREE
from spantag_core.training.data import Corpus, hold_out
from spantag_core.training.dev import dev_scores
from spantag_core.training.examples import Examples
from spantag_core.training.labels import collect_labels
from spantag_core.training.loop import Outcome, fit
from spantag_core.training.recipe import Recipe
from spantag_core.training.smp.minimum_risk import MinimumRisk
from spantag_core.training.smp.plan import Plan
from spantag_core.training.smp.procedure import sample_up_to, train_predictor
from spantag_core.training.smp.risk import WindowCosts, score_windows
from spantag_jobs.train import load_recipe

# Train, dev and test under DATA/gold. Without a dev split, part of train is held out.
CORPORA = {
    "zx": ("zx/train.pos.txt", "zx/dev.pos.txt", "zx/test.pos.txt"),
    "ud": ("ud_gsdsimp/train.conllu", "ud_gsdsimp/dev.conllu", "ud_gsdsimp/test.conllu"),
    "msr": ("msr/dev.txt", None, "msr/test.txt"),
    "sxu": ("sxu/train.txt", None, "sxu/test.txt"),
    "pku": ("pd199801/train.pos.txt", None, "pku/test.txt"),
}
DOMAINS = ("medical", "dermatology", "patent", "novel_dl", "novel_fr")
RECIPES = {"bert": "smp", "bilstm": "smp-bilstm"}
NOISY_SHARE = 0.1
PREDICTOR_UNITS = 1_000_000
FORMS = ("code", "paper")

# Epochs and units in a batch (of like lengths), where they are not the recipe's.
SCHEDULES = {
    "bert": {"ud": (10, 2500), "msr": (5, 4000), "sxu": (4, 5000), "pku": (3, 6000), "all": (3, 8000)},
    "bilstm": {"msr": (10, 8000), "sxu": (6, 8000), "pku": (4, 12000), "all": (4, 16000)},
}
# ZX is small enough to try more than one setting; the table takes the one that is best on dev.
VARIANTS = {"tags": ("tags=both",), "long": ("tags=both", "unit_dropout=0.12", "epochs=20")}

# The paper's test F1 for its BERT baseline and for the method, in the order of `CORPORA`.
PUBLISHED = {
    "single": ("96.49 96.82", "97.23 97.74", "96.91 98.12", "96.40 96.97", "95.34 96.24"),
    "multi": ("96.60 97.08", "97.48 98.25", "97.22 98.19", "96.81 97.03", "96.06 96.32"),
    "noisy": ("96.30 96.67", "97.11 97.63", "96.78 97.93", "96.24 96.83", "95.20 96.18"),
}

_log = logging.getLogger("benchmark")


@dataclass(frozen=True)
class Options:
    data: Path
    output: Path
    encoder: str
    device: str
    rows: int
    train_units: int
    dev_rows: int
    overrides: tuple[str, ...]

    def costs_file(self, corpus: str) -> Path:
        return self.output / f"windows-{corpus}.npz"

    @property
    def failure_file(self) -> Path:
        return self.output / "predictor-failed"


@dataclass(frozen=True)
class Job:
    encoder: str
    setting: str
    corpus: str
    variant: str = ""

    @property
    def name(self) -> str:
        return "-".join(filter(None, (self.encoder, self.setting, self.corpus, self.variant)))

    def recipe(self, options: Options) -> Recipe:
        changes = ["tags=none"]
        if schedule := SCHEDULES[self.encoder].get(self.corpus):
            changes += [f"epochs={schedule[0]}", f"batch_units={schedule[1]}", "sort_batches=12"]
        if self.encoder == "bert":
            changes.append(f"model.encoder={json.dumps(options.encoder)}")
        changes.append(f"minimum_risk.epochs={1 if self.corpus == 'all' else 2}")
        return load_recipe(
            RECIPES[self.encoder], [*changes, *VARIANTS.get(self.variant, ()), *options.overrides]
        )


def all_jobs() -> list[Job]:
    """In the order in which they start: the rows with a target, then the longest."""
    first = [Job("bert", "single", "zx", variant) for variant in ("", *VARIANTS)] + [
        Job("bert", "single", "ud")
    ]
    first += [Job("bert", "multi", "all"), Job("bert", "single", "pku"), Job("bilstm", "multi", "all")]
    rest = [
        Job(encoder, setting, corpus)
        for setting in ("single", "noisy")
        for encoder in RECIPES
        for corpus in reversed(CORPORA)
    ]
    return list(dict.fromkeys(first + rest))


@cache
def read(options: Options, path: str) -> Corpus:
    corpus = Corpus.read(str(options.data / "gold" / path))
    return replace(corpus, table=corpus.table.slice(0, options.rows or None))


def train_and_dev(options: Options, name: str) -> tuple[Corpus, Corpus]:
    train, dev, _ = CORPORA[name]
    return (read(options, train), read(options, dev)) if dev else hold_out(read(options, train))


def sample(examples: Examples, sources: Iterable[int], units: int) -> Examples:
    """About `units` of each of these corpora: the same in every job, and a part of any larger sample."""
    lengths = np.diff(examples.unit_offsets)
    parts = [np.flatnonzero(examples.sources == source) for source in sources]
    return examples.take(np.concatenate([own[sample_up_to(lengths[own], units, seed=0)] for own in parts]))


def with_noise(examples: Examples) -> Examples:
    """A tenth of the sentences get uniformly random labels, read as: a word ends at each E or S."""
    rng = np.random.default_rng(0)
    is_noisy = rng.permutation(examples.n_sentences) < NOISY_SHARE * examples.n_sentences
    redrawn = np.flatnonzero(
        np.repeat(is_noisy, np.diff(examples.unit_offsets)) & (examples.units.links == FREE)
    )
    starts = np.zeros(examples.n_units + 1, bool)
    starts[examples.bounds] = True
    starts[redrawn] = rng.random(len(redrawn)) < 0.5
    return examples.with_words(np.flatnonzero(starts).astype(np.int32))


def write_window_costs(options: Options) -> None:
    recipe = Job("bert", "multi", "all").recipe(options)
    plan = Plan.from_recipe(recipe, ModelConfig(architecture="crf", settings=recipe.model))
    pooled = Examples.from_tables([train_and_dev(options, name)[0].table for name in CORPORA])
    learnt = pooled.take(sample_up_to(np.diff(pooled.unit_offsets), PREDICTOR_UNITS, seed=1))
    predictor = train_predictor(plan, learnt, options.device)
    for source, name in enumerate(CORPORA):
        costs = score_windows(predictor, sample(pooled, [source], plan.risk.max_units).units)
        partial = options.output / "partial.npz"
        np.savez(partial, **vars(costs))
        partial.replace(options.costs_file(name))
        _log.info("scored the windows of %s", name)


def await_window_costs(options: Options, names: list[str]) -> WindowCosts:
    while not all(options.costs_file(name).exists() for name in names):
        if options.failure_file.exists():
            raise RuntimeError("the predictor failed, so there are no risks")
        time.sleep(0.2)
    parts = [np.load(options.costs_file(name)) for name in names]
    return WindowCosts(**{form: np.concatenate([part[form] for part in parts]) for form in FORMS})


def word_score(network: Network, corpus: Corpus) -> Score:
    tagger = Tagger(TorchEngine(network, criterion_index(network.config, corpus.criterion)))
    return score(corpus.table, tagger.tag(corpus.table["text"])).word


def run_job(job: Job, options: Options) -> None:
    recipe, device = job.recipe(options), options.device
    names = list(CORPORA) if job.setting == "multi" else [job.corpus]
    trains, devs = zip(*(train_and_dev(options, name) for name in names), strict=True)
    dev = [
        replace(corpus, table=corpus.table.slice(0, options.dev_rows or None), criterion=name)
        for name, corpus in zip(names, devs, strict=True)
    ]
    tests = {(job.setting, name): replace(read(options, CORPORA[name][2]), criterion=name) for name in names}
    if (job.setting, job.corpus) == ("single", "pku"):
        tests |= {("cross-domain", name): read(options, f"{name}/test.txt") for name in DOMAINS}

    tables = [corpus.table for corpus in trains]
    labels = () if recipe.tags == "none" else collect_labels(tables)
    config = ModelConfig(architecture="crf", labels=labels, criteria=tuple(names), settings=recipe.model)
    examples = Examples.from_tables(tables, labels, range(len(names)))
    examples = with_noise(examples) if job.setting == "noisy" else examples
    settings, plan = recipe.training_settings(), Plan.from_recipe(recipe, config)
    assert plan.minimum_risk_loop is not None
    loop = replace(plan.minimum_risk_loop, minutes=0)  # the three ways must be equally long
    torch.manual_seed(settings.seed)
    first, then = (
        sample(examples, range(len(names)), units) for units in (options.train_units, plan.risk.max_units)
    )
    network = CrfNetwork.create(config, first)
    half = half_type(torch.device(device)) if settings.mixed_precision else None
    as_trained = torch.autocast(torch.device(device).type, half, enabled=half is not None)

    hardware = "CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    result: dict[str, Any] = {**asdict(job), "hardware": hardware, "stages": {}}
    result["units"] = {"first": first.n_units, "then": then.n_units}
    result["settings"] = {"model": recipe.model, "first": asdict(settings), "then": asdict(loop)}
    scores: dict[str, dict[tuple[str, str], Score]] = {}

    def score_dev(network: Network) -> dict[str, float]:
        with as_trained:
            return {"word_f1": dev_scores(network, dev)["word_f1"]}

    def record(stage: str, outcome: Outcome) -> None:
        with as_trained:
            scores[stage] = {row: word_score(network, corpus) for row, corpus in tests.items()}
        entries = {" ".join(row): {"f1": found.f1} for row, found in scores[stage].items()}
        if stage in FORMS:
            for row, found in scores[stage].items():
                entries[" ".join(row)] |= asdict(paired_test(found, scores["baseline"][row]))
        result["stages"][stage] = {
            "dev": outcome.scores["word_f1"],
            "tests": entries,
            "outcome": asdict(outcome),
        }
        partial = options.output / f"{job.name}.partial"
        partial.write_text(json.dumps(result, indent=1))
        partial.replace(partial.with_suffix(".json"))
        figures = " ".join(f"{found.f1:.2f}" for found in scores[stage].values())
        _log.info("%s %s: dev %.2f, test %s", job.name, stage, outcome.scores["word_f1"], figures)

    record("first", fit(network, first, settings, score_dev=score_dev, device=device))
    start = {name: value.clone() for name, value in network.state_dict().items()}
    record("baseline", fit(network, then, loop, score_dev=score_dev, device=device))
    costs = await_window_costs(options, names)
    for form in FORMS:
        network.load_state_dict(start)
        objective = MinimumRisk(network, then, costs, replace(plan.risk, form=form), loop.seed)  # type: ignore[arg-type]
        gaps = objective.risks[:, 1:] - objective.risks[:, :1]
        result[f"perturbations_with_more_{form}_risk"] = float((gaps[gaps != 0] > 0).mean())
        record(
            form,
            fit(network, objective.examples, loop, score_dev=score_dev, objective=objective, device=device),
        )


def work(queue: "SimpleQueue[Job | str | None]", options: Options) -> None:
    """Takes jobs until the queue says None. One that fails costs only its own rows."""
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%X")
    _log.setLevel(logging.INFO)
    torch.set_num_threads(1)
    if options.device != "cpu":
        torch.set_float32_matmul_precision("high")
    for job in iter(queue.get, None):
        try:
            run_job(job, options) if isinstance(job, Job) else write_window_costs(options)
        except Exception:
            _log.exception("%s failed", job)
            if not isinstance(job, Job):
                options.failure_file.touch()
        torch.cuda.empty_cache()


def run_jobs(jobs: list[Job], options: Options, workers: int) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    options.failure_file.unlink(missing_ok=True)
    context = multiprocessing.get_context("spawn")
    queue = context.SimpleQueue()
    has_costs = all(options.costs_file(name).exists() for name in CORPORA)
    for entry in [*([] if has_costs else ["predictor"]), *jobs, *[None] * workers]:
        queue.put(entry)
    processes = [context.Process(target=work, args=(queue, options), daemon=True) for _ in range(workers)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()


def table(folders: list[Path]) -> str:
    results = {
        path.name: json.loads(path.read_text()) for folder in folders for path in folder.glob("*.json")
    }
    best: dict[tuple[str, str], dict[str, Any]] = {}
    for result in sorted(results.values(), key=lambda result: result["stages"]["first"]["dev"]):
        best |= {(result["encoder"], row): result["stages"] for row in result["stages"]["first"]["tests"]}

    def cell(encoder: str, row: str, stage: str) -> str:
        entry = best.get((encoder, row), {}).get(stage, {}).get("tests", {}).get(row)
        if entry is None:
            return "–"
        if "p_value" not in entry:
            return f"{entry['f1']:.2f}"
        p_value = f"{entry['p_value']:.2f}" if entry["p_value"] >= 0.01 else "<.01"
        return (
            f"{entry['f1']:.2f} ({'↑' if entry['mean_difference'] > 0 else '↓'} {p_value.removeprefix('0')})"
        )

    header = ["Setting", "Test", "Paper: BERT", "Paper: SMP"]
    header += [f"{name}{way}" for name in ("BERT", "BiLSTM") for way in ("", " + code risk", " + paper risk")]
    rows = [header, ["---"] * len(header)]
    published = [
        (setting, name, *figures.split())
        for setting in PUBLISHED
        for name, figures in zip(CORPORA, PUBLISHED[setting], strict=True)
    ]
    for known in published + [("cross-domain", name, "–", "–") for name in DOMAINS]:
        row = " ".join(known[:2])
        rows.append(
            [*known, *(cell(encoder, row, stage) for encoder in RECIPES for stage in ("baseline", *FORMS))]
        )
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, path_type=Path), required=False)
@click.option("--output", type=Path, default="smp-results", show_default=True)
@click.option("--encoder", default="google-bert/bert-base-chinese", show_default=True)
@click.option("--device", default="auto", show_default=True)
@click.option("--workers", default=10, show_default=True, help="Processes that share the device.")
@click.option("--only", multiple=True, metavar="GLOB", help="Jobs, named like bilstm-noisy-ud.")
@click.option("--rows", default=0, help="Read only this many rows of each corpus, for a trial.")
@click.option("--train-units", default=0, help="Train on a sample of this size from each corpus.")
@click.option("--dev-rows", default=0, help="Choose weights on this many rows of each dev set.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Changes both recipes.")
@click.option("--merge", multiple=True, type=click.Path(exists=True, path_type=Path), help="Earlier results.")
def main(
    data: Path | None,
    output: Path,
    encoder: str,
    device: str,
    workers: int,
    only: tuple[str, ...],
    rows: int,
    train_units: int,
    dev_rows: int,
    overrides: tuple[str, ...],
    merge: tuple[Path, ...],
) -> None:
    if data is None:
        click.echo(table(list(merge)))
        return

    def is_done(job: Job) -> bool:
        path = output / f"{job.name}.json"
        return path.exists() and FORMS[-1] in json.loads(path.read_text())["stages"]

    jobs = [job for job in all_jobs() if any(fnmatch(job.name, glob) for glob in only or ("*",))]
    options = Options(data, output, encoder, choose_device(device), rows, train_units, dev_rows, overrides)
    run_jobs([job for job in jobs if not is_done(job)], options, workers)
    click.echo(table([*merge, output]))
    if failed := [job.name for job in jobs if not is_done(job)]:
        raise click.ClickException(f"these jobs failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
