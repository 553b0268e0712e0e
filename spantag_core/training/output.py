"""The output folder: a model when training is over, and a `_training` folder until then."""

from spantag_core.errors import SpantagError
from spantag_core.models.store import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE
from spantag_core.storage import filesystem, redact

WORK_FOLDER = "_training"


class OutputFolder:
    def __init__(self, url: str, overwrite: bool = False) -> None:
        """Fails now, rather than after hours of training, if the model could not be saved here.

        An earlier model stays until the new one replaces it.
        """
        self.url = url.rstrip("/") or url
        self._store, self._path = filesystem(self.url)
        unfinished = self._store.exists(f"{self._path}/{WORK_FOLDER}")
        if overwrite:
            self.clean_up()
        elif not unfinished:
            for name in (CONFIG_FILE, WEIGHTS_FILE, CARD_FILE):
                if self._store.exists(f"{self._path}/{name}"):
                    raise SpantagError(
                        f"{redact(self.url)} already holds {name}; pass --overwrite to replace it"
                    )
        self._store.makedirs(self._path, exist_ok=True)
        probe = f"{self._path}/{WORK_FOLDER}.probe"
        self._store.pipe_file(probe, b"")
        self._store.rm_file(probe)

    def work_url(self, name: str) -> str:
        return f"{self.url}/{WORK_FOLDER}/{name}"

    def clean_up(self) -> None:
        if self._store.exists(f"{self._path}/{WORK_FOLDER}"):
            self._store.rm(f"{self._path}/{WORK_FOLDER}", recursive=True)
