"""What `spantag run` prints at its end."""

from collections import defaultdict
from collections.abc import Iterable

from spantag_jobs.wording import counted
from spantag_pipelines.output.inputs import Changes
from spantag_pipelines.run import RunSummary

_NAMED = 10


def describe_run(summary: RunSummary, output: str) -> str:
    counts, tagged, changes = summary.counts, summary.tagged, summary.changes
    lines = [
        f"{output}: {counted(counts.documents, 'document')}, {counted(counts.words, 'word')}, "
        f"{counts.rejected:,} rejected (run {summary.run})"
    ]
    if counts.rejected:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in sorted(counts.reasons.items()))
        lines.append(f"Rejected: {reasons}; see {output}/_rejected")
    guesses = defaultdict(list)
    for name, encoding in summary.encodings.items():
        guesses[encoding].append(name)
    groups = {
        **{
            f"Read as {encoding}, by a guess that --encoding overrides": guesses[encoding]
            for encoding in guesses
        },
        "Read again, so their rows were replaced": changes.replaced,
        "Moved, and not tagged again": _moves(changes),
        "Missing from the input; their rows stay until --prune": changes.missing,
        "Gone from the input, so their rows were removed": changes.removed,
        "Damaged or deleted parts that were made again": changes.remade,
    }
    lines += _listed(groups, _NAMED)
    if tagged.records:
        kept = f"; kept {summary.parts_kept:,} of {summary.parts:,} parts" if summary.parts_kept else ""
        lines.append(
            f"Tagged {counted(tagged.documents, 'document')}, {counted(tagged.characters, 'character')} in "
            f"{summary.seconds:.1f} s ({tagged.characters / summary.seconds:,.0f} characters/s){kept}"
        )
    else:
        lines.append("Nothing to tag: the output is up to date")
    return "\n".join(lines)


def describe_plan(summary: RunSummary, output: str) -> str:
    changes = summary.changes
    groups = {
        "Would tag": changes.new,
        "Would replace the rows of": changes.replaced,
        "Would remove the rows of": changes.removed,
        "Would keep the rows of these missing files, which --prune removes": changes.missing,
        "Would keep the rows of these moved files": _moves(changes),
        "Would make these damaged or deleted parts again": changes.remade,
    }
    lines = list(_listed(groups, None))
    if changes.retagged:
        lines.append(f"Would retag {len(changes.retagged):,} of {summary.parts:,} parts")
    elif not changes.remade and (unfinished := summary.parts - summary.parts_kept):
        lines.append(f"Would finish or rewrite {unfinished:,} of the {summary.parts:,} parts that stay")
    return "\n".join(
        [f"{output}: a dry run, so nothing was written", *(lines or ["The output is up to date"])]
    )


def _moves(changes: Changes) -> list[str]:
    return [f"{before} -> {now}" for before, now in changes.moved.items()]


def _listed(groups: dict[str, list[str]], limit: int | None) -> Iterable[str]:
    for heading, names in groups.items():
        if names:
            yield f"{heading} ({counted(len(names), 'file')}):"
            yield from (f"  {name}" for name in names[:limit])
            if limit and len(names) > limit:
                yield f"  and {len(names) - limit:,} more"
