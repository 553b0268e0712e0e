"""Where shards are tagged. Beam is imported only by the runner that needs it, when there is work."""

import logging

from spantag_pipelines.job import Job
from spantag_pipelines.runners.base import Runner
from spantag_pipelines.worker.shard import RunContext

__all__ = ["Runner", "create_runner"]

# Without its extras, importing Beam warns about BigQuery and MongoDB, in every worker.
logging.getLogger().addFilter(lambda record: not str(record.msg).startswith("apitools not found"))
logging.getLogger("apache_beam.io.mongodbio").addFilter(
    lambda record: "compatible bson" not in str(record.msg)
)


def create_runner(job: Job, context: RunContext) -> Runner:
    if job.runner == "dask":
        from spantag_pipelines.runners.dask import Dask

        return Dask(job, context)
    if job.runner == "dataflow":
        from spantag_pipelines.runners.dataflow import Dataflow

        return Dataflow(job, context)
    from spantag_pipelines.runners.local import Local

    return Local(job, context)
