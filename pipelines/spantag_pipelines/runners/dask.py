"""A Dask cluster, through Beam's DaskRunner."""

import logging
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

from spantag_core.errors import SpantagError
from spantag_pipelines.faults import describe, from_beam
from spantag_pipelines.runners.base import OnPart, Runner
from spantag_pipelines.runners.imports import import_beam
from spantag_pipelines.runners.remote import report_progress, stage, staged_context
from spantag_pipelines.worker.devices import count_cores
from spantag_pipelines.worker.process import KEEP_MEMORY
from spantag_pipelines.worker.shard import Task

if TYPE_CHECKING:
    from apache_beam.options.pipeline_options import PipelineOptions

_POLL_SECONDS = 2.0
_CONNECT_SECONDS = 15


class Dask(Runner):
    @cached_property
    def _options(self) -> "PipelineOptions":
        try:
            import distributed  # noqa: F401
        except ImportError:
            raise SpantagError("--runner dask needs `pip install 'spantag[dask]'`") from None
        import_beam(self.job.beam_options)
        from apache_beam.runners.dask.dask_runner import DaskOptions

        from spantag_pipelines.runners.beam_options import parse_beam_options

        options = parse_beam_options(self.job, "dask", [f"--dask_connection_timeout={_CONNECT_SECONDS}"])
        dask = options.view_as(DaskOptions)
        if not (dask.npartitions or dask.partition_size):
            dask.partition_size = 1  # a lost worker then costs one shard
        dask.address = dask.address or self.job.scheduler
        if not (dask.address or dask.scheduler_file):
            dask.address = self._start_cluster().scheduler_address
        return options

    def _start_cluster(self) -> Any:
        from dask import config
        from distributed import LocalCluster

        environment = "distributed.nanny.pre-spawn-environ"
        settings = {
            environment: config.get(environment) | KEEP_MEMORY,
            "distributed.worker.profile.enabled": False,
        }
        self.resources.enter_context(config.set(settings))
        cluster = LocalCluster(
            n_workers=self.job.workers or count_cores(),
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            silence_logs=logging.ERROR,
            preload=[] if self.job.beam_options else ["spantag_pipelines.runners.dask_worker"],
        )
        return self.resources.enter_context(cluster)

    @cached_property
    def _client(self) -> Any:
        given = self._options.get_all_options()
        from distributed import Client

        try:
            client = Client(
                given["address"],
                scheduler_file=given["scheduler_file"],
                timeout=given["timeout"],
                set_as_default=False,
            )
        except (OSError, ValueError) as error:
            raise SpantagError(f"cannot reach the Dask scheduler: {describe(error)}") from None
        return self.resources.enter_context(client)

    def prepare(self) -> None:
        self.parallelism()
        self.context.tagger.check()

    def parallelism(self) -> int:
        return max(sum(self._client.nthreads().values()), self.job.workers or 1)

    def execute(self, tasks: list[Task], on_part: OnPart) -> None:
        import apache_beam as beam
        from apache_beam.runners.dask.dask_runner import DaskRunner

        from spantag_pipelines.runners.tag_shards import TagShards

        stage(self.context)
        pipeline = beam.Pipeline(DaskRunner(), self._options)
        pipeline | beam.Create(tasks) | TagShards(staged_context(self.context))
        result: Any = pipeline.run()
        self.resources.callback(result.client.close)  # which cancels what has not started
        self._wait(result.client, result.futures, on_part)

    def _wait(self, client: Any, futures: list[Any], on_part: OnPart) -> None:
        """Beam's own wait never ends on a cluster that has lost its workers."""
        from distributed import wait

        folder = self.context.folder()
        last_seen = time.monotonic()
        try:
            while not all(future.done() for future in futures):
                with suppress(TimeoutError):
                    wait(futures, timeout=_POLL_SECONDS)
                report_progress(folder, on_part)
                if client.nthreads():
                    last_seen = time.monotonic()
                elif time.monotonic() - last_seen > self.job.retry_seconds:
                    raise SpantagError(
                        f"the Dask cluster has had no workers for {self.job.retry_seconds:g} s"
                    )
            client.gather(futures)
        except Exception as error:
            if isinstance(error, OSError) or type(error).__module__.startswith(("distributed", "concurrent")):
                raise SpantagError(f"the Dask cluster failed: {describe(error)}") from None
            raise from_beam(error) from None
