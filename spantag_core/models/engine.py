"""What `Tagger` needs from a loaded model."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.lattice import Lattice
from spantag_core.models.config import ModelConfig
from spantag_core.text.units import Units

BARRED = -1e4  # added to the score of a label that a word may not have

_Result = TypeVar("_Result")


class SlabTooLargeError(Exception):
    """The engine ran out of memory, and will use less: try again, within its `slab_units`."""


class Labelling(NamedTuple):
    labels: NDArray[np.int32]  # [n_words] into the criterion's own labels; meaningless if it has none
    entity_scores: NDArray[np.float32]  # [n_words, n_entity_tags or more]; no rows unless asked for


class Engine(Protocol):
    """Safe to call from several threads."""

    config: ModelConfig
    criterion: int
    slab_units: int  # how many units it likes at a time

    def in_turn(self, n_units: int, work: Callable[[], _Result]) -> _Result:
        """Runs `work`, which scores and labels one slab, when there is room. It may not return None."""
        ...

    def score(self, units: Units) -> tuple[Lattice, Any]:
        """The lattice over `units`, and the encoder's states for `label`."""
        ...

    def label(
        self, units: Units, states: Any, bounds: NDArray[np.int32], entities: bool = False
    ) -> Labelling:
        """A word that starts or ends with a Han character is never punctuation."""
        ...
