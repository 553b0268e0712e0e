"""Input that is moved, renamed or mounted elsewhere is neither tagged again nor doubled."""

import gzip
import json
import os
import shutil
import zipfile
from contextlib import suppress

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spantag_pipelines.output import moves
from spantag_pipelines.reading import ReadOptions


def copy_elsewhere(tmp_path):
    """As another mount would show it: other names, and other times."""
    shutil.copytree(tmp_path / "in", tmp_path / "mount", copy_function=shutil.copyfile)
    return {"inputs": (str(tmp_path / "mount"),)}


@pytest.mark.parametrize("prune", [False, True])
def test_a_remounted_input_of_every_format(prune, run_inline, write_input, read_column, snapshot, tmp_path):
    write_input("long.txt", 300)
    write_input("deep/b.jsonl")
    (tmp_path / "in/c.csv").write_text('id,text,score\n1,"你好\n世界",2.5\n,再见,\n')
    (tmp_path / "in/d.txt.gz").write_bytes(gzip.compress("压缩的文件\n".encode()))
    (tmp_path / "in/empty.txt").touch()
    (tmp_path / "in/useless.jsonl").write_text("{broken\n")
    when = pa.array([1], pa.timestamp("s"))
    pq.write_table(pa.table({"text": ["表格"], "when": when, "more": [[1, 2]]}), tmp_path / "in/e.parquet")
    first = run_inline(shard_bytes=4000)
    ids = read_column("id")
    job = copy_elsewhere(tmp_path)
    summary = run_inline(**job, prune=prune)
    assert (summary.tagged.documents, summary.counts, len(summary.changes.moved)) == (0, first.counts, 7)
    assert not summary.changes.missing
    assert read_column("id") == ids
    before = snapshot(tmp_path / "out")
    assert run_inline(**job).is_uneventful
    assert snapshot(tmp_path / "out") == before


def test_renamed_touched_and_uploaded_files(run_inline, write_input, read_column, snapshot, tmp_path):
    a, b = write_input("a.txt"), write_input("b.txt")
    run_inline()
    parts = snapshot(tmp_path / "out", "*.parquet")
    (tmp_path / "in/a.txt").rename(tmp_path / "in/z.txt")
    os.utime(tmp_path / "in/b.txt", (0, 0))
    summary = run_inline()
    assert summary.changes.moved == {str(tmp_path / "in/a.txt"): str(tmp_path / "in/z.txt")}
    assert (summary.run, summary.is_uneventful, read_column()) == (1, True, b + a)
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(f"{tmp_path}/in/", url, recursive=True)
    assert len(run_inline(inputs=(url,)).changes.moved) == 2
    assert snapshot(tmp_path / "out", "*.parquet") == parts


def test_a_moved_file_can_change_and_its_part_can_be_remade(run_inline, write_input, read_column, tmp_path):
    a, b = write_input("a.txt"), write_input("b.txt")
    run_inline()
    ids = read_column("id")
    (tmp_path / "in/b.txt").rename(tmp_path / "in/c.txt")
    run_inline()
    next((tmp_path / "out").glob("*.parquet")).unlink()
    run_inline()
    assert (read_column(), read_column("id")) == (a + b, ids)
    c = write_input("c.txt", 5)
    assert run_inline().changes.replaced == [str(tmp_path / "in/c.txt")]
    assert read_column() == a + c


def test_rotated_logs_keep_their_ids_apart(run_inline, write_input, read_column, tmp_path):
    texts = []
    for day in range(3):
        for age in reversed(range(day)):
            (tmp_path / f"in/log{age}.txt").rename(tmp_path / f"in/log{age + 1}.txt")
        texts = write_input("log0.txt", word=f"天气{day}") + texts
        assert run_inline().tagged.documents == 3
    assert read_column() == texts
    assert read_column("source_file") == [
        str(tmp_path / f"in/log{age}.txt") for age in range(3) for _ in range(3)
    ]
    assert len(set(read_column("id"))) == 9


def test_a_file_that_grew_or_was_packed_on_its_way_is_not_doubled(
    run_inline, write_input, read_column, tmp_path
):
    write_input("today.txt")
    run_inline()
    texts = write_input("today.txt", 20)
    (tmp_path / "in/monday.txt.gz").write_bytes(gzip.compress((tmp_path / "in/today.txt").read_bytes()))
    (tmp_path / "in/today.txt").unlink()
    assert run_inline().changes.replaced == [str(tmp_path / "in/monday.txt.gz")]
    assert read_column() == texts


@pytest.mark.parametrize("line", [0, 200])
def test_an_edit_of_the_same_size_during_a_move(line, run_inline, write_input, read_column, tmp_path):
    a, b = write_input("a.txt"), write_input("b.txt", 400)
    run_inline()
    job = copy_elsewhere(tmp_path)
    b[line] = b[line].replace("天气", "心情")
    (tmp_path / "mount/b.txt").write_text("".join(f"{text}\n" for text in b))
    summary = run_inline(**job)
    assert (summary.tagged.documents, summary.changes.missing) == (400, [str(tmp_path / "in/b.txt")])
    assert run_inline(**job, prune=True).tagged.documents == 0
    assert read_column() == a + b


def test_a_shorter_namesake_costs_a_missing_file_no_rows(run_inline, write_input, read_column, tmp_path):
    monday = write_input("monday/data.txt", 100)
    run_inline()
    shutil.rmtree(tmp_path / "in/monday")
    friday = write_input("friday/data.txt", 60)
    assert run_inline().changes.missing == [str(tmp_path / "in/monday/data.txt")]
    assert read_column() == monday + friday


def test_another_days_folder_is_no_move_however_alike(run_inline, write_input, read_column, tmp_path):
    """The same names, sizes, times and first lines, beside a file that really is the same."""
    texts = []
    for day, word in (("monday", "天气"), ("friday", "心情")):
        write_input(f"{day}/README.txt", 1)
        lines = ["版权所有"] * 10 + [f"第{index}句的{word}" for index in range(30)]
        (tmp_path / f"in/{day}/news.txt").write_text("\n".join(lines))
        os.utime(tmp_path / f"in/{day}/news.txt", (0, 0))
        texts += lines
        run_inline(inputs=(str(tmp_path / "in" / day),))
    assert [text for text in read_column() if "README" not in text] == texts


def test_another_id_or_field_is_another_file(run_inline, read_column, tmp_path):
    (tmp_path / "in").mkdir()
    for index, record in enumerate([{"id": "1", "n": 1}, {"id": "2", "n": 1}, {"id": "2", "n": 2}]):
        (tmp_path / f"in/{index}.jsonl").write_text(json.dumps(record | {"text": "好"}))
        run_inline(inputs=(str(tmp_path / f"in/{index}.jsonl"),))
    assert read_column("id") == ["1", "2", "2"]


def test_a_large_file_is_known_by_its_stamp_alone(run_inline, write_input, tmp_path, monkeypatch):
    write_input("a.txt")
    run_inline()
    monkeypatch.setattr(moves, "_TRUSTED_BYTES", 100)
    monkeypatch.setattr(moves, "read_shard", None)
    (tmp_path / "in").rename(tmp_path / "mount")
    assert len(run_inline(inputs=(str(tmp_path / "mount"),)).changes.moved) == 1


def test_records_of_several_texts_in_an_archive(run_inline, read_column, tmp_path):
    (tmp_path / "in").mkdir()
    job = {"reading": ReadOptions(text_field="title", more_text_fields=("body",))}
    for day in ("天气", "心情"):
        with suppress(FileNotFoundError):
            (tmp_path / "in/new.zip").rename(tmp_path / "in/old.zip")
        with zipfile.ZipFile(tmp_path / "in/new.zip", "w") as archive:
            archive.writestr("a.jsonl", json.dumps({"title": day, "body": "很好"}))
        assert run_inline(**job).tagged.documents == 2
    assert read_column() == ["心情", "很好", "天气", "很好"]
    assert read_column("id")[2:] == [f"{tmp_path}/in/old.zip/a.jsonl:0#{name}" for name in ("title", "body")]
