"""A worker process of the local runner. It asks for a shard whenever it is free."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any


def main(descriptor: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver handles Ctrl-C
    threading.Thread(target=_end_with_driver, daemon=True).start()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)  # the driver reports errors, once
    context, beam_options = _receive(descriptor)

    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    from spantag_pipelines.faults import from_beam
    from spantag_pipelines.transforms import TagShards

    options = PipelineOptions(
        [*beam_options, "--direct_running_mode=in_memory", "--direct_num_workers=1", "--no_save_main_session"]
    )
    try:
        with beam.Pipeline(FnApiRunner(), options) as pipeline:
            (
                pipeline
                | beam.Impulse()
                | "NextShard" >> beam.FlatMap(_tasks, descriptor)
                | TagShards(context)
                | "Report" >> beam.Map(_send, descriptor)
            )
    except Exception as error:
        _send(from_beam(error), descriptor)


def _end_with_driver() -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing is ever written: this returns when the driver is gone
    os._exit(1)


def _tasks(impulse: bytes, descriptor: int) -> Iterator[Any]:
    while True:
        yield _receive(descriptor)


def _receive(descriptor: int) -> Any:
    with Connection(os.dup(descriptor)) as driver:
        try:
            return driver.recv()
        except (EOFError, ConnectionError):
            os._exit(1)


def _send(message: object, descriptor: int) -> None:
    with Connection(os.dup(descriptor)) as driver, suppress(ConnectionError):
        driver.send(message)


if __name__ == "__main__":
    main(int(sys.argv[1]))
