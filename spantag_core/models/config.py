"""A model's `config.json`."""

from dataclasses import dataclass, field
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    architecture: str  # a key of `ARCHITECTURES`
    labels: tuple[tuple[str | None, str | None], ...] = ()  # (UPOS, XPOS) pairs; none for a plain segmenter
    criteria: tuple[str, ...] = ()  # named word standards; the first is the default
    temperature: float = 1.0  # calibrates confidence; fitted on the dev split
    settings: dict[str, Any] = field(default_factory=dict)  # the architecture's own
