"""`spantag run` as a function: bring an output folder up to date with its input."""

import gc
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from spantag_pipelines.faults import retrying
from spantag_pipelines.job import Job
from spantag_pipelines.output.completion import complete
from spantag_pipelines.output.folder import Folder
from spantag_pipelines.output.identity import blank_manifest
from spantag_pipelines.output.inputs import Changes, KnownArchives
from spantag_pipelines.output.manifest import UNKNOWN_ENCODING, Counts, Manifest, location, total
from spantag_pipelines.output.plan import Plan
from spantag_pipelines.progress import ProgressBar
from spantag_pipelines.reading import find_files, infer_layout, plan_shards
from spantag_pipelines.runners import Runner, create_runner
from spantag_pipelines.worker.model import TaggerSpec
from spantag_pipelines.worker.shard import RunContext, Task, tasks_for

__all__ = ["Job", "RunSummary", "run"]


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    run: int  # the number of the last run that changed any rows
    counts: Counts  # of the whole folder
    tagged: Counts  # by this run
    newly_rejected: int
    changes: Changes
    encodings: dict[str, str]  # guessed in this run and not UTF-8, by file
    parts: int
    parts_kept: int  # from earlier runs
    seconds: float

    @property
    def is_uneventful(self) -> bool:
        changes = self.changes
        return not (
            self.newly_rejected or changes.replaced or changes.missing or changes.removed or changes.remade
        )


def run(job: Job, *, progress: bool = False) -> RunSummary | None:
    """Returns once the folder is complete, or raises SpantagError with the finished parts kept.

    With `job.dry_run`, nothing is written, and the summary's `changes` say what would be.
    Returns None if Dataflow only translated the job, for its own dry run or a template.
    """
    started = time.monotonic()
    context = RunContext(
        run_id=uuid.uuid4().hex,
        output=Folder(job.output).url if job.runner != "dataflow" else job.output,
        tagger=retrying(
            lambda: TaggerSpec.pin(job.tagging, job.device), doing="read the model", seconds=job.retry_seconds
        ),
        reading=job.reading,
        max_rejected=job.max_rejected,
        retry_seconds=job.retry_seconds,
    )
    with create_runner(job, context) as runner:
        if runner.is_dry_run:
            runner.execute([], lambda part: None)
            return None
        folder = Folder(job.output, job.retry_seconds)
        plan_update = _planner(job, context, folder)
        with nullcontext() if job.dry_run else folder.locked():
            plan = plan_update()
            if job.dry_run:
                if plan.fresh or plan.changes.retagged:
                    context.tagger.check()
                return _summarise(job, plan, plan.manifest, False, started)
            if not (plan.is_needed() or runner.only_submits):
                plan.take_notes()
                return _summarise(job, plan, plan.manifest, False, started)
            tasks = _prepare(job, plan, runner)
            while not plan.begin():
                plan = plan_update()
                tasks = _prepare(job, plan, runner)
            if tasks or runner.only_submits:
                _execute(runner, tasks, progress)
            if runner.only_submits:
                return None
            return _summarise(job, plan, complete(folder, context.run_id, job.max_rejected), True, started)


def _planner(job: Job, context: RunContext, folder: Folder) -> Callable[[], Plan]:
    """Lists the input at once, so that a mistake in it leaves no folder behind."""
    known = KnownArchives(job, folder, blank_manifest(job, context.tagger, context.run_id).arguments)
    with _not_collecting():
        files = retrying(
            lambda: find_files(job.inputs, job.output, job.retag and not job.prune, known.members),
            doing="list the input",
            seconds=job.retry_seconds,
        )

    @_not_collecting()
    def plan_update() -> Plan:
        plan = Plan(job, folder, blank_manifest(job, context.tagger, context.run_id), files)
        if plan.manifest.layout is None:
            plan.manifest.layout = infer_layout(files, job.reading, entities=job.entities).to_json()
        return plan

    return lambda: retrying(plan_update, doing="read the input", seconds=job.retry_seconds)


@contextmanager
def _not_collecting() -> Iterator[None]:
    """A plan has several objects per file, and the collector would spend a third of the time on them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _prepare(job: Job, plan: Plan, runner: Runner) -> list[Task]:
    if plan.fresh:
        size = job.shard_bytes or runner.shard_bytes()
        plan.add_shards(
            plan_shards(plan.fresh, job.reading, runner.parallelism(), size, runner.largest_shard)
        )
    tasks = tasks_for(plan.manifest, plan.kept, plan.files)
    if any(task.needs_model for task in tasks):
        runner.prepare()
        if job.retag or (job.overwrite and plan.manifest.history_from):
            runner.context.tagger.check()  # a mistake in the options must not cost the old output
    return tasks


def _execute(runner: Runner, tasks: list[Task], progress: bool) -> None:
    weights = {task.part: task.weight for task in tasks}
    # `disable=None` draws the bar on a terminal only, which keeps a scheduler's log readable.
    hidden = None if progress else True
    with ProgressBar(
        total=sum(weights.values()), unit="B", unit_scale=True, desc="Tagging", disable=hidden
    ) as bar:
        runner.execute(tasks, lambda part: bar.update(weights.pop(part, 0)))


def _summarise(job: Job, plan: Plan, manifest: Manifest, has_run: bool, started: float) -> RunSummary:
    tagged = {part.name for part in plan.manifest.parts if not part.origin or part.origin.retag} - plan.kept
    # What an interrupted run read has not been reported yet.
    read = [part for part in manifest.parts if has_run and part.generation >= manifest.report_from]
    sources = {name for part in read for name in part.sources if not job.reading.encoding}
    return RunSummary(
        run=manifest.run,
        counts=manifest.counts,
        tagged=total(part for part in manifest.parts if part.name in tagged),
        newly_rejected=total(read).rejected,
        changes=plan.changes,
        encodings={
            location(file): file["encoding"]
            for file in manifest.inputs
            if file["name"] in sources and file.get("encoding", UNKNOWN_ENCODING) != UNKNOWN_ENCODING
        },
        parts=len(manifest.parts),
        parts_kept=len(plan.kept),
        seconds=time.monotonic() - started,
    )
