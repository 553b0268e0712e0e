import gzip
from itertools import islice

import fsspec
import pytest

from spantag_core import SpantagError
from spantag_core.storage import read_text, redact, stream_lines

TEXT = "今天的天氣很好。\n"


def test_compressed_file_on_a_url(tmp_path):
    url = f"memory://{tmp_path.name}/words[1].gz"
    fsspec.filesystem("memory").pipe_file(url, gzip.compress(TEXT.encode()))
    assert read_text(url) == TEXT


def test_errors_name_the_file(tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(TEXT.encode())[:-9])
    for url, message in [
        (tmp_path / "none", "none: no such file"),
        (tmp_path / "cut.gz", "cut.gz: cannot be read"),
        ("nosuch://me:secret@host/a", "^nosuch://host/a: Protocol not known"),
    ]:
        with pytest.raises(SpantagError, match=message):
            read_text(url)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s3://KEY:se/c+ret@bucket/a", "s3://bucket/a"),
        ("zip://a?.txt::ftp://me:p@ss@host/a.zip", "zip://a?.txt::ftp://host/a.zip"),
        ("https://host:80/a@b/c?sig=1&x=2", "https://host:80/a@b/c"),
        ("cannot open 'https://token@host/a?sig=1' now", "cannot open 'https://host/a' now"),
        ("/data/a:b@c?d=e", "/data/a:b@c?d=e"),
    ],
)
def test_redact(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("store", ["", "memory:/"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_past_the_limit_is_refused(tmp_path, store, pack):
    with fsspec.open(url := f"{store}{tmp_path}/words", "wb") as file:
        file.write(pack(b"a" * (9 << 20)))
    assert len(read_text(url, limit=9 << 20)) == 9 << 20
    with pytest.raises(SpantagError, match="words: holds more than the limit of 1 MiB"):
        read_text(url, limit=1 << 20)


@pytest.mark.parametrize("store", ["", "memory:/"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "gb18030", "utf-16"])
def test_lines_are_streamed_until_one_has_no_end(tmp_path, store, pack, encoding):
    with fsspec.open(url := f"{store}{tmp_path}/vectors", "wb") as file:
        file.write(pack((TEXT * 5000 + "a" * 1_000_000).encode(encoding)))
    lines = stream_lines(url)
    assert list(islice(lines, 5000)) == [TEXT] * 5000
    with pytest.raises(SpantagError, match="vectors: a line has 1,000,000 characters"):
        next(lines)
