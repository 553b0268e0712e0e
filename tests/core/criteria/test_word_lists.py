import pytest

from spantag_core.criteria.word_lists import read_word_list, read_word_lists
from spantag_core.errors import SpantagError


def read(tmp_path, text, encoding="utf-8"):
    path = tmp_path / "terms.txt"
    path.write_bytes(text.encode(encoding))
    found = read_word_list(path)
    counts = None if found.counts is None else found.counts.tolist()
    return found.words.to_pylist(), counts, None if found.kinds is None else found.kinds.to_pylist()


def test_plain_words_are_folded_and_distinct(tmp_path):
    text = "# field terms\n博物館\n\n博物馆\nＢ超\nNimbus OS\n"
    assert read(tmp_path, text) == (["博物馆", "b超", "nimbus os"], None, None)


@pytest.mark.parametrize(
    "text",
    [
        "博物馆 30 n\n进一步 7\n因此 c\n",
        "博物馆\t30\tn\n进一步\t7\n因此\t\tc",
        "博物馆\tn\t30\r\n\r\n进一步\t\t7\r\n因此\tc\t\r\n",
        "\ufeffWord,Count,Tag\n博物馆,30,n\n进一步,7,\n,,\n因此,,c\n",
        "sep=,\nMy terms,,\n\nword,count,tag\n博物馆,3.0E+01,n\n进一步,7,\n因此,,c\n",
        '"博物馆";"30";"n"\n"进一步";7.0;""\n\n"因此";;"c"\n',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_every_form_gives_the_same_list(tmp_path, text, encoding):
    assert read(tmp_path, text, encoding) == (["博物馆", "进一步", "因此"], [30, 7, 0], ["n", None, "c"])


@pytest.mark.parametrize("count", ["1,200", "1\xa0200", "1.2E+03"])
def test_a_count_as_a_spreadsheet_shows_it(tmp_path, count):
    assert read(tmp_path, f"博物馆\t{count}\n") == (["博物馆"], [1200], None)


def test_a_second_spelling_is_a_word_too(tmp_path):
    text = "软件\t軟體\tcommon\n高山\t高山\tproper\n高山\t高山\tcommon\n长江\t長江\tproper\n马\t馬\tcommon\n"
    words, counts, kinds = read(tmp_path, text)
    assert counts is None
    assert dict(zip(words, kinds, strict=True)) == {
        "软件": "common", "软体": "common", "高山": "common", "长江": "proper", "马": "common",
    }  # fmt: skip


def test_a_chinese_kind_is_no_spelling(tmp_path):
    assert read(tmp_path, "湿疹,疾病\n红斑,症状\n") == (["湿疹", "红斑"], None, ["疾病", "症状"])


def test_a_repeated_word_sums_its_counts_and_keeps_its_commonest_kind(tmp_path):
    assert read(tmp_path, "發展 2 n\n发展 5 v\n") == (["发展"], [7], ["v"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("甲乙\t1\n\n\t2\n", "line 3: the word is missing"),
        ("甲乙\t1\n丙丁\t2\t3\n", "line 2: expected a word, then at most a count and a tag"),
        ("12\t甲乙\n7\t丙丁\n", "line 1: the word must come first"),
        ("甲乙\tn\tv\n", "line 1: expected a word"),
        ("甲乙\n" + "长" * 300, "line 2: a word may have 256 characters"),
        ("\n\n", "holds no words"),
        ("", "holds no words"),
    ],
)
def test_a_bad_list_is_refused(tmp_path, text, message):
    with pytest.raises(SpantagError, match=f"terms.txt.*{message}"):
        read(tmp_path, text)


def test_a_folder_stands_for_its_files(tmp_path):
    with pytest.raises(SpantagError, match="holds no word lists"):
        read_word_lists([tmp_path])
    for name in ("places.tsv", "idioms.txt", "README.md", ".hidden"):
        (tmp_path / name).write_text("词语\n", encoding="utf-8")
    lists = read_word_lists([tmp_path, tmp_path / "idioms.txt"])
    assert [found.name for found in lists] == ["idioms", "places", "idioms"]
