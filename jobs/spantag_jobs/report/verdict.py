"""What the figures say, in sentences."""

from collections.abc import Sequence
from statistics import multimode

from spantag_core.evaluation.breakdown import Record
from spantag_jobs.wording import counted

LAYER_NAMES = {"word": "Word", "upos": "UPOS", "xpos": "XPOS", "entity": "Entity"}
_FOREIGN_TAGS = 10  # per cent of gold words
_FEW_SENTENCES = 100
_LONG_WORDS = 6  # characters on average; Chinese has fewer than 2
# Joins and splits per 100 gold words. Models that learnt the gold's standard stay under 1.5.
_OTHER_STANDARD = 2.5
_WELL_CALIBRATED = 2  # per cent of expected calibration error


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _main_layer(results: Sequence[Record]) -> str:
    return "word" if having(results, "word") else "entity"


def having(results: Sequence[Record], layer: str) -> list[Record]:
    return [result for result in results if result[f"{layer}_f1"] is not None]


def _subject(result: Record) -> str:
    criterion = result["criterion"]
    is_named = not criterion or result["system"].endswith(f":{criterion}")
    return result["system"] if is_named else f"{result['system']} (criterion {criterion})"


def headline(metrics: Record) -> str:
    if checks := metrics["checks"]:
        failed = sum(not check["passed"] for check in checks)
        total = counted(len(checks), "check")
        return f"Failed: {failed} of {total}" if failed else f"Passed: {len(checks)} of {total}"
    layer = _main_layer(metrics["results"])
    results, measure, title = having(metrics["results"], layer), f"{layer}_f1", f"{LAYER_NAMES[layer]} F1"
    corpora = list(dict.fromkeys(result["corpus"] for result in results))
    pairs = [pair for pair in metrics["comparisons"] if pair["measure"] == measure]
    if len(results) == 1:
        return f"{title} of {_subject(results[0])}: {results[0][measure]:.2f}"
    if not pairs:
        scores = [result[measure] for result in results]
        return f"{title} runs from {min(scores):.2f} to {max(scores):.2f} on {len(corpora)} corpora"
    leads = [lead for corpus in corpora if (lead := _clear_lead([p for p in pairs if p["corpus"] == corpus]))]
    if not leads:
        task = "segments" if layer == "word" else "finds entities"
        return f"No system {task} significantly better than all others"
    leaders = [lead["system"] for lead in leads]
    leader, *tied = multimode(leaders)
    if tied:
        return f"The highest {layer} F1 depends on the corpus"
    where = f" on {leaders.count(leader)} of {len(corpora)} corpora" if len(corpora) > 1 else ""
    if any(_standards_differ(results, lead) for lead in leads if lead["system"] == leader):
        return f"Highest word F1{where}: {leader}, perhaps only by its word standard"
    return f"Best {'segmentation' if layer == 'word' else 'entities'}{where}: {leader}"


def _clear_lead(pairs: Sequence[Record]) -> Record | None:
    """The best system against the next, if it is significantly ahead of all."""
    if pairs and all(pair["significant"] for pair in pairs if pair["system"] == pairs[0]["system"]):
        return pairs[0]
    return None


def _sides(results: Sequence[Record], pair: Record) -> list[Record]:
    named = {result["system"]: result for result in results if result["corpus"] == pair["corpus"]}
    return [named[pair["system"]], named[pair["against"]]]


def _is_other_standard(errors: Record, others: Record, n_words: int) -> bool:
    """Whether two counts of errors differ much, and mostly in joins and splits of whole gold words."""
    split, merged, crossed = (
        abs(errors[kind] - others.get(kind, 0)) for kind in ("split", "merged", "crossed")
    )
    return split + merged > max(2 * crossed, _OTHER_STANDARD * n_words / 100)


def _standards_differ(results: Sequence[Record], pair: Record) -> bool:
    if pair["measure"] != "word_f1" or not pair["difference"]:
        return False
    first, second = _sides(results, pair)
    return _is_other_standard(first["word_errors"], second["word_errors"], first["gold_words"])


def finding(results: Sequence[Record], comparisons: Sequence[Record]) -> str:
    """The best system on one corpus, and its lead over the next."""
    layer = _main_layer(results)
    measure = f"{layer}_f1"
    best = max(having(results, layer), key=lambda result: result[measure])
    text = f"{_subject(best)} scores {best[measure]:.2f} {layer} F1"
    if best[f"{measure}_interval"]:
        text += " (95% interval {:.2f}–{:.2f})".format(*best[f"{measure}_interval"])
    if tagged := [
        f"{best[f'{other}_f1']:.2f} " + ("on entities" if other == "entity" else f"with {LAYER_NAMES[other]}")
        for other, details in best["tags"].items()
        if other != layer and details["unused_gold_tags"] <= _FOREIGN_TAGS
    ]:
        text += ", " + " and ".join(tagged)
    if not (lead := next((pair for pair in comparisons if pair["measure"] == measure), None)):
        return text + "."
    if not lead["difference"]:
        return f"{text}. {lead['against']} scores the same."
    judgement = "significant" if lead["significant"] else "not significant"
    return (
        f"{text}. Its lead of {lead['difference']:.2f} points over {lead['against']} "
        f"is {judgement} ({p_value(lead['p_value'])})."
    )


def doubts(results: Sequence[Record], comparisons: Sequence[Record]) -> list[str]:
    """Signs that the figures do not measure what the user meant."""
    notes = [
        f"{result['system']} never uses the {LAYER_NAMES[layer]} tags of {details['unused_gold_tags']:.0f}% "
        f"of the gold {'entities' if layer == 'entity' else 'words'}. "
        f"If it has another tag set, its {LAYER_NAMES[layer]} figures mean little."
        for result in results
        for layer, details in result["tags"].items()
        if details["unused_gold_tags"] > _FOREIGN_TAGS
    ]
    if not (results := having(results, "word")):
        return notes
    n_words = results[0]["gold_words"]
    if (length := results[0]["characters"] / n_words) > _LONG_WORDS:
        return [*notes, f"Gold words have {length:.0f} characters on average. Is the gold segmented?"]
    if n_words == results[0]["sentences"] > 1:
        notes.append(
            "Each gold sentence is one word, which gives the boundaries away. Is the gold a word list?"
        )
    return notes + _standards(results, comparisons)


def _standards(results: Sequence[Record], comparisons: Sequence[Record]) -> list[str]:
    notes = []
    leads = [pair for pair in comparisons if pair["system"] == comparisons[0]["system"]]
    if others := [_sides(results, pair)[1] for pair in leads if _standards_differ(results, pair)]:
        leader = _sides(results, leads[0])[0]
        rates = ", ".join(
            f"{result['system']} {result['crossing_errors']:.1f}" for result in (leader, *others)
        )
        notes.append(
            f"The F1 gap between {leader['system']} and {' or '.join(other['system'] for other in others)} "
            "may be only a difference of word standards: "
            "they differ mostly in joining or splitting whole words. "
            f"Crossing errors, which are wrong under any standard, per 1,000 words: {rates}."
        )
    scored = {result["criterion"] for result in results}
    for result in results:
        untried = [criterion for criterion in result["model_criteria"] if criterion not in scored]
        if untried and _is_other_standard(result["word_errors"], {}, result["gold_words"]):
            options = " ".join(f"--criterion {criterion}" for criterion in result["model_criteria"])
            notes.append(
                f"Most errors of {result['system']} only join or split whole gold words, "
                f"so the gold may follow another standard than the criterion {result['criterion']}. "
                f"To compare the model's criteria, add {options}."
            )
    return notes


def cautions(results: Sequence[Record]) -> list[str]:
    if results[0]["sentences"] >= _FEW_SENTENCES:
        return []
    return [f"With fewer than {_FEW_SENTENCES} sentences, intervals and p-values are rough."]


def trust(result: Record) -> str:
    """Whether a system's confidence can be taken at its word."""
    bins = result["reliability"]
    promised, right = (
        sum(group[key] * group["words"] for group in bins) / result["predicted_words"]
        for key in ("confidence", "accuracy")
    )
    if result["calibration_error"] <= _WELL_CALIBRATED:
        judgement = "can be trusted on this corpus"
    else:
        lean = "too high" if promised > right else "too low"
        judgement = f"is {lean} on this corpus, and cannot be trusted as a probability"
    return (
        f"The confidence of {result['system']} {judgement}: it averages {promised:.1f}%, "
        f"and {right:.1f}% of its words are right. "
        f"It is {result['calibration_error']:.1f} points off on average."
    )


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
