from itertools import pairwise, product

import numpy as np
import pytest

from spantag_core.decoding.lattice import MAX_SPAN_LENGTH
from spantag_core.decoding.postprocessor import PostProcessedLattice
from spantag_core.decoding.spans import SpanLattice
from spantag_core.text.links import CUT, FREE, JOIN, SENTENCE


def table(size, logits):
    scores = np.full((size, MAX_SPAN_LENGTH), -1, np.float32)
    for (left, right), logit in logits.items():
        scores[right - 1, right - left - 1] = logit
    return scores


def decode(size, logits, links=None):
    links = np.array(links or [SENTENCE] + [FREE] * (size - 1), np.uint8)
    return PostProcessedLattice(table(size, logits)).best_bounds(links).tolist()


def as_published(size, logits):
    """The paper's steps, one by one, on a list of spans."""
    spans = [(0, 0)]
    for left, right in sorted(span for span, logit in logits.items() if logit > 0):
        last_end = spans[-1][1]
        if left > last_end:
            spans += [(last_end, left), (left, right)]
        elif left == last_end:
            spans.append((left, right))
        elif logits[left, right] > logits[spans[-1]]:
            spans[-1] = (left, right)
    spans.append((spans[-1][1], size))
    bounds = {edge for span in spans for edge in span}
    for (_, hole_start), (hole_end, _) in pairwise(spans):
        bounds.update(at + 1 for at in range(hole_start, hole_end) if logits.get((at, at + 1), -1) > 0)
    return sorted(bounds)


def test_every_choice_of_kept_spans_in_four_units():
    spans = [(left, right) for right in range(1, 5) for left in range(right)]
    random = np.random.default_rng(0)
    for kept in product((-1, 1), repeat=len(spans)):
        logits = dict(zip(spans, kept * (1 + random.permutation(len(spans))), strict=True))
        assert decode(4, logits) == as_published(4, logits)


@pytest.mark.parametrize("kept_share", [0.05, 0.2, 0.6])
def test_long_sentences_follow_the_published_steps(kept_share):
    random = np.random.default_rng(1)
    spans = [(left, right) for right in range(1, 31) for left in range(max(0, right - 7), right)]
    for _ in range(100):
        logits = dict(zip(spans, random.random(len(spans), np.float32) - 1 + kept_share, strict=True))
        assert decode(30, logits) == as_published(30, logits)


def test_a_gap_is_one_word_of_any_length():
    assert decode(14, {(11, 13): 1}) == [0, 11, 13, 14]


def test_a_hole_is_cut_after_kept_single_units():
    assert decode(5, {(0, 3): 2, (0, 4): 1, (1, 2): 1, (2, 5): 3}) == [0, 2, 5]
    assert decode(5, {(0, 4): 2, (1, 2): 1, (3, 5): 3}) == [0, 2, 3, 5]


def test_forced_boundaries_and_spans_overrule_the_scores():
    links = [SENTENCE, FREE, CUT, JOIN, JOIN, CUT, SENTENCE, FREE]
    assert decode(8, {(1, 3): 9, (2, 3): 9, (3, 4): 9, (5, 7): 9}, links) == [0, 2, 5, 6, 8]


def test_greedy_repair_can_miss_the_best_partition():
    logits = {(0, 2): 2, (1, 3): 3, (2, 4): 2}
    links = np.array([SENTENCE, FREE, FREE, FREE], np.uint8)
    assert decode(4, logits) == [0, 1, 3, 4]
    assert SpanLattice(table(4, logits)).best_bounds(links).tolist() == [0, 2, 4]
