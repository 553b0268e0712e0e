import json
import select
import subprocess
import sys

import pytest
from click.testing import CliRunner

from spantag_core import Tagger
from spantag_jobs.cli import main

TEXTS = ["我们喜欢音乐。", "", "臺灣大學的 iPhone & 中华人民共和国"]


def spantag(*arguments, input=None):
    return CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)


def test_arguments_and_standard_input_give_a_line_each():
    rows = Tagger.load().tag(TEXTS).to_pylist()
    expected = "".join(" ".join(map("{}/{}".format, row["words"], row["upos"])) + "\n" for row in rows)
    assert spantag("tag", *TEXTS).stdout == expected
    assert spantag("tag", "\n".join(TEXTS)).stdout == expected
    assert spantag("tag", input="\r\n".join(TEXTS).encode("gb18030")).stdout == expected


def test_json_lines_are_the_taggers_rows():
    rows = Tagger.load().tag(TEXTS, confidence=True, subwords=True).to_pylist()
    lines = spantag("tag", "-f", "jsonl", "--confidence", "--subwords", *TEXTS).stdout.splitlines()
    assert list(map(json.loads, lines)) == [
        {"text": text, **row, "confidence": pytest.approx(row["confidence"], abs=1e-4)}
        for text, row in zip(TEXTS, rows, strict=True)
    ]


def test_a_dictionary(tmp_path):
    (tmp_path / "words.txt").write_text("星河 OS\tPROPN\n", encoding="utf-8")
    assert spantag("tag", "--dictionary", tmp_path / "words.txt", "星河 OS").stdout == "星河_OS/PROPN\n"


def test_queries_get_the_terms_of_the_export(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    spantag("run", tmp_path / "a.txt", "-o", tmp_path / "out", "--subwords", "--workers", 1)
    seen = set()
    for options in [
        "",
        "--subwords --no-pairs --no-fold",
        "--no-characters --drop-tags PRON,PART",
        "--keep-tags NN",
    ]:
        options = ["--format", "pyserini", *options.split()]
        documents = spantag("export", tmp_path / "out", *options).stdout.splitlines()
        queries = spantag("tag", *options, *TEXTS).stdout
        assert queries.splitlines() == [json.loads(line)["contents"] for line in documents]
        seen.add(queries)
    assert len(seen) == 4
    assert (
        spantag("export", tmp_path / "out", "-f", "moses").stdout
        == spantag("tag", "-f", "moses", *TEXTS).stdout
    )


def test_a_damaged_line_keeps_its_place_and_fails_the_command():
    result = spantag("tag", "-f", "text", input="我们喜欢\n".encode() + b"\xff\n" + "音乐\n".encode())
    assert (result.exit_code, result.stdout) == (1, "我们 喜欢\n\n音乐\n")
    assert "standard input, line 2" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--no-fold", "--no-fold needs --format search"),
        ("--confidence", "--confidence needs --format jsonl"),
        ("-f search --drop-tags noun", "unknown tag 'noun'"),
        ("--encoding klingon", "unknown encoding"),
    ],
)
def test_mistakes_are_named(options, message):
    result = spantag("tag", *options.split(), "你好")
    assert result.exit_code and message in result.stderr


def test_a_pipe_is_answered_line_by_line_without_beam_or_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "spantag_jobs.tag", "-f", "text"]
    with (
        (tmp_path / "imports").open("w") as imports,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=imports, bufsize=0
        ) as process,
    ):
        for question, answer in [("hello\n", "hello\n"), ("\n", "\n"), ("我们喜欢\n", "我们 喜欢\n")]:
            process.stdin.write(question.encode())
            assert select.select([process.stdout], [], [], 120)[0], "no answer while the pipe is open"
            assert process.stdout.readline().decode() == answer
    imported = {line.rpartition("|")[2].strip() for line in (tmp_path / "imports").read_text().splitlines()}
    assert "numba" in imported
    assert not imported & {"apache_beam", "torch", "transformers"}
