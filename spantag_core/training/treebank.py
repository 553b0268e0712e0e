"""UD Chinese GSD, from the treebank's own repository, for training without corpora of one's own."""

import logging
import os
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from spantag_core.corpora import read_corpus
from spantag_core.errors import SpantagError
from spantag_core.storage import redact
from spantag_core.training.data import Corpus

RELEASE = "r2.17"
URL = f"https://raw.githubusercontent.com/UniversalDependencies/UD_Chinese-GSD/{RELEASE}"
MIRROR_VARIABLE = "SPANTAG_TREEBANK_URL"
SIZES = {"train": (3997, 98614), "dev": (500, 12665)}  # sentences and words in that release
CREDIT = (
    f"UD Chinese GSD {RELEASE} (https://github.com/UniversalDependencies/UD_Chinese-GSD) was annotated by "
    "Google and converted by Mo Shen, Ryan McDonald, Daniel Zeman and Peng Qi. Its licence is CC BY-SA 4.0."
)
_TIMEOUT_SECONDS = 60

_log = logging.getLogger(__name__)


def download_treebank(split: str) -> Corpus:
    """The "train" or "dev" split. It is kept in the user's cache folder for the next time."""
    name = f"zh_gsd-ud-{split}.conllu"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "spantag" / f"ud-gsd-{RELEASE}"
    if not (cache / name).exists():
        cache.mkdir(parents=True, exist_ok=True)
        partial = cache / f"{os.getpid()}.{name}"
        try:
            _download(f"{os.environ.get(MIRROR_VARIABLE, URL).rstrip('/')}/{name}", partial, SIZES[split])
            partial.replace(cache / name)
        finally:
            partial.unlink(missing_ok=True)
    return Corpus(f"UD Chinese GSD {RELEASE}, {split}", read_corpus(cache / name))


def _download(url: str, path: Path, expected: tuple[int, int]) -> None:
    _log.info("downloading %s", redact(url))
    try:
        with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            path.write_bytes(response.read())
        corpus = Corpus(url, read_corpus(path))
        if (size := (len(corpus.table), corpus.n_words)) != expected:
            raise SpantagError(
                "it has {:,} sentences and {:,} words, not {:,} and {:,}".format(*size, *expected)
            )
    except (OSError, ValueError, HTTPException, SpantagError) as error:
        raise SpantagError(
            redact(f"cannot download {url} ({error}). Pass --train, or a mirror in {MIRROR_VARIABLE}.")
        ) from None
