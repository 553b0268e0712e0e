import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spantag_pipelines.reading import delimited, source

ROWS = [
    ["1", '他说："好"，然后, 走了;\t真的|', "新闻"],
    ["2", "第一行\n\n許多功課的第二行", ""],
    ["007", "", "网页"],
]
EXPECTED = [{"id": id, "text": text, "site": site, "extra_fields": None} for id, text, site in ROWS]


def written(rows, header=("id", "text", "site"), **format):
    out = io.StringIO()
    csv.writer(out, **format).writerows([header, *rows] if header else rows)
    return out.getvalue()


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
def test_tables_as_spreadsheets_save_them(read, save, delimiter, quoting, encoding):
    result = read(save("a.csv", written(ROWS, delimiter=delimiter, quoting=quoting).encode(encoding)))
    assert (result.contents, result.reasons) == (EXPECTED, [])


@pytest.mark.parametrize(
    "content",
    [
        written(ROWS, header=("ID ", " Text", "site ")),
        "sep=;\r\n" + written(ROWS, delimiter=";"),
        "\n" + written(ROWS[:1]) + "\r\n  \r\n" + written(ROWS[1:], header=None) + ",,\r\n,,",
        written([[*row, ""] for row in ROWS], header=("id", "text", "site", "")),
        written([[*row, ""] for row in ROWS]),
        written(ROWS, quoting=csv.QUOTE_ALL).replace('","', '", "'),
        written(ROWS, quoting=csv.QUOTE_ALL, lineterminator="\r"),
    ],
    ids=["names", "sep-line", "empty-rows", "empty-column", "trailing-comma", "padded", "old-mac"],
)
def test_untidy_tables(read, save, content):
    result = read(save("a.csv", content))
    assert (result.contents, result.reasons) == (EXPECTED, [])


@settings(max_examples=300)
@given(
    st.lists(
        st.lists(st.text('字 ,\t"\r\n\ufeff', max_size=6), min_size=2, max_size=2), min_size=1, max_size=6
    ),
    st.sampled_from([(",", csv.QUOTE_MINIMAL), (",", csv.QUOTE_ALL), ("\t", csv.QUOTE_ALL)]),
    st.integers(1, 30),
)
def test_whatever_the_csv_module_writes_is_read_back(read, tmp_path_factory, cells, format, chunk):
    rows = [[str(number), *row] for number, row in enumerate(cells)]
    data = written(rows, delimiter=format[0], quoting=format[1]).encode()
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_bytes(data)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            source.OpenFile, "chunks", lambda _: (data[at : at + chunk] for at in range(0, len(data), chunk))
        )
        patch.setattr(delimited, "BATCH_BYTES", chunk)
        result = read(path, shard_bytes=10)
    assert [[row["id"], row["text"], row["site"]] for row in result.contents] == rows


@settings(max_examples=300)
@given(st.text('字 ,\t"\r\n', max_size=30), st.sampled_from(",\t"))
def test_arrow_and_the_careful_parser_agree_on_any_bytes(read, tmp_path_factory, body, delimiter):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(f"text{delimiter}b\n好{delimiter}1\n{body}".encode())
    fast = read(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited.Dialect, "regular_record", property(lambda _: "never%d"))
        careful = read(path)
    assert (careful.rows, careful.rejected) == (fast.rows, fast.rejected)


@pytest.mark.parametrize("header", ["text\ten\n", ""])
def test_stray_quotes_in_a_tsv_swallow_no_lines(read, save, header):
    pairs = [
        ('"你好', '"Hello'),
        ("中间", "middle"),
        ('再见"', 'bye"'),
        ('"好"', '"Yes," he said'),
        ('"', "end"),
    ]
    path = save("a.tsv", header + "".join(f"{zh}\t{en}\n" for zh, en in pairs))
    result = read(path, text_field="text" if header else "1")
    assert list(zip(result["text"], result["en" if header else "column_2"], strict=True)) == pairs


def test_tsv_with_quoted_line_breaks(read, save):
    assert read(save("a.tsv", written(ROWS, delimiter="\t"))).contents == EXPECTED


def test_a_carriage_return_in_a_bare_cell_hides_no_quoting(read, save):
    result = read(save("a.tsv", '"he said ""hi"""\t"你好\n世界"\nx\ry\t再见\n'), text_field="2")
    assert (result["column_1"], result["text"]) == (['he said "hi"', "x\ry"], ["你好\n世界", "再见"])


def test_unclosed_quote_in_a_csv_swallows_no_lines(read, save):
    result = read(save("a.csv", 'id,text\n1,"甲\n2,乙\n3,"丙"\n4,"丁\n5,戊'))
    assert result["text"] == ['"甲', "乙", "丙", '"丁', "戊"]


def test_quote_open_past_the_limit(read, save, monkeypatch):
    monkeypatch.setattr(delimited, "MAX_RECORD_BYTES", 100_000)
    result = read(save("a.csv", 'id,text\n1,"甲\n' + "2,乙\n" * 300_000))
    assert (len(result.rows), result.reasons) == (300_000, ["too_large"])


def test_rows_that_do_not_fit_the_header(read, save):
    result = read(save("a.csv", '一月报表\nid,text,site\n1,"甲\n乙",x\n2,丙,丁,x\n3\n4,戊\n'))
    assert (result["text"], result["site"]) == (["甲\n乙", "戊"], ["x", None])
    assert [
        tuple(row.values()) for row in result.rejected.select(["line", "reason", "content"]).to_pylist()
    ] == [
        (1, "above_header", "一月报表"),
        (5, "too_many_cells", "2,丙,丁,x"),
        (6, "no_text", "3"),
    ]


def test_line_break_in_a_column_name(read, save):
    result = read(save("a.csv", 'id,"来源\n网站",text\n1,x,甲\n'))
    assert (result["text"], result["来源\n网站"], result.reasons) == (["甲"], ["x"], [])


def test_one_column_needs_no_quotes(read, save):
    assert read(save("a.csv", 'text\n甲,乙\n"丙\n丁"\n'))["text"] == ["甲,乙", "丙\n丁"]


def test_unnamed_and_repeated_columns(read, save):
    (row,) = read(save("a.csv", ",text,a,a,text\n0,甲,1,2,3\n")).contents
    assert [row[name] for name in ("column_1", "text", "a", "a_4", "text_5")] == ["0", "甲", "1", "2", "3"]


@pytest.mark.parametrize("shard_bytes", [None, 7])
@pytest.mark.parametrize(("name", "delimiter"), [("a.tsv", None), ("a.zh-en", None), ("a.txt", " ||| ")])
def test_parallel_corpus_keeps_every_line_and_cell(read, save, shard_bytes, name, delimiter):
    lines = [[" Hi \\n", "你好", "007"], [""], ["alone"], ["", "", ""], ['"a', "乙", "NULL", "more"]]
    path = save(name, "".join((delimiter or "\t").join(cells) + "\r\n" for cells in lines))
    result = read(path, text_field="2", delimiter=delimiter, shard_bytes=shard_bytes)
    assert result["text"] == ["你好", "", "", "乙"]
    assert result["column_1"] == [" Hi \\n", None, "", '"a']
    assert result["column_3"] == ["007", None, "", "NULL"]
    assert result["column_4"] == [None, None, None, "more"]
    assert result.rejected.select(["line", "content"]).to_pylist() == [{"line": 3, "content": "alone"}]


@pytest.mark.parametrize("delimiter", ",\t")
def test_headerless_csv_is_unquoted_and_may_have_an_id_column(read, save, delimiter):
    path = save("a.tsv", written(ROWS, header=None, delimiter=delimiter))
    result = read(path, text_field="2", id_field="1", format="csv", delimiter=delimiter)
    assert (result["id"], result["text"]) == tuple([row[at] for row in ROWS] for at in (0, 1))


def test_a_quote_left_open_does_not_reach_into_the_next_file(read, save, tmp_path):
    save("1.csv", 'id,text\n1,"甲')
    save("2.csv", 'id,text\n2,乙"\n')
    assert read(tmp_path)["text"] == ['"甲', '乙"']


@pytest.mark.parametrize("shard_bytes", [None, 20])
@pytest.mark.parametrize(
    ("rows", "quoting"),
    [
        ([['He said "hi"', "他说你好"], ["b", "乙"]], csv.QUOTE_MINIMAL),
        ([["two\nlines", "两\n行"], ["b", "乙"], ["c", "有\t制表符"]], csv.QUOTE_MINIMAL),
        ([["a", "甲"], ["b", "乙"]], csv.QUOTE_ALL),
    ],
)
def test_headerless_tsv_that_a_spreadsheet_quoted(read, save, rows, quoting, shard_bytes):
    path = save("a.tsv", written(rows * 3, header=None, delimiter="\t", quoting=quoting))
    result = read(path, text_field="2", shard_bytes=shard_bytes)
    assert [[row["column_1"], row["text"]] for row in result.contents] == rows * 3


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('"Yes, sir"\t"好"\nno\t不\n', ['"好"', "不"]),
        ('a\t"你好\nb\t再见"\n', ['"你好', '再见"']),
        ('"a, b"\t甲\n"c, d"\t乙\nc\t丙\n"e, f"\t"丁,戊"\n', ["甲", "乙", "丙", "丁,戊"]),
    ],
    ids=["speech", "speech-over-two-lines", "excel-quotes-commas"],
)
def test_speech_is_told_from_quoting(read, save, content, texts):
    assert read(save("a.tsv", content), text_field="2")["text"] == texts
