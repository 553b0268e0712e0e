"""A training job's corpora: read, checked, and sorted into gold, model-labelled and dev."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spantag_core.corpora import read_corpus
from spantag_core.errors import SpantagError
from spantag_core.schema import TAGS
from spantag_core.storage import filesystem, redact

HELD_OUT_SHARE = 0.05
MAX_HELD_OUT_ROWS = 2000


@dataclass(frozen=True)
class Corpus:
    name: str  # for messages and the model card
    table: pa.Table
    criterion: str | None = None

    @classmethod
    def read(cls, argument: str) -> "Corpus":
        """`argument` is a path or URL, or `criterion=` and one."""
        criterion, url = None, argument
        if named := re.fullmatch(r"([\w-]+)=(.+)", argument):
            store, path = filesystem(argument) if "://" not in argument else (None, "")
            if not (store and store.exists(path)):
                criterion, url = named.groups()
        return cls(redact(url), read_corpus(url), criterion)

    @property
    def n_words(self) -> int:
        return pc.sum(pc.list_value_length(self.table["starts"])).as_py() or 0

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
    filled = np.flatnonzero(pc.list_value_length(corpus.table["starts"]).fill_null(0).to_numpy())
    if len(filled) < 2:
        raise SpantagError(f"{corpus.name} is too small to hold part of it out; pass --dev")
    count = int(np.clip(len(filled) * HELD_OUT_SHARE, 1, MAX_HELD_OUT_ROWS))
    held = np.zeros(len(corpus.table), bool)
    held[np.random.default_rng(0).choice(filled, count, replace=False)] = True
    dev = replace(corpus, name=f"{corpus.name} (held out)", table=corpus.table.filter(held))
    return replace(corpus, table=corpus.table.filter(~held)), dev


def name_criteria(corpora: Sequence[Corpus], known: tuple[str, ...]) -> tuple[str, ...]:
    """The criteria of a model that learns these corpora, given those of the model that it starts from."""
    named = tuple(dict.fromkeys(corpus.criterion for corpus in corpora if corpus.criterion))
    if named and (bare := next((corpus for corpus in corpora if not corpus.criterion), None)):
        raise SpantagError(f"{bare.name} has no criterion, though others do; write NAME={bare.name}")
    return tuple(dict.fromkeys(known + named))
