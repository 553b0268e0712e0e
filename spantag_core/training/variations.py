"""Changes to training sentences that keep their labels right, so that a model sees more than its corpus."""

import numpy as np
from numpy.typing import NDArray

from spantag_core.corpora.examples import Examples, ranges
from spantag_core.models.fast.features import ORDERS, ngram_keys
from spantag_core.models.fast.lexicon import occurrences
from spantag_core.text import kinds
from spantag_core.text.units import SENTENCE
from spantag_core.training.schedule import TrainingSettings

_DONOR_UNITS = 20_000_000
_NAME_FACTOR = 3  # how much more often the words of entities are swapped
_COMMON_SHARE = 0.001  # of the units; a commoner word counts as no commoner
_MIN_OPEN_CLASS = 100  # different words; fewer, such as the pronouns, do not stand for each other


class Variations:
    def __init__(self, examples: Examples, settings: TrainingSettings) -> None:
        self._examples, self._settings = examples, settings
        if settings.swap_share:
            self._choose_donors(
                examples.take(np.arange(0, examples.n_sentences, examples.n_units // _DONOR_UNITS + 1))
            )

    def batch(self, sentences: NDArray[np.int64], step: int) -> Examples:
        """It depends only on the arguments and the seed."""
        examples, settings = self._examples, self._settings
        random = np.random.default_rng([settings.seed, step, 1])
        # Chat, titles and queries lack the final mark that nearly every sentence of a treebank has.
        last = examples.bounds[examples.word_offsets[sentences + 1] - 1]
        has_mark = (examples.units.kinds[last] == kinds.PUNCTUATION) & (
            examples.units.links[last] != SENTENCE
        )
        batch = examples.take(sentences, has_mark & (random.random(len(last)) < settings.bare_share))
        return self._swapped(batch, random) if settings.swap_share else batch

    def _choose_donors(self, sample: Examples) -> None:
        """Each distinct word once, so that rare ones come up as often as common ones."""
        classes = _classes(sample, np.arange(len(sample.labels)))
        words = np.flatnonzero(classes >= 0)
        spellings = ngram_keys(sample.units)[sample.bounds[words + 1] - 1, np.diff(sample.bounds)[words] - 1]
        _, firsts, counts = np.unique(spellings ^ classes[words], return_index=True, return_counts=True)
        words = words[firsts[counts > 1]]  # a word that occurs once is often the teacher's mistake
        words = words[np.argsort(classes[words], kind="stable")]
        self._donor_units, self._donor_classes, self._donor_starts = (
            sample.units,
            classes[words],
            sample.bounds[words],
        )
        # How often each donor's first character is an ordinary word, as are the surnames 于, 向 and 都.
        is_ordinary = (np.diff(sample.bounds) == 1) & (sample.entities <= 0)
        ordinary = np.sort(sample.units.keys[sample.bounds[:-1][is_ordinary]])
        uses = occurrences(ordinary, sample.units.keys[self._donor_starts])
        self._donor_odds = np.append(0, np.sqrt(1 + uses.clip(max=_COMMON_SHARE * sample.n_units)).cumsum())

    def _swapped(self, batch: Examples, random: np.random.Generator) -> Examples:
        """Some words give way to others of their length, criterion, label and entity tag."""
        shares = self._settings.swap_share * np.where(batch.entities > 0, _NAME_FACTOR, 1)
        words = np.flatnonzero(random.random(len(shares)) < shares)
        classes = _classes(batch, words)
        low, high = (
            self._donor_classes.searchsorted(classes),
            self._donor_classes.searchsorted(classes, "right"),
        )
        is_open = high - low >= _MIN_OPEN_CLASS
        starts, ends = batch.bounds[words[is_open]], batch.bounds[words[is_open] + 1]
        low, high, odds = low[is_open], high[is_open], self._donor_odds
        donors = self._donor_starts[random.integers(low, high)]
        targets, sources = ranges(starts, ends), ranges(donors, donors + ends - starts)
        # Most names in new text are new too, so a name takes its first character from yet another:
        # by preference one that is easily taken for a word.
        others = self._donor_starts[odds.searchsorted(random.uniform(odds[low], odds[high]), "right") - 1]
        is_name = batch.entities[words[is_open]] > 0
        targets, sources = np.append(targets, starts[is_name]), np.append(sources, others[is_name])
        for name in ("keys", "byte_starts", "byte_ends"):
            getattr(batch.units, name)[targets] = getattr(self._donor_units, name)[sources]
        return batch


def _classes(examples: Examples, words: NDArray[np.intp]) -> NDArray[np.int64]:
    """A number that words share if they can stand for each other; -1 for those that stay."""
    starts, ends = examples.bounds[words], examples.bounds[words + 1]
    labels, entities = examples.labels[words].astype(np.int64), examples.entities[words]
    others = np.concatenate([[0], np.cumsum(examples.units.kinds != kinds.HAN)])
    movable = (others[ends] == others[starts]) & (labels >= 0) & (ends - starts <= ORDERS)
    movable &= (ends - starts > 1) | (entities > 0)
    return np.where(
        movable, labels << 32 | examples.word_criteria[words] << 20 | (entities + 1) << 4 | ends - starts, -1
    )
