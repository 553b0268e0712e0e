"""Kill runs at random moments, resume them, and compare their rows with those of an undisturbed run.

    python -m benchmarks.kills [--first 0] [--runs 50] [--step 1]

Run N is seeded with N, so a long test can be run in pieces. Runs take turns at the eight combinations of
victim, runner and store; every other round of eight updates yesterday's folder instead of filling a new one.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import fsspec
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.servers import DaskCluster, s3_environment, seaweedfs
from spantag_core.storage import filesystem

CASES = list(itertools.product(("local", "dask"), ("disk", "s3"), ("driver", "worker")))
_CLAUSES = [
    "今天天气很好",
    "我们去图书馆看书",
    "他在2024年搬到臺北",
    "详见 https://example.org/a",
    "价格涨了3.5%",
]


def _records(seed: int, count: int) -> bytes:
    rng = random.Random(seed)
    texts = ("，".join(rng.choices(_CLAUSES, k=rng.randint(1, 40))) + "。" for _ in range(count))
    lines = (json.dumps({"text": text}, ensure_ascii=False) if rng.random() > 0.01 else "{" for text in texts)
    return "".join(f"{line}\n" for line in lines).encode()


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return (
        pc.binary_join(column.cast(pa.list_(pa.string())), "\n") if pa.types.is_list(column.type) else column
    )


class Scene:
    """One store with today's input, yesterday's output and the result of an undisturbed run."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.store = filesystem(root)[0] if "://" in root else fsspec.filesystem("file", auto_mkdir=True)
        files = {f"small-{index}.jsonl": _records(index, 30) for index in range(8)}
        self._write({**files, "gone.jsonl": _records(8, 600), "large.jsonl": _records(9, 1000)})
        subprocess.run(self.command("yesterday"), check=True)
        self.store.rm(f"{root}/input/gone.jsonl")
        self._write({"small-3.jsonl": _records(10, 31), "today.jsonl": _records(11, 3000)})
        subprocess.run(self.command("undisturbed"), check=True)
        self.expected = self.contents("undisturbed")

    def _write(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            self.store.pipe_file(f"{self.root}/input/{name}", data)

    def copy(self, source: str, target: str) -> None:
        for path in [*self.store.glob(f"{self.root}/{source}/**/*.*"), f"{self.root}/{source}/_SUCCESS"]:
            name = path.rpartition(f"/{source}/")[2]
            self.store.pipe_file(f"{self.root}/{target}/{name}", self.store.cat_file(path))

    def command(self, output: str, *options: str) -> list[str]:
        return [
            *(sys.executable, "-m", "spantag_jobs.run", f"{self.root}/input", "-o", f"{self.root}/{output}"),
            *("--quiet", "--workers", "2", "--shard-size", "128K", *options),
        ]

    def listing(self, output: str) -> dict[str, Any]:
        """The files at the top of a folder, with their times."""
        try:
            entries = self.store.ls(f"{self.root}/{output}", detail=True)
        except FileNotFoundError:
            return {}
        return {Path(entry["name"]).name: entry.get("mtime", entry.get("LastModified")) for entry in entries}

    def contents(self, output: str) -> tuple[Counter[str], Counter[bytes]]:
        """Rows and rejected records, read as any other program would."""
        rows: Counter[str] = Counter()
        for path in self.store.glob(f"{self.root}/{output}/*.parquet"):
            with self.store.open(path) as stream:
                table = pq.read_table(stream)
            # Arrow joins each row's lists into text, since a Python object per word would take minutes.
            cells = [_as_text(column).to_pylist() for column in table.columns]
            rows.update(map(repr, zip(*cells, strict=True)))
        rejected = (
            self.store.cat_file(path) for path in self.store.glob(f"{self.root}/{output}/_rejected/*")
        )
        return rows, Counter(line for data in rejected for line in data.splitlines())


def kill_and_resume(
    scene: Scene, seed: int, victim: str, cluster: DaskCluster | None, is_update: bool
) -> str:
    """Says what happened, or raises AssertionError."""
    rng = random.Random(seed)
    options = ("--runner", "dask", "--scheduler", cluster.address) if cluster else ()
    for attempt in itertools.count():
        output = f"run-{seed}-{attempt}"
        if is_update:
            scene.copy("yesterday", output)
        old = scene.listing(output)
        with subprocess.Popen(scene.command(output, *options)) as driver:
            try:
                _wait_for_a_moment(scene, output, set(old), driver, rng)
                if not _kill(victim, driver, cluster, rng):
                    continue  # the run was over: draw another moment
                status = driver.wait(timeout=300)
            finally:
                driver.kill()
        if victim == "worker":
            assert status == 0, f"the run did not survive its worker: exit status {status}"
        if victim == "worker" or status:
            break
    left = scene.listing(output)
    finished = {name: left[name] for name in left.keys() - old.keys() if name.endswith(".parquet")}
    if "_SUCCESS" in left and left != old:
        assert scene.contents(output) == scene.expected, "_SUCCESS marks an incomplete folder"

    subprocess.run(scene.command(output, *options), check=True, timeout=300)
    final = scene.listing(output)
    assert scene.contents(output) == scene.expected, "the rows differ from those of an undisturbed run"
    assert "_SUCCESS" in final
    if not cluster:  # Dask's workers finish their shard after the driver has died, and may write it again
        assert finished.items() <= final.items(), "a finished shard was redone"
    return f"{len(finished)} new parts survived; {scene.expected[0].total():,} rows, all equal"


def _wait_for_a_moment(
    scene: Scene, output: str, old: set[str], driver: subprocess.Popen[bytes], rng: random.Random
) -> None:
    """Shortly after a random number of new files. A time drawn by the clock would mostly hit start-up."""
    count = rng.choice([1, rng.randint(2, 13), rng.randint(2, 13)])
    while driver.poll() is None and len(scene.listing(output).keys() - old) < count:
        time.sleep(0.005)
    time.sleep(rng.uniform(0, rng.choice([0.02, 0.1, 1]) if count == 1 else 0.03))


def _kill(
    victim: str, driver: subprocess.Popen[bytes], cluster: DaskCluster | None, rng: random.Random
) -> bool:
    while driver.poll() is None:
        if victim == "driver":
            driver.kill()
            return True
        if cluster:
            cluster.replace_worker(rng.randrange(len(cluster.workers)))
            return True
        with suppress(psutil.NoSuchProcess, IndexError):
            rng.choice(psutil.Process(driver.pid).children()).kill()
            return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--step", type=int, default=1, help="8 keeps to one combination")
    arguments = parser.parse_args()
    seeds = [arguments.first + arguments.step * index for index in range(arguments.runs)]
    cases = [CASES[seed % len(CASES)] for seed in seeds]
    with ExitStack() as running:
        folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
        roots = {"disk": str(folder / "disk"), "s3": "s3://kills"}
        if any(store == "s3" for _, store, _ in cases):
            os.environ.update(s3_environment(running.enter_context(seaweedfs(folder / "s3"))))
            fsspec.filesystem("s3").mkdir("kills")
        scenes = {store: Scene(roots[store]) for store in {store for _, store, _ in cases}}
        cluster = None
        for seed, (runner, store, victim) in zip(seeds, cases, strict=True):
            if runner == "dask" and not cluster:
                cluster = running.enter_context(closing(DaskCluster(folder / "dask", {})))
            is_update = seed // len(CASES) % 2 == 1
            result = kill_and_resume(
                scenes[store], seed, victim, cluster if runner == "dask" else None, is_update
            )
            kind = "update" if is_update else "new"
            print(f"{seed:3} {runner:5} {store:4} {victim} {kind:6} {result}", flush=True)


if __name__ == "__main__":
    main()
