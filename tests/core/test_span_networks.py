from dataclasses import replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.nn import functional

from spantag_core import Tagger
from spantag_core.corpora.examples import Examples
from spantag_core.corpora.table import corpus_table
from spantag_core.errors import SpantagError
from spantag_core.models import precision
from spantag_core.models.config import ModelConfig
from spantag_core.models.spansegtag import tag_targets
from spantag_core.models.store import network_class
from spantag_core.models.torch_engine import TorchEngine

LABELS = (("NOUN", None), ("PRON", None), ("VERB", None))
WORDS = pa.array(["我们", "喜欢", "巧克力", "他", "买", "书"])
TAGS = pa.array(["PRON", "VERB", "NOUN", "PRON", "VERB", "NOUN"])
TEXTS = ["我们喜欢音乐，你买书。", "", "王小明看见李华。他喜欢巧克力。", "我们" * 200, "好"] * 8


@pytest.fixture(scope="module")
def examples():
    return Examples.from_tables([corpus_table(WORDS, np.array([0, 6]), upos=TAGS)], LABELS)


def random_network(architecture, examples, encoder="bilstm", criteria=()):
    settings = {"encoder": encoder, "head_width": 6}
    config = ModelConfig(architecture=architecture, labels=LABELS, criteria=criteria, settings=settings)
    torch.manual_seed(0)
    network = network_class(architecture).create(config, examples).eval().requires_grad_(False)
    for name, parameter in network.named_parameters():
        if not name.startswith("encoder.") or name == "encoder.criteria":
            parameter.normal_(std=0.3)
    return network


def test_spansegtag_follows_the_published_formulas(examples):
    network, size = random_network("spansegtag", examples), examples.n_units
    hidden = network.encoder(examples.units).hidden  # the start token, the units, the end token
    posts = torch.cat([hidden[:-1, :200], hidden[1:, 200:]], 1)

    def project(mlp, post, one=True):
        vector = functional.leaky_relu(mlp.linear(posts[post]), 0.1)
        return torch.cat([vector, torch.ones(1)]) if one else vector

    def span_logit(left, right):
        return (
            project(network.span_left, left)
            @ network.span_weights
            @ project(network.span_right, right, False)
        )

    def tag_logits(left, right):
        weights = torch.cat([network.label_output.weight, network.non_word_weights]).view(4, 7, 7)
        return torch.einsum(
            "i,tij,j->t", project(network.tag_left, left), weights, project(network.tag_right, right)
        )

    gold = dict(zip(pairwise(examples.bounds.tolist()), examples.labels.tolist(), strict=True))
    spans = [(left, right) for right in range(1, size + 1) for left in range(max(0, right - 7), right)]
    segmentation = functional.binary_cross_entropy_with_logits(
        torch.stack([span_logit(*span) for span in spans]),
        torch.tensor([float(span in gold) for span in spans]),
    )
    lattice = network.lattice(network.encode(examples.units), examples.units)
    predicted = list(pairwise(lattice.best_bounds(examples.units.links).tolist()))
    tagging = functional.cross_entropy(
        torch.stack([tag_logits(*span) for span in predicted]),
        torch.tensor([gold.get(span, 3) for span in predicted]),
    )
    assert predicted != list(gold)
    torch.testing.assert_close(network.loss(examples), segmentation + tagging)


def test_only_exact_gold_words_are_given_their_tag(examples):
    bounds = np.array([0, 2, 3, 4, 7, 9, 10], np.int32)
    assert tag_targets(examples, bounds, non_word=3).tolist() == [1, 3, 3, 0, 3, 0]


def test_the_non_word_tag_is_never_output(examples):
    network = random_network("spansegtag", examples)
    network.non_word_weights[0, -1] = 1000
    assert set(Tagger(TorchEngine(network)).tag(TEXTS[:1])["upos"][0].as_py()) <= {"NOUN", "PRON", "VERB"}


def test_span_scores_follow_their_formula(examples):
    network = random_network("span", examples)
    states = network.encode(examples.units)
    first, last = network.span_first(states), network.span_last(states)
    scores = network.span_scores(states, examples.units)
    for start, end in [(0, 0), (1, 4), (2, 9)]:
        product = last[end] @ network.span_product @ first[start] / 6**0.5
        lengths = network.first_lengths(first[start]) + network.last_lengths(last[end])
        torch.testing.assert_close(scores[end, end - start], product + lengths[end - start])


@pytest.mark.parametrize("architecture", ["span", "spansegtag"])
def test_a_text_does_not_depend_on_its_batch(examples, tiny_bert, architecture):
    tagger = Tagger(TorchEngine(random_network(architecture, examples, str(tiny_bert))))
    assert tagger.tag(TEXTS).to_pylist()[:5] == [tagger.tag([text]).to_pylist()[0] for text in TEXTS[:5]]


@pytest.mark.parametrize("architecture", ["span", "spansegtag"])
def test_adapting_keeps_known_labels_and_criteria(examples, architecture):
    network = random_network(architecture, examples, criteria=("pku", "msr"))

    def label_scores(criterion):
        states = network.encode(examples.units, np.array([criterion], np.int32))
        return network.label_scores(states, examples.units, examples.bounds).detach()

    before = label_scores(1)
    assert not torch.allclose(before, label_scores(0))
    labels = (("ADJ", None), *LABELS[1:])
    network.adapt(replace(network.config, labels=labels, criteria=("pku", "msr", "zx")), examples)
    torch.testing.assert_close(label_scores(1)[:, 1:], before[:, 1:])
    torch.testing.assert_close(label_scores(2), label_scores(0))


def limit_memory(network, monkeypatch, positions):
    read = network.encoder.read

    def read_within_limit(inputs, lengths):
        if inputs.shape[0] * inputs.shape[1] > positions:
            raise torch.OutOfMemoryError
        return read(inputs, lengths)

    monkeypatch.setattr(network.encoder, "read", read_within_limit)


def test_batches_shrink_after_running_out_of_memory(examples, tiny_bert, monkeypatch, caplog):
    network = random_network("span", examples, str(tiny_bert))
    expected = Tagger(TorchEngine(network)).tag(TEXTS)
    limit_memory(network, monkeypatch, 300)
    assert Tagger(TorchEngine(network)).tag(TEXTS).to_pylist() == expected.to_pylist()
    assert "smaller batches" in caplog.text


def test_memory_too_small_for_one_window_is_an_error(examples, tiny_bert, monkeypatch):
    network = random_network("span", examples, str(tiny_bert))
    limit_memory(network, monkeypatch, 10)
    with pytest.raises(SpantagError, match="out of memory even for the smallest batch"):
        Tagger(TorchEngine(network)).tag(TEXTS)


@pytest.mark.parametrize("half", [torch.bfloat16, None])
@pytest.mark.parametrize("architecture", ["span", "spansegtag"])
def test_preparing_for_inference_keeps_the_scores(examples, tiny_bert, architecture, half):
    network = random_network(architecture, examples, str(tiny_bert))
    expected = TorchEngine(network).score(examples.units)[0].scores
    network.prepare_for_inference(half)
    scores = TorchEngine(network).score(examples.units)[0].scores
    np.testing.assert_allclose(scores, expected, atol=0.2 if half else 1e-4)
    assert [layer.weight.dtype for layer in network.projections()] == [half or torch.float32] * 4
    assert all(Tagger(TorchEngine(network)).tag(TEXTS[:1])["upos"][0].as_py())


def test_a_cpu_tags_in_half_precision_only_if_asked_and_able(monkeypatch):
    def chosen(able):
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: able)
        return precision.inference_half_type(torch.device("cpu"))

    monkeypatch.delenv(precision.PRECISION_VARIABLE, raising=False)
    assert chosen(able=True) is None
    monkeypatch.setenv(precision.PRECISION_VARIABLE, "half")
    assert (chosen(able=True), chosen(able=False)) == (torch.bfloat16, None)
    monkeypatch.setenv(precision.PRECISION_VARIABLE, "low")
    with pytest.raises(SpantagError, match="expected half or full"):
        chosen(able=True)
