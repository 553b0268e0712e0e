"""A process of the local runner: a worker, which asks for a shard whenever it is free, or a GPU's server."""

import gc
import logging
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from typing import Any

from spantag_pipelines.faults import from_beam
from spantag_pipelines.runners.imports import import_beam, own_process
from spantag_pipelines.worker.process import AHEAD
from spantag_pipelines.worker.shard import RunContext

_START_SECONDS = 2  # about what the imports and the built-in model take
# Whatever the user gave: a worker is one process, and gets each shard once.
_OWN_OPTIONS = (
    *("--direct_running_mode=in_memory", "--direct_num_workers=1", "--direct_runner_bundle_repeat=0"),
    "--no_save_main_session",
)


def main(descriptor: int, is_ahead: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the driver handles Ctrl-C
    watch = threading.Thread(target=_end_with_driver, daemon=True)
    watch.start()
    logging.basicConfig(level=logging.WARNING, format="%(message)s")
    logging.getLogger("apache_beam").setLevel(logging.CRITICAL)  # the driver reports errors, once
    own_process()
    gc.disable()  # imports make a million lasting objects, which it would visit again and again
    if is_ahead:
        import_beam()
    environment, role, *arguments = _receive(descriptor)
    os.environ.update(environment)
    tempfile.tempdir = None
    if role == "serve":
        spec, gpus, index = arguments
        shared = spec.share_gpus(gpus)
        with suppress(Exception):  # a worker then tries in its turn, and reports the cause
            shared.try_to_host(index)
        _resume_collecting()
    else:
        threading.Timer(_START_SECONDS, _resume_collecting).start()
        _send(_work(descriptor, *arguments), descriptor)
    watch.join()  # others may still need this process's GPU


def _work(descriptor: int, context: RunContext, beam_options: tuple[str, ...]) -> dict[str, int] | Exception:
    """Run the pipeline until the driver has no more shards. Returns its counters, or its error."""
    import_beam(beam_options)
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions, ProfilingOptions
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner
    from apache_beam.utils.profiler import Profile

    from spantag_pipelines.runners.tag_shards import NAMESPACE, TagShards

    options = PipelineOptions([*beam_options, *_OWN_OPTIONS])
    # The runner's own profile would miss the thread that does the work, and have one name in all workers.
    profiling = options.view_as(ProfilingOptions)
    profiler = Profile.factory_from_options(PipelineOptions(list(beam_options)).view_as(ProfilingOptions))
    profile = profiler and profiler(f"worker-{os.getpid()}")
    profiling.profile_cpu = profiling.profile_memory = False
    try:
        pipeline = beam.Pipeline(FnApiRunner(), options)
        (
            pipeline
            | beam.Impulse()
            | "NextShard" >> beam.FlatMap(_tasks, descriptor, profile)
            | TagShards(context)
            | "Report" >> beam.Map(_send, descriptor)
        )
        counters = pipeline.run().metrics().query(beam.metrics.MetricsFilter().with_namespace(NAMESPACE))
        return {counter.key.metric.name: counter.result for counter in counters["counters"]}
    except Exception as error:
        return from_beam(error)


def _resume_collecting() -> None:
    gc.freeze()
    gc.enable()


def _end_with_driver() -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing is ever written: this returns when the driver is done or gone
    os._exit(0)


def _tasks(impulse: bytes, descriptor: int, profile: Any) -> Iterator[Any]:
    with profile or nullcontext():  # the later steps run inside each `yield`
        while (task := _receive(descriptor)) is not None:
            yield task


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
    main(int(sys.argv[1]), AHEAD in sys.argv)
