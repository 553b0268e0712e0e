"""Choosing the sentences on which a teacher's time, or a student's, is best spent."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spantag_core.corpora.examples import Examples
from spantag_core.decoding.confidence import word_confidence
from spantag_core.models.config import ModelConfig
from spantag_core.models.engine import Engine
from spantag_core.models.loading import load_engine
from spantag_core.models.store import locate_model, read_config
from spantag_core.storage import redact
from spantag_core.tagger import Tagger, TagOptions
from spantag_core.text.batches import text_batches
from spantag_core.text.strings import slice_strings
from spantag_core.text.units import split_units

_BATCH_BYTES = 1 << 20
_BATCH_UNITS = 1 << 15
_TAG_WORTH = 0.5  # of a wrong tag, beside a wrong word
_SHORT_UNITS = 8  # added to each length, lest one mistake make a short sentence seem the hardest of all
_MOST_MISTAKES = 0.1  # for each unit; where there are more, the labels are often at fault


def doubtful_sentences(texts: pa.Array, student: Tagger, share: float) -> pa.Array:
    """Distinct sentences, up to `share` of all their length: those with most expected mistakes for theirs."""
    sentences, mistakes, sizes = [pa.array([], pa.string())], [np.empty(0)], [np.empty(0)]
    for batch in text_batches(texts, _BATCH_BYTES):
        split = split_units(batch)
        units, offsets = split.units, split.units.sentence_offsets()
        sentences.append(
            slice_strings(units.utf8, units.byte_starts[offsets[:-1]], units.byte_ends[offsets[1:] - 1])
        )
        confidence = student.annotate(
            split._replace(document_offsets=offsets), TagOptions(tags=False, confidence=True)
        )["confidence"]
        doubts = np.concatenate([[0], np.cumsum(1 - confidence.values.to_numpy(), dtype=np.float64)])
        mistakes.append(np.diff(doubts[confidence.offsets.to_numpy()]))
        sizes.append(np.diff(offsets))
    found, lengths = pa.concat_arrays(sentences), np.concatenate(sizes)
    distinct = np.unique(found.dictionary_encode().indices.to_numpy(), return_index=True)[1]
    order = distinct[np.argsort(-(np.concatenate(mistakes) / lengths)[distinct], kind="stable")]
    return found.take(np.sort(order[: np.cumsum(lengths[order]).searchsorted(share * lengths.sum()) + 1]))


def doubt_repeats(examples: Examples, config: ModelConfig, judge: str, share: float) -> NDArray[np.float64]:
    """[n_sentences] repeats that give `share` of an epoch to sentences by the mistakes of the model `judge`.

    `config` names the examples' criteria and labels. An epoch keeps its length.
    """
    folder, lengths = locate_model(judge), np.diff(examples.unit_offsets)
    known, mistakes = read_config(folder).criteria, np.zeros(len(lengths))
    for criterion in np.unique(examples.criteria):
        name = config.criteria[criterion] if config.criteria else None
        engine = load_engine(folder, "auto", name if name in known else None, redact(judge))[0]
        own = np.flatnonzero(examples.criteria == criterion)
        for batch in np.split(own, np.flatnonzero(np.diff(lengths[own].cumsum() // _BATCH_UNITS)) + 1):
            mistakes[batch] = _mistakes(examples.take(batch), config, engine)
    rates = (mistakes / (lengths + _SHORT_UNITS)).clip(1e-9, _MOST_MISTAKES)
    return 1 - share + share * rates / np.average(rates, weights=lengths)


def _mistakes(batch: Examples, config: ModelConfig, engine: Engine) -> NDArray[np.float32]:
    """[n_sentences] how many of the words the engine is expected to miss, and its wrong tags for them."""
    units, bounds = batch.units, batch.bounds
    lattice, states = engine.score(units)
    posterior = lattice.posterior(units.links, engine.config.temperature_of(engine.criterion))
    missed = 1 - word_confidence(posterior, units.links, bounds)
    if labels := engine.config.labels_of(engine.criterion):
        rows = np.array([config.labels.index(label) if label in config.labels else -1 for label in labels])
        found = rows[engine.label(units, states, bounds).labels]
        missed += _TAG_WORTH * ((batch.labels >= 0) & (found != batch.labels))
    return np.add.reduceat(missed, batch.word_offsets[:-1])
