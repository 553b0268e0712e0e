"""A training job's corpora: read, checked, and sorted into gold, model-labelled and dev."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora import read_corpus, split_name
from spantag_core.errors import SpantagError
from spantag_core.schema import TAGS
from spantag_core.storage import redact
from spantag_core.tagger import Tagger

HELD_OUT_SHARE = 0.05
MAX_HELD_OUT_ROWS = 2000


class Tagging(Protocol):
    def __call__(self, criterion: str | None = None) -> Tagger:
        """One model, under any of its criteria."""
        ...


@dataclass(frozen=True)
class Corpus:
    name: str  # for messages and the model card
    table: pa.Table
    criterion: str | None = None
    teaches_words: bool = True

    @classmethod
    def read(cls, argument: str) -> "Corpus":
        """`argument` is a path or URL, or `criterion=` and one."""
        criterion, url = split_name(argument)
        return cls(redact(url), read_corpus(url), criterion)

    @property
    def n_words(self) -> int:
        return pc.sum(pc.list_value_length(self.table["starts"])).as_py() or 0

    @cached_property
    def entity_types(self) -> list[str]:
        if "entity_types" not in self.table.column_names:
            return []
        return (
            pc.unique(pc.list_flatten(self.table["entity_types"]).cast(pa.string())).drop_null().to_pylist()
        )

    def segmented(self) -> "Corpus":
        """Without the rows that do not speak of words."""
        starts = self.table["starts"]
        return replace(self, table=self.table.filter(starts.is_valid())) if starts.null_count else self

    def has_tags(self, column: str) -> bool:
        return self.table[column].null_count < len(self.table)

    def keeping(self, columns: Sequence[str]) -> "Corpus":
        """Without the other tag columns' tags."""
        table = self.table
        for column in {"upos", "xpos"} - set(columns):
            table = table.set_column(table.column_names.index(column), column, pa.nulls(len(table), TAGS))
        return replace(self, table=table)


def tag_columns(tags: str, corpora: Sequence[Corpus]) -> list[str]:
    """The columns that a recipe's `tags` setting asks for."""
    present = [column for column in ("upos", "xpos") if any(corpus.has_tags(column) for corpus in corpora)]
    if tags in ("upos", "xpos") and tags not in present:
        raise SpantagError(f"the recipe asks for {tags} tags, but the training corpora have none")
    return {"both": present, "first": present[:1], "none": []}.get(tags, [tags])


def hold_out(corpus: Corpus) -> tuple[Corpus, Corpus]:
    """Training and dev parts. The choice of rows does not depend on the seed, so runs can be compared."""
    filled = np.flatnonzero(pc.utf8_length(pc.utf8_trim_whitespace(corpus.table["text"])).to_numpy())
    if len(filled) < 2:
        raise SpantagError(f"{corpus.name} is too small to hold part of it out; pass --dev")
    count = int(np.clip(len(filled) * HELD_OUT_SHARE, 1, MAX_HELD_OUT_ROWS))
    held = np.zeros(len(corpus.table), bool)
    held[np.random.default_rng(0).choice(filled, count, replace=False)] = True
    dev = replace(corpus, name=f"{corpus.name} (held out)", table=corpus.table.filter(held))
    return replace(corpus, table=corpus.table.filter(~held)), dev


def sample_up_to(lengths: NDArray[np.integer], total: int, seed: int) -> NDArray[np.int64]:
    """Ascending indices of a random choice whose lengths just reach `total`; all of them for 0."""
    order = np.random.default_rng(seed).permutation(len(lengths))
    return np.sort(order[: np.searchsorted(np.cumsum(lengths[order]), total or np.inf) + 1])


def name_criteria(corpora: Sequence[Corpus], known: tuple[str, ...], lead: bool = False) -> tuple[str, ...]:
    """The criteria of a model that learns these corpora, given those of the model that it starts from.

    With `lead`, theirs come first, so that the first of them is the default.
    """
    named = tuple(dict.fromkeys(corpus.criterion for corpus in corpora if corpus.criterion))
    if named and (
        bare := next((corpus for corpus in corpora if corpus.n_words and not corpus.criterion), None)
    ):
        raise SpantagError(f"{bare.name} has no criterion, though others do; write NAME={bare.name}")
    return tuple(dict.fromkeys(named + known if lead else known + named))
