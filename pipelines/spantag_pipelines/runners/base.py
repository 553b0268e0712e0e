"""What a run needs from a runner."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Self

from spantag_pipelines.job import Job
from spantag_pipelines.reading.shards import LARGEST_SHARD
from spantag_pipelines.worker.shard import RunContext, Task

OnPart = Callable[[str], object]


class Runner(ABC):
    is_dry_run = False  # the store is not touched
    only_submits = False  # the job runs after this process has ended
    largest_shard = LARGEST_SHARD

    def __init__(self, job: Job, context: RunContext) -> None:
        self.job = job
        self.context = context
        self.resources = ExitStack()
        self.counters: Counter[str] = Counter()  # Beam's, where the runner reports them

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.resources.close()

    @abstractmethod
    def prepare(self) -> None:
        """Fail, if the runner can tell that it will, before the folder is touched."""

    @abstractmethod
    def parallelism(self) -> int:
        """How many shards will be tagged at once."""

    def has_gpus(self) -> bool:
        return self.context.tagger.device.startswith("cuda")

    def shard_bytes(self) -> int | None:
        """None leaves it to the planner. On a CPU, a transformer takes minutes over what the built-in model
        does in a second, so its shards are small: an interruption then loses little."""
        return None if self.context.tagger.is_fast or self.has_gpus() else 1 << 20

    @abstractmethod
    def execute(self, tasks: list[Task], on_part: OnPart) -> None:
        """Tag every task, calling `on_part` with the name of each finished part, or raise SpantagError."""
