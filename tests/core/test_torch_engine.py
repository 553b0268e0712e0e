import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
import torch

from spantag_core import SpantagError, Tagger
from spantag_core.corpora.examples import Examples
from spantag_core.corpora.table import corpus_table
from spantag_core.models import lanes, torch_engine
from spantag_core.models.config import ModelConfig
from spantag_core.models.encoders.packed_bert import PackedBert
from spantag_core.models.store import network_class, save_model
from spantag_core.models.torch_engine import TorchEngine

LABELS = (("NOUN", None), ("VERB", None))
TEXTS = ["我们喜欢音乐，你买书。", "", "王小明看见李华。他喜欢巧克力。", "我们" * 100]


def saved_network(architecture, encoder, folder):
    corpus = corpus_table(pa.array(["买", "书"]), np.array([0, 2]), upos=pa.array(["VERB", "NOUN"]))
    settings = {"encoder": str(encoder), "head_width": 6}
    config = ModelConfig(architecture=architecture, labels=LABELS, settings=settings)
    torch.manual_seed(0)
    network = network_class(architecture).create(config, Examples.from_tables([corpus], LABELS))
    for parameter in network.eval().requires_grad_(False).parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    save_model(folder, network.config, network.to_tensors(), "", network.extra_files())
    return network


@pytest.mark.parametrize("architecture", ["span", "spansegtag"])
def test_a_stored_bert_is_packed_and_tags_as_it_did_in_training(tiny_bert, tmp_path, architecture):
    network = saved_network(architecture, tiny_bert, tmp_path)
    tagger = Tagger.load(tmp_path, "cpu")
    assert isinstance(tagger._engine.network.encoder, PackedBert)
    assert tagger.tag(TEXTS).to_pylist() == Tagger(TorchEngine(network)).tag(TEXTS).to_pylist()


def test_overlapping_batches_keep_their_order(tiny_bert, tmp_path):
    engine = TorchEngine(saved_network("span", tiny_bert, tmp_path))
    engine.slab_units, texts = 1000, [f"{text}{row}" for row, text in enumerate(TEXTS * 20)]
    overlapped = Tagger(engine, device="cuda").tag(texts)  # the name alone makes it use threads
    assert overlapped["words"].num_chunks > 3
    assert overlapped.to_pylist() == Tagger(engine).tag(texts).to_pylist()


@pytest.mark.parametrize("step", ["encode", "word_scores"])
def test_a_slab_that_does_not_fit_is_tagged_again_in_smaller_ones(tiny_bert, tmp_path, monkeypatch, step):
    saved_network("span", tiny_bert, tmp_path)
    tagger, texts = Tagger.load(tmp_path, "cpu", dictionary=["喜欢巧克力"]), TEXTS * 50
    expected, network = tagger.tag(texts), tagger._engine.network
    compute = getattr(network, step)

    def within_memory(first, *others):
        if len(first.keys if step == "encode" else first) > room:
            raise torch.OutOfMemoryError
        return compute(first, *others)

    monkeypatch.setattr(network, step, within_memory)
    room = 5000
    assert tagger.tag(texts).to_pylist() == expected.to_pylist()
    room = 100
    with pytest.raises(SpantagError, match="out of memory even for the smallest batch"):
        tagger.tag(texts)


class Memory:
    """A device that all threads share: each slab's states count for as long as anything refers to them."""

    def __init__(self, network, room):
        self.room, self.sizes, self.failures, self.threads = room, {}, 0, set()
        self._encode, self._word_scores, self._lock = network.encode, network.word_scores, threading.Lock()
        network.encode, network.word_scores = self.encode, self.word_scores

    def take(self, tensor, size):
        with self._lock:
            self.threads.add(threading.get_ident())
            if sum(self.sizes.copy().values()) + size > self.room:
                self.failures += 1
                raise torch.OutOfMemoryError
            self.sizes[id(tensor)] = size
            weakref.finalize(tensor, self.sizes.pop, id(tensor))
        return tensor

    def encode(self, units, criteria):
        states = self.take(self._encode(units, criteria), len(units.keys))
        self.take(torch.empty(0), len(states) // 4)  # fails with the states in its traceback
        return states

    def word_scores(self, states, *others):
        time.sleep(0.01)  # others go on while this slab holds its states
        self.take(torch.empty(0), len(states) // 2)
        return self._word_scores(states, *others)


@pytest.fixture
def gpu_lanes(monkeypatch):
    """A GPU's lanes, whose streams do nothing."""
    stream = SimpleNamespace(device="cpu", wait_stream=lambda other: None)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: stream)
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch_engine, "lanes_of", lambda _: lanes.lanes_of.__wrapped__(torch.device("cuda")))
    monkeypatch.setattr(torch_engine, "_SMALLEST_SLAB_UNITS", 256)


@pytest.mark.parametrize(("room", "is_alone"), [(2400, False), (384, True)])
def test_threads_that_share_too_little_memory_all_finish(
    tiny_bert, tmp_path, gpu_lanes, caplog, room, is_alone
):
    network, texts = saved_network("span", tiny_bert, tmp_path), TEXTS * 10
    expected = Tagger(TorchEngine(network)).tag(texts).to_pylist()
    engine, memory = TorchEngine(network), Memory(network, room)
    engine.slab_units = 2048
    with ThreadPoolExecutor(3) as workers:
        for table in workers.map(Tagger(engine, device="cuda").tag, [texts] * 3):
            assert table.to_pylist() == expected
    assert memory.failures
    assert not memory.sizes
    assert len(memory.threads) <= 3
    assert ("one batch at a time" in caplog.text) == is_alone
    assert engine.slab_units >= (256 if is_alone else 512)  # three of 512 fit, so they shrink no further


def test_an_engine_that_ran_out_of_memory_works_when_there_is_room_again(tiny_bert, tmp_path, gpu_lanes):
    network = saved_network("span", tiny_bert, tmp_path)
    tagger, memory = Tagger(TorchEngine(network), device="cuda"), Memory(network, 10)
    with pytest.raises(SpantagError, match="out of memory even for the smallest batch"):
        tagger.tag(TEXTS)
    memory.room = 1000
    assert "".join(tagger.cut(TEXTS[0])) == TEXTS[0]
