"""One evaluation, from the names of its inputs to the files of its report."""

import json
import sys
from collections import Counter
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version

import pyarrow as pa

from spantag_core.corpora import split_name
from spantag_core.errors import SpantagError
from spantag_core.evaluation import checks, profile
from spantag_core.evaluation.breakdown import Record
from spantag_core.evaluation.results import FORMAT_VERSION, compare, measure
from spantag_core.evaluation.scores import Alignment
from spantag_core.evaluation.segmentation import Segmentation, first_difference
from spantag_core.evaluation.vocabulary import KnownWords
from spantag_core.options import TagOptions
from spantag_core.storage import read_text, redact
from spantag_jobs.report import render, sources
from spantag_jobs.report.folder import METRICS, report_folder, write_report
from spantag_jobs.report.sentences import sentence_views
from spantag_jobs.report.sources import Named
from spantag_pipelines.output import Output


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The options of `spantag evaluate`. A system is ("model" or "predictions", `[NAME=]PATH`)."""

    gold: tuple[str, ...]
    output: str
    systems: tuple[tuple[str, str], ...] = ()
    train: tuple[str, ...] = ()
    criterion: tuple[str, ...] = ()  # each `[SYSTEM=]CRITERION`
    dictionary: str | None = None
    device: str = "auto"
    encoding: str | None = None
    fail_under: tuple[str, ...] = ()
    baseline: str | None = None
    max_drop: float = 0.0
    check: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    metrics: Record
    summary: str  # for the terminal

    @property
    def passed(self) -> bool:
        return all(check["passed"] for check in self.metrics["checks"])


@dataclass
class _Corpus:
    source: Named
    text: pa.ChunkedArray
    gold: Segmentation
    vocabulary: KnownWords | None
    alignments: dict[str, Alignment] = field(default_factory=dict)  # by system
    facts: dict[str, Record] = field(default_factory=dict)

    def add(self, system: Named, predicted: Segmentation, facts: Record) -> None:
        if system.name in self.alignments:
            raise SpantagError(
                f"two systems on {self.source.name} are called {system.name}; name them with NAME=PATH"
            )
        try:
            alignment = Alignment(self.gold, predicted)
        except SpantagError as error:
            raise SpantagError(f"{redact(system.url)} against {redact(self.source.url)}: {error}") from None
        if not alignment.layers:
            return  # one has only words and the other only entities
        self.alignments[system.name] = alignment
        self.facts[system.name] = facts | {
            "corpus_source": redact(self.source.url),
            "system_source": redact(system.url),
        }


def evaluate(options: Evaluation) -> Report:
    folder = report_folder(options.output, options.baseline)
    if runs := _runs_without_gold(options):
        metrics = _metrics(corpora=[_describe(run) for run in sources.named(runs)])
        files, summary = render.corpus_report(metrics)
    else:
        metrics, corpora = _score(options)
        views = sentence_views({corpus.source.name: corpus.alignments for corpus in corpora})
        files, summary = render.evaluation_report(metrics, views)
    files[METRICS] = json.dumps(metrics, ensure_ascii=False, indent=1, allow_nan=False) + "\n"
    write_report(folder, files)
    return Report(metrics, f"{summary}\nReport: {folder.name.rstrip('/')}/report.html")


def _metrics(**parts: list[Record]) -> Record:
    created = datetime.now(UTC).isoformat(timespec="seconds")
    heading = {"format_version": FORMAT_VERSION, "spantag_version": version("spantag"), "created": created}
    return heading | {"results": [], "comparisons": [], "checks": []} | parts


def _runs_without_gold(options: Evaluation) -> list[str]:
    """Folders given alone, whether as GOLD or as predictions."""
    if options.gold and options.systems:
        return []
    given = [*options.gold, *(argument for _, argument in options.systems)]
    others = [argument for argument in given if not sources.is_folder(split_name(argument)[1])]
    if options.gold and others:
        return []
    if others or any(kind == "model" for kind, _ in options.systems):
        raise SpantagError("name a gold corpus; only the output folder of `spantag run` needs none")
    if (
        options.fail_under
        or options.baseline
        or options.check
        or options.train
        or options.criterion
        or options.dictionary
    ):
        raise SpantagError(
            "these options need a gold corpus and a system; to use the folder as gold, add --model"
        )
    return given


def _describe(run: Named) -> Record:
    def checked(table: pa.Table) -> pa.Table:
        if missing := {"text", "words"} - set(table.column_names):
            raise SpantagError(f"{redact(run.url)}: no column {', '.join(sorted(missing))}")
        return table

    described = profile.profile(map(checked, sources.stream_parquet(run.url, profile.COLUMNS)))
    return {"corpus": run.name, **described, "rejected": _rejected(run.url)}


def _rejected(url: str) -> list[Record] | None:
    """The count and the first record for each reason; None for a folder that keeps no such records."""
    if (output := Output.find(url)) is None:
        return None
    reasons = Counter(output.manifest.counts.reasons)
    first: dict[str, Record] = {}
    for batch in output.rejected():
        for reason in set(batch["reason"].unique().to_pylist()) - set(first):
            example = batch.select(["source_file", "source_position", "line", "cause"])
            first[reason] = example.take([batch["reason"].index(reason).as_py()]).to_pylist()[0]
        if len(first) == len(reasons):
            break
    return [{"reason": reason, "count": n, "first": first.get(reason)} for reason, n in reasons.most_common()]


def _score(options: Evaluation) -> tuple[Record, list[_Corpus]]:
    floors = [checks.parse_floor(text) for text in options.fail_under]
    if options.max_drop and not options.baseline:
        raise SpantagError("--max-drop needs --baseline, the metrics.json to compare with")
    earlier = (
        checks.parse_metrics(read_text(options.baseline), redact(options.baseline))
        if options.baseline
        else None
    )
    systems = _systems(options)
    names = list(dict.fromkeys(system.name for system, _ in systems))
    if unknown := set(options.check) - set(names):
        raise SpantagError(f"--check {min(unknown)}: no such system; the systems are {', '.join(names)}")
    if options.check and not (floors or earlier):
        raise SpantagError("--check needs --fail-under or --baseline; without them nothing can fail")

    corpora = _load_corpora(options)
    # Predictions come first, so that a wrong file is refused before any model has run.
    for system, tagging in sorted(systems, key=lambda pair: pair[1] is not None):
        if tagging is None:
            _match_predictions(system, corpora, options.encoding)
        else:
            model = sources.Model(tagging, options.device)
            for corpus in corpora:
                corpus.add(system, *model.predict(corpus.text, entities=corpus.gold.entities is not None))
        if not any(system.name in corpus.alignments for corpus in corpora):
            lacking = "entities" if corpora[0].gold.layers == ["entity"] else "words"
            raise SpantagError(f"{system.name} marks no {lacking}, and the gold has nothing else to score")

    results, comparisons = [], []
    for corpus in corpora:
        name = corpus.source.name
        if not corpus.alignments:
            lacking = "entities" if corpus.gold.layers == ["entity"] else "words"
            raise SpantagError(
                f"no predictions have the text of {name} and its {lacking}; add them, or a --model"
            )
        corpus.alignments = {
            system: corpus.alignments[system] for system in names if system in corpus.alignments
        }
        results += [
            {
                "corpus": name,
                "system": system,
                **corpus.facts[system],
                **measure(alignment, corpus.vocabulary),
            }
            for system, alignment in corpus.alignments.items()
        ]
        comparisons += [{"corpus": name, **comparison} for comparison in compare(corpus.alignments)]

    checked = [result for result in results if result["system"] in (options.check or names)]
    made = checks.check_floors(checked, floors)
    made += checks.check_baseline(checked, earlier, options.max_drop) if earlier else []
    verdicts = [asdict(check) | {"passed": check.passed} for check in made]
    return _metrics(results=results, comparisons=comparisons, checks=verdicts), corpora


def _systems(options: Evaluation) -> list[tuple[Named, TagOptions | None]]:
    """Predictions have no options. A model with several criteria to score is one system for each."""
    kinds, arguments = zip(*options.systems or [("model", "default")], strict=True)
    if "model" not in kinds and (options.criterion or options.dictionary):
        raise SpantagError("--criterion and --dictionary apply to models; add --model")
    given = list(zip(kinds, sources.named(arguments), strict=True))
    models = [system.name for kind, system in given if kind == "model"]
    criteria = [split_name(argument) for argument in dict.fromkeys(options.criterion)]
    if unknown := [name for name, _ in criteria if name and name not in models]:
        raise SpantagError(f"--criterion {unknown[0]}=...: no such model; the models are {', '.join(models)}")
    systems: list[tuple[Named, TagOptions | None]] = []
    for kind, system in given:
        if kind != "model":
            systems.append((system, None))
            continue
        own = [criterion for name, criterion in criteria if name in (None, system.name)]
        for criterion in own or (None,):
            name = f"{system.name}:{criterion}" if len(own) > 1 else system.name
            tagging = TagOptions(model=system.url, dictionary=options.dictionary, criterion=criterion)
            systems.append((Named(name, system.url), tagging))
    return systems


def _load_corpora(options: Evaluation) -> list[_Corpus]:
    golds = sources.named(options.gold, min_parts=2)  # most are called test.txt
    names = [gold.name for gold in golds]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SpantagError(f"two corpora are called {repeated[0]}; name them with NAME=PATH")
    train = [split_name(argument) for argument in options.train]
    if unknown := [name for name, _ in train if name and name not in names]:
        raise SpantagError(f"--train {unknown[0]}=...: no such corpus; the corpora are {', '.join(names)}")

    corpora = []
    vocabularies: dict[tuple[str, ...], KnownWords | None] = {}
    for source in golds:
        table = sources.load_corpus(source.url, options.encoding)
        gold = Segmentation.from_table(table)
        if not len(gold.starts) and not gold.entities:
            raise SpantagError(f"{redact(source.url)}: the corpus holds no words")
        urls = tuple(url for name, url in train if name in (None, source.name))
        if urls not in vocabularies:
            vocabularies[urls] = sources.load_vocabulary(urls, options.encoding)
        corpora.append(_Corpus(source, table["text"], gold, vocabularies[urls]))
    return corpora


def _match_predictions(system: Named, corpora: list[_Corpus], encoding: str | None) -> None:
    """A file is scored on each corpus with its text, or refused beside the one it follows longest."""
    predicted = Segmentation.from_table(sources.load_corpus(system.url, encoding))
    partings = [first_difference(corpus.gold, predicted) for corpus in corpora]
    agreed = [sys.maxsize if position is None else position for position in partings]
    for corpus, length in zip(corpora, agreed, strict=True):
        if length == max(agreed):
            corpus.add(system, predicted, sources.NO_MODEL)
