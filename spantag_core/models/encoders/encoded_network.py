"""The base class of networks that put heads on a transformer or a BiLSTM."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file
from safetensors.torch import load_file as load_torch_file
from torch import Tensor, nn

from spantag_core.corpora.examples import Examples
from spantag_core.models.config import ModelConfig
from spantag_core.models.encoders.bilstm import BiLstmEncoder
from spantag_core.models.encoders.encoder import Encoder
from spantag_core.models.encoders.packed_bert import PackedBert
from spantag_core.models.network import Network
from spantag_core.models.precision import multiply_in, use_onednn
from spantag_core.models.store import WEIGHTS_FILE
from spantag_core.settings import parse_settings, require
from spantag_core.storage import redact
from spantag_core.text.units import Units

BILSTM = "bilstm"


@dataclass(frozen=True, kw_only=True)
class EncoderSettings:
    encoder: str  # a Hugging Face id or folder, or "bilstm"
    vectors: str = ""  # the BiLSTM's pretrained character vectors
    dropout: float = 0.1
    unit_dropout: float = 0.0  # the share of units that training hides behind the mask token
    head_rate: float = 1.0  # the learning rate of all that is not pretrained, over the recipe's
    layer_decay: float = 1.0  # each pretrained layer's learning rate, over that of the next

    def __post_init__(self) -> None:
        require(self.dropout < 1, "model.dropout", self.dropout, "less than 1")
        require(self.unit_dropout < 1, "model.unit_dropout", self.unit_dropout, "less than 1")
        require(
            not self.vectors or self.encoder == BILSTM,
            "model.vectors",
            self.vectors,
            "none for a transformer",
        )


class EncodedNetwork(Network):
    """A subclass names its `settings_type`, and adds its heads in `__init__(config, encoder)`."""

    settings_type: ClassVar[type[EncoderSettings]] = EncoderSettings

    def __init__(self, config: ModelConfig, encoder: Encoder) -> None:
        super().__init__(config)
        self.settings: Any = self._parse(config)
        self.encoder = encoder
        self.encoder.unit_dropout = self.settings.unit_dropout
        self.dropout = nn.Dropout(self.settings.dropout)

    @classmethod
    def _parse(cls, config: ModelConfig) -> EncoderSettings:
        return parse_settings(cls.settings_type, config.settings, "model")

    @classmethod
    def create(cls, config: ModelConfig, examples: Examples) -> Self:
        settings = cls._parse(config)
        if settings.encoder == BILSTM:
            config = replace(config, settings=config.settings | {"vectors": redact(settings.vectors)})
            return cls(
                config, BiLstmEncoder.from_units(examples.units, settings.vectors, len(config.criteria))
            )
        from spantag_core.models.encoders.transformer import TransformerEncoder

        return cls(config, TransformerEncoder.from_pretrained(settings.encoder, len(config.criteria)))

    @classmethod
    def load(cls, folder: Path, config: ModelConfig) -> Self:
        if cls._parse(config).encoder == BILSTM:
            network = cls(config, BiLstmEncoder.from_files(folder, len(config.criteria)))
        else:
            from spantag_core.models.encoders.transformer import TransformerEncoder

            network = cls(config, TransformerEncoder.from_files(folder, len(config.criteria)))
        network.from_tensors(load_file(folder / WEIGHTS_FILE))
        return network

    @classmethod
    def load_for_inference(cls, folder: Path, config: ModelConfig) -> Self:
        if cls._parse(config).encoder == BILSTM:
            return cls.load(folder, config)
        weights = load_torch_file(folder / WEIGHTS_FILE)
        own = {
            name.removeprefix("encoder."): weights.pop(name)
            for name in list(weights)
            if name.startswith("encoder.")
        }
        encoder = PackedBert.from_files(folder, own)
        if encoder is None:
            return cls.load(folder, config)
        network = cls(config, encoder)
        network.load_state_dict(weights | encoder.state_dict(prefix="encoder."), assign=True)
        return network

    def adapt(self, config: ModelConfig, examples: Examples) -> None:
        self.encoder.rename_criteria(self.config.criteria, config.criteria)
        self.settings = self._parse(config)
        self.encoder.unit_dropout = self.settings.unit_dropout
        self.dropout.p = self.settings.dropout
        super().adapt(config, examples)

    def extra_files(self) -> dict[str, bytes]:
        return self.encoder.files()

    def encode(self, units: Units, criteria: NDArray[np.int32] | None = None) -> Tensor:
        """In float32, whatever the encoder ran in."""
        return self.dropout(self.encoder(units, criteria).states()).float()

    def learning_rate_factors(self) -> dict[str, float]:
        factors = {name: self.settings.head_rate for name, _ in self.named_parameters()}
        # These are added to pretrained vectors, which they must not drown.
        factors |= {"encoder.kinds": 1.0, "encoder.criteria": 1.0}
        depths = self.encoder.depths()
        return factors | {
            f"encoder.{name}": self.settings.layer_decay**depth for name, depth in depths.items()
        }

    def projections(self) -> list[nn.Linear]:
        """The heads' first layers, which read the encoder's states and do most of their arithmetic."""
        return []

    def prepare_for_inference(self, half: torch.dtype | None) -> None:
        if half is not None and self.settings.encoder != BILSTM:
            self.encoder.to(half)
            for layer in self.projections():
                multiply_in(half, layer)
        use_onednn(self)

    def shrink_batches(self) -> bool:
        return self.encoder.shrink_batches()
