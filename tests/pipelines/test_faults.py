"""The local runner as users start it, and what goes wrong around it."""

import errno
import resource
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pyarrow.parquet as pq
import pytest

from benchmarks.kills import Scene, kill_and_resume
from spantag_core import SpantagError
from spantag_pipelines import faults
from spantag_pipelines.output.folder import Folder
from spantag_pipelines.run import Job, run
from spantag_pipelines.runners import local
from spantag_pipelines.worker import shard as tagging


def test_the_command_tags_reports_and_has_nothing_to_do_the_second_time(
    spantag_run, write_input, read_column, tmp_path
):
    texts = write_input("a.txt", 1200)
    arguments = (
        "in",
        "--output",
        "out",
        "--workers",
        "2",
        "--shard-size",
        "16K",
        "--",
        "--no_pipeline_type_check",
    )
    first = spantag_run(*arguments, cwd=tmp_path)
    assert (first.returncode, first.stderr) == (0, "")
    assert "1,200 documents" in first.stdout
    assert "characters/s" in first.stdout
    assert read_column() == texts
    again = spantag_run(*arguments, cwd=tmp_path, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "up to date" in again.stdout
    assert "pyarrow" in again.stderr
    assert "apache_beam" not in again.stderr


def test_a_run_without_the_google_extras_prints_no_warning(spantag_run, write_input, tmp_path):
    write_input("a.txt")
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden" / "apitools.py").write_text("raise ImportError")
    result = spantag_run("in", "-o", "out", cwd=tmp_path, env={"PYTHONPATH": str(tmp_path / "hidden")})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere: no such file"),
        (["in", "--text-field", "body"], "body"),
        (["in", "--dictionary", "words.txt"], "words.txt: no such file"),
        (["in", "--project", "demo"], "--project needs --runner dataflow"),
        (["in", "--device", "cuda"], "device cuda is not available"),
    ],
)
def test_a_mistake_fails_at_once_with_its_cause(arguments, message, spantag_run, write_input, tmp_path):
    write_input("a.jsonl")
    result = spantag_run(*arguments, "-o", "out", cwd=tmp_path, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("out/*"))


def test_killed_runs_end_with_the_rows_of_an_undisturbed_one(tmp_path):
    scene = Scene(str(tmp_path))
    assert "all equal" in kill_and_resume(scene, 1, "driver", None, "retag")
    assert "all equal" in kill_and_resume(scene, 2, "worker", None, "prune")


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_workers_open_no_port_and_end_with_their_driver(sent, status, write_input, tmp_path):
    write_input("a.txt", 20000)
    command = [sys.executable, "-m", "spantag_jobs.run", "in", "-o", "out", "--workers=1", "--shard-size=1K"]
    # A shell's background job inherits an ignored SIGINT.
    heed_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, preexec_fn=heed_sigint
    ) as driver:
        while driver.poll() is None and not list(tmp_path.glob("out/*.parquet")):
            time.sleep(0.02)
        processes = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children()]
        connections = [connection for process in processes for connection in process.net_connections()]
        driver.send_signal(sent)
        errors = driver.communicate(timeout=30)[1]  # returns once the worker, too, has closed the pipe
    assert (driver.returncode, len(processes), connections) == (status, 2, [])
    assert "Traceback" not in errors
    assert not (tmp_path / "out/_SUCCESS").exists()


def test_a_shard_that_always_kills_its_worker_ends_the_run(write_input, tmp_path, monkeypatch):
    write_input("a.txt")
    monkeypatch.setattr(local.WorkerProcess, "send", lambda worker, message: worker._process.kill())
    with pytest.raises(SpantagError, match=r"died 3 times \(killed.*a\.txt"):
        run(Job(inputs=(str(tmp_path / "in"),), output=str(tmp_path / "out")))


def test_a_write_that_runs_out_of_room_publishes_nothing(spantag_run, run_inline, write_input, tmp_path):
    write_input("a.txt", 20000)
    run_inline(output=str(tmp_path / "warm"))  # so that the limit does not meet numba's cache

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))

    result = spantag_run("in", "-o", "out", "--workers=1", cwd=tmp_path, preexec_fn=limit_files)
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert "Traceback" not in result.stderr
    assert not list(tmp_path.glob("out/*.parquet")) + list(tmp_path.glob("out/**/*.tmp"))
    assert run_inline().counts.documents == 20000


def test_a_read_that_fails_midway_is_retried_from_the_start(
    run_inline, write_input, read_column, monkeypatch
):
    texts = write_input("a.txt")
    read_shard, failures = tagging.read_shard, [ConnectionResetError("reset")]

    def flaky(*arguments):
        yield from read_shard(*arguments)
        if failures:
            raise failures.pop()

    monkeypatch.setattr(tagging, "read_shard", flaky)
    run_inline()
    assert not failures
    assert read_column() == texts


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), PermissionError("Access Denied")])
def test_a_lasting_error_is_not_retried(error, monkeypatch):
    def fail():
        raise error

    monkeypatch.setattr(time, "sleep", lambda seconds: pytest.fail("retried"))
    with pytest.raises(SpantagError, match=f"cannot write x: .*{error.args[-1]}"):
        faults.retrying(fail, doing="write x", seconds=60)


def test_retries_end_and_show_no_credentials(caplog):
    def fail():
        raise ConnectionError("lost ftp://ann:hunter2@files/a?token=hunter2")

    with pytest.raises(SpantagError, match="lost ftp://files/a") as caught:
        faults.retrying(fail, doing="read", seconds=0.1)
    assert "trying again" in caplog.text
    assert "hunter2" not in caplog.text + str(caught.value)


def test_a_second_run_is_kept_out_of_a_local_folder(run_inline, write_input, tmp_path):
    write_input("a.txt")
    with Folder(str(tmp_path / "out")).locked(), pytest.raises(SpantagError, match="another spantag run"):
        run_inline()


def test_where_there_are_no_locks_the_later_run_wins(
    run_inline, write_input, read_column, tmp_path, monkeypatch
):
    write_input("a.txt")
    output, read_shard, later = f"memory://{tmp_path.name}", tagging.read_shard, []

    def overtaken(*arguments):
        yield from read_shard(*arguments)
        monkeypatch.setattr(tagging, "read_shard", read_shard)
        later.extend(write_input("a.txt", 5, "心情"))
        run_inline(output=output)

    monkeypatch.setattr(tagging, "read_shard", overtaken)
    with pytest.raises(SpantagError, match="taken over by a later run"):
        run_inline(output=output)
    assert read_column(output=output) == later
    assert len(pq.read_table(f"/{tmp_path.name}", filesystem=Folder(output).store)) == 5
