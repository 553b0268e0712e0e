"""Sentence ends inside a line. A line break always ends a sentence; an ellipsis never does."""

import numpy as np
from numpy.typing import NDArray

from spantag_core.jit import helper
from spantag_core.text import kinds as k
from spantag_core.text.characters import CLOSER, class_of
from spantag_core.text.links import SENTENCE

_STOP, _EXCLAMATION, _QUESTION, _DOT, _QUOTE, _APOSTROPHE, _DE, _CLOSE_ROUND = map(ord, "。!?.\"'的)")
_COMMA, _ENUMERATION, _SEMICOLON, _COLON = map(ord, ",、;:")
_OPEN_TITLE, _CLOSE_TITLE, _OPEN_SUBTITLE, _CLOSE_SUBTITLE = map(ord, "《》〈〉")


@helper
def is_separator(key: int) -> bool:
    """Punctuation that is a word of its own under every word standard."""
    return _is_terminator(key) or _is_pause(key) or key == _QUOTE


@helper
def _is_terminator(key: int) -> bool:
    return key == _STOP or key == _EXCLAMATION or key == _QUESTION


@helper
def _is_pause(key: int) -> bool:
    return key == _COMMA or key == _ENUMERATION or key == _SEMICOLON or key == _COLON


@helper
def mark_sentences(
    table: NDArray[np.int32],
    keys: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    spaced: NDArray[np.bool_],
    starts: NDArray[np.int32],
    ends: NDArray[np.int32],
    links: NDArray[np.uint8],
    count: int,
) -> None:
    """Adds SENTENCE links to units whose line starts have them already."""
    ending = np.int64(0)  # the terminator that ends the sentence, once its closing marks have gone by
    in_title = in_quote = closed = False
    for unit in range(count):
        key = keys[unit]
        if links[unit] == SENTENCE:
            ending, in_title, in_quote = np.int64(0), False, False
        is_mark = kinds[unit] == k.PUNCTUATION and key < len(table)
        if ending and not (is_mark and _is_terminator(key)):
            closes = is_mark and (class_of(table[key]) == CLOSER or (key == _QUOTE and in_quote))
            if closes or (key == _APOSTROPHE and not spaced[unit]):
                closed = True
                if key == _CLOSE_ROUND and ending != _STOP:  # an aside: 他（真的？）来了
                    ending = np.int64(0)
            else:
                if not (_is_pause(key) or (closed and key == _DE)):  # “加油！”的喊声
                    links[unit] = SENTENCE
                ending = np.int64(0)
        if not is_mark:
            continue
        if key == _QUOTE:
            in_quote = not in_quote
        elif key == _OPEN_TITLE or key == _OPEN_SUBTITLE:
            in_title = True
        elif key == _CLOSE_TITLE or key == _CLOSE_SUBTITLE:
            in_title = False
        elif key == _STOP or (_is_terminator(key) and not in_title):
            ending, in_title, closed = key, False, False
        elif key == _DOT and links[unit] != SENTENCE and unit + 1 < count:
            # After a number, an initial or a short capitalised word, a dot is no full stop.
            before, after = kinds[unit - 1], kinds[unit + 1]
            length = ends[unit - 1] - starts[unit - 1]
            after_word = length > 4 if before == k.CAPITALISED_WORD else before == k.LOWER_WORD and length > 1
            opens = after == k.HAN or after == k.CAPITALISED_WORD or after == k.UPPER_WORD
            if spaced[unit + 1] and opens and (after_word or before == k.HAN):
                ending, closed = key, False
