"""Object stores and Dask, against real servers on loopback."""

import http.server
import os
import shutil
import socket
import socketserver
import threading
import time
from contextlib import closing, contextmanager, suppress
from functools import partial

import fsspec
import pytest

from benchmarks.kills import Scene, kill_and_resume
from benchmarks.servers import HOST, SECRET_KEY, DaskCluster, gcs_emulator
from spantag_core import SpantagError
from spantag_core.models.store import BUILTIN_FOLDER
from spantag_core.storage import filesystem
from spantag_pipelines.output.folder import Folder
from spantag_pipelines.reading import ReadOptions, find_files, infer_layout, plan_shards, read_shard
from spantag_pipelines.run import Job, run
from spantag_pipelines.worker import shard as tagging


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with server:
        yield server
        server.shutdown()


def upload(folder, url):
    store, path = filesystem(url)
    for file in folder.iterdir():
        store.put_file(str(file), f"{path}/{file.name}")


def test_the_shards_of_a_file_on_s3_fetch_little_beyond_their_own_bytes(s3, tmp_path, monkeypatch):
    texts = [f"第{number}行" + "天气" * (number % 900) for number in range(2500)]
    texts[1200] *= 200  # it runs far past the end of its shard
    (tmp_path / "a.txt").write_text("\n".join(texts), encoding="utf-8")
    upload(tmp_path, s3)
    [file] = find_files([s3])
    layout, shards = infer_layout([file], ReadOptions()), plan_shards([file], ReadOptions(), 1, 1_500_000)

    stream_class, sizes = pytest.importorskip("s3fs").S3File, []
    fetch = stream_class._fetch_range
    monkeypatch.setattr(
        stream_class, "_fetch_range", lambda stream, a, b: sizes.append(b - a) or fetch(stream, a, b)
    )
    batches = [batch for shard in shards for batch in read_shard(shard, ReadOptions(), layout)]
    assert [text for batch in batches for text in batch.rows["text"].to_pylist()] == texts
    assert file.size <= sum(sizes) < 1.3 * file.size
    assert len(sizes) <= 2 * len(shards) + 2


def test_input_output_model_and_dictionary_on_s3(s3, run_inline, write_input, read_column, tmp_path):
    a, _ = write_input("a.txt"), write_input("b.txt")
    upload(tmp_path / "in", f"{s3}/in")
    upload(BUILTIN_FOLDER, f"{s3}/model")
    filesystem(s3)[0].pipe_file(f"{s3}/words.txt", "天气很好\n".encode())
    job = {
        "inputs": (f"{s3}/in",),
        "output": f"{s3}/in/out",
        "model": f"{s3}/model",
        "dictionary": f"{s3}/words.txt",
    }
    run_inline(**job)
    b = write_input("b.txt", 4)
    upload(tmp_path / "in", f"{s3}/in")
    assert run_inline(**job).tagged.documents == 4
    assert read_column(output=job["output"]) == a + b
    assert "天气很好" in read_column("words", job["output"])[0]
    assert SECRET_KEY.encode() not in filesystem(s3)[0].cat_file(f"{s3}/in/out/_manifest.json")


class Relay(socketserver.BaseRequestHandler):
    """Passes bytes to the S3 server and back, or hangs up during an outage."""

    def handle(self):
        with socket.create_connection((HOST, self.server.target)) as upstream:
            threading.Thread(target=self.copy, args=(upstream, self.request), daemon=True).start()
            self.copy(self.request, upstream)

    def copy(self, source, sink):
        with suppress(OSError):
            while (data := source.recv(1 << 16)) and time.monotonic() > self.server.down_until:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)


def test_a_store_that_fails_for_a_while(
    s3, s3_port, run_inline, write_input, read_column, tmp_path, monkeypatch, caplog
):
    texts = write_input("a.txt", 300)
    upload(tmp_path / "in", f"{s3}/in")
    relay = socketserver.ThreadingTCPServer((HOST, 0), Relay)
    relay.daemon_threads, relay.target, relay.down_until = True, s3_port, 0
    # The client's own retries are turned off, so that a short outage reaches ours.
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{relay.server_address[1]}")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(fsspec.get_filesystem_class("s3"), "retries", 1)
    fsspec.get_filesystem_class("s3").clear_instance_cache()
    read_shard, outages = tagging.read_shard, ["after reading", "before reading"]

    def with_outages(*arguments):
        if "before reading" in outages:
            relay.down_until = time.monotonic() + 1
            outages.pop()
            yield from read_shard(*arguments)
            return
        yield from read_shard(*arguments)
        if outages:
            relay.down_until = time.monotonic() + 1
            outages.pop()

    monkeypatch.setattr(tagging, "read_shard", with_outages)
    with serving(relay):
        run_inline(inputs=(f"{s3}/in",), output=f"{s3}/out", shard_bytes=4000)
        assert read_column(output=f"{s3}/out") == texts
    assert caplog.text.count("trying again") >= 2


def test_a_wrong_key_fails_at_once(s3, spantag_run, write_input, tmp_path):
    write_input("a.txt")
    result = spantag_run(tmp_path / "in", "-o", s3, env={"AWS_SECRET_ACCESS_KEY": "hunter2"})
    assert result.returncode == 1
    assert s3 in result.stderr
    assert not any(text in result.stderr for text in ("hunter2", "Traceback", "trying again"))


def test_credentials_in_a_url_stay_out_of_the_folder_and_the_logs(
    spantag_run, write_input, read_column, tmp_path
):
    texts = write_input("a.txt")
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "in")
    with serving(http.server.ThreadingHTTPServer((HOST, 0), handler)) as server:
        root = f"http://ann:hunter2@{HOST}:{server.server_port}"
        found = spantag_run(f"{root}/a.txt?token=hunter2", "-o", tmp_path / "out")
        missing = spantag_run(f"{root}/b.txt?token=hunter2", "-o", tmp_path / "other")
    assert (found.returncode, missing.returncode) == (0, 1), found.stderr
    assert read_column() == texts
    stored = (tmp_path / "out/_manifest.json").read_text() + str(
        read_column("source_file") + read_column("id")
    )
    assert "hunter2" not in found.stdout + found.stderr + missing.stderr + stored


def test_a_run_on_gcs(spantag_run, write_input, tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    write_input("a.txt", 300)
    with gcs_emulator(tmp_path / "gcs", "tests") as environment:
        first = spantag_run(tmp_path / "in", "-o", "gs://tests/one", "--workers=1", env=environment)
        assert "300 documents" in first.stdout, first.stderr
        for expected in ("Tagged 300 documents", "up to date"):
            result = spantag_run("gs://tests/one/*.parquet", "-o", "gs://tests/two", env=environment)
            assert expected in result.stdout, result.stderr


def test_dask_workers_share_only_the_store(s3, write_input, read_column, tmp_path, monkeypatch):
    pytest.importorskip("distributed")
    texts = write_input("a.txt", 300)
    upload(tmp_path / "in", f"{s3}/in")
    private = tmp_path / "private"
    shutil.copytree(BUILTIN_FOLDER, private / "model")
    (private / "words.txt").write_text("天气很好\n", encoding="utf-8")

    from spantag_pipelines.runners import dask

    def stage_and_forget(context, stage=dask.stage):
        stage(context)
        shutil.rmtree(private)

    monkeypatch.setattr(dask, "stage", stage_and_forget)
    with closing(DaskCluster(tmp_path / "dask", dict(os.environ))) as cluster:
        job = Job(
            inputs=(f"{s3}/in",),
            output=f"{s3}/out",
            model=str(private / "model"),
            dictionary=str(private / "words.txt"),
            shard_bytes=4000,
            runner="dask",
            scheduler=cluster.address,
        )
        run(job)
        assert read_column(output=job.output) == texts
        assert all("天气很好" in words for words in read_column("words", job.output))
        assert not Folder(job.output).list_tree("_in_progress")

        scene = Scene(f"{s3}/kills")
        assert "all equal" in kill_and_resume(scene, 3, "worker", cluster, "update")


def test_a_dask_cluster_without_workers_or_scheduler_is_no_hang(write_input, tmp_path):
    pytest.importorskip("distributed")
    write_input("a.txt")
    job = partial(Job, inputs=(str(tmp_path / "in"),), output=str(tmp_path / "out"), runner="dask")
    with (
        closing(DaskCluster(tmp_path / "dask", {}, n_workers=0)) as cluster,
        pytest.raises(SpantagError, match="no workers"),
    ):
        run(job(scheduler=cluster.address, retry_seconds=0))
    options = (f"--dask_client_address={cluster.address}", "--dask_connection_timeout=1")
    with pytest.raises(SpantagError, match="cannot reach the Dask scheduler"):
        run(job(beam_options=options))
