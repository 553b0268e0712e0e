"""One model per GPU, however many threads and processes a runner starts on the machine.

The first process to need a GPU takes its file lock, loads the model and serves it to the others on a Unix
socket. The lock ends with that process, and the next caller takes over.
"""

import fcntl
import itertools
import os
import pickle
import socket
import socketserver
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa

from spantag_core.errors import SpantagError

Tag = Callable[[pa.Array], pa.Table]


class SharedGpus:
    """Tags each batch on the next GPU in turn. Processes that give the same `name` share their models."""

    def __init__(self, name: str, gpus: list[str], load: Callable[[int], Tag]) -> None:
        self._paths = [_private_folder() / f"{name}-{gpu}" for gpu in gpus]
        self._load = load
        self._turns = itertools.count(os.getpid())
        self._hosted: dict[int, Tag] = {}
        self._hosting = ExitStack()
        self._lock = threading.Lock()

    def __call__(self, texts: pa.Array) -> pa.Table:
        gpu = next(self._turns) % len(self._paths)
        while (tag := self._hosted.get(gpu) or self._try_to_host(gpu)) is None:
            try:
                reply = _ask(f"{self._paths[gpu]}.socket", texts)
            except (ConnectionError, FileNotFoundError, EOFError, pickle.UnpicklingError):
                time.sleep(0.2)  # the host is still loading, or has just ended
                continue
            if isinstance(reply, Exception):
                raise reply
            return reply
        return tag(texts)

    def close(self) -> None:
        with self._lock:
            self._hosting.close()
            self._hosted.clear()

    def _try_to_host(self, gpu: int) -> Tag | None:
        with self._lock, ExitStack() as resources:
            if gpu in self._hosted:
                return self._hosted[gpu]
            lock_file = resources.enter_context(Path(f"{self._paths[gpu]}.lock").open("w"))
            try:
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            tag = self._load(gpu)
            address = Path(f"{self._paths[gpu]}.socket")
            address.unlink(missing_ok=True)
            server = resources.enter_context(_Server(address, tag))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            resources.callback(server.shutdown)
            self._hosting.push(resources.pop_all())
            self._hosted[gpu] = tag
            return tag


class _Server(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, address: Path, tag: Tag) -> None:
        super().__init__(str(address), _Request)
        self.tag = tag


class _Request(socketserver.StreamRequestHandler):
    server: _Server

    def handle(self) -> None:
        try:
            reply = self.server.tag(pickle.load(self.rfile))
        except Exception as error:
            reply = error
        self.wfile.write(pickle.dumps(reply))


def _ask(address: str, texts: pa.Array) -> pa.Table | Exception:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(pickle.dumps(texts))
        with connection.makefile("rb") as replies:
            return pickle.load(replies)


def _private_folder() -> Path:
    """Batches travel as pickles, so no other user may reach the sockets."""
    folder = Path(tempfile.gettempdir()) / f"spantag-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise SpantagError(f"{folder} must be a folder that only you can open: remove it, or set TMPDIR")
    return folder
