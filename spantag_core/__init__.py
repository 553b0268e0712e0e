"""Chinese word segmentation and part-of-speech tagging, Arrow in and Arrow out."""

from typing import TYPE_CHECKING, Any

from spantag_core.errors import SpantagError

if TYPE_CHECKING:
    from spantag_core.tagger import Tagger

__all__ = ["SpantagError", "Tagger"]


def __getattr__(name: str) -> Any:
    # The engine loads numba, which commands that never tag should not wait for.
    if name == "Tagger":
        from spantag_core.tagger import Tagger

        return Tagger
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
