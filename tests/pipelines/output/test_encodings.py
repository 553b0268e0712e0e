"""A folder records its guesses, and `--encoding` puts a file right without --overwrite."""

import json

TEXT = "我们今天去图书馆看书，明天还要去公园散步。"
RUN = ("run", "in", "-o", "out")


def test_a_guess_is_in_the_summary_and_stays_in_the_manifest(spantag_inline, write_input, tmp_path):
    write_input("a.txt")
    (tmp_path / "in/b.txt").write_bytes(f"{TEXT}\n".encode("gbk") * 5)
    said = spantag_inline(*RUN).output
    assert f"Read as gb18030, by a guess that --encoding overrides (1 file):\n  {tmp_path}/in/b.txt" in said
    assert "Read as" not in spantag_inline(*RUN, "--retag", "--subwords").output
    inputs = json.loads((tmp_path / "out/_manifest.json").read_text())["inputs"]
    assert [file.get("encoding") for file in inputs] == [None, "gb18030"]


def test_encoding_reads_a_failed_file_again_and_no_other(spantag_inline, write_input, read_column, tmp_path):
    texts = write_input("a.txt")
    lines = ["a line of plain English, and nothing else"] * 26_000 + [TEXT] * 20
    (tmp_path / "in/b.txt").write_bytes("\n".join(lines).encode("gbk"))
    failed = spantag_inline(*RUN)
    assert failed.exit_code == 1
    assert "--encoding" in failed.output
    assert "Tagged 26,020 documents" in spantag_inline(*RUN, "--encoding", "gbk").output
    assert "up to date" in spantag_inline(*RUN).output
    assert read_column() == texts + lines


def test_encoding_corrects_an_earlier_one(spantag_inline, read_column, tmp_path):
    (tmp_path / "in").write_bytes("café crème\n".encode("latin-1"))
    spantag_inline(*RUN, "--encoding", "cp1251")
    spantag_inline(*RUN, "--encoding", "latin-1")
    assert read_column() == ["café crème"]
