import json
import os
import pickle
import zipfile

import fsspec
import pytest

from spantag_core import SpantagError
from spantag_pipelines.reading import InputFile, ReadOptions, Shard, find_files, plan_shards, read_shard


@pytest.fixture(params=["disk", "memory"])
def root(request, tmp_path):
    root = str(tmp_path) if request.param == "disk" else f"memory://{tmp_path.name}"
    names = ["b.txt", "a.jsonl", "sub/c.txt", "sub/_SUCCESS", ".git/d.txt", "_tmp/e.txt", "out/part-0.txt"]
    for name in names:
        with fsspec.open(f"{root}/{name}", "wb") as file:
            file.write(b"x\n")
    return root


def names(files, root):
    return [file.name.removeprefix(f"{root}/") for file in files]


@pytest.mark.parametrize(
    ("inputs", "expected"),
    [
        ([""], ["a.jsonl", "b.txt", "sub/c.txt"]),
        (["/"], ["a.jsonl", "b.txt", "sub/c.txt"]),
        (["/*"], ["a.jsonl", "b.txt", "sub/c.txt"]),
        (["/**/*.txt"], ["b.txt", "sub/c.txt"]),
        (["/sub", "/b.txt", ""], ["sub/c.txt", "b.txt", "a.jsonl"]),
        (["/_tmp"], ["_tmp/e.txt"]),
        (["/sub/_S*"], ["sub/_SUCCESS"]),
    ],
)
def test_files_come_once_in_input_order_and_never_from_the_output(root, inputs, expected):
    assert names(find_files([root + path for path in inputs], f"{root}/out"), root) == expected


@pytest.mark.parametrize("path", ["/missing.txt", "/*.csv"])
def test_missing_input(root, path):
    with pytest.raises(SpantagError, match="no such file or folder"):
        find_files([f"{root}/b.txt", root + path])


def test_input_inside_the_output(root):
    with pytest.raises(SpantagError, match="output folder"):
        find_files([f"{root}/b.txt"], root)


def test_empty_folder_and_pipe(tmp_path):
    with pytest.raises(SpantagError, match="holds no input files"):
        find_files([tmp_path])
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(SpantagError, match="pipe or device"):
        find_files([tmp_path / "pipe"])


def test_links_are_followed_but_not_in_circles_or_into_the_output(save, tmp_path):
    save("in/a.txt", "x")
    save("elsewhere/b.txt", "x")
    save("out/part.txt", "x")
    for name, target in [("loop", "in"), ("more", "elsewhere"), ("old", "out"), ("p.txt", "out/part.txt")]:
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    assert names(find_files([tmp_path / "in"], tmp_path / "out"), tmp_path) == ["in/a.txt", "in/more/b.txt"]


@pytest.mark.parametrize("name", ["新闻 [2024] (copy)/a*.txt", os.fsdecode("新闻.txt".encode("gbk"))])
def test_unusual_file_names(read, save, name):
    assert read(save(name, "你好\n"))["text"] == ["你好"]


def test_files_inside_a_zip_archive(read, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("news/a.txt", "甲\n")
        archive.writestr("news/b.txt", "乙\n")
    assert read(f"zip://**/*.txt::{tmp_path}/all.zip")["text"] == ["甲", "乙"]


def test_many_small_remote_files_keep_their_order(read, tmp_path):
    store = fsspec.filesystem("memory")
    for number in range(50):
        store.pipe(f"/{tmp_path.name}/{number:02}.txt", f"第{number}\n".encode())
    assert read(f"memory://{tmp_path.name}")["text"] == [f"第{number}" for number in range(50)]


def test_stamp_changes_with_the_file_even_at_the_same_size(save):
    path = save("a.txt", "甲")
    (before,) = find_files([path])
    assert find_files([path]) == [before]
    os.utime(save("a.txt", "乙"), ns=(1, 1))
    assert find_files([path])[0].stamp != before.stamp


def test_file_that_changes_after_planning(read, save):
    result = read(save("a.txt", "甲\n"))
    save("a.txt", "甲\n乙\n")
    with pytest.raises(SpantagError, match=r"a\.txt: changed"):
        list(read_shard(result.shards[0], ReadOptions(), result.layout))


def test_shards_travel_without_credentials():
    file = InputFile("ftp://me:secret@host/a.txt", "ftp://host/a.txt", 10, "10-1")
    (shard,) = plan_shards([file], ReadOptions())
    stored = json.dumps(shard.to_json())
    assert "secret" not in stored + repr(shard)
    assert (
        Shard.from_json(json.loads(stored), {file.name: file}) == shard == pickle.loads(pickle.dumps(shard))
    )


def test_shards_are_even_and_a_split_file_shares_none(save, tmp_path):
    for number in range(200):
        save(f"{number:03}.txt", "字\n" * 250)
    large = save("100-large.txt", "字\n" * 50_000)
    shards = plan_shards(find_files([tmp_path]), ReadOptions(), shard_bytes=13_000)
    assert all(12_000 <= shard.weight <= 14_000 for shard in shards)
    assert {len(shard.pieces) for shard in shards if str(large) in [f.name for f in shard.files]} == {1}
    assert len({shard.key for shard in shards}) == len(shards)


@pytest.mark.parametrize(
    "options",
    [
        {"format": "docx"},
        {"encoding": "klingon"},
        {"encoding": "hex"},
        {"delimiter": '"'},
        {"text_field": "0"},
    ],
)
def test_bad_options(options):
    with pytest.raises(SpantagError):
        ReadOptions(**options)


def test_another_output_is_read_only_when_asked_for(root):
    part = "done/part-000000-0123456789ab.parquet"
    for name in (part, "sub/raw.parquet"):
        with fsspec.open(f"{root}/{name}", "wb") as file:
            file.write(b"x")
    for path in ("", "/*", "/**/*", "/*/*.parquet"):
        assert part not in names(find_files([root + path]), root)
    for path in ("/done", "/done/", "/done/*", "/done/*.parquet", f"/{part}"):
        assert names(find_files([root + path]), root) == [part]
    assert names(find_files([f"{root}/done/*.parquet", f"{root}/b.txt"]), root) == [part, "b.txt"]
    with pytest.raises(SpantagError, match="done: is a spantag output among other input"):
        find_files([f"{root}/done", f"{root}/b.txt"])  # as a shell expands `*`


def test_a_large_files_last_shards_are_smaller(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.write("今天天气很好。\n".encode() * 10_000)
        file.truncate(200 << 20)
    shards = plan_shards(find_files([tmp_path]), ReadOptions(), workers=2)
    pieces, whole = [shard.pieces[0] for shard in shards], shards[0].weight
    assert [round(whole / shard.weight) for shard in shards[-7:]] == [1, 2, 2, 4, 4, 4, 4]
    assert [piece.start for piece in pieces] == [0, *(piece.end for piece in pieces[:-1])]
    assert pieces[-1].end is None
