"""Fine-tuning without forgetting: the starting model labels whatever the new corpora are silent on."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.corpora.examples import align_words, entity_offsets, entity_units
from spantag_core.corpora.labels import word_tags
from spantag_core.corpora.table import CORPUS_SCHEMA, ENTITY_COLUMNS
from spantag_core.tagger import Tagger, TagOptions
from spantag_core.text.links import BOUND, CUT, FREE, JOIN, SENTENCE
from spantag_core.text.units import SplitText
from spantag_core.training.data import Corpus, Tagging, sample_up_to

_TAG_COLUMNS = ("upos", "xpos")
_MIN_PAIR_SHARE = 0.05  # of a gold tag's words, for the model's other tag to form a label with it
_OTHER_CRITERION_CHARACTERS = 300_000  # or a fifth of the new text, if that is more


def rehearse(
    corpora: Sequence[Corpus],
    criteria: Sequence[str],
    start: Tagging,
    tag_columns: Sequence[str],
    entities: bool,
) -> tuple[list[Corpus], list[Corpus]]:
    """The corpora, completed; and their text as `start` labels it under each criterion they leave out."""
    known = start().config
    spoken_types = {name for corpus in corpora for name in corpus.entity_types}
    kept_types = [name for name in known.entity_types if entities and name not in spoken_types]
    owners = [criteria.index(corpus.criterion) if corpus.criterion else 0 for corpus in corpora]
    completed = []
    for corpus, owner in zip(corpora, owners, strict=True):
        fellows = [other for other, place in zip(corpora, owners, strict=True) if place == owner]
        silent = [column for column in tag_columns if not any(other.has_tags(column) for other in fellows)]
        name = criteria[owner] if criteria and criteria[owner] in known.criteria else None
        tagger = start(name)
        needed = (silent and tagger.labels) or kept_types or corpus.table["starts"].null_count
        completed.append(
            replace(corpus, table=complete(corpus.table, tagger, silent, kept_types)) if needed else corpus
        )

    texts = pa.concat_tables(corpus.table.select(["text"]) for corpus in corpora)
    lengths = pc.utf8_length(texts["text"]).to_numpy()
    size = max(_OTHER_CRITERION_CHARACTERS, int(lengths.sum()) // 5)
    texts = texts["text"].take(sample_up_to(lengths, size, seed=0))
    others = []
    for name in known.criteria:
        if criteria.index(name) not in owners:
            # Entities of types that the new gold speaks of are learnt from it alone.
            table = start(name).tag(texts, entities=bool(kept_types) and not spoken_types)
            others.append(
                Corpus("the same text, by the starting model", as_corpus(table, texts), name).keeping(
                    tag_columns
                )
            )
    return completed, others


def as_corpus(annotations: pa.Table, texts: pa.Array | pa.ChunkedArray) -> pa.Table:
    table = annotations.append_column("text", texts)
    columns = [
        table[field.name] if field.name in table.column_names else pa.nulls(len(table), field.type)
        for field in CORPUS_SCHEMA
    ]
    return pa.Table.from_arrays(columns, schema=CORPUS_SCHEMA)


def complete(
    table: pa.Table, tagger: Tagger, columns: Sequence[str], entity_types: Sequence[str]
) -> pa.Table:
    """Adds the tagger's words to rows without any, its tags in `columns`, and its entities of some types."""
    split, bounds, gold_words = align_words(table)
    has_words = table["starts"].is_valid().to_numpy().repeat(np.diff(split.document_offsets))
    _cut_around_entities(split, table)
    force_words(split.units.links, bounds, has_words)
    found = pa.Table.from_batches([tagger.annotate(split, TagOptions(entities=bool(entity_types)))])
    offsets = found["starts"].chunk(0).offsets.to_numpy()
    rows = pc.list_parent_indices(found["starts"]).to_numpy().astype(np.int64)
    sources = np.full(len(rows), -1)
    sources[table["starts"].is_valid().to_numpy()[rows]] = gold_words[has_words[bounds[:-1]]]

    layers = {}
    for column in _TAG_COLUMNS:
        names, codes = word_tags(found if column in columns else table, column)
        layers[column] = names, codes if column in columns else np.append(codes, len(names) - 1)[sources]
    if len(columns) == 1:
        _drop_odd_pairs(layers, columns[0], tagger)
    result = as_corpus(found, table["text"])
    for column, (names, codes) in layers.items():
        values = pa.DictionaryArray.from_arrays(
            codes.astype(np.int32), pa.array(names[:-1], pa.string()), mask=codes == len(names) - 1
        )
        lists = pa.ListArray.from_arrays(offsets, values, mask=pa.array(np.full(len(table), len(names) == 1)))
        result = result.set_column(result.column_names.index(column), column, lists)
    merged = (
        _merged_entities(table, found, entity_types)
        if entity_types
        else [table[name] for name in ENTITY_COLUMNS]
    )
    for column, lists in zip(ENTITY_COLUMNS, merged, strict=True):
        result = result.set_column(result.column_names.index(column), column, lists)
    return result


def force_words(links: NDArray[np.uint8], bounds: NDArray[np.int32], given: NDArray[np.bool_]) -> None:
    """Leaves the decoder no words but those between `bounds`, in the units where `given` is True."""
    forced = given & (links != SENTENCE)
    links[forced] = JOIN
    links[bounds[:-1][forced[bounds[:-1]]]] = CUT


def _cut_around_entities(split: SplitText, table: pa.Table) -> None:
    links, edges = split.units.links, np.concatenate(entity_units(split, table))
    edges = edges[edges < len(links)]
    links[edges[np.isin(links[edges], (FREE, BOUND))]] = CUT


def _drop_odd_pairs(
    layers: dict[str, tuple[list[str | None], NDArray[np.int32]]], guessed: str, tagger: Tagger
) -> None:
    """Each pair of tags becomes a label, so a guess that seldom goes with the gold tag is left open."""
    (names, codes), (gold_names, gold_codes) = (
        layers[guessed],
        layers["xpos" if guessed == "upos" else "upos"],
    )
    counts = np.zeros((len(gold_names), len(names)))
    np.add.at(counts, (gold_codes, codes), 1)
    is_usual = counts >= _MIN_PAIR_SHARE * counts.sum(1, keepdims=True)
    known = {label[::-1] if guessed == "upos" else label for label in tagger.labels}
    is_known = np.array([[(gold, name) in known for name in names] for gold in gold_names])
    # A gold tag that the model has already keeps the partners that it has.
    allowed = np.where(is_known.any(1, keepdims=True), is_known, is_usual)
    allowed[-1] = True  # words without a gold tag
    codes[~allowed[gold_codes, codes]] = len(names) - 1


def _merged_entities(gold: pa.Table, found: pa.Table, types: Sequence[str]) -> list[pa.Array]:
    """The gold entities, and the found ones of `types` that overlap none. Gaps in the gold stay null."""
    (starts, ends, names), (found_starts, found_ends, found_names) = map(_flat_entities, (gold, found))
    is_clear = ends.searchsorted(found_starts, "right") >= starts.searchsorted(found_ends)
    added = is_clear & pc.is_in(found_names, pa.array(types)).to_numpy(zero_copy_only=False)
    starts, ends = np.concatenate([starts, found_starts[added]]), np.concatenate([ends, found_ends[added]])
    names = pa.concat_arrays([names, found_names.filter(added)])
    is_null = gold["entity_starts"].is_null().to_numpy()
    is_null = is_null & ~is_null.all()
    order = np.argsort(starts, kind="stable")
    order = order[~is_null[starts[order] >> 32]]
    offsets = (starts[order] >> 32).searchsorted(np.arange(len(gold) + 1)).astype(np.int32)
    columns = (
        starts[order].astype(np.int32),
        ends[order].astype(np.int32),
        names.take(order).dictionary_encode(),
    )
    return [pa.ListArray.from_arrays(offsets, values, mask=pa.array(is_null)) for values in columns]


def _flat_entities(table: pa.Table) -> tuple[NDArray[np.int64], NDArray[np.int64], pa.Array]:
    return *entity_offsets(table), pc.list_flatten(table["entity_types"]).cast(pa.string()).combine_chunks()
