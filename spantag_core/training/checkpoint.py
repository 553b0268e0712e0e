"""A training run's whole state in one safetensors file, replaced atomically."""

import json
import time
from typing import Any

import torch
from fsspec import AbstractFileSystem
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from spantag_core.errors import SpantagError
from spantag_core.storage import filesystem, redact

FORMAT_VERSION = 2
_DESCRIPTION = "description"
_ASSUMED_BYTES_PER_SECOND = 500e6
_LEAST_SECONDS = 0.1


class Checkpoint:
    """`fingerprint` stands for the data and settings; another run's file is refused."""

    def __init__(self, url: str, fingerprint: str, share: float, expected_bytes: int) -> None:
        self._store, self._path = filesystem(url)
        self._name = redact(url)
        self._fingerprint, self._share = fingerprint, share
        self.exists: bool = self._store.exists(self._path)
        self._plan_next(expected_bytes / _ASSUMED_BYTES_PER_SECOND)

    def _plan_next(self, seconds_to_write: float) -> None:
        pause = max(seconds_to_write, _LEAST_SECONDS) * (1 / self._share - 1) if self._share else float("inf")
        self._due_at = time.monotonic() + pause

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_at

    def write(self, groups: dict[str, dict[str, Tensor]], state: dict[str, Any]) -> None:
        started = time.monotonic()
        described = {"format_version": FORMAT_VERSION, "fingerprint": self._fingerprint, "state": state}
        tensors = {
            _DESCRIPTION: torch.frombuffer(bytearray(json.dumps(described).encode()), dtype=torch.uint8)
        }
        for group, members in groups.items():
            # Copied, since safetensors refuses tensors that share memory, as an LSTM's do on a GPU.
            tensors |= {
                f"{group}/{name}": value.to("cpu", copy=True).contiguous() for name, value in members.items()
            }
        self._store.makedirs(self._path.rpartition("/")[0], exist_ok=True)
        if type(self._store).mv is AbstractFileSystem.mv:  # which only copies, and takes brackets for a glob
            self._store.pipe_file(self._path, save(tensors))
        else:
            self._store.pipe_file(f"{self._path}.partial", save(tensors))
            self._store.mv(f"{self._path}.partial", self._path)
        self.exists = True
        self._plan_next(time.monotonic() - started)

    def misfit(self) -> SpantagError:
        return SpantagError(
            f"{self._name} was written for other data, settings or a starting model; delete it to start again"
        )

    def read(self) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
        try:
            tensors = load(self._store.cat_file(self._path))
            described = json.loads(tensors.pop(_DESCRIPTION).numpy().tobytes())
        except (SafetensorError, KeyError, ValueError) as error:
            raise SpantagError(f"{self._name} is damaged ({error}); delete it to start again") from None
        if described["format_version"] > FORMAT_VERSION:
            raise SpantagError(f"{self._name} was written by a newer release. Upgrade spantag.")
        # Version 1 took its fingerprint over other rules and settings; its tensors' shapes must speak for it.
        if described["format_version"] > 1 and described["fingerprint"] != self._fingerprint:
            raise self.misfit()
        groups: dict[str, dict[str, Tensor]] = {}
        for key, value in tensors.items():
            group, _, name = key.partition("/")
            groups.setdefault(group, {})[name] = value
        return groups, described["state"]
