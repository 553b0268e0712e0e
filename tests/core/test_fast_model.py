import json
import os
import platform
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch

from spantag_core import SpantagError, Tagger
from spantag_core.corpora import read_corpus
from spantag_core.corpora.examples import Examples
from spantag_core.models.config import ModelConfig
from spantag_core.models.fast.engine import FastEngine
from spantag_core.models.fast.features import ngram_keys
from spantag_core.models.fast.lexicon import choose_keys
from spantag_core.models.fast.network import FastNetwork
from spantag_core.models.store import BUILTIN_FOLDER, locate_model, save_model
from spantag_core.models.torch_engine import TorchEngine
from spantag_core.text.units import split_units
from spantag_core.training.loop import fit
from spantag_core.training.schedule import TrainingSettings

TEXTS = [
    "好",
    "你好",
    "北京大学的学生在2024年参加了 Python 3.12 的发布会。会议很成功！",
    "這個國家的經濟發展很快，歷史也很悠久。" * 3,
    "没有标点的长句子里有阿尔卑斯山和布宜诺斯艾利斯" * 20,
]
GATED = {"unit_share": 0.5, "word_share": 0.5, "entity_share": 0.5}


def random_network(criteria=(), n_labels=21, lists=(), **settings):
    torch.manual_seed(0)
    labels = tuple((f"U{n}", None) for n in range(n_labels))
    config = ModelConfig(
        architecture="fast", labels=labels, criteria=criteria, entity_types=("A", "B"), settings=settings
    )
    corpus = Tagger.load().tag(TEXTS).append_column("text", pa.array(TEXTS))
    network = FastNetwork(config)
    network.use_examples(Examples.from_tables([corpus]), lists)
    for name, parameter in network.named_parameters():
        if name.endswith(("vectors", "gate_biases")):
            torch.nn.init.normal_(parameter)
    network.from_tensors(network.to_tensors())
    return network.eval()


def assert_close(found, expected):
    """A sum that lies half-way between two steps may round either way, and moves the scores near it."""
    np.testing.assert_allclose(found, expected, atol=0.5)
    assert np.count_nonzero(np.abs(found - expected) > 0.05) <= 0.02 * len(found)


@pytest.mark.parametrize(
    ("build", "criterion"),
    [
        (lambda: FastNetwork.load(BUILTIN_FOLDER, Tagger.load().config).eval(), 0),
        (lambda: random_network(width=32, unit_blocks=1, word_blocks=0), 0),
        (lambda: random_network(width=32, unit_blocks=2, bits=8), 0),
        (lambda: random_network(width=32, word_input="halves", bits=8, **GATED), 0),
        (lambda: random_network(width=32, **GATED), 0),
        (lambda: random_network(("a", "b"), n_labels=300, width=96, unit_blocks=4, word_blocks=1), 1),
    ],
)
def test_cpu_kernels_equal_the_torch_module(build, criterion):
    network, units = build(), split_units(pa.array(TEXTS)).units
    network.from_tensors(stored := network.to_tensors())  # storing rounds the weights
    plain, tuned = TorchEngine(network, criterion), FastEngine(network.config, stored, criterion)
    (plain_lattice, plain_states), (lattice, states) = plain.score(units), tuned.score(units)

    offsets = units.sentence_offsets()
    place = np.arange(len(units.keys)) - np.repeat(offsets[:-1], np.diff(offsets))
    in_sentence = np.arange(8) <= place[:, None]
    assert_close(lattice.scores[in_sentence], plain_lattice.scores[in_sentence])
    bounds = lattice.best_bounds(units.links)
    entities = bool(network.config.entity_types)
    expected, found = (
        plain.label(units, plain_states, bounds, entities),
        tuned.label(units, states, bounds, entities),
    )
    assert np.mean(expected.labels == found.labels) > 0.98
    columns = expected.entity_scores.shape[1]
    assert_close(found.entity_scores[:, :columns].ravel(), expected.entity_scores.ravel())


def test_gates_learn_to_keep_to_their_share():
    network = random_network(width=32, unit_blocks=1, word_blocks=0, unit_share=0.25)
    blocks, corpus = network.unit_blocks, Tagger.load().tag(TEXTS).append_column("text", pa.array(TEXTS))
    examples, changed = Examples.from_tables([corpus]), []
    blocks.gate_vectors.data.zero_(), blocks.gate_biases.data.fill_(1)
    blocks.register_forward_hook(
        lambda _, given, out: changed.append((out != given[0]).any(1).float().mean())
    )
    network.encode(examples.units)
    fit(network, examples, TrainingSettings(epochs=80, learning_rate=0.03, batch_sentences=100))
    network.encode(examples.units)
    assert changed[0] == 1 and changed[-1] < 0.35


def test_sentences_of_one_unit_fill_a_slab(monkeypatch):
    """They need the most working memory, for the zero rows between them."""
    monkeypatch.setattr(FastEngine, "slab_units", 64)
    tagger = Tagger.load()
    alone = tagger.tag(["好"], entities=True).to_pylist()
    assert tagger.tag(["好"] * 640, entities=True).to_pylist() == alone * 640


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx,+avx2,+fma"), ("generic", "")])
def test_older_processors_give_the_same_words(name, features, tmp_path):
    code = f"import spantag_core; print(ascii(spantag_core.Tagger.load().tag({TEXTS!a}).to_pylist()))"
    target = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | target, text=True)
    assert printed.strip() == ascii(Tagger.load().tag(TEXTS).to_pylist())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_cuda_equals_the_cpu():
    assert Tagger.load(device="cuda").tag(TEXTS[:4]).to_pylist() == Tagger.load().tag(TEXTS[:4]).to_pylist()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_cuda_without_a_gpu_fails_with_the_cause():
    with pytest.raises(SpantagError, match=r"device cuda is not available: .*PyTorch"):
        Tagger.load(device="cuda")


def test_the_built_in_model_is_under_25_megabytes():
    assert sum(path.stat().st_size for path in BUILTIN_FOLDER.iterdir()) < 25_000_000


@pytest.fixture
def saved(tmp_path):
    network = random_network(n_labels=0, width=32)
    save_model(tmp_path / "model", network.config, network.to_tensors(), "card")
    return tmp_path / "model"


def test_a_model_without_tags_gives_null_tags(saved):
    row = Tagger.load(saved).tag(["你好"]).to_pylist()[0]
    assert ("".join(row["words"]), row["upos"], row["xpos"]) == ("你好", None, None)


def test_a_model_round_trips_through_a_url(saved):
    network = FastNetwork.load(saved, Tagger.load(saved).config)
    save_model("memory://models/one", network.config, network.to_tensors(), "card")
    assert Tagger.load("memory://models/one").tag(TEXTS) == Tagger.load(saved).tag(TEXTS)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 99}, "model format 99.*Upgrade"),
        ({"architecture": "os:system"}, "unknown architecture"),
        ({"settings": {"width": 64}}, "do not fit the configuration"),
        ({"files": {"model.safetensors": "0"}}, "model.safetensors is damaged"),
        ({"files": {"model.safetensors": "0", "../x": "0"}}, "list of files"),
    ],
)
def test_a_wrong_model_is_refused(saved, change, message):
    config = saved / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(SpantagError, match=message):
        Tagger.load(saved)


def test_a_missing_model_is_named(tmp_path):
    with pytest.raises(SpantagError, match="nowhere is not a spantag model: there is no such folder"):
        locate_model(str(tmp_path / "nowhere"))
    with pytest.raises(SpantagError, match="memory://nowhere is not a spantag model"):
        locate_model("memory://nowhere")


def test_the_lexicon_holds_any_pair_but_longer_runs_only_as_words(tmp_path):
    (tmp_path / "gold.txt").write_text("吃 巧克力 吧\n" * 3, encoding="utf-8")
    _, lexicon, _ = choose_keys(Examples.from_tables([read_corpus(tmp_path / "gold.txt")]), 100)
    runs = ["吃巧", "巧克", "克力", "力吧", "巧克力"]
    assert set(lexicon) == {ngram_keys(split_units(pa.array([run])).units)[-1, len(run) - 1] for run in runs}
