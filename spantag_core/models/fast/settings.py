"""The `fast` architecture's settings."""

from dataclasses import dataclass
from typing import Literal

from spantag_core.errors import SpantagError
from spantag_core.settings import require


@dataclass(frozen=True, kw_only=True)
class FastSettings:
    width: int = 64
    unit_blocks: int = 3
    word_blocks: int = 2
    entity_blocks: int = 2  # after the word blocks, in a model that marks entities
    # The share of rows on which each kind of block works. Below 1, learnt gates choose them.
    unit_share: float = 1.0
    word_share: float = 1.0
    entity_share: float = 1.0
    gate_noise: float = 1.0  # in training; 0 suits gates that are learnt already
    # What a word starts from: its first and last units' states and its lexicon entry, or half of each state.
    word_input: Literal["whole", "halves"] = "whole"
    bits: Literal[8, 16] = 16  # of the integers that the CPU multiplies; training rehearses their rounding
    lexicon_size: int = 300_000  # entries with a vector of their own, at most; it is half the model's width
    lexicon_dropout: float = 0.25
    rare_dropout: float = 8.0  # an entry seen n times in training is also hidden with odds of this to n
    list_dropout: float = 0.05  # how often what the word lists say of an entry is hidden
    unit_dropout: float = 0.03

    def __post_init__(self) -> None:
        if self.width <= 0 or self.width % 32:
            raise SpantagError(f"width is {self.width}; it must be a multiple of 32")
        for key in ("unit_share", "word_share", "entity_share"):
            require(0 < getattr(self, key) <= 1, key, getattr(self, key), "more than 0, and at most 1")

    @property
    def word_depth(self) -> int:
        """The width of a word's input."""
        return self.width if self.word_input == "halves" else 2 * self.width + self.width // 2
