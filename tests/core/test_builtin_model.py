"""What users expect of the built-in model's words, tags and entities."""

import pyarrow.compute as pc
import pytest

from spantag_core import Tagger
from spantag_core.corpora import read_corpus
from spantag_core.evaluation import score

DIGITS = "零一二三四五六七八九"


@pytest.fixture(scope="module")
def tagger():
    return Tagger.load()


def tagged(tagger, text):
    row = tagger.tag([text]).to_pylist()[0]
    return dict(zip(row["words"], row["upos"], strict=True))


def test_whole_words_are_the_default_and_ud_gives_the_treebanks(tagger):
    assert tagger.criterion == "words"
    assert tagger.cut("消费者参观了博物馆") == ["消费者", "参观", "了", "博物馆"]
    assert Tagger.load(criterion="ud").cut("消费者参观了博物馆") == ["消费", "者", "参观", "了", "博物", "馆"]


def test_tags_are_the_usual_ones(tagger):
    expected = {"她": "PRON", "也": "ADV", "在": "ADP", "图书馆": "NOUN", "的": "PART"}
    assert expected.items() <= tagged(tagger, "她也在图书馆看新来的书。").items()


def test_a_surname_that_is_also_a_preposition(tagger):
    assert tagged(tagger, "老师表扬了于小满。")["于小满"] == "PROPN"


@pytest.mark.parametrize("criterion", ["words", "ud"])
def test_entities(criterion):
    text = "张建国从上海来到联合国。"
    row = Tagger.load(criterion=criterion).tag([text], entities=True).to_pylist()[0]
    found = [text[start:end] for start, end in zip(row["entity_starts"], row["entity_ends"], strict=True)]
    assert (found, row["entity_types"]) == (["张建国", "上海", "联合国"], ["PER", "LOC", "ORG"])


@pytest.mark.parametrize("criterion", ["words", "ud"])
def test_no_han_character_is_punctuation(criterion):
    table = Tagger.load(criterion=criterion).tag([f"好的，{chr(code)}" for code in range(0x4E00, 0xA000)])
    marks = pc.list_flatten(table["words"]).filter(pc.equal(pc.list_flatten(table["upos"]), "PUNCT"))
    assert pc.unique(marks).to_pylist() == ["，"]


@pytest.mark.parametrize("criterion", ["words", "ud"])
def test_no_article_number_is_cut(criterion):
    def numeral(number):
        hundreds, tens, ones = (DIGITS[int(digit)] for digit in f"{number:03}")
        full = f"{hundreds}百{tens}十{ones}".removeprefix("零百").removeprefix("零十").replace("零十", "零")
        return full.rstrip("零").removeprefix("一" if 10 <= number < 20 else "")

    articles = [f"第{numeral(number)}" for number in range(1, 1000)]
    table = Tagger.load(criterion=criterion).tag([f"依照本法{article}条的规定处理。" for article in articles])
    assert [a for a, words in zip(articles, table["words"].to_pylist(), strict=True) if a not in words] == []


@pytest.mark.parametrize("treebank", ["ud_gsd", "ud_gsdsimp"])
def test_accuracy_on_its_treebank(data_dir, treebank):
    gold = read_corpus(data_dir / "gold" / treebank / "dev.conllu")
    scores = score(gold, Tagger.load(criterion="ud").tag(gold["text"]))
    assert scores.word.f1 >= 97.6
    assert scores.upos.f1 >= 93.7
