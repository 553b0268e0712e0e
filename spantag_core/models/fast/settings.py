"""The `fast` architecture's settings."""

from dataclasses import dataclass

from spantag_core.errors import SpantagError

# Inputs of matrix products are clipped to this, so that the CPU path can hold them in int16.
ACTIVATION_LIMIT = 32.0


@dataclass(frozen=True, kw_only=True)
class FastSettings:
    width: int = 64
    unit_blocks: int = 3
    word_blocks: int = 2
    lexicon_size: int = 300_000  # at most; its vectors are half as wide as the model
    lexicon_dropout: float = 0.25
    rare_dropout: float = 8.0  # an entry seen n times in training is also hidden with odds of this to n
    unit_dropout: float = 0.03

    def __post_init__(self) -> None:
        if self.width <= 0 or self.width % 32:
            raise SpantagError(f"width is {self.width}; it must be a multiple of 32")
