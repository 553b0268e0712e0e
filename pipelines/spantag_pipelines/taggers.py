"""The model of a worker: loaded once per process, or once per GPU."""

import hashlib
import os
import threading
from dataclasses import dataclass
from functools import partial

from spantag_core.errors import SpantagError
from spantag_core.models.store import locate_model, model_fingerprint, read_config
from spantag_core.storage import read_text, redact
from spantag_pipelines.gpu_sharing import SharedGpus, Tag
from spantag_pipelines.job import Job

_KEPT_MODELS = 2  # a Dask worker outlives its jobs
_loaded: "dict[TaggerSpec, Tag]" = {}
_loading = threading.Lock()


@dataclass(frozen=True, kw_only=True, repr=False)  # URLs may hold credentials
class TaggerSpec:
    """Enough for any worker to load the very tagger that the manifest records."""

    model: str
    model_hash: str
    device: str
    dictionary: str | None
    dictionary_hash: str | None
    criterion: str | None
    confidence: bool
    subwords: bool
    is_fast: bool

    @classmethod
    def from_job(cls, job: Job) -> "TaggerSpec":
        folder = locate_model(job.model)
        is_fast = read_config(folder).architecture == "fast"
        return cls(
            model=job.model if job.model == "default" else str(folder.resolve()),
            model_hash=model_fingerprint(folder),
            device="cpu" if job.device == "auto" and is_fast else job.device,
            dictionary=job.dictionary,
            dictionary_hash=_dictionary_hash(job.dictionary),
            criterion=job.criterion,
            confidence=job.confidence,
            subwords=job.subwords,
            is_fast=is_fast,
        )

    @property
    def key(self) -> str:
        parts = (self.model_hash, self.dictionary_hash, self.criterion, self.confidence, self.subwords)
        return hashlib.sha256(repr((*parts, self.device)).encode()).hexdigest()[:16]

    def load(self, device: str) -> Tag:
        from spantag_core.tagger import Tagger

        folder = locate_model(self.model)
        if model_fingerprint(folder) != self.model_hash:
            raise SpantagError(
                f"model {redact(self.model)} is not the one that this run started with: it has changed, "
                "or a worker has another version of spantag"
            )
        if _dictionary_hash(self.dictionary) != self.dictionary_hash:
            raise SpantagError(f"dictionary {redact(self.dictionary or '')} has changed during the run")
        tagger = Tagger.load(str(folder), device=device, dictionary=self.dictionary, criterion=self.criterion)
        return partial(tagger.tag, confidence=self.confidence, subwords=self.subwords)


def _dictionary_hash(url: str | None) -> str | None:
    return None if url is None else hashlib.sha256(read_text(url).encode()).hexdigest()


def find_gpus(device: str) -> list[str]:
    """The GPUs of this machine that `device` stands for."""
    if device == "cpu":
        return []
    import torch

    from spantag_core.models.loading import choose_device

    if (device := choose_device(device)) != "cuda":
        return [] if device == "cpu" else [device]
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def shared_tagger(spec: TaggerSpec) -> Tag:
    with _loading:
        if spec not in _loaded:
            if len(_loaded) >= _KEPT_MODELS and isinstance(
                old := _loaded.pop(next(iter(_loaded))), SharedGpus
            ):
                old.close()
            _loaded[spec] = _load(spec)
        return _loaded[spec]


def _load(spec: TaggerSpec) -> Tag:
    if gpus := find_gpus(spec.device):
        return SharedGpus(spec.key, [_identify(gpu) for gpu in gpus], lambda index: spec.load(gpus[index]))
    return spec.load("cpu")


def _identify(gpu: str) -> str:
    """A name that holds across processes, whichever GPUs CUDA_VISIBLE_DEVICES shows to each."""
    index = int(gpu.removeprefix("cuda:"))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return visible.split(",")[index].strip()[-12:].replace("/", "-") if visible else str(index)
