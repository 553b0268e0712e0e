"""Gold beside predicted sentences, in the compact form that the page's script reads."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from spantag_core.evaluation.breakdown import Record
from spantag_core.evaluation.scores import Alignment
from spantag_core.evaluation.segmentation import Segmentation

MAX_CHARACTERS = 600_000  # over all corpora and systems: keeps a report small enough to send by mail
_PIECE_WORDS = 150  # a longer row is shown in pieces


def sentence_views(corpora: Mapping[str, Mapping[str, Alignment]]) -> list[Record]:
    return [
        _view(systems, MAX_CHARACTERS // len(corpora) // (1 + len(systems))) for systems in corpora.values()
    ]


def _view(systems: Mapping[str, Alignment], budget: int) -> Record:
    alignments = list(systems.values())
    gold, rows = alignments[0].gold, alignments[0].gold_rows
    within_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
    firsts = np.flatnonzero(within_row % _PIECE_WORDS == 0)

    wrong = np.zeros(len(rows), bool)
    for alignment in alignments:
        for layer in alignment.layers:
            wrong |= ~alignment.gold_hits(layer)
    bounds = np.append(gold.starts[firsts], len(gold.characters))
    chosen = _sample(np.diff(bounds), np.logical_or.reduceat(wrong, firsts), budget)
    spans = np.column_stack([bounds[chosen], bounds[chosen + 1]])
    chosen_rows = rows[firsts[chosen]]
    return {
        "total": len(firsts),
        "place": "row" if gold.lines is None else "line",
        "numbers": (chosen_rows + 1 if gold.lines is None else gold.lines[chosen_rows]).tolist(),
        "gold": _side("gold", gold, spans),
        "systems": [_side(name, alignment.predicted, spans) for name, alignment in systems.items()],
    }


def _sample(sizes: NDArray[np.intp], wrong: NDArray[np.bool_], budget: int) -> NDArray[np.intp]:
    """A seeded sample within the budget, those with errors first; everything if it fits."""
    order = np.random.default_rng(0).permutation(len(sizes))
    order = order[np.argsort(~wrong[order], kind="stable")]
    return np.sort(order[: max(1, int(np.searchsorted(np.cumsum(sizes[order]), budget, side="right")))])


def _side(name: str, corpus: Segmentation, spans: NDArray[np.int64]) -> Record:
    """Each list has an item per sentence. Words hold no spaces, so spaces part them."""
    ranges = np.searchsorted(corpus.starts, spans).tolist()
    return {
        "name": name,
        "starts": [
            _gaps(corpus, first, last, start)
            for (first, last), start in zip(ranges, spans[:, 0], strict=True)
        ],
        "words": [" ".join(corpus.words[first:last].to_pylist()) for first, last in ranges],
        "tags": {
            layer: {"names": tags.names, "codes": [tags.codes[first:last].tolist() for first, last in ranges]}
            for layer, tags in corpus.tags.items()
        },
    }


def _gaps(corpus: Segmentation, first: int, last: int, start: int) -> dict[int, int]:
    """The offset of each word that does not start where the one before ends: nearly always none."""
    starts = corpus.starts[first:last]
    expected = np.append(start, corpus.ends[first:last])[:-1]
    return {int(word): int(starts[word] - start) for word in np.flatnonzero(starts != expected)}
