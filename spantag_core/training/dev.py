"""Scoring and calibrating a network on dev corpora, by the path that tagging takes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from spantag_core.decoding.confidence import fit_temperature
from spantag_core.evaluation import score
from spantag_core.models.loading import criterion_index
from spantag_core.models.network import Network
from spantag_core.models.precision import use_onednn
from spantag_core.models.torch_engine import TorchEngine
from spantag_core.tagger import Tagger
from spantag_core.training.data import Corpus
from spantag_core.training.examples import Examples

_CALIBRATION_UNITS = 50_000


def dev_scores(network: Network, corpora: Sequence[Corpus]) -> dict[str, float]:
    """F1 over all the corpora together. The first is the joint one, if there are tags."""
    use_onednn(network)
    correct: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for corpus in corpora:
        tagger = Tagger(TorchEngine(network, criterion_index(network.config, corpus.criterion)))
        scores = score(corpus.table, tagger.tag(corpus.table["text"]))
        for name, layer in (("upos_f1", scores.upos), ("xpos_f1", scores.xpos), ("word_f1", scores.word)):
            if layer is not None:
                correct[name] += int(layer.correct.sum())
                total[name] += int(layer.gold.sum() + layer.predicted.sum())
    return {
        name: 200 * correct[name] / total[name] for name in ("upos_f1", "xpos_f1", "word_f1") if total[name]
    }


def dev_temperature(network: Network, corpora: Sequence[Corpus]) -> float:
    criteria = [criterion_index(network.config, corpus.criterion) for corpus in corpora]
    examples = Examples.from_tables([corpus.table for corpus in corpora], criteria=criteria)
    examples = examples.take(np.arange(0, examples.n_sentences, examples.n_units // _CALIBRATION_UNITS + 1))
    with torch.inference_mode():
        lattice = network.lattice(network.encode(examples.units, examples.criteria), examples.units)
    return fit_temperature(lattice, examples.units.links, examples.bounds)
