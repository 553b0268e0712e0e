"""CoNLL-U from which the text of every document can be rebuilt exactly."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_pipelines.exports.strings import (
    CONTROLS,
    LINE_BREAKS,
    SPACES,
    TEXT,
    Characters,
    Indices,
    as_tokens,
    concat,
    concatenated,
    from_python,
    join,
    list_offsets,
    map_distinct,
    wrap,
)
from spantag_pipelines.exports.words import sentence_offsets, word_tags

COLUMNS = ["id", "text", "words", "starts", "ends", "upos", "xpos", "sentence_ends"]

_ESCAPES = {" ": r"\s", "\t": r"\t", "\r": r"\r", "\n": r"\n", "|": r"\p", "\\": r"\\"}
_BLANKS = re.compile(f"[{CONTROLS}{LINE_BREAKS}{SPACES}]+")


def conllu_sentences(rows: pa.RecordBatch, first_number: int, offsets: bool = False) -> pa.Array:
    """[n_sentences] each with its comments and its blank line. Documents count from `first_number`."""
    text, words = Characters(rows["text"]), rows["words"].flatten()
    if not len(words):
        return from_python([])
    starts, ends = text.positions(rows["starts"]), text.positions(rows["ends"])
    documents, sentences = list_offsets(rows["words"]), sentence_offsets(rows)
    filled = np.diff(documents).nonzero()[0]
    firsts, lasts = documents[filled], documents[filled + 1] - 1

    gap_ends = np.roll(starts, -1)
    gap_ends[lasts] = text.bounds[filled + 1]
    gaps = text.slices(ends, gap_ends).dictionary_encode()
    spacing = gaps.dictionary.to_pylist()
    # A document may not end in SpaceAfter=No, so there the default is no space, and one space is spelled out.
    marks = [*map(_spacing, spacing), *(gap and f"SpacesAfter={_escape(gap)}" for gap in spacing)]
    mark_of_word = gaps.indices.to_numpy().copy()
    mark_of_word[lasts] += len(spacing)
    misc = from_python([mark or "_" for mark in marks]).take(wrap(mark_of_word))

    indented = starts[firsts] > text.bounds[filled]
    indents = text.slices(text.bounds[filled][indented], starts[firsts][indented])
    misc = _extend(misc, firsts[indented], concat("SpacesBefore=", map_distinct(indents, _escape)))
    if offsets:
        ranges = concat("TokenRange=", rows["starts"].flatten(), ":", rows["ends"].flatten())
        misc = _extend(misc, np.arange(len(words)), ranges)

    forms, changed = _forms(words, text, starts, ends, sentences)
    originals = map_distinct(words.take(wrap(changed)), _escape)
    misc = _extend(misc, changed, concat("OriginalForm=", originals))

    if len(changed) or any(_visible(gap) != gap for gap in _inner(gaps, sentences)):
        shown = np.array(gaps.indices) + 1
        shown[sentences[1:] - 1] = 0
        spaced = concat(forms, from_python(["", *map(_visible, spacing)]).take(wrap(shown)))
        sentence_texts = join(spaced, sentences, "")
    else:
        sentence_texts = text.slices(starts[sentences[:-1]], ends[sentences[1:] - 1])

    lines = concat(
        _numbers(sentences), forms, "_", word_tags(rows, "upos"), word_tags(rows, "xpos"), "_\t_\t_\t_", misc,
        separator="\t",
    )  # fmt: skip
    comments = _comments(rows, first_number)
    return concat(comments, "\n# text = ", sentence_texts, "\n", join(lines, sentences, "\n"), "\n\n")


def _comments(rows: pa.RecordBatch, first_number: int) -> pa.Array:
    """[n_sentences] `sent_id`, after `newdoc` where one starts. Ids may repeat, so sentences use numbers."""
    documents = list_offsets(rows["sentence_ends"])
    owners = np.arange(len(rows)).repeat(np.diff(documents))
    ids = as_tokens(rows["id"])
    if not _is_composed(str(memoryview(concatenated(ids)), "utf-8")):
        ids = map_distinct(ids, _form)
    opens = np.arange(len(owners)) == documents[owners]
    newdoc = concat("# newdoc id = ", ids, "\n").take(pa.array(owners, mask=~opens))
    return concat(newdoc, "# sent_id = ", wrap(owners + first_number), "-", _numbers(documents))


def _numbers(offsets: Indices) -> pa.Array:
    """1, 2, 3, ... within each run between two offsets."""
    lengths = np.diff(offsets)
    names = wrap(np.arange(1, lengths.max() + 1)).cast(TEXT)
    return names.take(wrap(np.arange(offsets[-1]) - offsets[:-1].repeat(lengths)))


def _forms(
    words: pa.Array, text: Characters, starts: Indices, ends: Indices, sentences: Indices
) -> tuple[pa.Array, Indices]:
    """The words as the format allows them, and which of them that changes."""
    suspect = np.zeros(len(words), np.bool_)
    if (tokens := as_tokens(words)) is not words:
        suspect |= np.array(pc.not_equal(tokens, words))
    if not _is_composed(text.text):
        ranges = zip(starts[sentences[:-1]].tolist(), ends[sentences[1:] - 1].tolist(), strict=True)
        composed = np.array([_is_composed(text.text[start:end]) for start, end in ranges])
        suspect |= ~composed.repeat(np.diff(sentences))
    which = suspect.nonzero()[0]
    before = words.take(wrap(which))
    after = map_distinct(before, _form)
    differs = np.array(pc.not_equal(before, after), np.bool_)
    return _replace(words, which[differs], after.filter(differs)), which[differs]


def _is_composed(text: str) -> bool:
    return unicodedata.is_normalized("NFC", text)


def _form(word: str) -> str:
    return unicodedata.normalize("NFC", _BLANKS.sub(" ", word).strip())


def _inner(gaps: pa.DictionaryArray, sentences: Indices) -> list[str]:
    """The distinct gaps that lie within a sentence."""
    counts = np.bincount(gaps.indices, minlength=len(gaps.dictionary))
    counts -= np.bincount(gaps.indices.to_numpy()[sentences[1:] - 1], minlength=len(counts))
    return gaps.dictionary.filter(counts > 0).to_pylist()


def _visible(gap: str) -> str:
    """In `# text`, what lies between two words must be white space that stays on the line."""
    return unicodedata.normalize("NFC", "".join(char if char in SPACES + "\t" else " " for char in gap))


def _spacing(gap: str) -> str:
    return {"": "SpaceAfter=No", " ": ""}.get(gap, f"SpacesAfter={_escape(gap)}")


def _escape(text: str) -> str:
    def escaped(char: str) -> str:
        if char.isascii() and char.isprintable():
            return char
        return f"\\u{ord(char):04X}" if ord(char) <= 0xFFFF else f"\\U{ord(char):08X}"

    return "".join(_ESCAPES.get(char) or escaped(char) for char in text)


def _extend(misc: pa.Array, which: Indices, attributes: pa.Array) -> pa.Array:
    """Adds an attribute to the MISC of some words."""
    present = misc.take(wrap(which))
    extended = pc.if_else(pc.equal(present, "_"), attributes, concat(present, attributes, separator="|"))
    return _replace(misc, which, extended)


def _replace(strings: pa.Array, which: NDArray[np.integer], replacements: pa.Array) -> pa.Array:
    if len(which) in (0, len(strings)):
        return replacements if len(which) else strings
    order = np.arange(len(strings))
    order[which] = len(strings) + np.arange(len(which))
    return pa.concat_arrays([strings.cast(TEXT), replacements]).take(wrap(order))
