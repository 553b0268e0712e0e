from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spantag_pipelines.reading import DAMAGED_FILE, ReadOptions, tmx
from spantag_pipelines.reading.records import Fault


def unit(chinese, english="a", attributes="", code="zh-CN"):
    return (
        f'<tu{attributes}>\n<tuv xml:lang="EN"><seg>{english}</seg></tuv>\n'
        f'<tuv xml:lang="{code}"><seg>{chinese}</seg></tuv>\n</tu>\n'
    )


def memory(*units):
    prologue = '<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n'
    return f"{prologue}<tmx><header/><body>\n{''.join(units)}</body></tmx>\n"


@pytest.mark.parametrize("shard_bytes", [None, 700])
@pytest.mark.parametrize(("name", "encoding"), [("a.tmx", "utf-8"), ("a.xml", "utf-16")])
def test_units_with_their_other_languages(read, save, name, encoding, shard_bytes):
    units = [unit(f"第{n}句", f"line {n}", f' tuid="{n}"') for n in range(50)]
    result = read(save(name, memory(*units).encode(encoding)), shard_bytes=shard_bytes)
    assert result.reasons == []
    assert result.contents == [
        {"id": str(n), "text": f"第{n}句", "en": f"line {n}", "extra_fields": None} for n in range(50)
    ]


@given(st.lists(st.sampled_from([b"<tu>", b"<tu ", b"<tuv", b"<", b"x"]), max_size=8), st.integers(1, 9))
def test_units_are_found_wherever_chunks_end(parts, size):
    data = b"".join(parts) + b"</tmx>"
    starts = [at for at in range(len(data)) if data.startswith((b"<tu>", b"<tu "), at)]
    expected = [(start, data[start:end]) for start, end in zip(starts, [*starts[1:], None], strict=False)]
    assert list(tmx._units((data[at : at + size] for at in range(0, len(data), size)), 0)) == expected


SHAPES = [
    '<tu tuid="{}" by="{}">\r\n<tuv xml:lang="en"><seg>{}</seg></tuv><tuv lang="zh"><seg>{}</seg></tuv></tu>',
    '<tu><prop type="{}">{}</prop><tuv xml:lang="zh" at="{}"><note>n</note><seg>{}</seg></tuv></tu>',
    '<tu><note>{}</note><tuv xml:lang="{}"><seg>{}</seg></tuv><tuv lang="zh"><seg>{}</seg></tuv></tu>',
    '<tu ID="{}"><tuv xml:lang="zh"><seg>{}<ph x="1">{}</ph>{}</seg></tuv></tu>',
]
SIGNS = [*"甲a \t\r\n\"'<>&\x01\x85\ufffe\ue000", "&amp;", "&lt;", "lt;", "&#65;", "&copy;", "]]>", ' k="v"']
SIGNS += ["<hi>", "</hi>", "<!--", "-->", "<![CDATA[", "</seg>", "zh"]
VALUES = st.just("乙") | st.lists(st.sampled_from(SIGNS), max_size=2).map("".join)


@settings(max_examples=200)
@given(
    st.sampled_from(SHAPES), st.lists(st.tuples(*[VALUES] * 4), max_size=12), st.sampled_from(["text", "EN"])
)
def test_a_unit_of_a_known_shape_is_read_as_lxml_reads_it(shape, values, field):
    data = memory(*(shape.format(*four) for four in [*values[:1], "丙丙丙丙", *values])).encode()

    def read():
        records = tmx.records(iter([data]), 0, 0, ReadOptions(text_field=field))
        return [rows.args if isinstance(rows, Fault) else [*rows[0].items()] for _, rows, _ in records]

    with mock.patch.object(tmx.Shapes, "match", lambda shapes, unit: None):
        parsed = read()
    assert read() == parsed


def test_only_the_first_unit_of_a_shape_is_parsed():
    units = [unit(f"第{n}句", "R&amp;D", f' tuid="{n}"' * (n % 2)) for n in range(20)]
    with mock.patch.object(tmx, "_parse", wraps=tmx._parse) as parse:
        records = list(tmx.records(iter([memory(*units).encode()]), 0, 0, ReadOptions()))
    assert (parse.call_count, records[-1].rows) == (2, [{"id": "19", "en": "R&D", "text": "第19句"}])


def test_the_language_can_be_chosen(read, save):
    both = unit("简体").replace(
        "</tu>", '<prop type="domain">law</prop><tuv lang="zh_TW"><seg>繁體</seg></tuv></tu>'
    )
    path = save("a.tmx", memory(both))
    assert [read(path)[name] for name in ("text", "zh-tw", "domain")] == [["简体"], ["繁體"], ["law"]]
    assert [read(path, text_field="zh-TW")[name] for name in ("text", "zh-cn")] == [["繁體"], ["简体"]]


def test_formatting_codes_go_and_unescaped_text_stays(read, save):
    coded = '按<bpt i="1">&lt;b&gt;</bpt><hi>确定</hi><ept i="1">&lt;/b&gt;</ept>键'
    result = read(save("a.tmx", memory(unit(coded), unit("AT&T 1<2 &far;"))))
    assert result["text"] == ["按确定键", "AT&T 1<2 &far;"]


def test_a_bad_unit_costs_only_itself(read, save):
    units = [unit("甲"), unit("b", code="fr"), unit("乙").replace("</seg>", "", 1), unit("坏"), unit("丙")]
    result = read(save("a.tmx", memory(*units).encode().replace("坏".encode(), b"\xff")))
    assert (result["text"], result.reasons) == (
        ["甲", "丙"],
        ["no_text", "invalid_markup", "invalid_encoding"],
    )


def test_a_unit_past_the_limit(read, save, monkeypatch):
    monkeypatch.setattr(tmx, "MAX_RECORD_BYTES", 1000)
    result = read(save("a.tmx", memory(unit("长" * 50_000), unit("短"))))
    assert (result["text"], result.reasons) == (["短"], ["too_large"])


@pytest.mark.parametrize("shard_bytes", [None, 300])
def test_a_memory_that_is_cut_short(read, save, shard_bytes):
    content = memory(*[unit("甲")] * 20).removesuffix("</body></tmx>\n")
    assert read(save("a.tmx", content), shard_bytes=shard_bytes).reasons == [DAMAGED_FILE]
