"""Speed and memory of `spantag run` on usual and on extreme inputs.

    python -m benchmarks.pipeline DATA CASE... [--workers 2] [--scratch DIR] [--prepare] [-- RUN OPTIONS]

Inputs are built from DATA/raw. With --scratch they are kept, and --prepare only builds them. Rates leave out
the start-up, which is timed first on two one-line files. Needs Linux, for the peaks of memory.

`peer` races rjieba_job.py over --characters of text, start-up included. `retag`, `moved`, `dask` and `s3` use
the input of `usual`; `s3` needs SeaweedFS's `weed` on the path.
"""

import argparse
import itertools
import json
import os
import random
import re
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import fsspec
import psutil
import pyarrow as pa

from benchmarks.servers import s3_environment, seaweedfs
from spantag_core import Tagger
from spantag_pipelines.output import Output


def read_texts(raw: Path) -> list[str]:
    lines = (line for path in sorted(raw.glob("*.jsonl")) for line in path.read_bytes().splitlines())
    return [json.loads(line)["text"] for line in lines]


def write_jsonl(path: Path, texts: list[str], copies: int = 1) -> None:
    data = "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts).encode()
    with path.open("wb") as file:
        file.writelines(itertools.repeat(data, copies))


def build_start(raw: Path, folder: Path, count: int = 2) -> None:
    for index in range(count):
        write_jsonl(folder / f"{index}.jsonl", ["今天天气很好。"])


def build_usual(raw: Path, folder: Path, scale: int = 1) -> None:
    for path in raw.glob("*.jsonl"):
        (folder / path.name).write_bytes(path.read_bytes() * scale)


def build_short(raw: Path, folder: Path) -> None:
    sentences = (sentence for text in read_texts(raw) for sentence in re.findall(r"[^。！？\n]+.?", text))
    short = [sentence for sentence in sentences if 5 <= len(sentence) <= 40][:250_000]
    write_jsonl(folder / "short.jsonl", short, copies=5_000_000 // len(short))


def build_large(raw: Path, folder: Path) -> None:
    data = b"".join(path.read_bytes() for path in sorted(raw.glob("*.jsonl")))
    with (folder / "large.jsonl").open("wb") as file:
        file.writelines(itertools.repeat(data, -(-2_000_000_000 // len(data))))


def build_tiny(raw: Path, folder: Path) -> None:
    text = "".join(read_texts(raw))
    for index in range(20_000):
        write_jsonl(folder / f"{index:05}.jsonl", [text[index * 1400 : index * 1400 + 350]])


def build_document(raw: Path, folder: Path, line_end: str = "\n") -> None:
    text = "\n".join(read_texts(raw)).replace("\n", line_end).encode()[:50_000_000].decode(errors="ignore")
    write_jsonl(folder / "document.jsonl", [text])


def build_peer(raw: Path, folder: Path, characters: int) -> None:
    """The documents in random order, over and over."""
    lines = [line for path in sorted(raw.glob("*.jsonl")) for line in path.read_bytes().splitlines(True)]
    random.Random(0).shuffle(lines)
    sizes = [len(json.loads(line)["text"]) for line in lines]
    with (folder / "peer.jsonl").open("wb") as file:
        for line, size in itertools.cycle(zip(lines, sizes, strict=True)):
            if (characters := characters - size) < 0:
                break
            file.write(line)


CASES: dict[str, Callable[[Path, Path], None]] = {
    "start": build_start,
    "usual": build_usual,
    "short": build_short,  # five million documents
    "large": build_large,  # one file of 2 GB
    "tiny": build_tiny,  # 20,000 files of 350 characters
    "document": build_document,  # one document of 50 MB
    "line": lambda raw, folder: build_document(raw, folder, line_end=" "),  # the same, as one line
    "many": lambda raw, folder: build_start(raw, folder, count=100_000),
}


@dataclass(frozen=True)
class Timing:
    seconds: float
    processor_seconds: float  # of all its processes
    planned: float  # when the manifest appeared
    driver_mb: int
    worker_mb: int

    @property
    def cost(self) -> str:
        return f"{self.processor_seconds:.1f} CPU s, worker {self.worker_mb} MB, driver {self.driver_mb} MB"


def time_run(folder: Path | str, output: Path | str, options: list[str], **environment: str) -> Timing:
    command = [sys.executable, "-m", "spantag_jobs.run", str(folder), "-o", str(output), "-q", *options]
    return time_command(command, output, **environment)


def time_command(command: list[str], output: Path | str, **environment: str) -> Timing:
    peaks: dict[int, int] = {}
    planned, started, before = 0.0, time.perf_counter(), os.times()
    with subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL) as driver:
        ended = os.pidfd_open(driver.pid)
        while driver.poll() is None:
            with suppress(OSError, psutil.Error, IndexError):  # a process has just ended
                for pid in (driver.pid, *(child.pid for child in psutil.Process(driver.pid).children())):
                    status = Path(f"/proc/{pid}/status").read_text()
                    peaks[pid] = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 // 10**6
            if not planned and Path(output, "_manifest.json").exists():
                planned = time.perf_counter() - started
            select.select([ended], [], [], 0.25)
    seconds = time.perf_counter() - started
    os.close(ended)
    if driver.returncode:
        sys.exit(driver.returncode)
    used = sum(os.times()[2:4]) - sum(before[2:4])
    return Timing(seconds, used, planned, peaks.pop(driver.pid), max(peaks.values(), default=0))


def time_retag(folder: Path, output: Path, options: list[str]) -> Timing:
    time_run(folder, output, [*options, "--no-tags"])
    return time_run(folder, output, [*options, "--retag"])


def time_moved(folder: Path, output: Path, options: list[str]) -> Timing:
    """A copy with other times, so that every file is compared with its stored rows."""
    time_run(folder, output / "rows", options)
    copy = shutil.copytree(folder, output / "copy", copy_function=shutil.copyfile)
    return time_run(copy, output / "rows", options)


def time_s3(folder: Path, output: Path, options: list[str]) -> Timing:
    """The server shares this machine's cores."""
    with seaweedfs(output) as port:
        os.environ.update(s3_environment(port))
        store = fsspec.filesystem("s3")
        store.mkdir("benchmark")
        # Unlike S3, SeaweedFS would compress text, and unpack megabytes for each range that is asked of it.
        store.put(f"{folder}/", "benchmark/in/", recursive=True, ContentType="image/png")
        return time_run("s3://benchmark/in", "s3://benchmark/out", options)


VARIANTS: dict[str, Callable[[Path, Path, list[str]], Timing]] = {
    "retag": time_retag,
    "moved": time_moved,
    "dask": lambda folder, output, options: time_run(folder, output, [*options, "--runner=dask"]),
    "s3": time_s3,
}


def race(folder: Path, output: Path, options: list[str], workers: int, repeats: int) -> None:
    """In turns, so that both meet the same noise."""
    script = [sys.executable, str(Path(__file__).with_name("rjieba_job.py")), f"--workers={workers}"]
    ours, theirs = [], []
    for _ in range(repeats):
        shutil.rmtree(output, ignore_errors=True)
        theirs.append(time_command([*script, str(folder), str(output / "rjieba")], output))
        ours.append(time_run(folder, output / "spantag", options))
    characters = Output.open(output / "spantag").manifest.counts.characters
    medians = [statistics.median(timing.seconds for timing in timings) for timings in (ours, theirs)]
    print(
        f"peer: {characters / 1e6:.1f} M characters, median of {repeats}: spantag {medians[0]:.1f} s "
        f"({ours[-1].cost}), rjieba {medians[1]:.1f} s ({theirs[-1].cost}): "
        f"{medians[1] / medians[0]:.2f} times its speed",
        flush=True,
    )


def engine_rate(raw: Path) -> float:
    """Characters per second of `Tagger.tag` on one thread, on the text of the usual case."""
    texts, tagger = read_texts(raw), Tagger.load()
    array = pa.array(texts)
    tagger.tag(array[:100])
    started = time.perf_counter()
    for first in range(0, len(array), 2000):
        tagger.tag(array[first : first + 2000])
    return sum(map(len, texts)) / (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("cases", nargs="+", choices=["engine", "peer", *VARIANTS, *CASES])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--characters", type=float, default=100e6)
    parser.add_argument("--scale", type=int, default=1, help="repeats the input of `retag` and the like")
    parser.add_argument("--repeats", type=int, default=3, help="of the race with the peer")
    parser.add_argument("--scratch", type=Path)
    parser.add_argument("--prepare", action="store_true")
    ours = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:ours])
    raw, options = arguments.data / "raw", [f"--workers={arguments.workers}", *sys.argv[ours + 1 :]]
    with tempfile.TemporaryDirectory() as temporary:
        inputs, outputs = arguments.scratch or Path(temporary, "inputs"), Path(temporary)
        peer, characters = f"peer-{arguments.characters:g}", int(arguments.characters)
        scaled = f"usual-{arguments.scale}"
        builders = CASES | {
            peer: partial(build_peer, characters=characters),
            scaled: partial(build_usual, scale=arguments.scale),
        }
        needs = {"engine": "start", "peer": peer} | dict.fromkeys(VARIANTS, scaled)
        for case in {"start", *(needs.get(case, case) for case in arguments.cases)}:
            if not (inputs / case).exists():
                (inputs / case).mkdir(parents=True)
                builders[case](raw, inputs / case)
        if arguments.prepare:
            return

        def time_start(**environment: str) -> float:
            shutil.rmtree(outputs / "start", ignore_errors=True)
            own_shards = [*options, "--shard-size=300"]
            return time_run(inputs / "start", outputs / "start", own_shards, **environment).seconds

        start_up = min(time_start() for _ in range(2))
        print(f"start-up: {start_up:.1f} s", flush=True)
        for case in arguments.cases:
            if case == "engine":
                print(f"engine, one thread: {engine_rate(raw) / 1e6:.2f} M characters/s", flush=True)
            elif case == "start":
                print(
                    f"first start-up, compiling: {time_start(NUMBA_CACHE_DIR=str(outputs / 'cache')):.1f} s"
                )
            elif case == "peer":
                race(inputs / peer, outputs / case, options, arguments.workers, arguments.repeats)
            elif case in VARIANTS:
                timing = VARIANTS[case](inputs / scaled, outputs / case, options)
                print(f"{case}: {timing.seconds:.1f} s, start-up included; {timing.cost}", flush=True)
            else:
                report(case, inputs / case, outputs / case, options, start_up)


def report(case: str, folder: Path, output: Path, options: list[str], start_up: float) -> None:
    timing, again = time_run(folder, output, options), time_run(folder, output, options)
    counts = Output.open(output).manifest.counts
    megabytes = [sum(path.stat().st_size for path in root.iterdir()) / 1e6 for root in (folder, output)]
    print(
        f"{case}: {counts.documents:,} documents, {counts.characters / 1e6:.1f} M characters, "
        f"{counts.rejected} rejected, {megabytes[0]:.0f} MB to {megabytes[1]:.0f} MB "
        f"in {timing.seconds:.1f} s: "
        f"{counts.characters / (timing.seconds - start_up) / 1e6:.2f} M characters/s; "
        f"{timing.cost}; "
        f"planned in {timing.planned:.1f} s; "
        f"rerun {again.seconds:.1f} s ({again.processor_seconds:.1f} CPU s)",
        flush=True,
    )
    shutil.rmtree(output)


if __name__ == "__main__":
    main()
