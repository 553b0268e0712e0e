"""Remakes the built-in model from the data: a teacher, its labels, their whole-word form, and the student.

    python scripts/builtin_model.py DATA WORK

Each step keeps its result in WORK and is skipped if that is there. The last writes WORK/model.
The model card says what DATA holds.
"""

import argparse
import logging
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache
from multiprocessing import get_context
from pathlib import Path

import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from spantag_core import Tagger
from spantag_core.criteria import WordList, read_word_lists, whole_words
from spantag_core.models.loading import choose_device
from spantag_core.training.data import Corpus
from spantag_core.training.job import TrainingJob, train
from spantag_core.training.output import OutputFolder
from spantag_core.training.preparation import join_entities
from spantag_core.training.rehearsal import as_corpus
from spantag_jobs.train import load_recipe

TEACHER = ["epochs=10", "checks_per_epoch=0.5", "seed=1"]
STUDENT = [
    *("init=", "epochs=8", "batch_units=40000", "learning_rate=0.007", "weight_decay=0.07"),
    *("gold_share=0.05", "doubt_share=0.5", "swap_share=0.12", "lexicon_size=400000", "seed=1"),
    *("word_input=halves", "unit_share=0.48", "word_share=0.6", "entity_share=0.3"),
]
# A short last pass, in which the gates act as they will in use. It adds nothing to the lexicon.
POLISH = [
    *("epochs=1", "batch_units=20000", "learning_rate=0.0007", "weight_decay=0"),
    *("gold_share=0.1", "gate_noise=0", "lexicon_size=0", "seed=1"),
]
SHARDS, POLISH_SHARDS = 32, 1
PROCESSES_PER_GPU = 4


def gold(data: Path, split: str) -> Corpus:
    """UD GSD with the entities that Universal NER gives its sentences."""
    paths = f"gold/ud_gsd/{split}.conllu", f"entities/uner_gsd/{split}.jsonl"
    return replace(
        join_entities([Corpus.read(str(data / path)) for path in paths])[0], name=" with ".join(paths)
    )


def make_teacher(data: Path, folder: Path, settings: list[str]) -> None:
    if not (folder / "config.json").exists():
        corpora = {"gold": [gold(data, "train")], "dev": [gold(data, "dev")]}
        train(TrainingJob(recipe=load_recipe("bert", settings), output=OutputFolder(str(folder)), **corpora))


def raw_texts(data: Path) -> pa.ChunkedArray:
    files = sorted([*data.glob("raw/*.jsonl"), *data.glob("raw-varied/*.jsonl")])
    blocks = pyarrow.json.ReadOptions(block_size=1 << 25)
    return pa.chunked_array(
        [text for file in files for text in pyarrow.json.read_json(file, blocks)["text"].chunks]
    )


@cache
def _teacher(folder: Path) -> Tagger:
    return Tagger.load(folder)


@cache
def _lists(data: Path) -> list[WordList]:
    return read_word_lists([data / "lists"])


def label(texts: pa.Array, teacher: Path, target: Path) -> None:
    found = _teacher(teacher).tag(texts, entities=True)
    write(as_corpus(found, texts).append_column("sentence_ends", found["sentence_ends"]), target)


def convert(source: Path, data: Path, target: Path) -> None:
    write(whole_words(Corpus.read(str(source)).table, _lists(data)), target)


def write(table: pa.Table, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, partial := target.with_name(f".{target.name}"), compression="zstd")
    partial.rename(target)


def make_labels(data: Path, work: Path) -> None:
    names = [f"{shard:02}.parquet" for shard in range(SHARDS)]
    on_gpu = choose_device("auto") == "cuda"
    with (
        ProcessPoolExecutor(PROCESSES_PER_GPU if on_gpu else 1, get_context("spawn")) as labellers,
        ProcessPoolExecutor(min(8, os.cpu_count() or 1), get_context("spawn")) as converters,
    ):
        missing = [shard for shard, name in enumerate(names) if not (work / "ud" / name).exists()]
        texts = raw_texts(data).combine_chunks() if missing else pa.array([])
        labelling = {
            shard: labellers.submit(label, texts[shard::SHARDS], work / "teacher", work / "ud" / names[shard])
            for shard in missing
        }
        converting = []
        for shard, name in enumerate(names):
            if shard in labelling:
                labelling[shard].result()
            if not (work / "words" / name).exists():
                converting.append(converters.submit(convert, work / "ud" / name, data, work / "words" / name))
        for done in converting:
            done.result()


def both(corpus: Corpus, data: Path) -> list[Corpus]:
    converted = replace(corpus, table=whole_words(corpus.table, _lists(data)), criterion="words")
    return [converted, replace(corpus, criterion="ud")]


def learn(
    data: Path, output: Path, settings: list[str], labelled: list[Corpus], lists: list[WordList]
) -> None:
    job = TrainingJob(
        recipe=load_recipe("fast", settings),
        output=OutputFolder(str(output), overwrite=True, job=repr(settings)),
        gold=both(gold(data, "train"), data),
        labelled=labelled,
        dev=both(gold(data, "dev"), data),
        word_lists=lists,
    )
    train(job)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    for step in ("teacher", "student", "polish"):
        parser.add_argument(
            f"--{step}", action="append", default=[], metavar="KEY=VALUE", help="changes its recipe"
        )
    args = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("spantag_core.training").setLevel(logging.INFO)
    data, work = args.data, args.work
    if not (work / "student/config.json").exists():
        if not (work / "ud" / f"{SHARDS - 1}.parquet").exists():
            make_teacher(data, work / "teacher", [*TEACHER, *args.teacher])
        make_labels(data, work)
        labelled = [Corpus.read(f"{name}={work / name}") for name in ("words", "ud")]
        learn(data, work / "student", [*STUDENT, *args.student], labelled, _lists(data))
    paths = sorted((work / "ud").glob("[0-9]*"))[:POLISH_SHARDS]
    labelled = [corpus for path in paths for corpus in both(Corpus.read(str(path)), data)]
    learn(data, work / "model", [f"init={work / 'student'}", *POLISH, *args.polish], labelled, [])


if __name__ == "__main__":
    main()
