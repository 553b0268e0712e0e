import numpy as np
import pytest

from spantag_core import Tagger
from spantag_core.corpora import read_corpus
from spantag_core.corpora.examples import Examples
from spantag_core.training.doubt import doubt_repeats


@pytest.mark.parametrize("hard", ["我/PRON 们喜/VERB 欢音乐/NOUN", "我们/VERB 喜欢/NOUN 音乐/PRON"])
def test_a_sentence_that_the_judge_gets_wrong_comes_more_often(hard, tmp_path):
    path, config = tmp_path / "labelled.txt", Tagger.load().config
    path.write_text("我们/PRON 喜欢/VERB 音乐/NOUN\n" * 3 + hard, encoding="utf-8")
    table, xpos = read_corpus(path), {"PRON": "PRP", "VERB": "VV", "NOUN": "NN"}
    tags = [[xpos[tag] for tag in row] for row in table["upos"].to_pylist()]
    examples = Examples.from_tables([table.drop_columns("xpos").append_column("xpos", [tags])], config.labels)
    np.testing.assert_allclose(doubt_repeats(examples, config, "default", 0.6), [0.4] * 3 + [2.8], atol=0.2)
