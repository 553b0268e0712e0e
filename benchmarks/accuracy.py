"""The built-in model and jieba on every test set, scored by `spantag evaluate`.

    python benchmarks/accuracy.py DATA [--write] [--model M] [--output DIR]

Prints the table of docs/accuracy.md; --write also puts it there.
"""

import argparse
import re
import tempfile
from importlib.metadata import version
from pathlib import Path

import jieba

from spantag_core.corpora import read_corpus
from spantag_core.evaluation.breakdown import Record
from spantag_jobs.report.job import Job, evaluate
from spantag_jobs.report.tables import Table, number

PAGE = Path(__file__).parents[1] / "docs" / "accuracy.md"
OWN = "GSD (the model's)"
CORPORA = {  # folder: text, word standard
    "ud_gsdsimp": ("Wikipedia, simplified", OWN),
    "ud_gsd": ("Wikipedia, traditional", OWN),
    "ud_gsd_v2.4": ("ud_gsd, older release", OWN),
    "ud_cfl": ("learners' essays", "other: UD CFL"),
    "ud_beginner": ("grammar examples", "other: UD Beginner"),
    "ud_patentchar": ("patent claims", "other: UD PatentChar"),
    "pku": ("news", "other: Peking University"),
    "msr": ("news", "other: Microsoft Research"),
    "as": ("mixed, traditional", "other: Academia Sinica"),
    "cityu": ("news, traditional", "other: CityU"),
    "sxu": ("news", "other: Shanxi University"),
    "wtb": ("microblogs", "other: Weibo Treebank"),
    "zx": ("novel", "other: its own"),
    "novel_dl": ("novel", "other: its own"),
    "novel_fr": ("novel", "other: its own"),
    "medical": ("medical forum", "other: its own"),
    "dermatology": ("dermatology", "other: its own"),
    "patent": ("patents", "other: its own"),
}


def score_all(data: Path, model: str, scratch: Path, output: Path | None) -> Record:
    tests = {path.parent.name: path for path in sorted((data / "gold").glob("*/test.*"))}
    tests = {name: tests[name] for name in dict.fromkeys([*CORPORA, *tests]) if name in tests}
    systems, seen = [("model", f"spantag={model}")], set()
    for name, path in tests.items():
        predictions = "\n".join(" ".join(jieba.cut(text)) for text in read_corpus(path)["text"].to_pylist())
        # A file is scored on every corpus with its text, so a text needs only one.
        if (text := "".join(predictions.split())) not in seen:
            seen.add(text)
            (scratch / name).write_text(predictions, encoding="utf-8")
            systems.append(("predictions", f"jieba={scratch / name}"))
    job = Job(
        gold=tuple(f"{name}={path}" for name, path in tests.items()),
        systems=tuple(systems),
        train=tuple(str(data / "gold" / name / "train.conllu") for name in ("ud_gsd", "ud_gsdsimp")),
        output=str(output or scratch / "report"),
    )
    return evaluate(job).metrics


def tables(metrics: Record) -> str:
    results = {(result["corpus"], result["system"]): result for result in metrics["results"]}
    words, details = [], []
    for lead in metrics["comparisons"]:
        name = lead["corpus"]
        ours, theirs = results[name, "spantag"], results[name, "jieba"]
        difference = f"{ours['word_f1'] - theirs['word_f1']:+.2f}" + (
            "" if lead["significant"] else " (n.s.)"
        )
        scores = (ours["gold_words"], ours["word_f1"], theirs["word_f1"])
        words.append([name, *CORPORA.get(name, ("", "other")), *map(number, scores), difference])
        if ours["upos_f1"] is not None:
            keys = ("upos_f1", "xpos_f1", "oov_rate", "oov_recall", "cas_accuracy", "calibration_error")
            interval = "{:.2f}–{:.2f}".format(*ours["word_f1_interval"])
            details.append([name, interval, *(number(ours[key]) for key in keys)])
    word_header = ["Test set", "Text", "Word standard", "Words", "spantag", "jieba", "Difference"]
    detail_header = ["Test set", "Word F1, 95%", "UPOS F1", "XPOS F1", "OOV rate", "OOV recall", "CAS", "ECE"]
    fingerprint = metrics["results"][0]["model_fingerprint"][:12]
    return (
        f"Word F1 of model `{fingerprint}` and jieba {version('jieba')}:\n\n"
        f"{Table(word_header, words, labels=3).as_markdown()}\n\n"
        f"The same model on the treebanks:\n\n{Table(detail_header, details).as_markdown()}\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--output", type=Path, help="keep the full report in this folder")
    parser.add_argument("--write", action="store_true", help=f"replace the tables in {PAGE.name}")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        text = tables(score_all(arguments.data, arguments.model, Path(scratch), arguments.output))
    print(text)
    if arguments.write:
        before, _, after = re.split(r"<!-- /?tables -->\n", PAGE.read_text(encoding="utf-8"))
        PAGE.write_text(f"{before}<!-- tables -->\n{text}<!-- /tables -->\n{after}", encoding="utf-8")


if __name__ == "__main__":
    main()
