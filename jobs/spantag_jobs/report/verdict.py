"""What the figures say, in sentences."""

from collections.abc import Sequence

from spantag_core.evaluation.breakdown import Record

LAYER_NAMES = {"word": "Word", "upos": "UPOS", "xpos": "XPOS"}
_FOREIGN_TAGS = 10  # per cent of gold words
_FEW_SENTENCES = 100
_LONG_WORDS = 6  # characters on average; Chinese has fewer than 2


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def headline(metrics: Record) -> str:
    results, checks = metrics["results"], metrics["checks"]
    if checks:
        failed = sum(not check["passed"] for check in checks)
        total = f"{len(checks)} check{'s' * (len(checks) > 1)}"
        return f"Failed: {failed} of {total}" if failed else f"Passed: {len(checks)} of {total}"
    corpora = list(dict.fromkeys(result["corpus"] for result in results))
    if len(results) == 1:
        return f"Word F1 of {results[0]['system']}: {results[0]['word_f1']:.2f}"
    if not metrics["comparisons"]:
        scores = [result["word_f1"] for result in results]
        return f"Word F1 runs from {min(scores):.2f} to {max(scores):.2f} on {len(corpora)} corpora"
    leaders = [name for corpus in corpora if (name := _clear_leader(metrics["comparisons"], corpus))]
    if not leaders:
        return "No system segments significantly better than all others"
    leader = max(leaders, key=leaders.count)
    where = f" on {leaders.count(leader)} of {len(corpora)} corpora" if len(corpora) > 1 else ""
    return f"Best segmentation{where}: {leader}"


def _clear_leader(comparisons: Sequence[Record], corpus: str) -> str | None:
    pairs = [pair for pair in comparisons if pair["corpus"] == corpus and pair["measure"] == "word_f1"]
    if pairs and all(pair["significant"] for pair in pairs if pair["system"] == pairs[0]["system"]):
        return pairs[0]["system"]
    return None


def finding(results: Sequence[Record], comparisons: Sequence[Record]) -> str:
    """The best system on one corpus, and its lead over the next."""
    best = max(results, key=lambda result: result["word_f1"])
    text = f"{best['system']} scores {best['word_f1']:.2f} word F1"
    if best["word_f1_interval"]:
        text += " (95% interval {:.2f}–{:.2f})".format(*best["word_f1_interval"])
    if tagged := [
        f"{best[f'{layer}_f1']:.2f} with {LAYER_NAMES[layer]}"
        for layer, details in best["tags"].items()
        if details["unused_gold_tags"] <= _FOREIGN_TAGS
    ]:
        text += ", " + " and ".join(tagged)
    if not comparisons:
        return text + "."
    lead = comparisons[0]
    if not lead["difference"]:
        return f"{text}. {lead['against']} scores the same."
    judgement = "significant" if lead["significant"] else "not significant"
    return (
        f"{text}. Its lead of {lead['difference']:.2f} points over {lead['against']} "
        f"is {judgement} ({p_value(lead['p_value'])})."
    )


def doubts(results: Sequence[Record]) -> list[str]:
    """Signs that the figures do not measure what the user meant."""
    notes = [
        f"{result['system']} never uses the {LAYER_NAMES[layer]} tags of {details['unused_gold_tags']:.0f}% "
        f"of the gold words. If it has another tag set, its {LAYER_NAMES[layer]} figures mean little."
        for result in results
        for layer, details in result["tags"].items()
        if details["unused_gold_tags"] > _FOREIGN_TAGS
    ]
    if (length := results[0]["characters"] / results[0]["gold_words"]) > _LONG_WORDS:
        notes.append(f"Gold words have {length:.0f} characters on average. Is the gold segmented?")
    return notes


def cautions(results: Sequence[Record]) -> list[str]:
    notes = doubts(results)
    if results[0]["sentences"] < _FEW_SENTENCES:
        notes.append(f"With fewer than {_FEW_SENTENCES} sentences, intervals and p-values are rough.")
    return notes


def check_text(check: Record) -> str:
    subject = f"{check['system']} on {check['corpus']}: {check['measure']}"
    if check["value"] is None:
        return f"{subject} could not be measured ({check['reason']})"
    if check["floor"] is None:
        return f"{subject} is {check['value']:.2f}, but {check['reason']}"
    # A miss of 0.001 must not read as 96.00 under 96.00.
    digits = 2 if check["passed"] or check["floor"] - check["value"] > 0.01 else 5
    relation = "at least" if check["passed"] else "under"
    value, floor = (f"{check[key]:.{digits}f}" for key in ("value", "floor"))
    return f"{subject} is {value}, {relation} {floor} ({check['reason']})"
