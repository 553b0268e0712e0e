"""The end of a run: count the parts, judge the result and mark the folder complete."""

import posixpath
from datetime import UTC, datetime

from spantag_core.errors import SpantagError
from spantag_pipelines.output.folder import IN_PROGRESS, REJECTED, SUCCESS, Folder, rows_file
from spantag_pipelines.output.manifest import Counts, Manifest, total
from spantag_pipelines.output.parts import damaged_inputs
from spantag_pipelines.output.survey import survey


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def complete(folder: Folder, run_id: str, max_rejected: float | None) -> Manifest:
    """Writes `_SUCCESS` or raises. Safe to repeat, as Dataflow may."""
    manifest = folder.read_manifest()
    if manifest is None or manifest.run_id != run_id:
        raise SpantagError(f"{folder.name} has been taken over by a later run")
    listing = folder.listing()
    if SUCCESS in listing and manifest.finished:  # writing it again would fire a store's triggers twice
        folder.remove_tree(IN_PROGRESS)
        return manifest
    found = survey(folder, manifest, listing)
    manifest = found.manifest
    if lacking := sorted({part.name for part in manifest.parts} - found.finished):
        raise SpantagError(
            f"{len(lacking)} of {len(manifest.parts)} parts of {folder.name} are missing or damaged, such as "
            f"{rows_file(lacking[0])}; run the same command again"
        )
    folder.keep_only(found.finished)
    manifest.finished = now()
    folder.write_manifest(manifest)
    failure = find_failure(folder, manifest, max_rejected)
    if failure is None:
        folder.write(SUCCESS, b"")
    folder.remove_tree(IN_PROGRESS)
    if failure:
        raise SpantagError(failure)
    return manifest


def find_failure(folder: Folder, manifest: Manifest, max_rejected: float | None) -> str | None:
    """Why a folder whose parts are all written is no success."""
    where = posixpath.join(folder.name, REJECTED)
    if damaged := damaged_inputs(folder, manifest.parts):
        name, cause = next(iter(damaged.items()))
        more = f" (and {len(damaged) - 1} more: see {where})" if len(damaged) > 1 else ""
        otherwise = "or else " if " --" in cause else ""  # the cause may name an option that mends it
        return f"{name}: {cause}{more}; {otherwise}replace or remove it, and run the same command again"
    # Nobody can repair a file that has left the input.
    missing = {file["name"] for file in manifest.inputs if "missing" in file}
    parts = [part for part in manifest.parts if not missing.issuperset(part.sources)]
    # A long clean history must not hide a broken day.
    newest = max((part.generation for part in manifest.parts), default=0)
    latest = total(part for part in parts if part.generation == newest)
    for scope, scope_counts in (("records", total(parts)), ("new records", latest)):
        limit = default_limit(scope_counts) if max_rejected is None else max_rejected
        if scope_counts.rejected > limit * scope_counts.records:
            reason = max(scope_counts.reasons, key=scope_counts.reasons.__getitem__)
            return (
                f"{scope_counts.rejected:,} of {scope_counts.records:,} {scope} were rejected (mostly "
                f"{reason}), more than {limit * 100:g}%; see {where}, then repair the input, "
                "remove it and add --prune, or raise --max-rejected"
            )
    return None


def default_limit(counts: Counts) -> float:
    """A few bad lines are a large share of a small input."""
    return 0.1 if counts.records >= 1000 else 0.5
