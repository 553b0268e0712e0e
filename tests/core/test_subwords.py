from spantag_core import Tagger


def subwords(tagger, text):
    row = tagger.tag([text], subwords=True).to_pylist()[0]
    spans = zip(row["subword_starts"], row["subword_ends"], strict=True)
    return row["words"], [text[start:end] for start, end in spans]


def test_a_dictionary_entry_gives_the_words_inside_it(tmp_path):
    (tmp_path / "words.txt").write_text("经济发展问题\n", encoding="utf-8")
    words, parts = subwords(Tagger.load(dictionary=tmp_path / "words.txt"), "𠮷，我们研究经济发展问题。")
    assert "经济发展问题" in words
    assert parts == ["经济", "发展", "问题"]


def test_a_word_that_the_model_is_sure_of_gives_none():
    assert subwords(Tagger.load(), "他住在意大利。") == (["他", "住", "在", "意大利", "。"], [])
