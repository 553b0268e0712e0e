"""Transformer and BiLSTM encoders, and the base class of the networks built on them."""

from spantag_core.models.encoders.encoded_network import EncodedNetwork, EncoderSettings
from spantag_core.models.encoders.encoder import Encoded, Encoder

__all__ = ["Encoded", "EncodedNetwork", "Encoder", "EncoderSettings"]
