import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spantag_core import SpantagError, Tagger
from spantag_core.dictionary.entries import read_entries


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    def write(content, encoding="utf-8"):
        path = tmp_path_factory.mktemp("dictionary") / "words.txt"
        path.write_bytes(content.encode(encoding))
        return path

    return write


@pytest.fixture
def tag(write):
    def tag(content, text):
        row = Tagger.load(dictionary=write(content)).tag([text]).to_pylist()[0]
        return dict(zip(row["words"], zip(row["upos"], row["xpos"], strict=True), strict=True))

    return tag


def listed(path):
    entries = read_entries(path)
    return list(zip(entries.words.to_pylist(), entries.tags.to_pylist(), strict=True))


@pytest.mark.parametrize(
    "word",
    [
        "Aurora OS",
        "星盘 Max",
        "*ST青禾",
        "[捂脸]",
        "<EOS>",
        "畅享4G",
        "雲裡茶",
        "一二三四五六七八九十甲乙",
        "Hi!生活",
    ],
)
def test_an_entry_is_one_word_with_its_tag(tag, word):
    assert tag(f"{word}\tPROPN\n", f"我们都喜欢{word}的设计。")[word] == ("PROPN", "NNP")


def test_the_longest_entry_wins(tag):
    assert "专业版2.0" in tag("专业版\n专业版2.0\n", "专业版2.0已经发布。")


def test_never_inside_a_latin_word_or_a_number(tag):
    assert {"smartphone", "12345"} <= tag("art\t\tforce\n234\t\tforce\n", "这个smartphone卖12345元").keys()


def test_never_across_a_gap_that_the_entry_lacks(tag):
    for gap in " \n\0":
        assert list(tag("天气预报\tforce\n", f"天气{gap}预报")) == ["天气", "预报"]


def test_an_entry_yields_to_a_word_that_the_model_is_sure_of(tag):
    assert list(tag("和服\n", "我们提供产品和服务。"))[-3:] == ["和", "服务", "。"]
    assert "和服" in tag("和服\n", "她穿着一件和服。")


def test_a_forced_entry_does_not_yield(tag):
    assert "和服" in tag("和服\tNOUN\tforce\n", "我们提供产品和服务。")


def test_matching_ignores_case_width_and_script(tag):
    assert {"ＥＳＩＭ電話卡", "esim电话卡"} <= tag("eSIM电话卡\n", "ＥＳＩＭ電話卡就是esim电话卡").keys()


def test_spellings_that_fold_alike_keep_their_own_tags(tag):
    tags = tag("Apple\tPROPN\napple\tNOUN\n", "Apple不卖apple")
    assert (tags["Apple"][0], tags["apple"][0]) == ("PROPN", "NOUN")


@pytest.mark.parametrize(
    ("given_tag", "expected"),
    [
        ("verb", ("VERB", "VV")),
        ("Ｖｅｒｂ.", ("VERB", "VV")),
        ("nz", ("PROPN", "NNP")),
        ("JJ", ("ADJ", "JJ")),
        ("art", ("NOUN", "art")),
        ("i", ("NOUN", "NN")),
    ],
)
def test_kinds_of_tag(tag, given_tag, expected):
    assert tag(f"音乐\t{given_tag}\n", "我们喜欢音乐。")["音乐"] == expected


def test_frequency_zero_splits_a_word(tag):
    assert list(tag("音乐 0\n", "我们喜欢音乐")) == ["我们", "喜欢", "音", "乐"]


def test_jieba_format(write):
    content = (
        "云计算 5\n创新办 3 i\n凱特琳 nz\n台中\nEdu Trust认证 2000\neasy_install 3 eng\n云盘 NOUN\niPhone X\n"
    )
    assert listed(write(content)) == [
        ("云计算", None),
        ("创新办", "i"),
        ("凱特琳", "nz"),
        ("台中", None),
        ("Edu Trust认证", None),
        ("easy_install", "eng"),
        ("云盘", "NOUN"),
        ("iPhone X", None),
    ]


def test_a_plain_list_keeps_its_spaces_and_commas(write):
    words = [
        "machine learning",
        "华为 Mate 60",
        "云端 pro",
        "你好，世界",
        "音乐 CD",
        "华为 nova 12",
        "米/s",
        "1,000",
        "plan b",
    ]
    assert listed(write("\n".join(words))) == [(word, None) for word in words]


LINES = {
    "云盘\tNOUN": ("云盘", "NOUN"),
    "云计算 5": ("云计算", None),
    "创新办 3 nz": ("创新办", "nz"),
    "凯特琳\u3000nr": ("凯特琳", "nr"),
    "华为 Mate 60": ("华为 Mate 60", None),
    "Windows 11": ("Windows 11", None),
    "machine learning": ("machine learning", None),
    "Nimbus OS PROPN": ("Nimbus OS", "PROPN"),
    "数据仓库,5": ("数据仓库", None),
    "数据湖,名词": ("数据湖", "名词"),
    "数据集 NN": ("数据集", "NN"),
    "数据流;120;noun": ("数据流", "noun"),
    "数据源 nz 1024": ("数据源", "nz"),
    "数据包 0.5 noun": ("数据包", "noun"),
    "数据通 BRAND": ("数据通", "BRAND"),
    "数据站 8 product": ("数据站", "product"),
    "数据港,BRAND": ("数据港", "BRAND"),
    "数据项/n": ("数据项", "n"),
    "专业版 2.0": ("专业版 2.0", None),
    "数据库，n": ("数据库", "n"),
    "数据表\t1,200\tNULL": ("数据表", None),
    "一不做，二不休": ("一不做，二不休", None),
    "台中  # 地名": ("台中", None),
}


@given(st.lists(st.sampled_from(list(LINES)), min_size=1, max_size=6))
def test_a_line_has_its_effect_whatever_the_others_are(write, lines):
    assert set(listed(write("\n".join(lines)))) >= {LINES[line] for line in lines}


@pytest.mark.parametrize("line", ["数据仓库 MIX", "数据仓库 术语", "数据仓库 tech", "数据仓库 5 TECH"])
def test_a_line_that_may_end_in_a_tag_is_listed_both_ways_with_a_warning(write, caplog, line):
    assert listed(write(f"\n{line}\n")) == [(line, None), ("数据仓库", None)]
    assert "words.txt, line 2: the end may be a tag" in caplog.text
    caplog.clear()
    assert listed(write(f"{line}\t\n")) == [(line, None)]
    assert not caplog.text


def test_a_final_number_may_be_part_of_a_name(tag, write):
    words = tag("华为 Mate 60\n小米 14\n", "华为 Mate 60和小米 14比华为 Mate 50新")
    assert {"华为 Mate 60", "小米 14"} <= words.keys()
    assert "华为 Mate" not in words
    assert listed(write("共有 3\n云计算 5\n台中\n")) == [("共有", None), ("云计算", None), ("台中", None)]


@pytest.mark.parametrize("line", ["和服 force", "和服 3 n force", "和服,force", "和服\tFORCE"])
def test_force_in_any_form(write, line):
    entries = read_entries(write(line))
    assert (entries.words.to_pylist(), list(entries.forced)) == (["和服"], [True])
    assert entries.tags.to_pylist() == ["n" if " n " in line else None]


def test_a_forced_entry_may_cut_or_hold_a_numeral(tag):
    assert "二千三百" in tag("二千三百\tforce\n", "共一万二千三百四十五元")
    assert "一万二千三百四十五元" in tag("一万二千三百四十五元\n", "他付了一万二千三百四十五元。")


def test_words_given_in_python():
    text = "我们提供数据仓库和小米 14"
    assert {"数据仓库", "小米 14"} <= set(Tagger.load(dictionary=["数据仓库", "小米 14"]).cut(text))
    (row,) = Tagger.load(dictionary={"数据仓库": "VERB", "小米 14": None}).tag([text]).to_pylist()
    assert row["upos"][row["words"].index("数据仓库")] == "VERB"
    for bad in (["好", 5], ["好", ""], ["好", "词\tNOUN"], {"好": None, "词": ["n"]}):
        with pytest.raises(SpantagError, match="entry 2"):
            read_entries(bad)


@pytest.mark.parametrize(
    ("content", "encoding"),
    [
        ("\ufeff云端 Pro\tPROPN\r\n\r\n数据仓库\r\n", "utf-8"),
        ("云端 Pro\tPROPN\t\n\t\t\n数据仓库\t\t\n", "utf-16"),
        ("词语\t词性\n云端 Pro \t PROPN\n数据仓库\t120", "gb18030"),
        ('word,tag\n"云端 Pro","PROPN"\n数据仓库,\n', "utf-8"),
        ('# 产品名\n"云端 Pro"\t"PROPN"\n"数据仓库"\t""\n', "utf-8"),
        ("云端 Pro;PROPN\n数据仓库;\n;\n", "utf-8"),
        ('sep=,\n\n"word","tag"\n云端 Pro, PROPN\n数据仓库,""\n', "utf-8"),
        ('{"云端 Pro": "PROPN",\n "数据仓库": null}', "utf-8"),
    ],
)
def test_files_as_people_save_them(write, content, encoding):
    assert listed(write(content, encoding)) == [("云端 Pro", "PROPN"), ("数据仓库", None)]


def test_an_empty_dictionary_changes_nothing(write):
    assert Tagger.load(dictionary=write("")).tag(["天气很好"]) == Tagger.load().tag(["天气很好"])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("词\tNOUN\tVERB", "at most a tag"),
        ("\tNOUN", "word is missing"),
        ("NOUN\t词", "word must come first"),
        ("1\t词语", "word must come first"),
        ("苹果,香蕉,橘子", "one word a line"),
        ("数据仓库,术语", "a tab before its tag"),
        ("小米 MIX force", "a tab after the word"),
        ("- 数据仓库", "bullet"),
        ("2、数据仓库", "bullet"),
        ("数据\r仓库", "control character"),
        ("长" * 257, "256 characters"),
    ],
)
def test_a_bad_line_is_named(write, line, cause):
    with pytest.raises(SpantagError, match=f"words.txt, line 2: .*{cause}"):
        read_entries(write(f"好\tADJ\n{line}\n"))


def test_an_archive_that_swells_is_refused(tmp_path):
    (tmp_path / "words.gz").write_bytes(gzip.compress(b"a" * (1 << 22)) * 256)
    with pytest.raises(SpantagError, match=r"words\.gz.*limit"):
        read_entries(tmp_path / "words.gz")


def test_whole_files_in_other_forms(write):
    assert listed(write('[\n "数据仓库",\n "[捂脸]"\n]')) == [("数据仓库", None), ("[捂脸]", None)]
    assert listed(write("数据仓库/n\n云盘/nz\n")) == [("数据仓库", "n"), ("云盘", "nz")]
    assert listed(write("词语,词性\n数据仓库,术语\n")) == [("数据仓库", "术语")]
    for content, message in {
        '{"word": "云盘"}\n{"word": "云端"}\n': "line 2: expected one JSON",
        "['云盘', '云端']": "line 1: expected one JSON",
        '[{"word": "云盘"}]': "entry 1: expected a word",
        "苹果 香蕉 橘子\n": "line 1: write one word a line",
        "数据仓库 术语\n云盘 术语\n": "line 1: put a tab",
        "<words>\n<word>云盘</word>\n</words>": "line 2: write the word alone",
        "苹果、香蕉、橘子\n": "line 1: write one word a line",
    }.items():
        with pytest.raises(SpantagError, match=message):
            read_entries(write(content))


@pytest.fixture(scope="module")
def overlapping(write):
    return Tagger.load(
        dictionary=write("天地\n地人\tforce\n天 地\n人!天\n天地人\tPROPN\n人人\t0\n地\tVERB\n")
    )


@given(st.lists(st.text("天地人! \n", max_size=12), max_size=5))
def test_lossless_and_independent_of_the_batch(overlapping, texts):
    for text, row in zip(texts, overlapping.tag(texts, confidence=True).to_pylist(), strict=True):
        assert "".join("".join(row["words"]).split()) == "".join(text.split())
        assert not any("\n" in word for word in row["words"])
        assert row["words"].count("地人") == text.count("地人")
        assert overlapping.tag([text], confidence=True).to_pylist() == [row]
