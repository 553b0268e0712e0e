"""The loop's settings, and what follows from them: each epoch's batches and the learning rate."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from spantag_core.settings import require


@dataclass(frozen=True, kw_only=True)
class TrainingSettings:
    epochs: int
    learning_rate: float
    batch_sentences: int = 0
    batch_units: int = 0  # takes the place of `batch_sentences`
    sort_batches: int = 0  # this many at a time are refilled with sentences of like length, for less padding
    weight_decay: float = 0.01
    beta2: float = 0.999  # AdamW's
    warmup: float = 0.1  # the share of training over which the learning rate rises
    decay: Literal["linear", "constant"] = "linear"
    clip_norm: float = 1.0  # 0 leaves gradients as they are
    clip_each_tensor: bool = False
    checks_per_epoch: float = 1.0  # dev scores; 0.25 is one every four epochs
    patience: int = 0  # stop after this many checks without a gain; 0 never does
    minutes: float = 0.0  # if the epochs would take longer, the schedule is run through in this time
    mixed_precision: bool = False  # where the device has a fast 16-bit type
    gold_share: float = 0.1  # beside model-labelled text, gold is repeated up to this share of the units
    doubt_share: float = 0.0  # of the model-labelled text, drawn by the starting or built-in model's mistakes
    bare_share: float = 0.0  # of the sentences, shown without their final punctuation
    swap_share: float = 0.0  # of the words, replaced by others of their kind
    checkpoint_share: float = 0.05  # of the time, spent on writing checkpoints; 0 writes none
    seed: int = 0

    def __post_init__(self) -> None:
        for key in ("epochs", "learning_rate", "checks_per_epoch"):
            require(getattr(self, key) > 0, f"training.{key}", getattr(self, key), "more than 0")
        for key in ("warmup", "beta2", "gold_share", "doubt_share", "bare_share", "swap_share"):
            require(getattr(self, key) < 1, f"training.{key}", getattr(self, key), "less than 1")
        require(self.checkpoint_share <= 1, "training.checkpoint_share", self.checkpoint_share, "at most 1")
        require(self.seed < 2**32, "training.seed", self.seed, "less than 2**32")
        size = self.batch_units or self.batch_sentences
        require(size > 0, "training.batch_sentences", size, "more than 0, or training.batch_units")

    def rate_factor(self, progress: float) -> float:
        """The learning rate over its peak, when this share of training is done."""
        if progress < self.warmup:
            return progress / self.warmup
        return 1.0 if self.decay == "constant" else max(0.0, 1 - progress) / (1 - self.warmup)


def epoch_batches(
    lengths: NDArray[np.int32], repeats: NDArray[np.float64] | None, settings: TrainingSettings, epoch: int
) -> list[NDArray[np.int64]]:
    """Shuffled sentence numbers, which depend only on the arguments.

    A sentence comes `repeats` times on average: 2.5 is twice or three times.
    """
    random = np.random.default_rng([settings.seed, epoch])
    order = np.arange(len(lengths))
    if repeats is not None:
        order = np.repeat(order, (repeats + random.random(len(order))).astype(np.int64))
    random.shuffle(order)
    sizes = lengths[order] if settings.batch_units else np.ones(len(order), np.int64)
    total = int(sizes.sum(dtype=np.int64))
    count = -(-total // (settings.batch_units or settings.batch_sentences))
    # Equal shares, so that the last batch is no noisy scrap.
    numbers = (np.cumsum(sizes, dtype=np.int64) - sizes) * count // total
    if settings.sort_batches:
        by_length = np.lexsort((lengths[order], numbers // settings.sort_batches))
        order, sizes = order[by_length], sizes[by_length]
        numbers = (np.cumsum(sizes, dtype=np.int64) - sizes) * count // total
    batches = np.split(order, np.flatnonzero(np.diff(numbers)) + 1)
    return [batches[index] for index in random.permutation(len(batches))]


def gold_repeats(lengths: NDArray[np.int32], is_gold: NDArray[np.bool_], share: float) -> NDArray[np.float64]:
    """[n_sentences] repeats that bring the gold sentences up to `share` of the units."""
    gold, labelled = lengths[is_gold].sum(), lengths[~is_gold].sum()
    return np.where(is_gold, max(1.0, share / (1 - share) * labelled / max(gold, 1)), 1.0)
