"""Files as they are published, through `spantag run`."""

import gzip
import json
import tarfile
import zipfile

import pytest

FIRST, SECOND = "今天的天气很好。", "我们一起去公园散步。"
ENGLISH = "plain" * 400
PAGE = f"{FIRST}\n{SECOND}"
UNIT = '<tu><tuv xml:lang="en"><seg>a</seg></tuv><tuv xml:lang="zh"><seg>{}</seg></tuv></tu>'


@pytest.mark.parametrize(
    ("name", "content", "fields", "texts"),
    [
        ("a.jsonl", json.dumps({"title": FIRST, "p": [{"s": SECOND}]}), ["title", "p.s"], [FIRST, SECOND]),
        (
            "a.wet",
            f"WARC/1.0\nWARC-Type: conversion\nContent-Length: {len(PAGE.encode())}\n\n{PAGE}",
            [],
            [PAGE],
        ),
        ("a.tmx", f"<tmx>{UNIT.format(FIRST)}{UNIT.format(SECOND)}</tmx>", [], [FIRST, SECOND]),
        ("wiki_00", f'<doc id="1">\n{PAGE}\n</doc>\n', ["doc"], [PAGE]),
    ],
    ids=["nested", "wet", "tmx", "markup"],
)
def test_tagged_once_and_known_again_after_a_move(
    spantag_inline, read_column, save, tmp_path, name, content, fields, texts
):
    save(f"in/{name}", gzip.compress(content.encode()))
    options = ["-o", "out", *(f"--text-field={field}" for field in fields)]
    assert spantag_inline("run", "in", *options).exit_code == 0
    ids = read_column("id")
    (tmp_path / "in").rename(tmp_path / "moved")
    assert "up to date" in spantag_inline("run", "moved", *options).output
    assert (read_column(), read_column("id")) == (texts, ids) and len(set(ids)) == len(ids)


@pytest.mark.parametrize("name", ["a.zip", "a.tar.gz"])
def test_an_archive_grows_like_a_folder(run_inline, read_column, save, tmp_path, name):
    def pack(*paths):
        is_zip = name == "a.zip"
        with zipfile.ZipFile(archive, "w") if is_zip else tarfile.open(archive, "w:gz") as packer:
            for path in paths:
                (packer.write if is_zip else packer.add)(path, path.name)

    archive, first, second = save(f"in/{name}", ""), save("1.txt", FIRST), save("2.txt", SECOND)
    pack(first)
    run_inline()
    pack(second, first)
    assert run_inline().tagged.documents == 1
    assert sorted(read_column()) == sorted([FIRST, SECOND])


def test_an_earlier_output_below_the_input_is_not_read(run_inline, read_column, write_input, tmp_path):
    texts = write_input("a.txt")
    for name in ("out", "out2"):
        run_inline(output=str(tmp_path / "in" / name))
    assert read_column(output=tmp_path / "in" / "out2") == texts


def test_a_file_in_another_encoding_fails_the_run_until_it_is_named(spantag_inline, read_column, save):
    save("in/1.txt", f"{FIRST}\n" * 200)
    save("in/2.txt", f"{ENGLISH}\n".encode() * 600 + f"{SECOND}\n".encode("gbk") * 3)
    failed = spantag_inline("run", "in", "-o", "out", "--quiet")
    assert failed.exit_code == 1 and "2.txt" in failed.output and "--encoding" in failed.output
    assert spantag_inline("run", "in", "-o", "out", "--encoding", "gbk").exit_code == 0
    assert read_column() == [FIRST] * 200 + [ENGLISH] * 600 + [SECOND] * 3


def test_the_collected_cases(spantag_inline, read_column, data_dir, tmp_path):
    listing = data_dir.parent / "cases" / "files.jsonl"
    if not listing.exists():
        pytest.skip("needs the cases beside the corpora")
    for number, case in enumerate(map(json.loads, listing.read_text("utf-8").splitlines())):
        path, output = listing.with_suffix("") / case["file"], tmp_path / str(number)
        result = spantag_inline("run", path, "-o", output, *case["options"])
        if case["sentences"] is None or (case.get("may_refuse") and result.exit_code):
            assert result.exit_code == 1 and case["file"] in result.output, case
            continue
        assert result.exit_code == 0, result.output
        text = "\n".join(read_column(output=output))
        assert all(sentence in text for sentence in case["sentences"]), case
        assert not any(mark in text for mark in ("<", "{", '"', "\t", "WARC")), case
