import bz2
import gzip
import io
import lzma
import random
import zipfile

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spantag_core import SpantagError
from spantag_pipelines.reading import DAMAGED_FILE, blocks

SIMPLIFIED = ["今天的天气很好，我们一起去公园散步。", "", "  他说：“明天见。” ", "价格是 3.5 元"]
TRADITIONAL = [
    "今天的天氣很好，我們一起去公園散步。",
    "",
    "許先生的功課已經寫完了。",
    "約翰‧史密斯住在臺北。",
]
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pa.compress(data, "zstd", asbytes=True),
}


def many_lines(count):
    generator = random.Random(0)
    return [f"第{number}行：{generator.getrandbits(64):x}的天气很好。" for number in range(count)]


@settings(max_examples=400)
@given(st.data(), st.text("a\n", max_size=40).map(str.encode), st.integers(1, 9), st.booleans())
def test_any_ranges_over_any_chunks_give_each_line_once(data, content, chunk, seeks):
    cuts = sorted({0, *data.draw(st.lists(st.integers(0, 45), max_size=5))})
    found = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "MAX_RECORD_BYTES", 9)
        for start, end in zip(cuts, [*cuts[1:], None], strict=True):
            entry = max(0, start - 1) if seeks else 0
            chunks = (content[at : at + chunk] for at in range(entry, len(content), chunk))
            for block in blocks.line_blocks(chunks, entry, start, end):
                position, number = block.position, block.lines_before + content[:entry].count(b"\n")
                for line in [None] if block.fault else block.data.split(b"\n")[:-1]:
                    found.append((position, number, line))
                    position, number = position + len(line or b"") + 1, number + 1
    expected, position = [], 0
    for number, line in enumerate(io.BytesIO(content)):
        expected.append((position, number, None if len(line.rstrip()) > 9 else line.rstrip()))
        position += len(line)
    assert found == expected


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("encoding", "lines"),
    [
        *((name, SIMPLIFIED) for name in ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gbk"]),
        ("gb18030", [*SIMPLIFIED, "𠮷野家的牛肉饭很好吃。"]),
        ("cp950", TRADITIONAL),
        ("big5hkscs", [*TRADITIONAL[:3], "他住在深水埗的屋邨。"]),
    ],
)
def test_encodings_and_line_ends_need_no_flag(read, save, encoding, lines, line_end):
    assert read(save("a.txt", line_end.join(lines).encode(encoding)))["text"] == lines


@pytest.mark.parametrize("corpus", ["as", "cityu", "msr", "pku"])
def test_sighan_inputs_agree_with_their_utf8_twins(read, data_dir, corpus):
    folder = data_dir / "gold" / "as_distributed"
    twin = (folder / f"{corpus}_test.utf8").read_text("utf-8-sig").removesuffix("\n").split("\n")
    for name in (f"{corpus}_test.txt", f"{corpus}_test.utf8"):
        result = read(folder / name, shard_bytes=50_000)
        assert (result["text"], result.reasons) == (twin, [])


def test_only_a_line_feed_ends_a_line(read, save):
    lines = ["甲\u2028乙\x85丙\x0c丁\x00", "戊\r己"]
    assert read(save("a.txt", "\n".join(lines) + "\n"))["text"] == lines


def test_positions_are_byte_offsets_and_make_the_ids(read, save):
    path = save("a.txt", "\ufeff甲\r\n\n乙")
    result = read(path)
    assert result["source_position"] == [0, 8, 9]
    assert result["id"] == [f"{path}:0", f"{path}:8", f"{path}:9"]


@pytest.mark.parametrize(
    ("encoding", "damage", "shown"),
    [
        ("utf-8", b"\xe4\xb8", "\\xe4\\xb8"),
        ("gb18030", b"\xff", "\\xff"),
        ("utf-16-le", b"\x00\xdc", "\\x00\\xdc"),
    ],
)
def test_invalid_bytes_cost_only_their_line(read, save, encoding, damage, shown):
    lines = many_lines(4000)
    before, after = ("\n".join(part) for part in (lines[:3000], lines[3000:]))
    path = save("a.txt", f"{before}\n坏".encode(encoding) + damage + f"\n{after}".encode(encoding))
    result = read(path, shard_bytes=20_000)
    assert result["text"] == lines
    (record,) = result.rejected.to_pylist()
    assert (record["source_file"], record["line"], record["content"]) == (str(path), 3001, f"坏{shown}")
    assert record["source_position"] == len(before.encode()) + 1
    assert encoding in record["cause"]


def test_encoding_can_be_overruled(read, save):
    assert read(save("a.txt", "你好".encode("gbk")), encoding="GBK")["text"] == ["你好"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_archives_are_known_by_content_and_split(read, save, suffix):
    lines = many_lines(3000)
    halves = (("\n".join(half) + "\n").encode("gbk") for half in (lines[:1000], lines[1000:]))
    packed = b"".join(map(COMPRESSORS[suffix], halves))
    for name in (f"a.txt.{suffix}", "misnamed.txt"):
        result = read(save(name, packed), shard_bytes=10_000)
        assert (result["text"], result.reasons) == (lines, [])
        assert len(result.shards) >= 3


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("shard_bytes", [None, 30_000])
def test_truncated_archive_keeps_its_whole_lines_and_says_so_once(read, save, suffix, shard_bytes):
    lines = many_lines(6000)
    first, second = (
        COMPRESSORS[suffix]("\n".join([*half, ""]).encode()) for half in (lines[:3000], lines[3000:])
    )
    result = read(save(f"a.txt.{suffix}", first + second[:-2000]), shard_bytes=shard_bytes)
    assert 3000 <= len(result.rows) < 6000
    assert result["text"] == lines[: len(result.rows)]
    (record,) = result.rejected.to_pylist()
    assert (record["reason"], record["line"]) == (DAMAGED_FILE, len(result.rows) + 1)
    assert "truncated" in record["cause"]


@pytest.mark.parametrize("suffix", COMPRESSORS)
@pytest.mark.parametrize("format", ["txt", "csv", "jsonl"])
def test_archive_damaged_from_its_start(read, save, suffix, format):
    packed = COMPRESSORS[suffix]("\n".join(many_lines(100)).encode())
    result = read(save("good.txt", "好"), save(f"a.{format}.{suffix}", packed[:12] + bytes(20)))
    assert (result["text"], result.reasons) == (["好"], [DAMAGED_FILE])


@pytest.mark.parametrize("name", ["a.txt.bz2", "a.parquet"])
def test_a_failing_store_is_not_taken_for_damage(read, tmp_path, monkeypatch, name):
    url, lines = f"memory://{tmp_path.name}/{name}", many_lines(150_000)
    with fsspec.open(url, "wb") as file:
        if name == "a.parquet":
            pq.write_table(pa.table({"text": lines}), file)
        else:
            file.write(bz2.compress("\n".join(lines).encode()))

    def fail_past_the_head(self, size=-1):
        if self.tell() > 100_000:
            raise OSError("connection reset")
        return io.BytesIO.read(self, size)

    monkeypatch.setattr("fsspec.implementations.memory.MemoryFile.read", fail_past_the_head)
    with pytest.raises(OSError, match="connection reset"):
        read(url)


def test_line_past_the_limit_is_rejected_with_an_excerpt(read, save, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_RECORD_BYTES", 1 << 20)
    result = read(save("a.txt", "甲\n" + "x" * (3 << 20) + "\n乙\n"), shard_bytes=500_000)
    assert (result["text"], result.reasons) == (["甲", "乙"], ["too_large"])
    assert result.rejected.select(["line", "content"]).to_pylist() == [{"line": 2, "content": "x" * 1000}]


def test_a_50_mb_document_passes(read, save):
    text = "长" * (50_000_000 // 3)
    result = read(save("a.jsonl", '{"text": "' + text + '"}\n{"text": "短"}\n'))
    assert result["text"] == [text, "短"]


def test_whole_files_as_documents(read, save, tmp_path):
    texts = ["第一段\n\n第二段\n", "", "甲\r\n乙", "\n".join(many_lines(3000))]
    for number, text in enumerate(texts):
        save(f"{number}.md", text.encode("utf-8-sig"))
    assert read(tmp_path, format="document", shard_bytes=10_000)["text"] == texts


def test_files_without_a_known_suffix(read, save, tmp_path):
    save("1.zh", "{甲}\n")
    save("2_wiki_00", '{"text": "乙"}\n')
    with zipfile.ZipFile(tmp_path / "3.xlsx", "w") as archive:
        archive.writestr("sheet.xml", "<sheet/>")
    save("4.txt", "")
    result = read(tmp_path)
    assert (result["text"], result.reasons) == (["{甲}", "乙"], ["not_text"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "", "no records in"),
        ("a.csv", "id,text\n", "no records in"),
        ("a.jsonl", '{"body": "甲"}\n', "a.jsonl, line 1: no field 'text' .found: 'body'"),
        ("a.csv", "id;body\n1;甲\n", "a.csv, line 1: no field 'text' .found: 'id', 'body'"),
        ("a.parquet", "甲", "not readable as Parquet"),
    ],
)
def test_input_with_nothing_usable(read, save, name, content, message):
    with pytest.raises(SpantagError, match=message):
        read(save(name, content))


@pytest.mark.parametrize(
    "content",
    [
        b"plain line\n" * 100_000 + "\n".join(many_lines(50)).encode("gbk"),
        "\n".join(many_lines(50)).encode("gbk") + b"\xff\n",
        "Les élèves préfèrent la crème brûlée.\n".encode("latin-1") * 5,
    ],
    ids=["gbk-after-a-megabyte-of-ascii", "gbk-with-a-bad-byte", "latin-1"],
)
def test_a_file_whose_lines_are_mostly_invalid_is_damaged(read, save, tmp_path, content):
    save("good.txt", "\n".join(many_lines(3000)))
    path = save("bad.txt", content)
    (damage,) = [r for r in read(tmp_path).rejected.to_pylist() if r["reason"] == DAMAGED_FILE]
    assert damage["source_file"] == str(path) and "--encoding" in damage["cause"]


@pytest.mark.parametrize("shard_bytes", [None, 30_000])
@pytest.mark.parametrize("encoding", ["gbk", "utf-8"])
def test_an_encoding_is_told_by_what_follows_a_long_ascii_start(read, save, encoding, shard_bytes):
    path = save("a.txt", b"plain line\n" * 7000 + "\n".join(many_lines(50)).encode(encoding))
    result = read(path, shard_bytes=shard_bytes)
    assert (result["text"], result.reasons) == (["plain line"] * 7000 + many_lines(50), [])


def test_a_named_encoding_repairs_one_file_and_spares_the_others(read, save, tmp_path):
    save("1.txt", b"plain line\n" * 7000 + "\n".join(many_lines(50)).encode("gbk"))
    save("2.txt", "\n".join(many_lines(50)))
    result = read(tmp_path, encoding="gbk")
    assert (result["text"][7000:], result.reasons, result.encodings) == (many_lines(50) * 2, [], {})


def test_guesses_are_reported(read, save, tmp_path):
    save("1.txt", SIMPLIFIED[0])
    gbk, sjis = save("2.txt", SIMPLIFIED[0].encode("gbk")), save("3.txt", "いい天気ですね。".encode("sjis"))
    result = read(tmp_path)
    assert result["text"] == [SIMPLIFIED[0], SIMPLIFIED[0], "いい天気ですね。"]
    assert result.encodings == {str(gbk): "gb18030", str(sjis): "cp932"}


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ('{"text": "甲"}\n{"text": "乙"}\n', {}),
        ('[\n "甲",\n "乙"\n]', {}),
        ("id,text\n1,甲\n2,乙\n", {}),
        ("id\t评论\r\n1\t甲\r\n2\t乙\r\n".encode("utf-16"), {"text_field": "评论"}),
        ("评论\n甲\n乙\n", {"text_field": "评论"}),
        ("<d><s>甲</s><s>乙</s></d>", {"text_field": "s"}),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.dat"])
def test_records_under_the_name_of_plain_text(read, save, name, content, options):
    result = read(save(name, content), **options)
    assert (result["text"], result.reasons) == (["甲", "乙"], [])


@pytest.mark.parametrize(
    "first",
    [
        "<红楼梦>是一部小说",
        '{"a": 1} 是一个对象',
        '["甲", "乙"] 是列表',
        "text",
        "a plain, text, he said",
        "[1] 注",
    ],
)
def test_prose_that_begins_like_records(read, save, first):
    assert read(save("a.txt", f"{first}\n第二行\n"))["text"] == [first, "第二行"]


def test_plain_text_beside_records_with_a_named_field(read, save, tmp_path):
    save("1.txt", "甲\n")
    save("2.jsonl", '{"body": "乙"}\n')
    assert read(tmp_path, text_field="body")["text"] == ["甲", "乙"]


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.txt", {"text_field": "body"}, "--text-field body: .*a.txt is plain text"),
        ("a.txt", {"id_field": "nosuch"}, "--id-field nosuch"),
        ("a.jsonl", {"id_field": "nosuch"}, "--id-field nosuch: .*'key'"),
        ("a.csv", {"id_field": "nosuch"}, "--id-field nosuch: .*'key'"),
        ("a.jsonl", {"more_text_fields": ["titel"]}, "--text-field titel: .*'key'"),
    ],
)
def test_a_field_that_no_record_has(read, save, name, options, message):
    content = {"a.txt": "甲\n", "a.jsonl": '{"key": 1, "text": "甲"}', "a.csv": "key,text\n1,甲"}[name]
    with pytest.raises(SpantagError, match=message):
        read(save(name, content), **options)
