import gzip
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spantag_core import SpantagError
from spantag_pipelines.reading import DAMAGED_FILE, ReadOptions, markup, tags
from spantag_pipelines.reading.records import Fault


def sgml(documents):
    body = "".join(
        f'<DOC docid="d{n}" genre=news>\n<p>\n<seg id="1"> 第{n}篇 </seg>\n<seg id=2>完</seg>\n</p>\n</DOC>\n'
        for n in range(documents)
    )
    return f'<srcset setid="demo">\n{body}</srcset>\n'


def sogou(documents):
    return "".join(
        f"<doc>\n<url>http://example.com/?n={n}&copy=1</url>\n<docno>{n}</docno>\n"
        f"<contenttitle>第{n}篇的标题</contenttitle>\n<content>今天的天气很好。</content>\n<date>{n}</date></doc>\n"
        for n in range(documents)
    )


@pytest.mark.parametrize("shard_bytes", [None, 20_000])
def test_segments_with_the_attributes_around_them(read, save, shard_bytes):
    content = sgml(1500)
    result = read(save("a.sgm", content), text_field="seg", shard_bytes=shard_bytes)
    assert result["text"] == [text for n in range(1500) for text in (f"第{n}篇", "完")]
    assert result["id"] == [f"d{n}#{seg}" for n in range(1500) for seg in (1, 2)]
    assert (set(result["genre"]), set(result["setid"]), result.reasons) == ({"news"}, {"demo"}, [])
    data = content.encode()
    assert all(data.startswith(b"<seg", position) for position in result["source_position"])
    assert len(result.shards) == (3 if shard_bytes else 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_elements_beside_the_text_become_fields(read, save, pack):
    path = save("news.dat", pack(sogou(3).encode("gbk")))
    assert read(path, text_field="content", id_field="docno").contents[2] == {
        "id": "2",
        "text": "今天的天气很好。",
        "url": "http://example.com/?n=2&copy=1",
        "contenttitle": "第2篇的标题",
        "date": "2",
        "extra_fields": None,
    }
    result = read(path, text_field="contenttitle", more_text_fields=["doc.content"], id_field="docno")
    assert result["id"][:3] == ["0#contenttitle", "0#doc.content", "1#contenttitle"]


@pytest.mark.parametrize(
    ("inside", "text"),
    [
        ("\n读书\n\n第一段\r\n第二段\n", "读书\n\n第一段\n第二段"),
        ("AT&T &amp; &lt;b&gt; &#x4e2d; &nosuch; 1<2 a < b >c", "AT&T & <b> 中 &nosuch; 1<2 a < b >c"),
        ("<红楼梦>和List<String>", "<红楼梦>和List<String>"),
        ('见<a href="x">这里</a> <i>和</i><br>那里<br/>完', "见这里 和\n那里\n完"),
        ("<![CDATA[<b>甲 &amp; 乙</b>]]><!-- <doc>注</doc> -->丙", "<b>甲 &amp; 乙</b>丙"),
        ("<title>题</title><script>x=1</script><source>源</source>", "题源"),
        ('甲<font size="2">乙', "甲乙"),
        ("", ""),
    ],
)
def test_text_as_it_is_published(read, save, inside, text):
    content = f'<doc id="1" title="说"你好"">{inside}</doc>\n<doc id="2">完</doc>\n'
    result = read(save("wiki_00", content), text_field="doc")
    assert (result["text"], result["id"], result.reasons) == ([text, "完"], ["1", "2"], [])


@pytest.mark.parametrize("size", [1, 5, 17])
def test_chunks_may_end_anywhere(monkeypatch, size):
    data = (
        "<a>" + "<b x='1'>甲&amp;乙</b><![CDATA[" + "丙]" * 40 + "]]>" + "丁&lt;" * 30 + "</a>"
    ).encode() * 3

    def texts(chunks):
        return "".join(
            f"<{value}>" if kind != tags.TEXT else value for kind, value, _ in tags.events(chunks, {"a"})
        )

    whole = texts(iter([data]))
    monkeypatch.setattr(tags, "HEAD_BYTES", 60)
    assert texts(data[at : at + size] for at in range(0, len(data), size)) == whole
    assert whole.count("丙]") == 120


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ("<d><s id=1>甲<s id=2>乙</d>", ["甲", "乙"]),
        ("<d><s>甲<s>乙</s>丙</s></d>", ["甲", "乙", "丙"]),
        ("<文档><S>甲</S></x><s/></文档>", ["甲", ""]),
    ],
)
def test_end_tags_that_are_missing_or_stray(read, save, content, texts):
    assert read(save("a.xml", content), text_field="s")["text"] == texts


SEGMENTS = ['<s id="1">甲</s>\n', '<s> 乙\t>"丙\n</s>\r\n', '<s by="" id="2" id="3"></s>', "<s>\udcff</s> "]
OTHERS = ["<n>1</n>", '<p id="9">', "</p>", "<s>", "</s>", "<s>&amp;</s>", "<S>丁</S>", "<!--", "-->", "戊"]
STRETCHES = st.sampled_from(OTHERS) | st.lists(st.sampled_from(SEGMENTS), min_size=3, max_size=6).map("".join)


@settings(max_examples=300)
@given(st.lists(STRETCHES, max_size=8), st.sampled_from([["s"], ["p.s"], ["p", "s"], ["d", "p.s"]]))
def test_a_series_of_plain_elements_is_read_as_lxml_reads_it(stretches, paths):
    data = f'<d docid="a">{"".join(stretches)}</d>'.encode("utf-8", "surrogateescape")

    def read():
        try:
            records = markup.records(
                iter([data]), ReadOptions(text_field=paths[0], more_text_fields=paths[1:])
            )
            return [(at, rows.args if isinstance(rows, Fault) else rows, text) for at, rows, text in records]
        except Fault as fault:
            return fault.args

    with mock.patch.object(tags, "_SHORTEST_SERIES", 1000):
        parsed = read()
    assert read() == parsed


def test_a_series_is_one_event():
    kinds = [kind for kind, _, _ in tags.events(iter([f"<d>{SEGMENTS[0] * 50}</d>".encode()]), {"s"})]
    assert kinds == [tags.START, tags.SERIES, tags.END]


def test_fields_of_a_flat_list_stay_with_their_text(read, save):
    content = "<all><n>1</n><text>甲</text><by>a</by><n>2</n><text>乙</text><by>b</by></all>"
    result = read(save("a.xml", content))
    assert (result["text"], result["n"], result["by"]) == (["甲", "乙"], ["1", "2"], ["a", "b"])


def test_paragraphs_of_one_document_have_ids_of_their_own(read, save):
    assert read(save("a.xml", '<doc id="7"><p>甲</p><p>乙</p></doc>'), text_field="p")["id"] == ["7", "7#1"]


def test_no_entity_is_fetched_or_expanded(read, save):
    secret = save("secret", "秘密")
    declarations = f'<!ENTITY far SYSTEM "file://{secret}"><!ENTITY a "哈哈"><!ENTITY b "&a;&a;">'
    path = save("a.xml", f'<?xml version="1.0"?><!DOCTYPE d [{declarations}]><d><text>甲&far;&b;</text></d>')
    assert read(path)["text"] == ["甲&far;&b;"]


def test_markup_without_the_option_is_refused_with_its_elements(read, save):
    with pytest.raises(SpantagError, match=r"no element <text> .found: <seg>, <doc>.*--text-field"):
        read(save("a.txt", sgml(2)))
    with pytest.raises(SpantagError, match="found: none"):
        read(save("a.xml", "只有文字"))
    assert read(save("a.txt", "<s>甲</s>\n"), format="text")["text"] == ["<s>甲</s>"]


@pytest.mark.parametrize("end", ["第40", "<seg id=", "</DOC>\n"])
@pytest.mark.parametrize("shard_bytes", [None, 1000])
def test_markup_that_is_cut_short(read, save, end, shard_bytes):
    content = sgml(50)
    path = save("a.sgm", content[: content.rindex(end) + len(end)])
    assert read(path, text_field="seg", shard_bytes=shard_bytes).reasons == [DAMAGED_FILE]


def test_a_list_of_records_that_is_cut_before_a_text(read, save):
    assert read(save("a.dat", sogou(3) + "<doc><url>a"), text_field="content").reasons == [DAMAGED_FILE]


def test_a_path_through_an_element_longer_than_a_chunk(read, save):
    content = "<all><head><p>不</p></head><body>" + "<p>甲</p>" * 9000 + "</body></all>"
    assert read(save("a.xml", content), text_field="body.p")["text"] == ["甲"] * 9000


def test_every_record_is_counted(read, save, monkeypatch):
    monkeypatch.setattr(markup, "MAX_RECORD_BYTES", 100)
    good = sogou(20).encode()
    odd = b"<doc><url>a</url></doc><doc><url>b</url><content>\xff</content></doc>"
    odd += b"<doc><content>%b</content></doc>"
    result = read(save("a.xml", good + odd % (b"x" * 200) + good), text_field="content")
    assert (len(result.rows), result.reasons) == (40, ["no_text", "invalid_encoding", "too_large"])
    assert result.rejected["content"][1].as_py() == "\\xff"


def test_nesting_past_the_limit(read, save):
    with pytest.raises(SpantagError, match="nested deeper"):
        read(save("a.xml", "<a>" * 5000 + "<text>甲</text>" + "</a>" * 5000))
