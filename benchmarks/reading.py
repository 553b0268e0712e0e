"""Reading speed and memory, with no tagging: `python benchmarks/reading.py DATA [--scale 10]`.

Each case is read in a fresh process, on one thread, from the page cache. Times are processor time.
"""

import argparse
import csv
import gzip
import io
import json
import multiprocessing
import re
import tarfile
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from spantag_pipelines.reading import ReadOptions, find_files, infer_layout, plan_shards, read_shard
from spantag_pipelines.runners.imports import keep_pandas_from_arrow

Record = dict[str, Any]
# By the end of a case's name.
TEXT_FIELDS = {
    "translation.zh": ["translation.zh"],
    "段落.内容": ["段落.内容"],
    "data.text": ["data.text"],
    "title and text": ["title", "text"],
    "SGML": ["seg"],
    "Sogou": ["content"],
}


def as_jsonl(records: Iterable[Record]) -> str:
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_text(records: Iterable[Record]) -> str:
    return "".join(record["text"].replace("\n", " ") + "\n" for record in records)


def as_csv_rows(records: list[Record]) -> str:
    out = io.StringIO()
    csv.DictWriter(out, list(records[0])).writerows(records)
    return out.getvalue()


def spelled(template: str, records: Iterable[Record]) -> bytes:
    return "".join(template.format(n, escape(record["text"])) for n, record in enumerate(records)).encode()


def as_wet(records: Iterable[Record]) -> bytes:
    header = (
        b"WARC/1.0\r\nWARC-Type: conversion\r\nWARC-Target-URI: http://example.com/%d\r\nContent-Length: %d"
    )
    texts = (record["text"].encode() for record in records)
    return b"".join(header % (n, len(text)) + b"\r\n\r\n%b\r\n\r\n" % text for n, text in enumerate(texts))


def write_archive(name: str, contents: Iterable[bytes], folder: Path) -> None:
    if name.endswith(".zip"):
        with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for number, content in enumerate(contents):
                archive.writestr(f"{number}.jsonl", content)
        return
    with tarfile.open(folder / name, "w:gz", compresslevel=1) as tar:
        for number, content in enumerate(contents):
            info = tarfile.TarInfo(f"{number}.jsonl")
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))


def cases(raw: Path, scale: int) -> dict[str, Callable[[Path], object]]:
    """For each case, what writes it into a folder."""
    usual = [json.loads(line) for path in sorted(raw.glob("*.jsonl")) for line in path.open("rb")]
    text = "".join(record["text"] for record in usual).replace("\n", " ")
    short = [{"id": str(at), "text": text[at : at + 10]} for at in range(0, 5_000_000, 10)]

    sentences = [{"text": text[at : at + 30]} for at in range(0, 6_000_000, 30)]
    english = "The library held a reading event this morning, and readers came from all over the city."

    def pairs() -> list[Record]:
        return [{"translation": {"en": english, "zh": record["text"]}} for record in sentences]

    def paragraphs() -> Iterable[Record]:
        for record in usual:
            lines = enumerate(record["text"].split("\n"))
            yield {"id": record["id"], "段落": [{"行号": number, "内容": line} for number, line in lines]}

    def members() -> Iterable[bytes]:
        yield from [as_jsonl(usual[at : at + 20]).encode() for at in range(0, len(usual), 20)] * scale

    def one_file(
        name: str, content: Callable[[], bytes], header: bytes = b"", footer: bytes = b""
    ) -> Callable[[Path], None]:
        def write(folder: Path) -> None:
            with (folder / name).open("wb") as file:
                file.writelines([header, *[content()] * scale, footer])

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

    sogou = "<doc>\n<url>http://example.com/{0}</url>\n<docno>{0}</docno>\n<content>{1}</content>\n</doc>\n"
    unit = (
        f'<tu><tuv xml:lang="en"><seg>{english}</seg></tuv><tuv xml:lang="zh"><seg>{{1}}</seg></tuv></tu>\n'
    )
    long = [{"text": text.encode()[:50_000_000].decode("utf-8", "ignore")}]
    return {
        "usual, JSONL": one_file("a.jsonl", lambda: as_jsonl(usual).encode()),
        "usual, JSONL, 1% broken": one_file("a.jsonl", with_bad_lines),
        "usual, JSONL, gzip": one_file("a.jsonl.gz", lambda: gzip.compress(as_jsonl(usual).encode(), 1)),
        "usual, text": one_file("a.txt", lambda: as_text(usual).encode()),
        "usual, text, GB18030": one_file("a.txt", lambda: as_text(usual).encode("gb18030")),
        "usual, CSV": one_file("a.csv", lambda: as_csv_rows(usual).encode(), b"id,source,domain,text\n"),
        "usual, Parquet": parquet(usual),
        "usual, JSONL, title and text": one_file(
            "a.jsonl", lambda: as_jsonl(record | {"title": record["text"][:10]} for record in usual).encode()
        ),
        "usual, JSONL, 段落.内容": one_file("a.jsonl", lambda: as_jsonl(paragraphs()).encode()),
        "usual, one JSON object, data.text": one_file(
            "a.json", lambda: as_jsonl(usual).replace("\n", ",").encode(), b'{"data": [', b'{"text": ""}]}'
        ),
        "usual, WET, gzip": one_file("a.warc.wet.gz", lambda: gzip.compress(as_wet(usual), 1)),
        "usual, markup as from Sogou": one_file("a.dat", lambda: spelled(sogou, usual)),
        "usual, zip of 4,000 JSONL files": partial(write_archive, "a.zip", members()),
        "usual, tar.gz of 4,000 JSONL files": partial(write_archive, "a.tar.gz", members()),
        "30 characters, JSONL, translation.zh": one_file("a.jsonl", lambda: as_jsonl(pairs()).encode()),
        "30 characters, Parquet, translation.zh": lambda folder: parquet(pairs())(folder),
        "30 characters, TMX": one_file(
            "a.tmx", lambda: spelled(unit, sentences), b"<tmx><body>", b"</body></tmx>"
        ),
        "30 characters, SGML": one_file(
            "a.sgm", lambda: spelled('<seg id="{}">{}</seg>\n', sentences), b'<doc docid="a">', b"</doc>"
        ),
        "10 characters, JSONL": one_file("a.jsonl", lambda: as_jsonl(short).encode()),
        "10 characters, text": one_file("a.txt", lambda: as_text(short).encode()),
        "10 characters, CSV": one_file("a.csv", lambda: as_csv_rows(short).encode(), b"id,text\n"),
        "10 characters, Parquet": parquet(short),
        "one 50 MB document, JSONL": one_file("a.jsonl", lambda: as_jsonl(long).encode()),
        "20,000 files of 250 characters, JSONL": tiny_files(20_000, "jsonl", as_jsonl),
        "100,000 files of 250 characters, text": tiny_files(100_000, "txt", as_text),
    }


def measure(folder: Path, case: str) -> str:
    first, *more = next((names for end, names in TEXT_FIELDS.items() if case.endswith(end)), ["text"])
    options = ReadOptions(text_field=first, more_text_fields=tuple(more))
    keep_pandas_from_arrow()  # as `spantag run` does
    started = time.process_time()
    files = find_files([folder])
    layout = infer_layout(files, options)
    shards = plan_shards(files, options)
    planned = time.process_time()
    documents = characters = 0
    for shard in shards:
        for batch in read_shard(shard, options, layout):
            documents += len(batch.rows)
            characters += pc.sum(pc.utf8_length(batch.rows["text"]), min_count=0).as_py()
    rate = characters / (time.process_time() - planned) / 1e6
    # `getrusage` would count the parent's peak too.
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
    return f"{documents:,} | {planned - started:.2f} | {rate:.1f} | {peak:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with raw/*.jsonl")
    parser.add_argument("--scale", type=int, default=1, help="repeat the content of each single file")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    arguments = parser.parse_args()
    print("| Input | Rows | Planning, s | M characters/s | Peak memory, MB |\n|---|--:|--:|--:|--:|")
    for name, write in cases(arguments.data / "raw", arguments.scale).items():
        if re.search(arguments.only, name):
            fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as folder, fresh:
                write(Path(folder))
                print(f"| {name} | {fresh.submit(measure, Path(folder), name).result()} |", flush=True)


if __name__ == "__main__":
    main()
