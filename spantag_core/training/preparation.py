"""From a job's corpora to what the model will be (its criteria, labels and entity types) and its examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spantag_core.corpora.examples import Examples
from spantag_core.corpora.labels import collect_labels
from spantag_core.corpora.table import ENTITY_COLUMNS
from spantag_core.errors import SpantagError
from spantag_core.models.config import ModelConfig
from spantag_core.models.loading import criterion_index
from spantag_core.tagger import Tagger
from spantag_core.training.data import Corpus, Tagging
from spantag_core.training.rehearsal import complete, force_words


def taggers_of(model: str, device: str) -> Tagging:
    """The model under any of its criteria, loaded when first asked for."""

    @cache
    def tagger(criterion: str | None = None) -> Tagger:
        return Tagger.load(model, "auto" if device == "cuda" else device, criterion=criterion)

    return tagger


def join_entities(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Entities that come without words go to the sentences of the other corpora that have the same text."""
    worded = [corpus for corpus in corpora if corpus.n_words]
    rest = []
    for entities in (corpus for corpus in corpora if not corpus.n_words):
        texts, is_used = entities.table["text"].combine_chunks(), np.zeros(len(entities.table), np.bool_)
        for place, corpus in enumerate(worded):
            table, rows = corpus.table, pc.index_in(corpus.table["text"], texts)
            if rows.null_count < len(rows):
                is_used |= pc.is_in(texts, table["text"].combine_chunks()).to_numpy(zero_copy_only=False)
                own = np.arange(len(table)) + len(texts)
                rows = np.where(rows.is_valid().to_numpy(), rows.fill_null(0).to_numpy(), own)
                for name in ENTITY_COLUMNS:
                    lists = pa.chunked_array([*entities.table[name].chunks, *table[name].chunks]).take(rows)
                    table = table.set_column(table.column_names.index(name), name, lists)
                worded[place] = replace(corpus, table=table)
        if not is_used.all():
            rest.append(replace(entities, table=entities.table.filter(~is_used)))
    return [*worded, *rest]


def part_by_words(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Rows with entities alone become a corpus of their own, or their characters would be learnt as words."""
    parted = []
    for corpus in corpora:
        rest = corpus.table.filter(corpus.table["starts"].is_null())
        parted.append(corpus.segmented() if corpus.n_words else corpus)
        if corpus.n_words and rest["entity_starts"].null_count < len(rest):
            parted.append(replace(corpus, name=f"{corpus.name} (rows without words)", table=rest))
    return parted


def with_scaffolding(corpora: Sequence[Corpus]) -> list[Corpus]:
    """Entities are learnt on words. Where gold gives none, the built-in model's serve, but are not learnt."""
    if not any(corpus.n_words for corpus in corpora):
        raise SpantagError("entities alone teach no words; pass a segmented corpus too, or --init")
    return [
        corpus
        if corpus.n_words
        else replace(corpus, table=complete(corpus.table, Tagger.load(), (), ()), teaches_words=False)
        for corpus in corpora
    ]


def configure(
    config: ModelConfig, start: ModelConfig | None, corpora: Sequence[Corpus], entities: bool
) -> ModelConfig:
    """Each criterion has the labels of its own corpora, so one's tags never complete or replace another's."""
    own_labels = []
    for criterion in range(config.n_criteria):
        tables = [
            corpus.table for corpus in corpora if criterion_index(config, corpus.criterion) == criterion
        ]
        labels = collect_labels(tables)
        if start:
            name = config.criteria[criterion] if config.criteria else None
            known = start.labels_of(start.criteria.index(name) if name in start.criteria else 0)
            # A start's labels are kept if they cover the corpus, which may be too small to show them all.
            if labels and set(labels) <= set(known):
                labels = known
        own_labels.append(labels)
    used = dict.fromkeys(label for labels in own_labels for label in labels)
    labels = tuple(dict.fromkeys([*(label for label in config.labels if label in used), *used]))
    types = {name for corpus in corpora for name in corpus.entity_types} if entities else set()
    return replace(
        config,
        labels=labels,
        criterion_labels=tuple(tuple(map(labels.index, own)) for own in own_labels),
        entity_types=tuple(dict.fromkeys([*config.entity_types, *sorted(types)])),
    )


def to_examples(corpora: Sequence[Corpus], config: ModelConfig) -> Examples:
    criteria = [criterion_index(config, corpus.criterion) for corpus in corpora]
    tables = [corpus.table for corpus in corpora]
    examples = Examples.from_tables(
        tables, config.labels, criteria, config.criterion_labels, config.entity_types
    )
    if not examples.n_units:
        raise SpantagError("the training corpora hold nothing but whitespace")
    if given := [place for place, corpus in enumerate(corpora) if not corpus.teaches_words]:
        # Forced words leave the lattice one partition, from which there is nothing to learn.
        is_given = np.isin(examples.sources, given).repeat(np.diff(examples.unit_offsets))
        force_words(examples.units.links, examples.bounds, is_given)
    return examples
