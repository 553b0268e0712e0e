"""Scoring and calibrating a network on dev corpora, by the path that tagging takes."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from spantag_core.corpora.examples import Examples
from spantag_core.decoding.confidence import fit_temperature
from spantag_core.evaluation import score
from spantag_core.models.loading import criterion_index
from spantag_core.models.network import Network
from spantag_core.models.precision import use_onednn
from spantag_core.models.torch_engine import TorchEngine
from spantag_core.tagger import Tagger
from spantag_core.training.data import Corpus

_CALIBRATION_UNITS = 50_000
_LAYERS = ("upos", "xpos", "word", "entity")


def dev_scores(network: Network, corpora: Sequence[Corpus]) -> dict[str, float]:
    """F1 over all the corpora together. The first is the joint one, if there are tags."""
    use_onednn(network)
    correct: Counter[str] = Counter()
    total: Counter[str] = Counter()
    for corpus in corpora:
        tagger = Tagger(TorchEngine(network, criterion_index(network.config, corpus.criterion)))
        entities = tagger.marks_entities and bool(corpus.entity_types)
        scores = score(corpus.table, tagger.tag(corpus.table["text"], entities=entities))
        for name in _LAYERS:
            if (layer := getattr(scores, name)) is not None:
                correct[name] += int(layer.correct.sum())
                total[name] += int(layer.gold.sum() + layer.predicted.sum())
    return {f"{name}_f1": 200 * correct[name] / total[name] for name in _LAYERS if total[name]}


def dev_temperatures(
    network: Network, corpora: Sequence[Corpus], known: dict[str, float]
) -> tuple[float, ...]:
    """Each criterion's, from its own corpora; without any, its `known` one, or the others' mean."""
    config, fitted = network.config, {}
    for criterion in range(config.n_criteria):
        own = [
            corpus.segmented().table
            for corpus in corpora
            if corpus.n_words and criterion_index(config, corpus.criterion) == criterion
        ]
        if own:
            fitted[criterion] = _temperature(
                network, Examples.from_tables(own, criteria=[criterion] * len(own))
            )
    usual = round(float(np.mean([*fitted.values()] or [*known.values()] or 1.0)), 2)
    names = config.criteria or [""]
    return tuple(fitted.get(criterion, known.get(name, usual)) for criterion, name in enumerate(names))


def _temperature(network: Network, examples: Examples) -> float:
    examples = examples.take(np.arange(0, examples.n_sentences, examples.n_units // _CALIBRATION_UNITS + 1))
    with torch.inference_mode():
        lattice = network.lattice(network.encode(examples.units, examples.criteria), examples.units)
    return fit_temperature(lattice, examples.units.links, examples.bounds)
