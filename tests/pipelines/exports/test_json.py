import datetime
import decimal
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spantag_pipelines.exports.json_text import json_objects, json_values

TEXTS = st.none() | st.text(st.sampled_from('"\\\n\x00\u2028好') | st.characters(codec="utf-8"), max_size=6)
INNER = st.fixed_dictionaries(
    {"on": st.none() | st.booleans(), 'a"\n': st.none() | st.lists(TEXTS, max_size=2)}
)
ROW = st.fixed_dictionaries(
    {
        "text": TEXTS,
        "count": st.none() | st.integers(-(2**63), 2**63 - 1),
        "share": st.none() | st.floats(allow_nan=False, allow_infinity=False),
        "items": st.none() | st.lists(st.none() | INNER, max_size=3),
    }
)
INNER_TYPE = pa.struct({"on": pa.bool_(), 'a"\n': pa.list_(pa.dictionary(pa.int32(), pa.string()))})
SCHEMA = pa.schema(
    {"text": pa.string(), "count": pa.int64(), "share": pa.float64(), "items": pa.list_(INNER_TYPE)}
)


@given(st.lists(ROW, max_size=6), st.integers(0, 2))
def test_nested_columns_read_back_as_they_were(rows, skipped):
    batch = pa.RecordBatch.from_pylist(rows, SCHEMA)[skipped:]
    lines = json_objects(dict(zip(SCHEMA.names, batch.columns, strict=True)), "\n").to_pylist()
    assert [json.loads(line) for line in "".join(lines).splitlines()] == rows[skipped:]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1.0, float("nan"), float("-inf"), None]), ["1.0", "null", "null", "null"]),
        (pa.array([0.5, float("nan"), None], pa.float32()), ["0.5", "null", "null"]),
        (pa.array([datetime.date(2024, 1, 2), None]), ['"2024-01-02"', "null"]),
        (pa.array([datetime.datetime(2024, 1, 2, 3, 4)]), ['"2024-01-02T03:04:00"']),
        (pa.array([decimal.Decimal("1.10")]), ['"1.10"']),
        (pa.array([b"\xff"]), ['"/w=="']),
        (pa.nulls(1), ["null"]),
    ],
)
def test_values_that_json_has_no_type_for(column, expected):
    assert json_values(column).to_pylist() == expected


def test_jsonl_holds_the_rows_of_the_parquet(awkward, exported):
    rows = pq.read_table(awkward).to_pylist()
    records = [json.loads(line) for line in exported(awkward, "jsonl").splitlines()]
    assert records == [row | {"confidence": pytest.approx(row["confidence"], abs=1e-4)} for row in rows]
    chosen = exported(awkward, "jsonl", fields=("title", "words")).splitlines()[1]
    assert chosen == '{"title":"题\\t1","words":[]}'
