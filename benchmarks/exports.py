"""Each export beside the tagger, on the same text and one thread; then `spantag tag`, queries and joining.

    python benchmarks/exports.py DATA [--scale N] [--every N] [--work FOLDER]

The text is DATA/raw, N times over, or every Nth of its documents.
An export's time covers reading the Parquet and
writing and syncing the file. The tagger's covers `Tagger.tag` alone, on text that is already in memory.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

from spantag_core import Tagger
from spantag_core.search import query_terms
from spantag_pipelines.exports.export import export
from spantag_pipelines.exports.options import FORMATS, ExportOptions
from spantag_pipelines.output import Output

CASES = {
    **{format: ExportOptions(format=format) for format in FORMATS},
    "text --sentences": ExportOptions(format="text", sentences=True),
    "moses --tags upos": ExportOptions(format="moses", tags="upos"),
    "text --joiner": ExportOptions(format="text", joiner=True),
    "text --normalize width,script": ExportOptions(format="text", normalize=("width", "script")),
    "conllu --offsets": ExportOptions(format="conllu", offsets=True),
    "pyserini --offsets": ExportOptions(format="pyserini", offsets=True),
}
SPANTAG = [sys.executable, "-m", "spantag_jobs"]
# A child starts with its parent's peak memory, so a small process stands in between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss, used.ru_utime + used.ru_stime)"""


def best_seconds(actions: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    best = dict.fromkeys(actions, float("inf"))
    for _ in range(rounds):
        for name, action in actions.items():
            start = time.perf_counter()
            action()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def time_exports(folder: Path, target: Path, rounds: int) -> None:
    output, tagger = Output.open(folder), Tagger.load()
    texts = [batch["text"] for batch in output.batches(["text"])]
    actions = {"tagging": lambda: [len(tagger.tag(batch)) for batch in texts]}
    actions |= {name: partial(export, folder, target, options) for name, options in CASES.items()}
    seconds, counts = best_seconds(actions, rounds), output.manifest.counts
    print(f"{counts.documents:,} documents, {counts.characters:,} characters\n")
    print("| | M characters/s | Times tagging |\n|---|--:|--:|")
    for name, taken in seconds.items():
        print(f"| {name} | {counts.characters / taken / 1e6:.1f} | {seconds['tagging'] / taken:.1f} |")


def measure_memory(folder: Path, scratch: Path, formats: list[str]) -> None:
    def measure(*arguments: str | Path, input: str | Path = os.devnull) -> str:
        with Path(input).open("rb") as stream:
            report = subprocess.check_output([sys.executable, "-c", PEAK, *SPANTAG, *arguments], stdin=stream)
        kilobytes, seconds = map(float, report.split())
        return f"{kilobytes / 1024:.0f} | {seconds:.1f}"

    print("| | Peak MB | CPU seconds |\n|---|--:|--:|")
    for format in formats:
        target = scratch / "words" if format == "text" else os.devnull
        print(
            f"| {format} | {measure('export', folder, '--format', format, '-o', target, '-q')} |", flush=True
        )
    if "text" in formats:
        print(f"| detokenize | {measure('detokenize', input=scratch / 'words')} |")


def time_tag_command(lines: Path, rounds: int) -> None:
    def tag(*arguments: str) -> None:
        with lines.open("rb") as input:
            subprocess.run([*SPANTAG, "tag", *arguments], stdin=input, stdout=subprocess.DEVNULL, check=True)

    actions = {"你好": partial(tag, "你好"), "< FILE": tag, "-f search < FILE": partial(tag, "-f", "search")}
    print(f"FILE has {len(lines.read_text('utf-8')):,} characters\n\n| | Seconds |\n|---|--:|")
    for name, taken in best_seconds(actions, rounds).items():
        print(f"| spantag tag {name} | {taken:.2f} |")


def time_joining(folder: Path, scratch: Path, rounds: int) -> None:
    """`spantag detokenize` as a command, and how many sentences it gives back exactly."""

    def detokenize(name: str) -> None:
        with (scratch / name).open("rb") as input, (scratch / f"{name}.back").open("wb") as output:
            subprocess.run([*SPANTAG, "detokenize"], stdin=input, stdout=output, check=True)

    names = {"with joiners": True, "without": False}
    for name, joiner in names.items():
        export(folder, scratch / name, ExportOptions(format="text", sentences=True, joiner=joiner))
    seconds = best_seconds({name: partial(detokenize, name) for name in names}, rounds)
    sentences = [
        row["text"][row["starts"][first] : row["ends"][end - 1]]
        for batch in Output.open(folder).batches(["text", "starts", "ends", "sentence_ends"])
        for row in batch.to_pylist()
        for first, end in pairwise([0, *row["sentence_ends"]])
    ]
    results = {name: (scratch / f"{name}.back").read_bytes().decode() for name in names}
    results["deleting the spaces"] = (scratch / "without").read_bytes().decode().replace(" ", "")
    print(f"{len(sentences):,} sentences\n\n| detokenize | M characters/s | Exact |\n|---|--:|--:|")
    for name, result in results.items():
        exact = sum(ours == theirs for ours, theirs in zip(result.split("\n")[:-1], sentences, strict=True))
        speed = f"{sum(map(len, sentences)) / seconds[name] / 1e6:.1f}" if name in seconds else ""
        print(f"| {name} | {speed} | {exact / len(sentences):.2%} |")


def time_queries(data: Path, rounds: int) -> None:
    lines = (data / "retrieval/dureader/queries-dev.jsonl").read_text("utf-8").splitlines()
    queries, tagger = [json.loads(line)["text"] for line in lines], Tagger.load()
    functions = {"Tagger.cut": tagger.cut, "query_terms": partial(query_terms, tagger)}
    actions = {
        name: lambda function=function: [*map(function, queries)] for name, function in functions.items()
    }
    print(f"{len(queries)} queries, one at a time\n\n| | Microseconds |\n|---|--:|")
    for name, taken in best_seconds(actions, rounds + 1).items():
        print(f"| {name} | {taken / len(queries) * 1e6:.0f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["speed", "memory", "tag", "detokenize", "queries"])
    parser.add_argument("--formats", nargs="+", default=FORMATS, help="whose memory to measure")
    parser.add_argument("--work", type=Path, help="keeps the tagged folder for the next time")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)) / f"scale-{arguments.scale}-every-{arguments.every}"
        if not (work / "tagged" / "_SUCCESS").exists():
            files = sorted((arguments.data / "raw").glob("*.jsonl"))
            documents = b"".join(
                line for file in files for line in file.read_bytes().splitlines(True)[:: arguments.every]
            )
            texts = (json.loads(line)["text"] for line in documents.splitlines())
            work.mkdir(parents=True, exist_ok=True)
            (work / "lines.txt").write_text("\n".join(texts), encoding="utf-8")
            (work / "in.jsonl").write_bytes(documents * arguments.scale)
            subprocess.run([*SPANTAG, "run", work / "in.jsonl", "-o", work / "tagged", "-q"], check=True)
        parts = {
            "speed": partial(time_exports, work / "tagged", Path(scratch, "export"), arguments.rounds),
            "memory": partial(measure_memory, work / "tagged", Path(scratch), arguments.formats),
            "tag": partial(time_tag_command, work / "lines.txt", arguments.rounds),
            "detokenize": partial(time_joining, work / "tagged", Path(scratch), arguments.rounds),
            "queries": partial(time_queries, arguments.data, arguments.rounds),
        }
        for name, part in parts.items():
            if arguments.only in (None, name):
                part()
                print()


if __name__ == "__main__":
    main()
