"""A process of the local runner, as its driver sees it. Imports little, so that one can start early."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Pipe
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spantag_pipelines.worker.shard import Task

AHEAD = "--ahead"

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# Each shard needs the memory that the last one freed. Handing it back to the system costs page faults.
KEEP_MEMORY = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
_AT_START = KEEP_MEMORY | {"OPENBLAS_NUM_THREADS": "1"}  # NumPy's, which has no work here
_started_ahead: "list[WorkerProcess]" = []


class WorkerProcess:
    task: "Task | None" = None  # None ends its pipeline
    has_finished = False

    def __init__(self, *flags: str) -> None:
        self.connection, theirs = Pipe()
        environment = {**_AT_START, **os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        # Not `multiprocessing`, which would run the caller's script again, or fork its threads.
        command = [sys.executable, "-P", "-m", "spantag_pipelines.runners.local_worker"]
        with theirs:
            self._process = subprocess.Popen(
                [*command, str(theirs.fileno()), *flags],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=environment,
            )

    @classmethod
    def start(cls, role: str, *arguments: object, threads: int, scratch: str) -> "WorkerProcess":
        worker = _started_ahead.pop() if _started_ahead and role == "work" else cls()
        limits = {name: os.environ.get(name, str(threads)) for name in _THREAD_LIMITS}
        worker.send((limits | {"TMPDIR": scratch}, role, *arguments))
        return worker

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # a death shows when the reply is read
            self.connection.send(message)

    def stop(self) -> None:
        with self._process, self.connection:  # closing its standard input ends it
            if not self.has_finished:
                self._process.kill()

    def describe_death(self) -> str:
        status = self._process.wait()
        return "killed, perhaps for want of memory" if status == -9 else f"exit status {status}"


@contextmanager
def head_start() -> Iterator[None]:
    """One worker imports Beam while the driver is busy with its own imports and its plan."""
    _started_ahead.append(WorkerProcess(AHEAD))
    try:
        yield
    finally:
        if _started_ahead:
            _started_ahead.pop().stop()
