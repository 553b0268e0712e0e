"""Reading speed and memory, with no tagging: `python benchmarks/reading.py DATA [--scale 10]`.

Each case is read in a fresh process, on one thread, from the page cache.
"""

import argparse
import csv
import gzip
import io
import json
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spantag_pipelines.reading import ReadOptions, find_files, infer_layout, plan_shards, read_shard

Record = dict[str, str]


def as_jsonl(records: Iterable[Record]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_text(records: Iterable[Record]) -> str:
    return "".join(record["text"].replace("\n", " ") + "\n" for record in records)


def as_csv_rows(records: list[Record]) -> str:
    out = io.StringIO()
    csv.DictWriter(out, list(records[0])).writerows(records)
    return out.getvalue()


def cases(raw: Path, scale: int) -> dict[str, Callable[[Path], object]]:
    """For each case, what writes it into a folder."""
    usual = [json.loads(line) for path in sorted(raw.glob("*.jsonl")) for line in path.open("rb")]
    text = "".join(record["text"] for record in usual).replace("\n", " ")
    short = [{"id": str(at), "text": text[at : at + 10]} for at in range(0, 5_000_000, 10)]

    def one_file(name: str, content: Callable[[], bytes], header: bytes = b"") -> Callable[[Path], None]:
        def write(folder: Path) -> None:
            with (folder / name).open("wb") as file:
                file.writelines([header, *[content()] * scale])

        return write

    def parquet(records: list[Record]) -> Callable[[Path], None]:
        return lambda folder: pq.write_table(
            pa.concat_tables([pa.Table.from_pylist(records)] * scale), folder / "a.parquet"
        )

    def tiny_files(count: int, suffix: str, spell: Callable[[list[Record]], str]) -> Callable[[Path], None]:
        def write(folder: Path) -> None:
            for number in range(count):
                record = {"id": str(number), "text": text[number * 250 : (number + 1) * 250]}
                (folder / f"{number}.{suffix}").write_bytes(spell([record]).encode())

        return write

    def with_bad_lines() -> bytes:
        return "".join(
            as_jsonl(usual[at : at + 100]) + "{broken}\n" for at in range(0, len(usual), 100)
        ).encode()

    long = [{"text": text.encode()[:50_000_000].decode("utf-8", "ignore")}]
    return {
        "usual, JSONL": one_file("a.jsonl", lambda: as_jsonl(usual).encode()),
        "usual, JSONL, 1% broken": one_file("a.jsonl", with_bad_lines),
        "usual, JSONL, gzip": one_file("a.jsonl.gz", lambda: gzip.compress(as_jsonl(usual).encode(), 1)),
        "usual, text": one_file("a.txt", lambda: as_text(usual).encode()),
        "usual, text, GB18030": one_file("a.txt", lambda: as_text(usual).encode("gb18030")),
        "usual, CSV": one_file("a.csv", lambda: as_csv_rows(usual).encode(), b"id,source,domain,text\n"),
        "usual, Parquet": parquet(usual),
        "10 characters, JSONL": one_file("a.jsonl", lambda: as_jsonl(short).encode()),
        "10 characters, text": one_file("a.txt", lambda: as_text(short).encode()),
        "10 characters, CSV": one_file("a.csv", lambda: as_csv_rows(short).encode(), b"id,text\n"),
        "10 characters, Parquet": parquet(short),
        "one 50 MB document, JSONL": one_file("a.jsonl", lambda: as_jsonl(long).encode()),
        "20,000 files of 250 characters, JSONL": tiny_files(20_000, "jsonl", as_jsonl),
        "100,000 files of 250 characters, text": tiny_files(100_000, "txt", as_text),
    }


def measure(folder: Path) -> str:
    options = ReadOptions()
    started = time.perf_counter()
    files = find_files([folder])
    layout = infer_layout(files, options)
    shards = plan_shards(files, options)
    planned = time.perf_counter()
    documents = characters = 0
    for shard in shards:
        for batch in read_shard(shard, options, layout):
            documents += len(batch.rows)
            characters += pc.sum(pc.utf8_length(batch.rows["text"]), min_count=0).as_py()
    rate = characters / (time.perf_counter() - planned) / 1e6
    # `getrusage` would count the parent's peak too.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return f"{documents:,} | {planned - started:.2f} | {rate:.0f} | {peak:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with raw/*.jsonl")
    parser.add_argument("--scale", type=int, default=1, help="repeat the content of each single file")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    arguments = parser.parse_args()
    print("| Input | Documents | Planning, s | M characters/s | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for name, write in cases(arguments.data / "raw", arguments.scale).items():
        if re.search(arguments.only, name):
            fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as folder, fresh:
                write(Path(folder))
                print(f"| {name} | {fresh.submit(measure, Path(folder)).result()} |", flush=True)


if __name__ == "__main__":
    main()
