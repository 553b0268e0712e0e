"""Metrics as report.html, report.md and a summary for the terminal."""

import base64
import hashlib
import json
import math
from collections.abc import Sequence
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2

from spantag_core.evaluation.breakdown import Record
from spantag_core.evaluation.results import SIGNIFICANCE_LEVEL
from spantag_jobs.report import tables, verdict
from spantag_jobs.wording import counted

_MATRIX_TAGS = 20


def evaluation_report(metrics: Record, views: list[Record]) -> tuple[dict[str, str], str]:
    names = dict.fromkeys(result["corpus"] for result in metrics["results"])
    systems = list(dict.fromkeys(result["system"] for result in metrics["results"]))
    headline = verdict.headline(metrics)
    failed = [verdict.check_text(check) for check in metrics["checks"] if not check["passed"]]
    corpora = [_corpus(metrics, name) for name in names]
    script = files(__package__).joinpath("sentences.js").read_text(encoding="utf-8")
    pages = _render(
        "evaluation",
        metrics=metrics,
        headline=headline,
        failed=failed,
        passed=[verdict.check_text(check) for check in metrics["checks"] if check["passed"]],
        corpora=corpora,
        systems=systems,
        views=views,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    lines = [tables.scores(metrics["results"]).as_text(), ""]
    lines += [f"{corpus['name']}: {note}" for corpus in corpora for note in corpus["doubts"]]
    lines += [f"{headline}.", *(f"  {text}" for text in failed)]
    return pages, "\n".join(lines)


def corpus_report(metrics: Record) -> tuple[dict[str, str], str]:
    corpora = metrics["corpora"]
    documents, words = (sum(corpus[key] for corpus in corpora) for key in ("documents", "words"))
    rejected = sum(cause["count"] for corpus in corpora for cause in corpus["rejected"] or [])
    headline = f"{counted(documents, 'document')}, {counted(words, 'word')}"
    headline += f", {rejected:,} rejected" if rejected else ""
    return _render("corpus", metrics=metrics, headline=headline), tables.counts(corpora).as_text() + "\n"


def _render(template: str, **context: Any) -> dict[str, str]:
    """Whatever a template prints is escaped for its format, unless it is marked as safe."""
    pages = {}
    for extension in ("html", "md"):
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__, "."),
            autoescape=extension == "html",
            finalize=_markdown if extension == "md" else None,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
        environment.filters["number"] = tables.number
        environment.globals["error_link"] = _error_link
        pages[f"report.{extension}"] = environment.get_template(f"{template}.{extension}.j2").render(
            tables=tables, layer_names=verdict.LAYER_NAMES, level=SIGNIFICANCE_LEVEL, **context
        )
    return pages


def _error_link(result: Record, layer: str, **error: object) -> str:
    """The address at which the page's script lists the sentences with this error."""
    state = {"corpus": result["corpus"], "system": result["system"], "layer": layer, "show": "all"}
    error.pop("count", None)
    return "#sentences&" + urlencode(
        state | {"error": json.dumps(error, ensure_ascii=False)}, errors="replace"
    )


def _markdown(value: object) -> str:
    return value.as_markdown() if isinstance(value, tables.Table) else tables.escape_markdown(str(value))


def _corpus(metrics: Record, name: str) -> Record:
    results, pairs = (
        [r for r in metrics[part] if r["corpus"] == name] for part in ("results", "comparisons")
    )
    segmenting = verdict.having(results, "word")
    calibrated = [result for result in results if result["reliability"]]
    return {
        "name": name,
        "results": results,
        "segmenting": segmenting,
        "calibrated": calibrated,
        "trust": [verdict.trust(result) for result in calibrated],
        "comparisons": tables.comparisons(pairs),
        "finding": verdict.finding(results, pairs),
        "doubts": verdict.doubts(results, pairs),
        "cautions": verdict.cautions(results),
        "axis": _axis(results),
        "by_length": segmenting
        and tables.groups(segmenting, "Characters", lambda result: result["by_length"]),
        "layers": {
            layer: _layer(tagging, layer)
            for layer in results[0]["gold_layers"]
            if (tagging := [result for result in results if layer in result["tags"]])
        },
    }


def _layer(results: Sequence[Record], layer: str) -> Record:
    return {
        "by_tag": tables.groups(
            results, "Type" if layer == "entity" else "Tag", lambda result: result["tags"][layer]["by_tag"]
        ),
        "matrices": {result["system"]: _matrix(result["tags"][layer]) for result in results},
    }


def _matrix(details: Record) -> Record:
    """The commonest gold tags against the same tags, other common predictions, and the rest."""
    confusion, by_tag = details["confusion"], details["by_tag"]
    gold = [tag for tag in by_tag if tag in confusion][:_MATRIX_TAGS]
    predicted = sorted(by_tag, key=lambda tag: -by_tag[tag]["predicted"])[: _MATRIX_TAGS // 2]
    columns = [tag for tag in dict.fromkeys(gold + predicted) if by_tag[tag]["predicted"]]
    rows = {}
    for tag in gold:
        cells = [confusion[tag].get(column, 0) for column in columns]
        rows[tag] = [*cells, sum(confusion[tag].values()) - sum(cells)]
    return {"columns": columns, "rows": rows}


def _axis(results: Sequence[Record]) -> list[int]:
    """Round ticks that take in every F1 and its interval."""
    values = [
        value
        for result in results
        for layer in verdict.LAYER_NAMES
        for value in (result[f"{layer}_f1"], *(result[f"{layer}_f1_interval"] or ()))
        if value is not None
    ]
    step = next(step for step in (1, 2, 5, 10, 20) if (100 - min(values)) / step <= 8)
    return list(range(min(100 - step, math.floor(min(values) / step) * step), 101, step))
