"""Whole runs through Beam, in the local runner's own processes."""

import gzip
import json
import pstats
import shutil

import pytest

from spantag_core import SpantagError, Tagger
from spantag_pipelines import run as run_module
from spantag_pipelines.run import Job
from spantag_pipelines.runners import local
from spantag_pipelines.worker import process

# Makes a worker believe in one GPU, runs its model on the CPU, and notes who loads it and imports what.
ONE_GPU = """
import os, sys
if "spantag_pipelines.runners.local_worker" in sys.orig_argv:
    from spantag_pipelines.worker import devices, model
    devices._count_gpus = lambda: 1
    load = model.TaggerSpec.load
    model.TaggerSpec.load = lambda spec, device: load(spec, "cpu")

    def note(event, arguments):
        if event == "import" and arguments[0] in ("apache_beam", "numba", "torch", "transformers"):
            with open(os.environ["NOTES"], "a") as notes:
                print(os.getpid(), arguments[0], file=notes)

    sys.addaudithook(note)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs tmp_path/in to tmp_path/out, and returns the summary with Beam's counters."""
    runners, create = [], run_module.create_runner
    monkeypatch.setattr(
        run_module, "create_runner", lambda *given: runners.append(create(*given)) or runners[-1]
    )

    def run(**options):
        defaults = {"inputs": (str(tmp_path / "in"),), "output": str(tmp_path / "out"), "workers": 1}
        return run_module.run(Job(**defaults | options)), runners[-1].counters

    return run


def test_pipelines_finish_with_their_counters_and_profiles(
    run, write_input, read_column, tmp_path, monkeypatch
):
    texts = write_input("a.jsonl", 300)
    with (tmp_path / "in/a.jsonl").open("a") as lines:
        lines.write("{\n")
    workers, stop = set(), local.WorkerProcess.stop
    monkeypatch.setattr(local.WorkerProcess, "stop", lambda worker: (workers.add(worker), stop(worker)))
    profiles = tmp_path / "profiles"
    options = ("--profile_cpu", f"--profile_location={profiles}", "--direct_runner_bundle_repeat=2")
    summary, counters = run(workers=2, shard_bytes=8000, beam_options=options)

    [reason] = summary.counts.reasons
    assert counters == {
        "documents": 300,
        "characters": sum(map(len, texts)),
        "words": sum(map(len, read_column("words"))),
        "rejected": 1,
        f"rejected_{reason}": 1,
    }
    assert [worker._process.returncode for worker in workers] == [0, 0]
    functions = [{key[2] for key in pstats.Stats(str(path)).stats} for path in profiles.glob("cpu_profile/*")]
    assert ["tag_shard" in names for names in functions] == [True, True]


@pytest.mark.parametrize(
    ("option", "message"), [("--profile_cpu", "--profile_location"), ("--runner=FlinkRunner", "contradicts")]
)
def test_a_beam_option_that_cannot_work_is_refused(option, message, run, write_input):
    write_input("a.txt")
    with pytest.raises(SpantagError, match=message):
        run(beam_options=(option,))


def test_a_gpus_model_loads_in_a_process_of_its_own(run, write_input, read_column, tmp_path, monkeypatch):
    texts = write_input("a.txt", 300)
    (tmp_path / "sitecustomize.py").write_text(ONE_GPU)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    monkeypatch.setattr("spantag_pipelines.worker.devices._count_gpus", lambda: 1)
    run(device="cuda", workers=2, shard_bytes=4000)

    assert read_column("words") == Tagger.load().tag(texts)["words"].to_pylist()
    imports = {}
    for pid, name in map(str.split, (tmp_path / "notes").read_text().splitlines()):
        imports.setdefault(pid, set()).add(name)
    assert sorted(map(sorted, imports.values())) == [["apache_beam"], ["apache_beam"], ["numba"]]


def test_a_folders_life(run, write_input, read_column, tmp_path):
    """Each kind of task and of input, on its way through a worker's pipeline and back."""
    folder = tmp_path / "in"
    kept, gone = write_input("a.txt", 200), write_input("b.txt")
    write_input("c.txt")
    (folder / "d.csv").write_bytes(
        "text,stars\r\n这家店的菜很好吃，我们下次还会再来。,5\r\n".encode("gb18030")
    )
    (folder / "e.jsonl.gz").write_bytes(gzip.compress(json.dumps({"text": "压缩的文件"}).encode()))
    (folder / "f.txt.gz").write_bytes(gzip.compress("\n".join(kept).encode())[:-40])
    others = ["这家店的菜很好吃，我们下次还会再来。", "压缩的文件"]
    with pytest.raises(SpantagError, match=r"f\.txt\.gz: .* truncated"):
        run(subwords=True, shard_bytes=5000)

    for name in ("b.txt", "f.txt.gz"):
        (folder / name).unlink()
    texts = sorted([*kept, *write_input("c.txt", 2, word="心情"), *others])
    summary, _ = run(subwords=True, prune=True)
    assert (sorted(read_column()), summary.tagged.documents, summary.counts.rejected) == (texts, 2, 0)
    assert summary.parts_kept > 0
    assert not set(gone) & set(read_column())

    shutil.rmtree(folder)
    _, counters = run(inputs=(), retag=True, tags=False, dictionary={"天气很好"})
    assert (sorted(read_column()), counters["documents"]) == (texts, 204)
    assert sum("天气很好" in words for words in read_column("words")) == 200


def test_a_long_document_comes_out_as_its_lines_do(run, read_column, tmp_path):
    line, repeats = "我们喜欢音乐。" + " " * 200 + "\n", 22_000  # over 4 MiB
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.jsonl").write_text(json.dumps({"text": line * repeats}), encoding="utf-8")
    run(workers=2)
    assert read_column("words") == [["我们", "喜欢", "音乐", "。"] * repeats]
    assert read_column("starts")[0][::4] == list(range(0, len(line) * repeats, len(line)))


def test_a_workers_error_reaches_the_user_as_one_message(run, write_input, tmp_path, monkeypatch):
    write_input("a.txt")
    words, execute = tmp_path / "words.txt", local.Local.execute
    words.write_text("天气\n", encoding="utf-8")
    monkeypatch.setattr(local.Local, "execute", lambda *given: (words.write_text("other"), execute(*given)))
    with pytest.raises(SpantagError, match=r"^dictionary \S+words.txt has changed during the run$"):
        run(dictionary=str(words))


def test_a_worker_started_ahead_takes_part_or_is_ended(run, write_input, read_column):
    texts = write_input("a.txt")
    for status in (0, -9):  # the second run has nothing to do
        with process.head_start():
            [ahead] = process._started_ahead
            run()
        assert (ahead._process.returncode, read_column()) == (status, texts)
