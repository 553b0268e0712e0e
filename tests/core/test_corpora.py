import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spantag_core import SpantagError
from spantag_core.corpora import read_corpus, split_name
from spantag_core.corpora.read import parse_corpus
from spantag_core.corpora.table import CORPUS_SCHEMA, ENTITY_COLUMNS
from spantag_core.corpora.word_list import parse_word_list

SENTENCES = "我們 今天 在 學校 學習 中文 。\n他們 明天 到 圖書館 看 書 ， 然後 回家 吃飯 。\n"


def row(number, form, upos="X", xpos="_", misc="SpaceAfter=No"):
    return f"{number}\t{form}\t_\t{upos}\t{xpos}\t_\t_\t_\t_\t{misc}\n"


@pytest.fixture
def read(tmp_path):
    def read(content, name="gold.txt"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_corpus(tmp_path / name)

    return read


def words(table):
    return [
        [row["text"][start:end] for start, end in zip(row["starts"], row["ends"], strict=True)]
        for row in table.to_pylist()
    ]


def test_spaced_words(read):
    table = read("𠮷野家 很  好\n\n 再见\u3000。\t\n")
    assert table.schema == CORPUS_SCHEMA
    assert table.drop_columns(list(ENTITY_COLUMNS)).to_pylist() == [
        {"text": "𠮷野家很好", "starts": [0, 3, 4], "ends": [3, 4, 5], "upos": None, "xpos": None},
        {"text": "再见。", "starts": [0, 2], "ends": [2, 3], "upos": None, "xpos": None},
    ]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("用 New York 的 地图", "用New York的地图"),
        ("比分 １２ 34 分", "比分１２ 34分"),
        ("装 Windows 98 ， 3 个 U 盘", "装Windows98，3个U盘"),
        ("去 cafe\u0301 bar 吧", "去cafe\u0301 bar吧"),
    ],
)
def test_text_keeps_a_space_only_where_words_would_fuse(read, line, text):
    assert read(line)["text"].to_pylist() == [text]


@given(
    st.lists(st.lists(st.text("中文𠮷ab1，😀", min_size=1, max_size=4), min_size=1), min_size=1, max_size=4)
)
def test_words_are_slices_of_the_text(sentences):
    table = parse_corpus(pa.array([" ".join(sentence) for sentence in sentences]), "gold")
    assert words(table) == sentences


@pytest.mark.parametrize(
    "content",
    [
        SENTENCES.encode("utf-8-sig"),
        SENTENCES.encode("utf-16"),
        SENTENCES.encode("gb18030"),
        SENTENCES.encode("big5"),
        gzip.compress(SENTENCES.encode()),
        SENTENCES.replace("\n", " \r\n\r\n"),
        SENTENCES.replace("\n", "\r"),
        SENTENCES.replace("\n", "\n\ufeff"),
        SENTENCES.replace(" ", "\u00a0"),
        SENTENCES.replace(" ", "\t"),
    ],
    ids=["bom", "utf-16", "gb18030", "big5", "gzip", "crlf", "cr", "joined", "nbsp", "tabs"],
)
def test_file_as_users_save_it(read, content):
    assert words(read(content)) == [line.split() for line in SENTENCES.splitlines()]


@pytest.mark.parametrize(
    "write",
    [
        *(mark.join for mark in (" / ", "/ ", "/", " /", " | ", "|", "／")),
        lambda line: "".join(f"{word}/ " for word in line),
        lambda line: '"{}"'.format(" ".join(line).replace('"', '""')),
        lambda line: "\n".join([*line, ""]),
        lambda line: json.dumps({"words": line}),
        lambda line: json.dumps({"id": 1, "text": "".join(line), "words": line}, ensure_ascii=False),
    ],
)
def test_other_layouts_give_the_same_corpus(read, write):
    sentences = [
        ["我们", "喜欢", "音乐", "。"],
        ["他", "说", '"', "男", "/", "女", '"', "都", "有", "3", "个"],
    ]
    assert (
        read("\n".join(map(write, sentences))).to_pylist()
        == read("\n".join(map(" ".join, sentences))).to_pylist()
    )


@pytest.mark.parametrize("separator", "/_#|")
def test_tagged_words(read, separator):
    table = read("长/a 1/2/m 米/q //w ，/,".replace("/", separator))
    assert words(table) == [["长", f"1{separator}2", "米", separator, "，"]]
    assert table["xpos"].to_pylist() == [["a", "m", "q", "w", ","]]
    assert table["upos"].to_pylist() == [None]


def test_universal_tags_go_to_upos(read):
    table = read("我/PRON 走/VERB")
    assert (table["upos"].to_pylist(), table["xpos"].to_pylist()) == ([["PRON", "VERB"]], [None])


@pytest.mark.parametrize("tag", ["pron", "Pron", "ＰＲＯＮ", "PRON."])
def test_spelling_of_universal_tags(read, tag):
    assert read(f"我/{tag} 走/VERB")["upos"].to_pylist() == [["PRON", "VERB"]]
    assert read(row(1, "我", tag) + row(2, "走", "v"))["upos"].to_pylist() == [["PRON", "v"]]


def test_chinese_tags(read):
    table = read("王/姓 小明/名 喜欢/动词")
    assert (words(table), table["xpos"].to_pylist()) == ([["王", "小明", "喜欢"]], [["姓", "名", "动词"]])


def test_slashes_in_plain_words(read):
    assert words(read("速度 是 5 米/s 或 18 km/h")) == [["速度", "是", "5", "米/s", "或", "18", "km/h"]]


def test_peoples_daily_compounds(read):
    table = read("[中央/n 电台/n]nt 说/v [/w 好/a ]/w")
    assert words(table) == [["中央", "电台", "说", "[", "好", "]"]]


@pytest.mark.parametrize("lines_at_once", [1, 3, 100])
def test_conllu(read, monkeypatch, lines_at_once):
    monkeypatch.setattr("spantag_core.corpora.conllu._LINES_AT_ONCE", lines_at_once)
    table = read(
        "# text = ignored\n"
        + row(1, "New York", "PROPN", "NNP", "_")
        + row(2, "大", "ADJ", misc="Gloss=big|SpaceAfter=No")
        + row("2.1", "是")
        + row("3-4", "好吗", misc="_")
        + row(3, "好", misc="_")
        + row(4, "吗", misc="_")
        + row(5, "#", misc="_")
        + "\n\n"
        + row(1, "_", "PUNCT")
    )
    assert table["text"].to_pylist() == ["New York 大好吗 #", "_"]
    assert words(table) == [["New York", "大", "好", "吗", "#"], ["_"]]
    assert table["upos"].to_pylist() == [["PROPN", "ADJ", "X", "X", "X"], ["PUNCT"]]
    assert table["xpos"].to_pylist() == [["NNP", None, None, None, None], None]


def test_conllu_without_spacing_gives_no_boundary_away(read):
    assert read(row(1, "我们", misc="_") + row(2, "走", misc="_"))["text"].to_pylist() == ["我们走"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("我/r 走/v\n\n你/r 来 了/u\n", r"line 3: expected word/TAG.*'来'"),
        ("我/r 走\n", "line 1: expected word/TAG"),
        ("我/r 走/v 了/\n", "line 1: expected word/TAG"),
        (row(1, "我") + "2\t走\t_\n", "line 2: .*10 fields"),
        (row(1, "我").replace("\t", " "), "line 1: .*parted by tabs"),
        (row(1, "我") + row("x", "走"), "line 2: ID"),
        (row(1, "我") + row(2, ""), "line 2: FORM"),
        (row(1, "我") + row(1, "走"), "line 2: IDs must count"),
        (row("1-2", "甭") + row(1, "不") + row(2, "用"), "line 1: .*multiword"),
        ("我\tS\n喜\tB\n欢\tE\n音\tB\n乐\tE\n", "line 1: .*labels"),
        ("我们 走\n你\0们 来\n好的 谢谢\n", "line 2: a NUL"),
        ("我们,喜欢,音乐\n他,走\n", "line 1: .*table"),
        ("id,text\n7,我们 喜欢 音乐\n9,他 走\n", "line 2: .*table"),
        ("我们喜欢\t我们 喜欢\n他走\t他 走\n", "line 1: .*table"),
        ("1 我们 喜欢\n2 他 走\n3 你 来\n", "line 1: .*numbered"),
        ("['我们', '喜欢']\n", "line 1: .*list"),
        ("(IP (NP (PN 我们)) (VP (VV 走)))\n", "line 1: .*trees"),
        ("我们_喜欢_音乐\n", "line 1: .*another mark"),
        ("我们 r 喜欢 v 音乐 n\n", "line 1: .*tags in another form"),
        ("我们(r) 喜欢(v) 音乐(n)\n", "line 1: .*tags in another form"),
        ("<S ID=1>\n我们 走\n</S>\n", "line 1: .*markup"),
        ("我们 / 喜欢 / 音乐\n他 / 喜欢/ 音乐\n", "line 2: expected ' / '"),
        (SENTENCES * 2 + "我们/ 喜欢/ 音乐\n", "line 5: .*spaces alone"),
        (SENTENCES * 2 + "我们/r 喜欢/v 音乐/n\n", "line 5: .*spaces alone"),
        ('{"words": ["好"]}\n\n{"text": "我们 走"}', "line 3: .*has text"),
        ('{"words": ["好"]}\n{"words": ["好"', "line 2: expected one JSON object"),
        ('["我们", "喜欢"]\n', "line 1: expected one JSON object"),
        ('{"words": "我们 走"}', "line 1: words must be a list"),
        ('{"text": "我们走", "words": ["我", "走"]}', "line 1: the word '走'"),
        ('{"words": ["我", "走"], "upos": ["X"]}', "line 1: upos and starts"),
        ('{"text": "北京", "entities": [[0, 3, "LOC"]]}', "line 1: .*outside the text"),
        ('{"text": "北京大学", "entities": [[0, 4, "ORG"], [0, 2, "LOC"]]}', "line 1: .*overlaps"),
        ('{"text": "北京", "entities": [{"start": 0, "end": 1, "label": "LOC", "text": "北京"}]}', "offsets"),
        (row(1, "我", misc="NER=O") + row(2, "京", misc="NER=LOC"), "line 2: an entity label"),
        (" \n\n", "no words"),
        ("", "no words"),
    ],
)
def test_malformed_text(read, content, message):
    with pytest.raises(SpantagError, match=rf"gold\.txt.*{message}"):
        read(content)


def entities(table):
    return [
        None if row["entity_starts"] is None else list(zip(*(row[c] for c in ENTITY_COLUMNS), strict=True))
        for row in table.to_pylist()
    ]


def test_entities_in_json_lines_and_parquet(read, tmp_path, monkeypatch):
    monkeypatch.setattr("spantag_core.corpora.jsonl._LINES_AT_ONCE", 1)
    found = [{"start": 3, "end": 5, "label": "LOC"}, [0, 2, "per"]]
    records = [
        {"text": "𠮷田在北京", "entities": found},
        {"text": "好", "entities": []},
        {"words": ["你", "好"]},
    ]
    table = read("\n".join(map(json.dumps, records)))
    assert entities(table) == [[(0, 2, "PER"), (3, 5, "LOC")], [], None]
    assert table["starts"].to_pylist() == [None, None, [0, 1]]
    pq.write_table(table.select(["text", *ENTITY_COLUMNS]), tmp_path / "gold.parquet")
    assert entities(read_corpus(tmp_path / "gold.parquet")) == entities(table)


@pytest.mark.parametrize(
    "labels", ["B-ORG I-ORG B-ORG O B-PER", "B-ORG E-ORG S-ORG O S-PER", "I-ORG I-ORG B-ORG O I-PER"]
)
def test_entities_in_conllu(read, labels):
    pairs = zip(["北京", "大学", "清华", "的", "王"], labels.split(), strict=True)
    sentence = "".join(
        row(n, word, misc=f"NER={label}|SpaceAfter=No") for n, (word, label) in enumerate(pairs, 1)
    )
    table = read(f"{sentence}\n{row(1, '李', misc='ner=I-PER')}\n{row(1, '好')}")
    assert entities(table) == [[(0, 4, "ORG"), (4, 6, "ORG"), (7, 8, "PER")], [(0, 1, "PER")], None]


def test_name_and_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day=1").mkdir()
    assert split_name("ctb5.1=A.txt") == ("ctb5.1", "A.txt")
    assert split_name("新闻=s3://bucket/day=1") == ("新闻", "s3://bucket/day=1")
    assert [split_name(path)[0] for path in ("day=1", "s3://bucket/day=1", "A.txt")] == [None] * 3


def test_text_past_the_limit(read, monkeypatch):
    monkeypatch.setattr("spantag_core.storage.MAX_TEXT_BYTES", 10)
    assert len(read(gzip.compress(SENTENCES.encode()))) == 2
    with pytest.raises(SpantagError, match=r"gold\.txt.*limit"):
        read(gzip.compress(b"a" * 100_000))
    monkeypatch.setattr("spantag_core.corpora.read.MAX_TEXT_BYTES", 10)
    with pytest.raises(SpantagError, match=r"gold\.txt.*limit"):
        read(SENTENCES)


def test_parquet_folder(read, tmp_path):
    corpus = read("我/r 走/v\n你/r 来/v\n他/r 去/v\n")
    corpus = corpus.append_column("sentence_ends", pa.array([[2]] * 3, pa.list_(pa.int32())))
    (folder := tmp_path / "labelled").mkdir()
    pq.write_table(corpus[2:], folder / "part-1.parquet")
    pq.write_table(corpus[:2], folder / "part-0.parquet", row_group_size=1)
    pq.write_table(corpus, folder / "_draft.parquet")
    assert read_corpus(folder).to_pylist() == corpus.to_pylist()
    assert len(read_corpus(folder / "part-1.parquet")) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"ends": [[1], [1, 9]]}, "row 2: the word at 1:9"),
        ({"starts": [[0], [0, 0]]}, "row 2: the word at 0:2"),
        ({"ends": [[1], [1]]}, "row 2: ends and starts"),
        ({"upos": [["X", "X"], None]}, "row 1: upos and starts"),
        ({"starts": ["a", "b"]}, "column starts"),
        ({"ends": None}, "no column ends"),
    ],
)
def test_malformed_parquet(tmp_path, change, message):
    columns = {"text": ["我", "你来"], "starts": [[0], [0, 1]], "ends": [[1], [1, 2]]} | change
    pq.write_table(pa.table({k: v for k, v in columns.items() if v}), tmp_path / "gold.parquet")
    with pytest.raises(SpantagError, match=message):
        read_corpus(tmp_path / "gold.parquet")


def test_damaged_parquet(read):
    with pytest.raises(SpantagError, match=r"gold\.parquet: not readable"):
        read("PAR1", "gold.parquet")


def test_word_list_or_corpus():
    entries = ["中国", "", "北京\tPROPN", "云盘 12 n", "电脑,3,n", "Phang\u3000Nga"]
    assert parse_word_list(pa.array(entries)).to_pylist() == ["中国", "北京", "云盘", "电脑", "PhangNga"]
    assert parse_word_list(pa.array(["中国", "我们 走"])) is None
