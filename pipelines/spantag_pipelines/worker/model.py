"""The model of a worker: loaded once per process, or once per GPU."""

import hashlib
import threading
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Self

from spantag_core.errors import SpantagError
from spantag_core.models.loading import check_device, criterion_index
from spantag_core.models.store import describe_model, locate_model
from spantag_core.options import DictionarySource, TagOptions
from spantag_core.storage import read_text, redact
from spantag_pipelines.worker.devices import find_gpus, identify_gpu
from spantag_pipelines.worker.gpu_sharing import SharedGpus, Tag

_KEPT_MODELS = 2  # a Dask worker outlives its jobs
_loaded: dict[str, Tag] = {}
_loading = threading.Lock()


@dataclass(frozen=True, kw_only=True, repr=False)  # URLs may hold credentials
class TaggerSpec:
    """Options pinned to the contents of their model and dictionary: every worker loads the very same."""

    options: TagOptions
    device: str
    model_hash: str
    dictionary_hash: str | None
    criterion: str | None  # the one in force
    is_fast: bool
    threads: int | None = None  # for a torch model; None leaves its default

    @classmethod
    def pin(cls, options: TagOptions, device: str = "auto") -> Self:
        check_device(device)
        config, model_hash = describe_model(options.model)
        criterion_index(config, options.criterion)
        is_fast = config.architecture == "fast"
        if options.model != "default" and (folder := Path(options.model).expanduser()).is_dir():
            options = replace(options, model=str(folder.resolve()))
        return cls(
            options=options,
            device="cpu" if device == "auto" and is_fast else device,
            model_hash=model_hash,
            dictionary_hash=_dictionary_hash(options.dictionary),
            criterion=options.criterion or next(iter(config.criteria), None),
            is_fast=is_fast,
        )

    def downloaded(self) -> Self:
        """With the model in a local folder, for other processes of this machine."""
        model = self.options.model
        options = self.options if model == "default" else replace(self.options, model=locate_model(model))
        return replace(self, options=options)

    @property
    def key(self) -> str:
        """The same for specs that can share a loaded model, whatever their flags and file names."""
        loading = self.options.loading | {"model": self.model_hash, "dictionary": self.dictionary_hash}
        return hashlib.sha256(repr((loading, self.device)).encode()).hexdigest()[:16]

    def load(self, device: str) -> Tag:
        """A new tagger's `tag`."""
        options = self.options
        if describe_model(options.model)[1] != self.model_hash:
            raise SpantagError(
                f"model {redact(options.model)} is not the one that this run started with: it has changed, "
                "or a worker has another version of spantag"
            )
        if _dictionary_hash(options.dictionary) != self.dictionary_hash:
            raise SpantagError(f"dictionary {redact(str(options.dictionary))} has changed during the run")
        if self.threads and not self.is_fast:
            import torch

            torch.set_num_threads(self.threads)
        return options.load(device).tag

    def check(self) -> None:
        """Raise here what every worker would raise: a faulty dictionary, an option that the model lacks."""
        if self.options.model != "default" or self.options.dictionary is not None:
            self.load("cpu")([], **self.options.flags)

    def share_gpus(self, gpus: list[str]) -> SharedGpus:
        return SharedGpus(self.key, [identify_gpu(gpu) for gpu in gpus], lambda index: self.load(gpus[index]))


def _dictionary_hash(source: DictionarySource | None) -> str | None:
    if source is None:
        return None
    if isinstance(source, str | PathLike):
        return hashlib.sha256(read_text(source).encode()).hexdigest()
    entries = source.items() if isinstance(source, Mapping) else source
    return hashlib.sha256(repr(sorted(map(str, entries))).encode()).hexdigest()  # a set has no fixed order


def shared_tagger(spec: TaggerSpec) -> Tag:
    """From an Arrow array of texts to a table with `spec.options.schema`."""
    with _loading:
        if spec.key not in _loaded:
            if len(_loaded) >= _KEPT_MODELS and isinstance(
                old := _loaded.pop(next(iter(_loaded))), SharedGpus
            ):
                old.close()
            gpus = find_gpus(spec.device)
            _loaded[spec.key] = spec.share_gpus(gpus) if gpus else spec.load("cpu")
        return partial(_loaded[spec.key], **spec.options.flags)
