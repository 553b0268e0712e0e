"""Micro-averaged precision, recall and F1: exact match on the span, and on the span with its tag."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from spantag_core.evaluation.segmentation import TAG_LAYERS, Segmentation, require_same_text


def percent(part: ArrayLike, whole: ArrayLike) -> NDArray[np.float64]:
    """Zero where the whole is zero."""
    return 100 * np.asarray(part) / np.maximum(whole, 1)


def share(flags: NDArray[np.bool_]) -> float | None:
    """The percentage that is True; None of nothing."""
    return float(percent(flags.sum(), len(flags))) if len(flags) else None


@dataclass(frozen=True)
class Score:
    """Counts of words in each gold sentence that has any."""

    correct: NDArray[np.int64]  # [n_sentences]
    gold: NDArray[np.int64]
    predicted: NDArray[np.int64]

    @property
    def precision(self) -> float:
        return float(percent(self.correct.sum(), self.predicted.sum()))

    @property
    def recall(self) -> float:
        return float(percent(self.correct.sum(), self.gold.sum()))

    @property
    def f1(self) -> float:
        return float(percent(2 * self.correct.sum(), self.gold.sum() + self.predicted.sum()))

    @property
    def sentence_f1(self) -> NDArray[np.float64]:
        return percent(2 * self.correct, self.gold + self.predicted)


@dataclass(frozen=True)
class Scores:
    """A tag layer is None unless both the gold and the prediction have it."""

    word: Score
    upos: Score | None
    xpos: Score | None


class Alignment:
    """Which predicted word, if any, has the span of each gold word."""

    def __init__(self, gold: Segmentation, predicted: Segmentation) -> None:
        require_same_text(gold, predicted)
        self.gold, self.predicted = gold, predicted
        nearest = np.searchsorted(predicted.starts, gold.starts)
        same = (np.append(predicted.starts, -1)[nearest] == gold.starts) & (
            np.append(predicted.ends, -1)[nearest] == gold.ends
        )
        self.partner = np.where(same, nearest, -1)  # [n_gold_words]
        self.layers = ["word", *(layer for layer in gold.tags if layer in predicted.tags)]

    @cached_property
    def gold_rows(self) -> NDArray[np.intp]:
        return self.gold.rows_of(self.gold.starts)

    @cached_property
    def predicted_rows(self) -> NDArray[np.intp]:
        """The gold row in which each predicted word starts."""
        return self.gold.rows_of(self.predicted.starts)

    def gold_hits(self, layer: str = "word") -> NDArray[np.bool_]:
        """True for each gold word whose span, and tag in a tag layer, was predicted."""
        found = self.partner >= 0
        if layer == "word":
            return found
        gold = self.gold.tags[layer]
        return found & (self.predicted.tags[layer].coded_as(gold.names)[self.partner] == gold.codes)

    def predicted_hits(self, layer: str = "word") -> NDArray[np.bool_]:
        hits = np.zeros(len(self.predicted.starts), bool)
        hits[self.partner[self.gold_hits(layer)]] = True
        return hits

    def score(self, layer: str = "word") -> Score:
        filled = np.diff(self.gold.row_ends, prepend=0) > 0
        rows = (self.gold_rows[self.gold_hits(layer)], self.gold_rows, self.predicted_rows)
        return Score(*(np.bincount(of_words, minlength=len(filled))[filled] for of_words in rows))


def score(gold: pa.Table, predicted: pa.Table) -> Scores:
    """`predicted` is another corpus of the same text, or the result of `Tagger.tag(gold["text"])`."""
    alignment = Alignment(Segmentation.from_table(gold), Segmentation.from_table(predicted, gold["text"]))
    upos, xpos = (alignment.score(layer) if layer in alignment.layers else None for layer in TAG_LAYERS)
    return Scores(alignment.score(), upos, xpos)
