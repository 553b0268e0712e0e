"""Dictionary entries as constraints on the lattice.

Entries match whole folded units, so never inside a Latin word or a number. From the left, the longest
entry whose two ends the model finds possible becomes a forced span.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.dictionary.entries import Entries
from spantag_core.jit import helper, kernel
from spantag_core.key_table import Slots, build_table, expect, find
from spantag_core.text.scanning import mix
from spantag_core.text.strings import slice_strings
from spantag_core.text.units import CUT, JOIN, SENTENCE, SplitText, Units, split_units

# An entry is passed over where a word boundary at its start or end is less likely than this. Fitted on dev.
MIN_BOUNDARY_PROBABILITY = 0.02

_HAS_LONGER = 1  # a table value is twice the entry's number (from 1; 0 for none), plus this flag


class Dictionary:
    def __init__(self, entries: Entries) -> None:
        split = split_units(entries.words)
        units, offsets = split.units, split.document_offsets
        prefixes = np.empty(len(units.keys), np.int64)
        _hash_prefixes(units.keys, units.spaced, offsets, prefixes)
        numbers = np.flatnonzero(np.diff(offsets))  # an invisible entry can match nothing
        firsts, lasts = offsets[numbers], offsets[numbers + 1] - 1
        # Of entries that fold alike, the last counts, as in jieba; tags are told apart in `tags_of`.
        distinct = pa.array(prefixes[lasts]).dictionary_encode()
        groups, winners = distinct.indices.to_numpy(), np.empty(len(distinct.dictionary), np.int64)
        winners[groups] = numbers
        values = np.full(len(prefixes), _HAS_LONGER)
        values[lasts] = 2 * (winners[groups] + 1)

        # The model never looks across a sentence end, so an entry that holds one ("Yahoo!奇摩") is forced.
        sentences = np.cumsum(units.links == SENTENCE)
        is_forced = entries.forced[numbers] | (sentences[lasts] > sentences[firsts])
        in_forced = np.repeat(is_forced, lasts + 1 - firsts)
        forced_values = values.copy()
        forced_values[lasts] = 2 * (numbers + 1)
        self._forced = self._forced_table(prefixes, forced_values, in_forced, lasts[is_forced])
        self._slots = build_table(prefixes, values)
        self._banned = np.append(False, entries.banned)

        self.tags: list[str] = entries.tags.dictionary.to_pylist()
        self._tag_of = np.append(np.int32(0), entries.tags.indices.fill_null(-1).to_numpy() + 1)
        disputed = np.zeros(len(winners), np.bool_)
        disputed[groups[self._tag_of[numbers + 1] != self._tag_of[winners[groups] + 1]]] = True
        rivals = numbers[disputed[groups]][::-1]
        self._is_rival = np.zeros(len(self._tag_of), np.bool_)
        self._is_rival[rivals + 1] = True
        self._rival_words, self._rival_tags = entries.words.take(rivals.copy()), self._tag_of[rivals + 1]

    @staticmethod
    def _forced_table(
        prefixes: NDArray[np.int64],
        values: NDArray[np.int64],
        chosen: NDArray[np.bool_],
        lasts: NDArray[np.int32],
    ) -> Slots | None:
        if not len(lasts):
            return None
        _, latest = np.unique(prefixes[lasts[::-1]], return_index=True)
        chosen[lasts] = False
        chosen[lasts[::-1][latest]] = True
        return build_table(prefixes[chosen], values[chosen])

    def apply_forced(self, split: SplitText) -> NDArray[np.int32]:
        """Ties the forced entries together in the links. Returns [n_units] the entry that starts at each."""
        found = np.zeros(len(split.starts), np.int32)
        if self._forced is not None:
            self._match(
                self._forced, split.units, split.document_offsets, np.ones(len(found) + 1, np.float32), found
            )
        return found

    def apply(self, units: Units, boundaries: NDArray[np.float32], found: NDArray[np.int32]) -> None:
        """The same for the other entries, given the model's probability of a boundary before each unit."""
        self._match(self._slots, units, units.sentence_offsets(), boundaries, found)

    def _match(
        self,
        slots: Slots,
        units: Units,
        offsets: NDArray[np.int32],
        boundaries: NDArray[np.float32],
        found: NDArray[np.int32],
    ) -> None:
        text = (units.keys, units.spaced, units.byte_starts, units.byte_ends)
        _match(slots, self._banned, *text, offsets, boundaries, MIN_BOUNDARY_PROBABILITY, units.links, found)

    def tags_of(
        self, entries: NDArray[np.int32], units: Units, bounds: NDArray[np.int32]
    ) -> NDArray[np.int32]:
        """[n_words] 1 + the index into `tags`, or 0. Where entries fold alike, spelling decides."""
        tags = self._tag_of.take(entries)
        if len(self._rival_tags) and len(words := self._is_rival.take(entries).nonzero()[0]):
            spelled = slice_strings(
                units.utf8, units.byte_starts[bounds[words]], units.byte_ends[bounds[words + 1] - 1]
            )
            exact = pc.index_in(spelled, self._rival_words).fill_null(-1).to_numpy()
            tags[words[exact >= 0]] = self._rival_tags[exact[exact >= 0]]
        return tags


@helper
def _extend(prefix: int, key: int, spaced: bool) -> int:
    return mix(prefix, ~key if spaced else key)


@kernel
def _hash_prefixes(
    keys: NDArray[np.int64], spaced: NDArray[np.bool_], offsets: NDArray[np.int32], out: NDArray[np.int64]
) -> None:
    for entry in range(len(offsets) - 1):
        prefix = np.int64(0)
        for unit in range(offsets[entry], offsets[entry + 1]):
            out[unit] = prefix = _extend(prefix, keys[unit], spaced[unit])


@kernel
def _match(
    slots: Slots,
    banned: NDArray[np.bool_],
    keys: NDArray[np.int64],
    spaced: NDArray[np.bool_],
    byte_starts: NDArray[np.int32],
    byte_ends: NDArray[np.int32],
    offsets: NDArray[np.int32],
    boundaries: NDArray[np.float32],
    threshold: float,
    links: NDArray[np.uint8],
    found: NDArray[np.int32],
) -> None:
    """No match crosses one of `offsets`, a line break, a control character or an earlier match."""
    count, fetched = len(keys), 0
    for segment in range(len(offsets) - 1):
        start: Any = np.int64(offsets[segment])
        stop = offsets[segment + 1]
        while start < stop:
            while fetched < min(start + 8, count - 2):  # the pair and the triple at places soon to come
                pair = mix(mix(np.int64(0), keys[fetched]), keys[fetched + 1])
                expect(slots, pair)
                expect(slots, mix(pair, keys[fetched + 2]))
                fetched += 1
            entry, end = 0, start + 1
            prefix, unit = np.int64(0), start
            while boundaries[start] >= threshold and unit < stop and not found[unit] and links[unit] != JOIN:
                if unit > start and byte_starts[unit] != byte_ends[unit - 1] and not spaced[unit]:
                    break
                prefix = _extend(prefix, keys[unit], unit > start and spaced[unit])
                value = find(slots, prefix)
                unit += 1
                # Nearly any character can be an entry, and must not break up an unknown name.
                likelihood = min(boundaries[start], boundaries[unit])
                if value >> 1 and likelihood >= (threshold if unit > start + 1 else 0.5):
                    entry, end = value >> 1, unit
                if not value & _HAS_LONGER:
                    break
            if banned[entry] and end > start + 1:
                weakest = start + 1
                for inside in range(start + 2, end):
                    weakest = inside if boundaries[inside] > boundaries[weakest] else weakest
                links[weakest] = max(links[weakest], CUT)
                end = weakest
            elif entry:
                found[start] = entry
                links[start] = max(links[start], CUT)
                for inside in range(start + 1, end):
                    links[inside] = JOIN
                if end < count:
                    links[end] = max(links[end], CUT)
            start = end
