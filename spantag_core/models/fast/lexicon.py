"""The `fast` network's two tables in training: units, and the runs of units that are lexicon entries.

An entry's vector is its row of the table, plus that of its class in the word lists. Storing adds the two
up, and entries with no row of their own then share one per class. So the lists cost nothing at run time.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from spantag_core.corpora.examples import Examples
from spantag_core.criteria.word_lists import WordList
from spantag_core.models.fast.features import ORDERS, KeyRows, entry_rows, ngram_keys
from spantag_core.models.fast.listed import N_LISTED_LENGTHS, listed_words
from spantag_core.models.fast.quantisation import quantise_table
from spantag_core.models.fast.settings import FastSettings
from spantag_core.models.network import to_tensor
from spantag_core.text.units import Units

_MIN_COUNT = 2  # what occurs once is left out, so that the model learns what to do with the unknown
_PAIR_WORTH = 0.5  # of any occurrence of a pair or a listed word, beside one as a word
_NO_KEYS = np.empty(0, np.int64)


def choose_keys(
    examples: Examples, lexicon_size: int, listed: NDArray[np.int64] = _NO_KEYS
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64]]:
    """The keys of the unit table and of the lexicon, and how often each of the latter occurs.

    The commonest come first, which keeps the hot rows together.
    """
    keys = ngram_keys(examples.units)
    units, unit_counts = np.unique(keys[:, 0], return_counts=True)
    lengths = np.diff(examples.bounds)
    candidates = []
    for extra in range(1, ORDERS):
        column = keys[:, extra]
        ngrams, counts = np.unique(column[column != 0], return_counts=True)
        ngrams, counts = ngrams[counts >= _MIN_COUNT], counts[counts >= _MIN_COUNT]
        words = np.sort(column[examples.bounds[1:][lengths == extra + 1] - 1])
        # A longer run counts only as a word. One that straddles words would learn the commoner reading
        # of an overlap, and outvote the words around it.
        worth = occurrences(words, ngrams) + _PAIR_WORTH * counts * (
            extra == 1 or occurrences(listed, ngrams)
        )
        candidates.append((ngrams[worth > 0], counts[worth > 0], worth[worth > 0]))
    ngrams, counts, worth = map(np.concatenate, zip(*candidates, strict=True))
    best = np.argsort(-worth, kind="stable")[:lexicon_size]
    best = best[np.argsort(-counts[best], kind="stable")]
    common_units = np.argsort(-unit_counts, kind="stable")[: np.count_nonzero(unit_counts > _MIN_COUNT)]
    return units[common_units], ngrams[best], counts[best]


def occurrences(ordered: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.intp]:
    return ordered.searchsorted(keys, "right") - ordered.searchsorted(keys)


def _look_up(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, -1)


class Tables(nn.Module):
    """Entries count from 1, in the order of `ngram_keys`. Entry, row and class 0 stand for none."""

    rows: Tensor  # [n_entries + 1] into `ngram_vectors`
    keep_rates: Tensor  # [n_entries + 1] how often training shows the entry's row
    classes: Tensor  # [n_entries + 1] into `class_features`
    class_features: Tensor  # [n_classes, n_features]
    feature_vectors: nn.Parameter | None  # [n_features, width / 2]; None without word lists

    def __init__(self, settings: FastSettings) -> None:
        super().__init__()
        self.settings = settings
        units, ngrams = (np.zeros((1, size), np.float32) for size in (settings.width, settings.width // 2))
        self.from_tensors(
            {"unit_keys": _NO_KEYS, "ngram_keys": _NO_KEYS, "unit_vectors": units, "ngram_vectors": ngrams}
        )

    def from_tensors(self, tensors: Mapping[str, NDArray[Any]]) -> None:
        """Takes the tables as real numbers, and leaves them on the CPU."""
        self.unit_vectors, self.ngram_vectors = (
            nn.Parameter(torch.from_numpy(tensors[name])) for name in ("unit_vectors", "ngram_vectors")
        )
        self.feature_vectors = None
        # What a listed word of each length looks like, for the words of lists that are yet to come.
        self._listed = tensors.get("listed_vectors", np.zeros((N_LISTED_LENGTHS, self.settings.width // 2)))
        # Rows with word lists folded into them are hidden as seldom as the lists were.
        self._n_folded = len(self.ngram_vectors) if self._listed.any() else 0
        self._set_keys(tensors["unit_keys"], tensors["ngram_keys"], entry_rows(tensors))

    def _set_keys(self, unit_keys: NDArray[np.int64], keys: NDArray[np.int64], rows: NDArray[Any]) -> None:
        self.unit_keys, self.ngram_keys = unit_keys, keys
        self.finder = KeyRows.from_keys(unit_keys, keys, np.arange(1, len(keys) + 1))
        rows = np.pad(rows, (1, 0)).astype(np.int32)
        dropout = np.where(rows < self._n_folded, self.settings.list_dropout, self.settings.lexicon_dropout)
        self._keep(rows=rows, keep_rates=((1 - dropout) * (rows > 0)).astype(np.float32))

    def _keep(self, **arrays: NDArray[Any]) -> None:
        for name, values in arrays.items():
            self.register_buffer(name, torch.from_numpy(values), persistent=False)

    def extend(self, examples: Examples, lists: Sequence[WordList]) -> None:
        """New units start as the unknown unit, and new rows as the entry's old one, or zero."""
        listed = listed_words(lists)
        unit_keys, chosen, counts = choose_keys(examples, self.settings.lexicon_size, listed.keys)
        unit_keys = unit_keys[~np.isin(unit_keys, self.unit_keys)]
        units = self.unit_vectors.detach()
        self.unit_vectors = nn.Parameter(torch.cat([units, units[:1].expand(len(unit_keys), -1)]))

        n_known, rows = len(self.ngram_keys), self.rows[1:].numpy()
        keys = np.concatenate([self.ngram_keys, chosen, listed.keys])
        keys = keys[np.sort(np.unique(keys, return_index=True)[1])]
        order = np.argsort(keys)
        chosen, members = (order[keys.searchsorted(some, sorter=order)] for some in (chosen, listed.keys))
        rows = np.pad(rows, (0, len(keys) - n_known))
        needs_row = (rows[chosen] == 0) | (np.bincount(rows)[rows[chosen]] > 1)
        chosen, counts = chosen[needs_row], counts[needs_row]
        vectors = self.ngram_vectors.detach()
        self.ngram_vectors = nn.Parameter(
            torch.cat([vectors, vectors[rows[chosen]] * _column(rows[chosen] > 0)])
        )
        rows[chosen] = len(vectors) + np.arange(len(chosen))
        self._set_keys(np.concatenate([self.unit_keys, unit_keys]), keys, rows)
        # New text holds many words that the lexicon lacks; hiding the rare entries rehearses that.
        self.keep_rates[chosen + 1] *= torch.from_numpy(
            counts / (counts + self.settings.rare_dropout)
        ).float()

        if len(listed.keys):
            # Each class comes twice: the second time for words that the model has no vector for yet.
            is_new = np.eye(N_LISTED_LENGTHS, dtype=np.float32)[listed.lengths]
            features = np.block([[0 * is_new, listed.features], [is_new, listed.features]])
            classes = np.zeros(len(keys) + 1, np.int32)
            classes[members + 1] = listed.classes + len(is_new) * (members >= n_known)
            self._keep(classes=classes, class_features=features)
            self._class_lengths = np.tile(listed.lengths, 2)
            start = functional.pad(torch.tensor(self._listed).float(), (0, 0, 0, listed.features.shape[1]))
            self.feature_vectors = nn.Parameter(start)

    def to_tensors(self) -> dict[str, NDArray[Any]]:
        """Both tables as int8. Entries with a row of their own come first, in the order of the rows."""
        units, vectors = (table.detach().cpu().numpy() for table in (self.unit_vectors, self.ngram_vectors))
        rows, listed = self.rows[1:].cpu().numpy().astype(np.int64), self._listed
        classes, class_vectors = np.zeros_like(rows), np.zeros_like(vectors[:1])
        if self.feature_vectors is not None:
            classes = self.classes[1:].cpu().numpy()
            class_vectors = self.class_features.cpu().numpy() @ self.feature_vectors.detach().cpu().numpy()
            listed, unseen = listed.copy(), classes[rows == 0]
            for length in np.unique(self._class_lengths[unseen]):
                listed[length] = class_vectors[unseen[self._class_lengths[unseen] == length]].mean(0)
        pairs, groups, sizes = np.unique(
            rows * len(class_vectors) + classes, return_inverse=True, return_counts=True
        )
        group_order = np.argsort(sizes > 1, kind="stable")
        old_rows, old_classes = np.divmod(pairs[group_order], len(class_vectors))
        summed = vectors[old_rows] * (old_rows > 0)[:, None] + class_vectors[old_classes]
        new_rows = np.argsort(group_order)[groups] + 1
        order = np.argsort(new_rows, kind="stable")
        tensors: dict[str, NDArray[Any]] = {
            "unit_keys": self.unit_keys,
            "ngram_keys": self.ngram_keys[order],
            "shared_rows": new_rows[order][np.count_nonzero(sizes == 1) :].astype(np.int32),
            "listed_vectors": listed.astype(np.float32),
        }
        for name, table in (("unit_vectors", units), ("ngram_vectors", np.pad(summed, ((1, 0), (0, 0))))):
            tensors[name], tensors[f"{name}_scale"] = quantise_table(table)
        return tensors

    def forward(self, units: Units) -> tuple[Tensor, Tensor]:
        """[n_units, width], and [n_units, ORDERS - 1, width / 2] the entries that end with each unit."""
        found = to_tensor(self.finder.rows(units), self.rows.device)
        unit_rows, entries = found[:, 0], found[:, 1:]
        rows = self.rows[entries]
        if self.training:
            chance = torch.rand(found.shape, device=found.device)
            unit_rows = unit_rows * (chance[:, 0] >= self.settings.unit_dropout)
            rows = rows * (chance[:, 1:] < self.keep_rates[entries])
        ngrams = _look_up(self.ngram_vectors, rows) * (rows > 0)[..., None]
        if self.feature_vectors is not None:
            classes = self.classes[entries]
            if self.training:
                classes = classes * (chance[:, 1:] < 1 - self.settings.list_dropout)
            ngrams = ngrams + _look_up(self.class_features @ self.feature_vectors, classes)
        return _look_up(self.unit_vectors, unit_rows), ngrams


def _column(values: NDArray[np.bool_]) -> Tensor:
    return torch.from_numpy(values)[:, None]
