"""The text of the `fix` command: its answer, each candidate that it tried, and its progress."""

from collections.abc import Sequence

from pydantic import JsonValue

from orchestrator.model.estimate import Estimate
from orchestrator.model.fix import Fix, FixResult
from orchestrator.model.sample import Sample
from orchestrator.phrases import plural
from orchestrator.report.formatting import (
    format_change,
    format_ratio,
    format_share,
)
from orchestrator.report.wording import as_json, sentence
from orchestrator.report.wording.search import nothing_worse

OUT_OF_TIME = "The budget is spent. --resume with a larger --budget goes on from here."

_RESULTS = {"equal": "results equal", "unchecked": "results could not be checked"}
_OUTCOMES = {
    "works": "works",
    "general": "a general gain",
    "unconfirmed": "not confirmed",
    "no_gain": "did not help",
    "wrong": "changes the results",
    "skips_work": "skips work",
    "failed": "failed",
}
_TIME = ("verdict", "ratio", "low", "high", "threshold", "rounds", "not_slower", "delta_mb")


@sentence.register
def _answer(result: FixResult) -> str:
    if result.whole and not result.whole.worse:
        return nothing_worse(result, result.whole)
    best, tried = result.best, plural(len(result.fixes), "candidate")
    left = f", and {result.untried:,} untried" if result.untried else ""
    if best is None:
        if not result.finished:
            return (
                f"No fix has been confirmed so far, with {tried} tried{left}. The search was cut "
                "short; --resume with a larger --budget goes on from here."
            )
        return (
            f"Nothing that was tried cures it: {tried}."
            if result.fixes
            else "There was nothing to try."
        )
    text = f"{best.title}: {effect(best, result)}."
    if best.outcome == "general" and best.on_good:
        too = format_change(best.on_good)
        text += f" That is a general gain and not the cure: the good side gains too, {too}."
    elif not best.cures:
        text += f" That wins back only {format_share(best.recovered)} of the loss."
    return text


def effect(fix: Fix, result: FixResult) -> str:
    """Returns what the fix did, as in "1.27× → 0.92× (0.91–0.93); results equal"."""
    results = _RESULTS.get(fix.output, "results differ")
    if result.halt:
        return f"it ends well; {results}"
    if result.metric == "output" or not (fix.loss and fix.against_good):
        return f"{results} to the good side's" if fix.output == "equal" else results
    before = format_ratio(fix.loss) if fix.loss.ratio else format_change(fix.loss)
    # The report also gives the comparison's own ratio, from other rounds.
    differs = result.whole and fix.loss.ratio and format_ratio(result.whole) != before
    fresh = " in fresh rounds" if differs else ""
    return f"{before} → {format_change(fix.against_good)}{fresh}; {results}"


def outcome(fix: Fix) -> str:
    return _OUTCOMES[fix.outcome]


def measured(fix: Fix) -> str:
    """Returns the fix's ratio or megabytes against the bad side as text, or "" if unmeasured."""
    return format_change(fix.against_bad) if fix.against_bad else ""


def proof(fix: Fix) -> str:
    """Returns a sentence that says that a cause is confirmed, because this fix removes it."""
    return f"A trial confirms it: “{fix.title}” wins back {format_share(fix.recovered)}."


def unwatched(reason: str) -> str:
    return f"Your calls could not be followed, so no edit to your code is tried. {reason}"


def breaks(other: Sample) -> str:
    return f"It breaks {other.case}, which runs well without it."


def trying(fixes: Sequence[Fix]) -> str:
    return "\n".join(f"Trying: {each.title}" for each in fixes)


def tried(fix: Fix) -> str:
    size = f", at {measured(fix)} against the bad side" if fix.against_bad else ""
    return f"{fix.title}: {outcome(fix)}{size}. {fix.reason}".strip()


@as_json.register
def _fix_json(fix: Fix) -> dict[str, JsonValue]:
    keys = {"kind", "title", "recovered", "apply", "where", "output", "outcome", "side_effects"}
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
