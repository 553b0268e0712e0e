"""Real servers on loopback, for the kill test and the test suite."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

HOST = "127.0.0.1"
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"


def free_ports(count: int) -> list[int]:
    with ExitStack() as sockets:
        return [sockets.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def start(command: list[str], folder: Path, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    """In a folder of its own, which also holds its log and its temporary files."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("ab") as log:
        environment = {**os.environ, **environment, "TMPDIR": str(folder)}
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)


def stop(process: subprocess.Popen[bytes]) -> None:
    process.kill()
    process.wait()


@contextmanager
def serving(command: list[str], folder: Path, port: int) -> Iterator[subprocess.Popen[bytes]]:
    process = start(command, folder, {})
    try:
        deadline = time.monotonic() + 120
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command} did not start:\n{(folder / 'log').read_text()[-2000:]}")
            time.sleep(0.1)
        yield process
    finally:
        stop(process)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def s3_environment(port: int) -> dict[str, str]:
    return {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{port}",
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


@contextmanager
def seaweedfs(folder: Path) -> Iterator[int]:
    """An S3 server that checks credentials. Yields its port."""
    folder.mkdir(parents=True, exist_ok=True)
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        shutil.which("weed") or "weed",
        *("server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-master.raftHashicorp", "-master.volumeSizeLimitMB=1024", "-volume.max=64"),
        *("-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *("-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    with serving(command, folder, ports[0]):
        yield ports[0]


@contextmanager
def gcs_emulator(folder: Path, bucket: str) -> Iterator[dict[str, str]]:
    """Yields the environment that points gcsfs at it, anonymously, and at nothing else."""
    [port] = free_ports(1)
    options = ["--host", HOST, "--port", str(port), "--in-memory", "--default-bucket", bucket]
    settings = json.dumps({"token": "anon", "project": "test", "endpoint_url": f"http://{HOST}:{port}"})
    with serving([sys.executable, "-m", "gcp_storage_emulator", "start", *options], folder, port):
        yield {
            "FSSPEC_GS": settings,
            "FSSPEC_GCS": settings,
            "STORAGE_EMULATOR_HOST": f"http://{HOST}:{port}",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
        }


class DaskCluster:
    """A scheduler and worker processes, each with its own working and temporary folder."""

    _OPTIONS = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")

    def __init__(self, folder: Path, environment: dict[str, str], n_workers: int = 2) -> None:
        self._folder, self._environment = folder, environment
        [port] = free_ports(1)
        self.address = f"tcp://{HOST}:{port}"
        self._running = ExitStack()
        command = [sys.executable, "-m", "dask", "scheduler", "--port", str(port), *self._OPTIONS]
        self.scheduler = self._running.enter_context(serving(command, folder / "scheduler", port))
        self.workers = [self._start_worker(index) for index in range(n_workers)]

    def _start_worker(self, index: int) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-m", "dask", "worker", self.address, "--nthreads", "1", "--no-nanny"]
        worker = start([*command, *self._OPTIONS], self._folder / f"worker-{index}", self._environment)
        self._running.callback(stop, worker)
        return worker

    def replace_worker(self, index: int) -> None:
        stop(self.workers[index])
        self.workers[index] = self._start_worker(index)

    def close(self) -> None:
        self._running.close()
