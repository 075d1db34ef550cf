"""The text of the `fix` command: its answer, each candidate that it tried, and its progress."""

from collections.abc import Sequence

from pydantic import JsonValue

from orchestrator.analysis.findings import RegionComparison
from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import HALF, Fix, FixResult
from orchestrator.model.output import Output
from orchestrator.model.sample import Sample
from orchestrator.phrases import join_words, plural
from orchestrator.report.formatting import (
    format_change,
    format_place,
    format_seconds,
    format_share,
    shortened,
)
from orchestrator.report.wording import as_json, sentence
from orchestrator.report.wording.search import nothing_worse

OUT_OF_TIME = "The budget is spent. --resume with a larger --budget goes on from here."
UNREAD = "No result could be read: print or write some numbers that the slow code computes."

_CHECKED = {
    "printed": "what it prints",
    "written": "the files that it writes",
    "returned": "what it returns",
    "values": "the values that it computes",
}
_OUTCOMES = {
    "works": "works",
    "general": "a general gain",
    "unconfirmed": "not confirmed",
    "no_gain": "did not help",
    "unverified": "may skip work",
    "wrong": "changes the results",
    "skips_work": "skips work",
    "failed": "failed",
}
_TIME = ("verdict", "ratio", "low", "high", "threshold", "rounds", "not_slower", "delta_mb")


@sentence.register
def _answer(result: FixResult) -> str:
    if result.whole and not result.whole.worse:
        return nothing_worse(result, result.whole)
    if result.best:
        return describe(result.best, result)
    if result.lead:
        return describe_lead(result.lead)
    tried = plural(sum(not each.undoes for each in result.fixes), "candidate")
    if not result.finished:
        left = f", and {result.untried:,} untried" if result.untried else ""
        return (
            f"No fix has been found so far, with {tried} tried{left}. The search was cut "
            "short, and --resume goes on from here."
        )
    if not any(not each.undoes for each in result.fixes):
        return "There was nothing to try that keeps the upgrade."
    text = f"Nothing that was tried cures it: {tried}."
    if quick := next((each for each in result.fixes if each.outcome == "unverified"), None):
        text += f" One is quicker, but nothing shows that it still does the work: {quick.title}."
    return text


def describe(fix: Fix, result: FixResult) -> str:
    text = f"{fix.title}. {effect(fix, result)}"
    if fix.outcome == "general" and fix.on_good:
        too = format_change(fix.on_good)
        text += f" That is a general gain and not the cure: the good side gains too, {too}."
    return text


def describe_lead(fix: Fix) -> str:
    seen = f"won back about {format_share(fix.recovered)}" if fix.against_bad else "was free of it"
    return f"Not confirmed: {fix.title}. A short screening {seen}, and its results are unchecked."


def describe_fallback(fix: Fix, result: FixResult) -> str:
    return f"{fix.title}. That gives up the upgrade, so it is no cure. {effect(fix, result)}"


def effect(fix: Fix, result: FixResult) -> str:
    """Returns sentences on what a fix wins back, and on its results."""
    if result.halt:
        return f"It then ends well. {_results(fix)}"
    if result.metric == "output" or not fix.against_good:
        return _results(fix, " to the good side's")
    share, left = format_share(fix.recovered), format_change(fix.against_good)
    only = "" if (fix.recovered or 0.0) >= HALF else "only "
    what = format_place(result.region) if result.region else "it"
    loss = "added memory" if result.metric == "memory" else "loss"
    whose = f" to the {fix.follows_end} side's" if fix.follows_end else ""
    still = " So they still differ from the good side's." * (fix.follows_end == "bad")
    return (
        f"It wins back {only}{share} of the {loss}. Against the good side, {what} is then at "
        f"{left}. {_results(fix, whose)}{still if fix.output == 'equal' else ''}"
    )


def _results(fix: Fix, to_what: str = "") -> str:
    if fix.output != "equal":
        unknown = f"Its results could not be checked. {fix.reason}".strip()
        return "Its results differ." if fix.output == "differs" else unknown
    part = " in the part that ran" if fix.is_partly_checked else ""
    rounded = f" up to rounding, within {fix.rounding:.0e} of their size" if fix.rounding else ""
    shown = f": {join_words(_CHECKED[each] for each in fix.checked)}" if fix.checked else ""
    sampled = " Large values were compared in part." * fix.is_sampled
    return f"Its results are equal{to_what}{part}{rounded}{shown}.{sampled}"


def other_results(output: Output, line: int | None) -> str:
    """Returns what shows a fix to be wrong. It quotes no value, since those are the user's data."""
    if line:
        return f"Line {line} gives other values than without it."
    return "It writes other files." if output.file else "It prints or returns other results."


def costs(against_good: Estimate) -> str:
    return f"It is then slower than the good side, at {format_change(against_good)}."


def doubtful_values(line: int | None) -> str:
    where = f"Line {line} gives" if line else "It gives"
    return f"{where} other values, but chance or the upgrade itself may explain that."


def moves_time(slower: Sequence[RegionComparison]) -> str:
    each = (f"{format_place(r.region)} takes {format_seconds(r.time.lost)} more" for r in slower)
    return f"Some of the time only moves: {join_words(each)}." if slower else ""


def outcome(fix: Fix) -> str:
    return _OUTCOMES[fix.outcome]


def measured(fix: Fix) -> str:
    """Returns the fix's ratio or megabytes against the bad side as text, or "" if unmeasured."""
    return format_change(fix.against_bad) if fix.against_bad else ""


def proof(fix: Fix) -> str:
    """Returns a sentence that says that a cause is confirmed, because this fix removes it."""
    return f"A trial confirms it, and wins back {format_share(fix.recovered)}: {fix.title}."


def unwatched(reason: str) -> str:
    return f"Your calls could not be followed, so no edit to your code is tried. {reason}"


def breaks(other: Sample) -> str:
    return f"It breaks {other.case}, which runs well without it."


def trying(fixes: Sequence[Fix]) -> str:
    return "\n".join(f"Trying: {each.title}" for each in fixes)


def screened(fix: Fix) -> str:
    if fix.outcome == "unconfirmed":
        return describe_lead(fix)
    return f"{fix.title}: {outcome(fix)}. {shortened(fix.reason, 200)}".strip()


def tried(fix: Fix) -> str:
    size = f", at {measured(fix)} against the bad side" if fix.against_bad else ""
    return f"{fix.title}: {outcome(fix)}{size}. {fix.reason}".strip()


@as_json.register
def _fix_json(fix: Fix) -> dict[str, JsonValue]:
    keys = {"kind", "title", "recovered", "apply", "where", "output", "outcome", "side_effects"}
    keys |= {"undoes", "checked", "rounding"}
    return {
        **fix.model_dump(include=keys),
        "works": fix.works,
        "memory_delta_mb": fix.against_good.delta_mb if fix.against_good else None,
        "against_bad": _estimate(fix.against_bad),
        "on_good": _estimate(fix.on_good),
        "source": fix.reference or None,
        "reason": fix.reason or None,
    }


def _estimate(found: Estimate | None) -> JsonValue:
    return {key: getattr(found, key) for key in _TIME} if found and not found.halts else None
