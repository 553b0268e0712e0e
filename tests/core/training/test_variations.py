from dataclasses import replace

import numpy as np
import pyarrow as pa

from spantag_core.corpora.examples import Examples
from spantag_core.corpora.labels import collect_labels
from spantag_core.corpora.table import corpus_table
from spantag_core.decoding.entities import SINGLE
from spantag_core.text.units import unit_texts
from spantag_core.training.schedule import TrainingSettings
from spantag_core.training.variations import Variations

SETTINGS = TrainingSettings(epochs=1, learning_rate=1, batch_sentences=1)
NOUNS = [chr(0x5C71) + chr(code) for code in range(0x3400, 0x3400 + 150)]


def examples():
    rows = [["我们", noun, "。"] for noun in NOUNS * 2]
    words, tags = pa.array(np.ravel(rows)), pa.array(["PRON", "NOUN", "PUNCT"] * len(rows))
    table = corpus_table(words, np.arange(0, len(words) + 1, 3), upos=tags)
    return Examples.from_tables([table], collect_labels([table]))


def sentences(batch):
    texts, offsets = unit_texts(batch.units, np.arange(batch.n_units)).to_pylist(), batch.unit_offsets
    return ["".join(texts[offsets[at] : offsets[at + 1]]) for at in range(batch.n_sentences)]


def test_some_sentences_lose_their_final_mark_and_its_label():
    batch = Variations(examples(), replace(SETTINGS, bare_share=0.5)).batch(np.zeros(100, np.int64), 0)
    texts = sentences(batch)
    assert set(texts) == {f"我们{NOUNS[0]}", f"我们{NOUNS[0]}。"}
    assert len(batch.labels) == 200 + sum(text.endswith("。") for text in texts)


def test_words_of_an_open_class_stand_for_each_other_and_the_corpus_stays_as_it_was():
    corpus = examples()
    before, variations = sentences(corpus), Variations(corpus, replace(SETTINGS, swap_share=0.9))
    texts = sentences(variations.batch(np.zeros(100, np.int64), 7))
    assert len(set(texts)) > 50 and set(texts) <= set(before)
    assert sentences(variations.batch(np.zeros(100, np.int64), 7)) == texts
    assert sentences(corpus) == before


def test_a_swapped_name_often_starts_with_a_character_that_is_also_a_word():
    names = [chr(code) + "山" for code in range(0x3400, 0x3400 + 149)] + ["于山"]
    rows = [[name, *["于"] * 300] for name in names * 2]
    words, tags = pa.array(np.ravel(rows)), pa.array(["PROPN", *["ADP"] * 300] * len(rows))
    table = corpus_table(words, np.arange(0, len(words) + 1, 301), upos=tags)
    corpus = Examples.from_tables([table], collect_labels([table]))
    corpus.entities[:] = np.where(np.diff(corpus.bounds) == 2, SINGLE, 0)
    batch = Variations(corpus, replace(SETTINGS, swap_share=0.9)).batch(np.zeros(2000, np.int64), 0)
    share = np.mean([text.startswith("于") for text in sentences(batch)])
    assert 5 / 150 < share < 15 / 150
