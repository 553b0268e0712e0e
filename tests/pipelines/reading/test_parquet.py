import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from spantag_pipelines.reading import DAMAGED_FILE

TEXTS = [f"第{number}篇文章" if number % 7 else None for number in range(5000)]


@pytest.fixture
def write(tmp_path):
    def write(name, columns, **options):
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return write


@pytest.mark.parametrize("row_group_size", [100, 1700, 5000])
def test_split_by_row_group_and_within_a_large_one(read, write, row_group_size):
    path = write("a.parquet", {"id": range(5000), "text": TEXTS}, row_group_size=row_group_size)
    result = read(path, shard_bytes=20_000)
    assert (result["text"], result["id"]) == (TEXTS, list(map(str, range(5000))))
    assert result["source_position"] == list(range(5000))
    assert len(result.shards) > 4 and max(shard.weight for shard in result.shards) < 30_000


@pytest.mark.parametrize(
    "kind", [pa.large_string(), pa.string_view(), pa.binary(), pa.dictionary(pa.int8(), pa.string())]
)
def test_text_columns_of_any_string_type_under_any_file_name(read, write, kind):
    assert read(write("part-0", {"Text": pa.array(["甲", None]).cast(kind)}))["text"] == ["甲", None]


def test_invalid_bytes_in_any_column(read, write):
    notes = pa.array([b"a", b"b", b"\xfe"]).view(pa.string())
    result = read(write("a.parquet", {"text": ["甲".encode(), b"\xff", b"c"], "note": notes}))
    assert (result["text"], result.rejected["source_position"].to_pylist()) == (["甲"], [1, 2])
    assert json.loads(result.rejected["content"][0].as_py()) == {"text": "\\xff", "note": "b"}


def test_files_that_cannot_be_used(read, write, save, tmp_path):
    good = write("1.parquet", {"text": TEXTS}).read_bytes()
    save("2.parquet", good[:-100])
    save("3.parquet", good[:4] + bytes(200) + good[204:])
    write("4.parquet", {"body": ["甲"]})
    write("5.parquet", {"text": [1]})
    write("6.parquet", {"text": pa.array([], pa.string())})
    result = read(tmp_path)
    assert (result["text"], result.reasons) == (TEXTS, [DAMAGED_FILE] * 4)
