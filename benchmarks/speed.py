"""One thread, text to words and tags: spantag beside its peers, in one run.

    python benchmarks/speed.py DATA [--avx2] [--plot docs/frontier.png]

The text is newspaper paragraphs that no system was trained or tuned on (SIGHAN 2005, PKU and MSR test).
Every system starts from a list of Python strings. Systems take turns, and each keeps its best round.
"""

import argparse
import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+bmi,+bmi2"}
if "--avx2" in sys.argv:  # before numba and numpy load
    os.environ.update(AVX2, NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR")

import jieba.posseg  # noqa: E402
import pyarrow as pa  # noqa: E402
import rjieba  # noqa: E402
from ltp_extension.perceptron import Algorithm, CWSModel, CWSTrainer, POSModel, POSTrainer  # noqa: E402

from spantag_core import Tagger  # noqa: E402
from spantag_core.corpora import read_corpus  # noqa: E402
from spantag_core.evaluation import score  # noqa: E402
from spantag_core.schema import OFFSETS, TAGS  # noqa: E402

LTP = "LTP perceptron"
Tagged = list[tuple[list[str], list[str] | None]]  # the words of each text, and their UPOS if known


def train_ltp(corpus: pa.Table, cache: Path) -> Callable[[list[str]], Tagged]:
    """The averaged perceptron, 15 epochs, as a segmenter and then a tagger."""
    cache.mkdir(parents=True, exist_ok=True)
    rows = [
        [
            (row["text"][start:end], tag)
            for start, end, tag in zip(row["starts"], row["ends"], row["upos"], strict=True)
        ]
        for row in corpus.to_pylist()
    ]
    tags = sorted({tag for row in rows for _, tag in row})
    for name, trainer, form in (("cws", CWSTrainer(), "{0}"), ("pos", POSTrainer(tags), "{0}/{1}")):
        if not (cache / f"{name}.bin").exists():
            lines = (" ".join(form.format(*word) for word in row) for row in rows)
            (cache / f"{name}.txt").write_text("\n".join(lines), encoding="utf-8")
            trainer.load_train_data(str(cache / f"{name}.txt"))
            trainer.algorithm, trainer.epoch, trainer.verbose = Algorithm("AP", 1), 15, False
            trainer.train().save(str(cache / f"{name}.bin"))
    segmenter, tagger = CWSModel.load(str(cache / "cws.bin")), POSModel.load(str(cache / "pos.bin"))
    return lambda texts: [(words := segmenter.predict(text), tagger.predict(words)) for text in texts]


def as_table(texts: list[str], result: pa.Table | list) -> pa.Table:
    if isinstance(result, pa.Table):
        return result
    columns: dict[str, list] = {"starts": [], "ends": [], "upos": []}
    for text, found in zip(texts, result, strict=True):
        words, tags = found if isinstance(found, tuple) else ([word for word, _ in found], None)
        pieces = [(piece, index) for index, word in enumerate(words) for piece in word.split()]
        starts, end = [], 0
        for piece, _ in pieces:
            starts.append(text.index(piece, end))
            end = starts[-1] + len(piece)
        columns["starts"].append(starts)
        columns["ends"].append([start + len(piece) for start, (piece, _) in zip(starts, pieces, strict=True)])
        columns["upos"].append(tags and [tags[index] for _, index in pieces])
    return pa.table(columns, pa.schema({"starts": OFFSETS, "ends": OFFSETS, "upos": TAGS}))


def plot(rows: list[tuple[str, float, float, float | None]], path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.2, 3.6), layout="constrained")
    for name, speed, words, _ in rows:
        colour = "#c2410c" if name.startswith("spantag") else "#475569"
        axes.scatter(speed, words, s=70, color=colour, zorder=3)
        axes.annotate(name, (speed, words), (0, -17), textcoords="offset points", ha="center", color=colour)
    axes.set(
        xscale="log",
        ylim=(75, 100),
        xlabel="characters per second, one thread",
        ylabel="words F1, UD GSDSimp test",
    )
    axes.margins(x=0.15)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=130)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="default")
    parser.add_argument("--bert", help="also time this model of the bert recipe, on a sample of the text")
    parser.add_argument("--avx2", action="store_true", help="compile for a processor without AVX-512 or VNNI")
    parser.add_argument("--split", default="test", help="of UD GSDSimp, for the accuracy columns")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cache", type=Path, help="keeps LTP's trained models between runs")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    gold = options.data / "gold"
    texts = [
        text for name in ("pku", "msr") for text in read_corpus(gold / name / "test.txt")["text"].to_pylist()
    ]
    with tempfile.TemporaryDirectory() as scratch:
        ltp = train_ltp(read_corpus(gold / "ud_gsdsimp/train.conllu"), options.cache or Path(scratch))
    jieba.setLogLevel("ERROR")
    # Each system, and the text that it is timed on: the slow ones get a sample.
    systems: dict[str, tuple[Callable, list[str]]] = {
        "spantag": (Tagger.load(options.model, "cpu").tag, texts),
        LTP: (ltp, texts),
        "rjieba": (lambda texts: [rjieba.tag(text) for text in texts], texts),
        "jieba": (lambda texts: [jieba.posseg.lcut(text) for text in texts], texts[::5]),
    }
    if options.bert:
        import torch

        torch.set_num_threads(1)
        systems["spantag bert"] = (Tagger.load(options.bert, "cpu").tag, texts[::40])

    speeds = dict.fromkeys(systems, 0.0)
    for _ in range(options.rounds):
        for name, (tag, sample) in systems.items():
            start = time.perf_counter()
            tag(sample)
            speeds[name] = max(speeds[name], sum(map(len, sample)) / (time.perf_counter() - start))

    test = read_corpus(gold / f"ud_gsdsimp/{options.split}.conllu")
    sentences, rows = test["text"].to_pylist(), []
    print("| System | Words F1 | UPOS F1 | Characters/s | Against LTP |\n|---|--:|--:|--:|--:|")
    for name, (tag, _) in systems.items():
        scores = score(test, as_table(sentences, tag(sentences)))
        upos = scores.upos.f1 if scores.upos else None
        rows.append((name, speeds[name], scores.word.f1, upos))
        cells = [
            name,
            f"{scores.word.f1:.2f}",
            f"{upos:.2f}" if upos else "its own tags",
            f"{speeds[name]:,.0f}",
        ]
        print(f"| {' | '.join(cells)} | {speeds[name] / speeds[LTP]:.2f}x |")
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
