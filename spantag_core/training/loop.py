"""The one training loop: AdamW, dev checks, early stopping and checkpoints."""

import hashlib
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import timedelta

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spantag_core.corpora.examples import Examples
from spantag_core.errors import SpantagError
from spantag_core.models.network import Network
from spantag_core.models.precision import half_type
from spantag_core.training.checkpoint import Checkpoint
from spantag_core.training.schedule import TrainingSettings, epoch_batches
from spantag_core.training.variations import Variations

Objective = Callable[[Examples], Tensor]
DevScorer = Callable[[Network], dict[str, float]]

_REPORT_SECONDS = 20
_log = logging.getLogger(__name__)


@dataclass
class Progress:
    """How far training has come."""

    epoch: int = 0  # whole ones done
    batch: int = 0  # done within the next
    steps: int = 0
    seconds: float = 0.0
    progress: float = 0.0  # from 0 to 1
    finished: bool = False
    history: list[dict[str, float]] = field(default_factory=list)  # each check's dev scores and "epoch"
    best: int = -1  # into `history`

    @property
    def scores(self) -> dict[str, float]:
        """The dev scores of the weights that were kept."""
        return (
            {key: value for key, value in self.history[self.best].items() if key != "epoch"}
            if self.history
            else {}
        )


def fit(
    network: Network,
    examples: Examples,
    settings: TrainingSettings,
    *,
    score_dev: DevScorer | None = None,
    objective: Objective | None = None,
    checkpoint: str | None = None,
    device: str = "cpu",
    repeats: NDArray[np.float64] | None = None,
    keep_result: bool = False,
) -> Progress:
    """Trains `network` in place, and leaves it on `device`, in evaluation mode, with its best weights.

    The first value from `score_dev` decides which weights are best; without it, the last are kept.
    A run goes on from the file at the URL `checkpoint`, if there is one. `repeats` [n_sentences] says how
    often each sentence comes in an epoch. With `keep_result`, the finished state is saved there too, so
    that one stage among several is never run twice.
    """
    if objective:  # it may hold tables that are tied to the sentences as they are
        settings = replace(settings, bare_share=0.0, swap_share=0.0)
    trainer = _Trainer(network.to(device), settings, objective or network.loss, score_dev)
    saved = None
    if checkpoint:
        size = 16 * sum(parameter.numel() for parameter in network.parameters())
        saved = Checkpoint(
            checkpoint, _fingerprint(network, examples, settings), settings.checkpoint_share, size
        )
        if saved.exists:
            trainer.restore(saved)
    if not trainer.outcome.finished:
        with _fast_float32(network.device):
            trainer.run(examples, repeats, saved)
        if saved and keep_result and settings.checkpoint_share:
            saved.write({"weights": network.state_dict()}, asdict(trainer.outcome))
    network.eval().zero_grad()
    return trainer.outcome


def describe_scores(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in scores.items())


class _Trainer:
    def __init__(
        self, network: Network, settings: TrainingSettings, objective: Objective, score_dev: DevScorer | None
    ) -> None:
        self.network, self.settings, self.objective, self.score_dev = network, settings, objective, score_dev
        self.device = network.device
        self.half = half_type(self.device) if settings.mixed_precision else None
        groups = network.parameter_groups(settings.learning_rate, settings.weight_decay)
        self.peak_rates = [group["lr"] for group in groups]
        self.optimizer = torch.optim.AdamW(groups, betas=(0.9, settings.beta2), fused=True)
        self.parameters = [parameter for group in groups for parameter in group["params"]]
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.half is torch.float16)
        self.outcome = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.losses: list[Tensor] = []  # left on the device until they are reported
        torch.manual_seed(settings.seed)

    def run(
        self, examples: Examples, repeats: NDArray[np.float64] | None, checkpoint: Checkpoint | None
    ) -> None:
        outcome, settings = self.outcome, self.settings
        lengths = np.diff(examples.unit_offsets)
        batches = epoch_batches(lengths, repeats, settings, outcome.epoch)
        variations = Variations(examples, settings)
        started, reported = time.monotonic() - outcome.seconds, outcome.seconds
        self.network.train()
        while not outcome.finished:
            before = outcome.epoch + outcome.batch / len(batches)
            after = outcome.epoch + (outcome.batch + 1) / len(batches)
            middle = max(outcome.progress, (before + after) / 2 / settings.epochs)
            self._step(variations.batch(batches[outcome.batch], outcome.steps), settings.rate_factor(middle))
            if not outcome.steps:  # the first step compiles kernels, which says nothing of the pace
                started = time.monotonic()
            outcome.steps, outcome.batch = outcome.steps + 1, outcome.batch + 1
            outcome.seconds = time.monotonic() - started
            time_used = outcome.seconds / (60 * settings.minutes) if settings.minutes else 0.0
            outcome.progress = min(1.0, max(after / settings.epochs, time_used))
            outcome.finished = outcome.progress == 1
            checks = [math.floor(epochs * settings.checks_per_epoch + 1e-9) for epochs in (before, after)]
            checking = outcome.finished or checks[0] < checks[1]
            if checking or outcome.seconds - reported >= _REPORT_SECONDS:
                self._report(after, checking)
                reported = outcome.seconds
            if outcome.batch == len(batches) and not outcome.finished:
                outcome.epoch, outcome.batch = outcome.epoch + 1, 0
                batches = epoch_batches(lengths, repeats, settings, outcome.epoch)
            if checkpoint and checkpoint.is_due() and not outcome.finished:
                self._save(checkpoint)
        if self.best_weights:
            self.network.load_state_dict(self.best_weights)

    def _step(self, batch: Examples, rate_factor: float) -> None:
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * rate_factor
        try:
            with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
                loss = self.objective(batch)
            self.scaler.scale(loss).backward()
            self.scaler.unscale_(self.optimizer)
            if self.settings.clip_norm:
                self._clip_gradients()
            self.scaler.step(self.optimizer)
        except torch.OutOfMemoryError:
            raise SpantagError(
                f"{self.device} ran out of memory; lower training.batch_sentences or training.batch_units"
            ) from None
        self.scaler.update()
        self.optimizer.zero_grad()
        self.losses.append(loss.detach().float())

    def _clip_gradients(self) -> None:
        limit = self.settings.clip_norm
        if not self.settings.clip_each_tensor:
            torch.nn.utils.clip_grad_norm_(self.parameters, limit)
            return
        gradients = [parameter.grad for parameter in self.parameters if parameter.grad is not None]
        scales = (limit / (torch.stack(torch._foreach_norm(gradients)) + 1e-6)).clamp(max=1)
        torch._foreach_mul_(gradients, scales.unbind())

    def _report(self, epochs: float, checking: bool) -> None:
        outcome, settings = self.outcome, self.settings
        loss = torch.stack(self.losses).mean().item()
        self.losses.clear()
        if not math.isfinite(loss):
            raise SpantagError(
                f"training diverged in epoch {math.ceil(epochs)}; lower training.learning_rate"
            )
        parts = [f"epoch {epochs:.1f}/{settings.epochs}", f"loss {loss:.4f}"]
        if checking and self.score_dev:
            scores = self.score_dev(self.network.eval())
            self.network.train()
            gain = next(iter(scores.values())) - next(iter(outcome.scores.values()), -math.inf)
            outcome.history.append(scores | {"epoch": round(epochs, 2)})
            # Of equals, the later weights are the better trained; but a tie must use up patience.
            if gain > 0 or (gain == 0 and not settings.patience):
                outcome.best = len(outcome.history) - 1
                self.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
            parts.append(f"dev {describe_scores(scores)}" + (" (best)" if gain > 0 else ""))
            if settings.patience and len(outcome.history) - 1 - outcome.best >= settings.patience:
                outcome.finished = True
                parts.append(f"stopping: no gain in {settings.patience} checks")
        if not outcome.finished:
            parts.append(f"{timedelta(seconds=round(outcome.seconds * (1 / outcome.progress - 1)))} left")
        _log.info("  ".join(parts))

    def _save(self, checkpoint: Checkpoint) -> None:
        moments = {
            f"{index}/{name}": value
            for index, values in self.optimizer.state_dict()["state"].items()
            for name, value in values.items()
        }
        random = {"cpu": torch.get_rng_state()}
        if self.device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self.device)
        groups = {"weights": self.network.state_dict(), "best": self.best_weights, "moments": moments}
        checkpoint.write(groups | {"random": random}, asdict(self.outcome))

    def restore(self, checkpoint: Checkpoint) -> None:
        groups, state = checkpoint.read()
        self.outcome = Progress(**state)
        try:
            if "best" in groups:
                self.network.restore(groups["best"])
                self.best_weights = {name: value.clone() for name, value in self.network.state_dict().items()}
            self.network.restore(groups["weights"])
        except RuntimeError:
            raise checkpoint.misfit() from None
        _log.info("going on from the checkpoint at step %d (%.0f%%)", state["steps"], 100 * state["progress"])
        if self.outcome.finished:
            return
        optimizer = self.optimizer.state_dict()
        for key, value in groups.get("moments", {}).items():
            index, _, name = key.partition("/")
            optimizer["state"].setdefault(int(index), {})[name] = value
        self.optimizer.load_state_dict(optimizer)
        torch.set_rng_state(groups["random"]["cpu"])
        if self.device.type == "cuda" and "cuda" in groups["random"]:
            torch.cuda.set_rng_state(groups["random"]["cuda"], self.device)


def _fingerprint(network: Network, examples: Examples, settings: TrainingSettings) -> str:
    digest = hashlib.sha256(repr((network.config, replace(settings, checkpoint_share=0))).encode())
    digest.update(repr([tuple(parameter.shape) for parameter in network.parameters()]).encode())
    text = examples.units.keys, examples.units.links
    for array in (*text, examples.bounds, examples.labels, examples.entities, examples.criteria):
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@contextmanager
def _fast_float32(device: torch.device) -> Iterator[None]:
    """Lets a GPU multiply float32 matrices on its tensor cores."""
    before = torch.get_float32_matmul_precision()
    if device.type == "cuda":
        torch.set_float32_matmul_precision("high")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)
