"""Each export beside the tagger, on the same text and one thread; then `spantag tag` as a command.

    python benchmarks/exports.py DATA [--scale N] [--work FOLDER]

The text is every document of DATA/raw, N times over. An export's time covers reading the Parquet and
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
from pathlib import Path

from spantag_core import Tagger
from spantag_pipelines.exports.export import export
from spantag_pipelines.exports.options import FORMATS, ExportOptions
from spantag_pipelines.output import Output

CASES = {
    **{format: ExportOptions(format=format) for format in FORMATS},
    "text --sentences": ExportOptions(format="text", sentences=True),
    "moses --tags upos": ExportOptions(format="moses", tags="upos"),
    "conllu --offsets": ExportOptions(format="conllu", offsets=True),
    "pyserini --offsets": ExportOptions(format="pyserini", offsets=True),
}
SPANTAG = [sys.executable, "-m", "spantag_jobs"]
# A child starts with its parent's peak memory, so a small process stands in between.
PEAK = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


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


def measure_memory(folder: Path, formats: list[str]) -> None:
    print("| | Peak MB |\n|---|--:|")
    for format in formats:
        command = [*SPANTAG, "export", folder, "--format", format, "--output", os.devnull, "--quiet"]
        print(f"| {format} | {int(subprocess.check_output([sys.executable, '-c', PEAK, *command])) >> 10} |")


def time_tag_command(lines: Path, rounds: int) -> None:
    def tag(*arguments: str) -> None:
        with lines.open("rb") as input:
            subprocess.run([*SPANTAG, "tag", *arguments], stdin=input, stdout=subprocess.DEVNULL, check=True)

    actions = {"你好": partial(tag, "你好"), "< FILE": tag, "-f search < FILE": partial(tag, "-f", "search")}
    print(f"FILE has {len(lines.read_text('utf-8')):,} characters\n\n| | Seconds |\n|---|--:|")
    for name, taken in best_seconds(actions, rounds).items():
        print(f"| spantag tag {name} | {taken:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", choices=["speed", "memory", "tag"])
    parser.add_argument("--formats", nargs="+", default=FORMATS, help="whose memory to measure")
    parser.add_argument("--work", type=Path, help="keeps the tagged folder for the next time")
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        work = (arguments.work or Path(scratch)) / f"scale-{arguments.scale}"
        if not (work / "tagged" / "_SUCCESS").exists():
            files = sorted((arguments.data / "raw").glob("*.jsonl"))
            documents = b"".join(file.read_bytes() for file in files)
            texts = (json.loads(line)["text"] for line in documents.splitlines())
            work.mkdir(parents=True, exist_ok=True)
            (work / "lines.txt").write_text("\n".join(texts), encoding="utf-8")
            (work / "in.jsonl").write_bytes(documents * arguments.scale)
            subprocess.run([*SPANTAG, "run", work / "in.jsonl", "-o", work / "tagged", "-q"], check=True)
        parts = {
            "speed": partial(time_exports, work / "tagged", Path(scratch, "export"), arguments.rounds),
            "memory": partial(measure_memory, work / "tagged", arguments.formats),
            "tag": partial(time_tag_command, work / "lines.txt", arguments.rounds),
        }
        for name, part in parts.items():
            if arguments.only in (None, name):
                part()
                print()


if __name__ == "__main__":
    main()
