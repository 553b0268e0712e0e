"""The output folder: a model when training is over, and a `_training` folder until then."""

import hashlib
from contextlib import AbstractContextManager, nullcontext, suppress

from spantag_core.errors import SpantagError
from spantag_core.locking import locked_folder
from spantag_core.models.store import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE
from spantag_core.storage import filesystem, redact

WORK_FOLDER = "_training"
_JOB_FILE, _FIRST_JOB_FILE = "job-2.sha256", "job.sha256"


def reserved(url: str) -> AbstractContextManager[None]:
    """Keeps a second `train` out of a local folder."""
    store, path = filesystem(url or ".")
    if "file" not in store.protocol:
        return nullcontext()
    store.makedirs(path, exist_ok=True)
    return locked_folder(path, f"another spantag command is writing to {url}")


class OutputFolder:
    def __init__(self, url: str, overwrite: bool = False, job: str = "") -> None:
        """Fails now, rather than after hours of training, if the model could not be saved here.

        `job` is any text that describes the job. The same job's unfinished work is always kept, even with
        `overwrite`, and an earlier model stays until the new one replaces it.
        """
        if not url:
            raise SpantagError("--output is empty")
        self.url = url.rstrip("/") or url
        self._store, path = filesystem(self.url)
        self._work = f"{path}/{WORK_FOLDER}"
        stamp, digest = f"{self._work}/{_JOB_FILE}", hashlib.sha256(job.encode(errors="replace")).hexdigest()
        if self._store.exists(stamp) and self._store.cat_file(stamp) == digest.encode():
            return
        # Release 0.1 described jobs otherwise, so whether its work fits is left to the checkpoint.
        if not overwrite and self._store.exists(f"{self._work}/{_FIRST_JOB_FILE}") and self._has_work():
            return
        if not overwrite:
            for name in (CONFIG_FILE, WEIGHTS_FILE, CARD_FILE):
                if self._store.exists(f"{path}/{name}"):
                    raise SpantagError(f"{redact(url)} already holds {name}; pass --overwrite to replace it")
            if self._has_work():
                raise SpantagError(
                    f"{redact(url)} holds an unfinished run with other data or settings. "
                    "Repeat that run's command to finish it, or pass --overwrite to start again."
                )
        self.clean_up()
        self._store.makedirs(self._work, exist_ok=True)
        self._store.pipe_file(stamp, digest.encode())

    def _has_work(self) -> bool:
        return any(not name.endswith(".sha256") for name in self._store.find(self._work))

    def work_url(self, name: str) -> str:
        return f"{self.url}/{WORK_FOLDER}/{name}"

    def clean_up(self) -> None:
        # Not `rm(recursive=True)`, which takes brackets in a folder's name for a glob.
        for path in self._store.find(self._work):
            self._store.rm_file(path)
        with suppress(OSError):  # object stores have no folders
            self._store.rmdir(self._work)
