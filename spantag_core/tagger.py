"""`Tagger`: Arrow text in, Arrow annotations out, by one path for every model."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import chain, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from spantag_core.annotations import NO_WORDS, Words, join_rows, to_record_batch
from spantag_core.arrays import from_python, wrap
from spantag_core.decoding.confidence import word_confidence
from spantag_core.decoding.entities import best_entities
from spantag_core.decoding.subwords import find_subwords
from spantag_core.errors import SpantagError
from spantag_core.identity import Identity
from spantag_core.models.engine import Engine, SlabTooLargeError
from spantag_core.models.loading import load_engine
from spantag_core.models.store import locate_model, model_fingerprint
from spantag_core.options import DictionarySource, TagOptions
from spantag_core.storage import Location, redact
from spantag_core.tag_set import TagSet
from spantag_core.text import kinds
from spantag_core.text.batches import text_batches
from spantag_core.text.units import SENTENCE, SplitText, Units, split_units, split_utf8

if TYPE_CHECKING:
    from spantag_core.dictionary.matching import Dictionary

__all__ = ["TagOptions", "Tagger"]

# A sentence longer than a slab is decoded in windows. The words in the last units of each are decoded
# again in the next, where they have their right-hand context. No dictionary entry is longer than this.
_OVERLAP_UNITS = 256
_BATCH_BYTES_PER_SLAB_UNIT = 3  # so that a batch of Chinese is one slab
_GPU_THREADS = 3
_LONG_BATCHES = 4  # a text of more is tagged in pieces


class Tagger:
    """Segments and tags text. One instance may serve many threads. It pickles to its settings.

    >>> Tagger.load().tag(["我们喜欢音乐。"])["words"].to_pylist()
    [['我们', '喜欢', '音乐', '。']]
    """

    def __init__(self, engine: Engine, dictionary: "Dictionary | None" = None, device: str = "cpu") -> None:
        self.config, self.device = engine.config, device
        self.criterion = self.config.criteria[engine.criterion] if self.config.criteria else None
        self.labels = self.config.labels_of(engine.criterion)
        self.marks_entities = bool(self.config.entity_types)
        self._engine, self._dictionary = engine, dictionary
        self._identity: Identity | None = None
        self._temperature = self.config.temperature_of(engine.criterion)
        self._entity_types = from_python(list(self.config.entity_types)).cast(pa.string())
        # Treebanks hold next to no emoji or addresses, so their tag is set by rule.
        symbol = "SYM" if any(upos == "SYM" for upos, _ in self.labels) else None
        imposed = [None, *(dictionary.tags if dictionary else []), symbol]
        self._tag_set = TagSet(self.labels, imposed)
        self._tag_of_kind = np.zeros(kinds.N_KINDS, np.int32)
        self._tag_of_kind[[kinds.EMOJI, kinds.ADDRESS]] = len(imposed) - 1

    @classmethod
    def load(
        cls,
        model: Location = "default",
        device: str = "auto",
        dictionary: DictionarySource | None = None,
        criterion: str | None = None,
    ) -> "Tagger":
        """`model` is "default", a folder, an fsspec URL or a Hub id.

        `dictionary` is a path or URL, a list of words, or a mapping of words to tags.
        `criterion` names one of the model's word standards.
        """
        folder = locate_model(model)
        engine, chosen = load_engine(folder, device, criterion, redact(model))
        entries = matcher = None
        if dictionary is not None:
            from spantag_core.dictionary.entries import read_entries
            from spantag_core.dictionary.matching import Dictionary

            if isinstance(dictionary, Iterable) and not isinstance(dictionary, str | Mapping):
                dictionary = sorted(dictionary, key=str)  # a set's order differs between processes
            matcher = Dictionary(entries := read_entries(dictionary))
        tagger = cls(engine, matcher, chosen)
        tagger._identity = Identity.of(
            model, device, dictionary, tagger.criterion, model_fingerprint(folder), entries
        )
        return tagger

    def tag(
        self,
        texts: Iterable[str | None] | pa.Array | pa.ChunkedArray,
        confidence: bool = False,
        subwords: bool = False,
        *,
        tags: bool = True,
        entities: bool = False,
        threads: int = 1,
    ) -> pa.Table:
        """A row per text, with the columns of `annotation_schema`. A null text has no words.

        A very long text is tagged in pieces, with the same result. `threads` work on those.
        """
        if entities and not self.marks_entities:
            raise SpantagError(
                "this model marks no entities; use the built-in one, or train with entity gold"
            )
        options = TagOptions(tags=tags, entities=entities, confidence=confidence, subwords=subwords)
        size = self._engine.slab_units * _BATCH_BYTES_PER_SLAB_UNIT

        def tag_batch(batch: pa.StringArray) -> list[pa.RecordBatch]:
            # Only a batch's last text can take it past its size.
            if len(last := batch[-1].as_buffer() or b"") > _LONG_BATCHES * size:
                others = self.annotate(split_units(batch[:-1]), options)
                return [others, self._annotate_long(last, size, options, threads)]
            return [self.annotate(split_units(batch), options)]

        tagged = (map if self.device == "cpu" else _map_overlapping)(tag_batch, text_batches(texts, size))
        return pa.Table.from_batches(list(chain.from_iterable(tagged)), options.schema)

    def cut(self, text: str) -> list[str]:
        """The words of one text."""
        if not isinstance(text, str):
            raise TypeError(f"cut() takes one str, not {type(text).__name__}; tag() takes many")
        if len(text) > self._engine.slab_units:
            return self.tag([text], tags=False)["words"][0].as_py()
        try:
            utf8 = text.encode()
        except UnicodeEncodeError as error:
            raise SpantagError(f"the text has a lone surrogate at character {error.start}") from None
        split = split_utf8(np.frombuffer(utf8, np.uint8), _whole(len(utf8)))
        starts, ends = split.starts.tolist(), split.ends.tolist()
        bounds = self._find_words(split, _WORDS_ONLY).bounds.tolist()
        return [text[starts[first] : ends[after - 1]] for first, after in pairwise(bounds)]

    def query_terms(self, text: str, **options: Any) -> list[str]:
        """The terms to look for in an index of the search exports. `options` are `SearchOptions`."""
        from spantag_core.search import query_terms
        from spantag_core.search_options import SearchOptions

        return query_terms(self, text, SearchOptions(**options) if options else None)

    def annotate(self, split: SplitText, options: TagOptions) -> pa.RecordBatch:
        """As `tag`, for text that is cut into units already. Its links may force any words.

        Of `options`, only the flags count.
        """
        words = self._find_words(split, options)
        names: dict[str, pa.Array | None] = {}
        if options.tags:
            names["upos"], names["xpos"] = self._tags(split.units, words)
        if options.entities:
            codes = wrap(words.entity_types)
            names["entity_types"] = pa.DictionaryArray.from_arrays(codes, self._entity_types, safe=False)
        return to_record_batch(split, words, names, options.schema)

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        if self._identity is None:
            raise TypeError("only a Tagger from Tagger.load can be pickled")
        return _reloaded, tuple(self._identity)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Tagger) and self._identity is not None and self._identity == other._identity
        )

    def __hash__(self) -> int:
        return int(self._identity.digest[:15], 16) if self._identity else id(self)

    def _annotate_long(self, text: pa.Buffer, size: int, options: TagOptions, threads: int) -> pa.RecordBatch:
        from concurrent.futures import ThreadPoolExecutor

        from spantag_core.text.pieces import text_pieces

        pieces = list(text_pieces(text, size, self._dictionary.apply_forced if self._dictionary else None))
        with ThreadPoolExecutor(threads) as pool:
            rows = list(pool.map(lambda piece: self.annotate(split_units(piece), options), pieces))
        return join_rows(rows, pieces)

    def _find_words(self, split: SplitText, options: TagOptions) -> Words:
        """Slab by slab, so that the model's working memory does not grow with the text."""
        forced = self._dictionary.apply_forced(split) if self._dictionary else NO_WORDS.entries
        if len(split.starts) <= self._engine.slab_units:
            with suppress(SlabTooLargeError):
                return self._decode(split.units, forced, options) if len(split.starts) else NO_WORDS
        sentences, start, runs = split.units.sentence_offsets(), 0, []
        while start < len(split.starts):
            limit = start + self._engine.slab_units
            end = int(sentences[sentences.searchsorted(np.int32(limit), "right") - 1])
            is_window = end <= start
            end = limit if is_window else end
            units = split.units.take(slice(start, end))
            units = units._replace(links=units.links.copy())
            units.links[0] = SENTENCE
            try:
                words = self._decode(units, forced[start:end].copy(), options)
            except SlabTooLargeError:
                continue
            if is_window:
                words = words.head(_words_to_keep(words, end - start - _OVERLAP_UNITS))
            runs.append(words.moved(start))
            start += int(words.bounds[-1])
        return Words.joined(runs)

    def _decode(self, units: Units, entries: NDArray[np.int32], options: TagOptions) -> Words:
        return self._engine.in_turn(len(units.keys), lambda: self._decode_slab(units, entries, options))

    def _decode_slab(self, units: Units, entries: NDArray[np.int32], options: TagOptions) -> Words:
        lattice, states = self._engine.score(units)
        links, temperature = units.links, self._temperature
        if self._dictionary:
            self._dictionary.apply(units, lattice.posterior(links, temperature).boundaries, entries)
        bounds = lattice.best_bounds(links)
        _, labels, _, confidence, subwords, spans, types = NO_WORDS
        if (options.tags and self.labels) or options.entities:
            labels, entity_scores = self._engine.label(units, states, bounds, options.entities)
            if options.entities:
                found = best_entities(entity_scores, links.take(bounds[:-1]), len(self.config.entity_types))
                spans, types = bounds.take(found[:, :2] + _LAST_WORDS_END) - _LAST_WORDS_END, found[:, 2]
        if options.confidence:
            confidence = word_confidence(lattice.posterior(links, temperature), links, bounds)
        if options.subwords:
            subwords = find_subwords(lattice, links, bounds, temperature)
        entries = entries.take(bounds[:-1]) if self._dictionary else entries
        return Words(bounds, labels, entries, confidence, subwords, spans, types)

    def _tags(self, units: Units, words: Words) -> list[pa.Array | None]:
        if not self.labels:
            return [None, None]
        imposed = self._tag_of_kind.take(units.kinds.take(words.bounds[:-1]))
        if self._dictionary:
            listed = self._dictionary.tags_of(words.entries, units, words.bounds)
            imposed = np.where(listed, listed, imposed)
        return self._tag_set.columns(words.labels, imposed)


_LAST_WORDS_END = np.array([0, 1], np.int32)
_WORDS_ONLY = TagOptions(tags=False)


@lru_cache(maxsize=1024)
def _whole(size: int) -> NDArray[np.int32]:
    """The offsets of one text, read-only as Arrow's are."""
    return np.frombuffer(np.array([0, size], np.int32).tobytes(), np.int32)


def _map_overlapping(function: Callable[[Any], Any], batches: Iterable[Any]) -> list[Any]:
    """While the GPU works on one batch, others are prepared and decoded."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(_GPU_THREADS) as pool:
        return list(pool.map(function, list(batches)))


def _words_to_keep(words: Words, limit: int) -> int:
    """How many of a window's words end before `limit`, and outside any entity; one at least."""
    kept = int(words.bounds.searchsorted(limit)) - 1
    straddling = words.entities[
        (words.entities[:, 0] < words.bounds[kept]) & (words.entities[:, 1] >= words.bounds[kept])
    ]
    if len(straddling) and straddling[0, 0]:
        kept = int(words.bounds.searchsorted(straddling[0, 0]))
    return max(1, kept)


@lru_cache(maxsize=4)
def _reloaded(*fields: Any) -> Tagger:
    """Once per process, however many tasks bring the same tagger along."""
    identity = Identity(*fields)
    tagger = Tagger.load(**identity.arguments)
    if tagger._identity is None or tagger._identity.digest != identity.digest:
        raise SpantagError(
            f"the model {redact(identity.model)} or its dictionary has changed since it was pickled"
        )
    return tagger
