"""What `Tagger` needs from a loaded model."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from spantag_core.decoding.lattice import Lattice
from spantag_core.models.config import ModelConfig
from spantag_core.text.units import Units


class Engine(Protocol):
    """Safe to call from several threads."""

    config: ModelConfig
    slab_units: int  # how many units it likes at a time

    def score(self, units: Units) -> tuple[Lattice, Any]:
        """The lattice over `units`, and the encoder's states for `label`."""
        ...

    def label(self, units: Units, states: Any, bounds: NDArray[np.int32]) -> NDArray[np.int32]:
        """[n_words] indices into `config.labels`. Never called on a model without labels."""
        ...
