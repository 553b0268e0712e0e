"""All the cores of this machine: a process per worker, each running the pipeline on Beam's FnApiRunner.

That runner's own multi-process mode is not used. It listens on every network interface without
authentication, deals out all the work at the start, and hangs when a worker is killed.
"""

import logging
import tempfile
from collections import Counter, deque
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import wait

from spantag_core.errors import SpantagError
from spantag_pipelines.faults import retrying
from spantag_pipelines.runners.base import OnPart, Runner
from spantag_pipelines.worker.devices import count_cores, find_gpus
from spantag_pipelines.worker.model import TaggerSpec
from spantag_pipelines.worker.process import WorkerProcess
from spantag_pipelines.worker.shard import Task

ATTEMPTS = 3
WORKERS_PER_GPU = 3  # while one is on the GPU, the others read and write

_LOG = logging.getLogger(__name__)


class Local(Runner):
    largest_shard = 8 << 20  # an interruption loses little

    @cached_property
    def _gpus(self) -> list[str]:
        return find_gpus(self.context.tagger.device)

    @cached_property
    def _requested_workers(self) -> int | None:
        if not self.job.beam_options:
            return self.job.workers
        from spantag_pipelines.runners.beam_options import parse_beam_options

        options = parse_beam_options(self.job, "local").get_all_options(drop_default=True)
        if options.keys() & {"profile_cpu", "profile_memory"} and "profile_location" not in options:
            raise SpantagError("a profile needs a folder: add the Beam option --profile_location=DIR")
        return self.job.workers or options.get("direct_num_workers")

    @cached_property
    def _scratch(self) -> str:
        """A worker may die without notice, so the driver clears their temporary files."""
        return self.resources.enter_context(tempfile.TemporaryDirectory(prefix="spantag-"))

    @cached_property
    def _tagger(self) -> TaggerSpec:
        return retrying(
            self.context.tagger.downloaded, doing="read the model", seconds=self.job.retry_seconds
        )

    @cached_property
    def _servers(self) -> list[WorkerProcess]:
        """Each GPU's model loads while the workers start, in a process that imports no Beam."""
        n_workers, tagger, gpus = self.parallelism(), self._tagger, self._gpus
        return [self._start(n_workers, "serve", tagger, gpus, index) for index in range(len(gpus))]

    def prepare(self) -> None:
        _LOG.debug("started %d GPU servers", len(self._servers))

    def _start(self, n_workers: int, role: str, *arguments: object) -> WorkerProcess:
        threads = max(1, count_cores() // n_workers)
        worker = WorkerProcess.start(role, *arguments, threads=threads, scratch=self._scratch)
        self.resources.callback(worker.stop)
        return worker

    def has_gpus(self) -> bool:
        return bool(self._gpus)

    def parallelism(self) -> int:
        default = min(count_cores(), WORKERS_PER_GPU * len(self._gpus)) if self._gpus else count_cores()
        return self._requested_workers or default

    def execute(self, tasks: list[Task], on_part: OnPart) -> None:
        # Largest first, so that a file that cannot be split is not left for the end.
        waiting = deque(sorted(tasks, key=lambda task: -task.weight))
        n_workers = min(self.parallelism(), len(tasks))
        tagger = self._tagger if any(task.needs_model for task in tasks) else self.context.tagger
        context = replace(self.context, tagger=tagger, threads=self.parallelism())
        deaths: Counter[str] = Counter()
        busy: dict[object, WorkerProcess] = {}

        def start_worker() -> WorkerProcess:
            return self._start(n_workers, "work", context, self.job.beam_options)

        def assign(worker: WorkerProcess) -> None:
            worker.task = waiting.popleft() if waiting else None
            worker.send(worker.task)
            busy[worker.connection] = worker

        for worker in [start_worker() for _ in range(n_workers)]:
            assign(worker)
        while busy:
            for connection in wait([worker.connection for worker in busy.values()]):
                worker = busy.pop(connection)
                try:
                    reply = worker.connection.recv()
                except (EOFError, ConnectionError):
                    if task := worker.task:
                        deaths[task.part] += 1
                        if deaths[task.part] == ATTEMPTS:
                            raise SpantagError(
                                f"a worker died {ATTEMPTS} times ({worker.describe_death()}) on "
                                f"{task.source}; the finished parts are kept, and the same command resumes"
                            ) from None
                        worker.stop()
                        waiting.appendleft(task)
                        assign(start_worker())
                    continue
                if isinstance(reply, Exception):
                    raise reply
                if isinstance(reply, str):
                    on_part(reply)
                    assign(worker)
                else:
                    self.counters.update(reply)
                    worker.has_finished = True
                    if not self._gpus:  # or else it may have taken over from a GPU's server
                        worker.stop()
        _LOG.info("Beam's counters: %s", dict(sorted(self.counters.items())))
