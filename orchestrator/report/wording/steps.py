"""The sentences about start-up time, time per step, and programs that were stopped early."""

from orchestrator.analysis.step_findings import StepComparison
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.steps import UnitKind
from orchestrator.phrases import plural
from orchestrator.report.formatting import (
    format_duration,
    format_estimate,
    format_number,
    format_seconds,
    format_share,
)
from orchestrator.report.wording import sentence
from orchestrator.report.wording.lines import place

_UNITS: dict[UnitKind, str] = {
    "loop": "one pass of the loop at {place}",
    "fit": "one batch of the fit at {place}",
    "evaluate": "one batch of the evaluate at {place}",
    "predict": "one batch of the predict at {place}",
    "session": "one call of Session.run, as at {place}",
    "function": "one call of a tf.function, as at {place}",
}
_CAUSES = {
    "window": "as --window asks",
    "budget": "to keep within the budget",
    "timeout": "to keep within --timeout",
    "length": "because the job is long",
    "interruption": "because the run was interrupted",
}
_VERDICTS = {"same": "the same", "inconclusive": "not proved to differ"}


def headline_of_steps(steps: StepComparison, env: str) -> str:
    """Returns the headline's sentences about a program's steps, which qualify its ratio.

    They give the time per step and for start-up. Where it applies, they also say when the sides
    break even, that steps get slower, and where the program was stopped.
    """
    parts = (_times(steps), _break_even(steps, env), _growth(steps, env), _window(steps))
    return " ".join(filter(None, parts))


def describe_steps(steps: StepComparison, env: str) -> str:
    parts = (_times(steps), _counts(steps, env), _break_even(steps, env), _growth(steps, env))
    return " ".join(filter(None, (*parts, _window(steps), _left_out(steps))))


@sentence.register
def _times(steps: StepComparison) -> str:
    unit = _UNITS[steps.kind].format(place=place(steps.location))
    text = f"A step, {unit}, is {_change(steps.per_step)}."
    return f"{text} Start-up is {_change(steps.startup)}." if steps.startup else text


def _change(time: Timing) -> str:
    before, after = format_seconds(time.baseline_seconds), format_seconds(time.seconds)
    verdict = _VERDICTS.get(time.verdict, time.verdict)
    return f"{verdict}: {before} → {after}, {format_estimate(time)}"


def _counts(steps: StepComparison, env: str) -> str:
    if steps.count == steps.baseline_count:
        return ""
    return f"{env} took {plural(steps.count, 'step')} and the baseline {steps.baseline_count:,}."


def _break_even(steps: StepComparison, env: str) -> str:
    if not (steps.break_even and steps.startup):
        return ""
    once = format_seconds(abs(steps.startup.lost))
    share = format_share(abs((steps.per_step.ratio or 1.0) - 1))
    after = plural(int(float(f"{steps.break_even:.2g}")), "step")
    first, then, ends = (
        ("costs", "saves", "ahead") if steps.startup.worse else ("saves", "costs", "behind")
    )
    trade = f"{first} {once} once and {then} {share} a step"
    return f"So {env} {trade}: it is {ends} after about {after}."


def _growth(steps: StepComparison, env: str) -> str:
    ours, theirs = (f"{format_number(each, 2)}×" for each in (steps.growth, steps.baseline_growth))
    late = "late ones take {} as long as early ones"
    if steps.growth and steps.baseline_growth:
        return f"Steps get slower on both sides: {late.format(ours)}, {theirs} on the baseline."
    if steps.growth:
        return f"Steps get slower as {env} goes on, unlike the baseline's: {late.format(ours)}."
    if steps.baseline_growth:
        return f"Steps get slower only on the baseline: {late.format(theirs)}."
    return ""


def _window(steps: StepComparison) -> str:
    if not steps.window:
        return ""
    whole = steps.projection
    count = f"{steps.count:,} of {whole.steps:,} steps" if whole else plural(steps.count, "step")
    text = f"Both sides were stopped after {count}, {_CAUSES[steps.window.cause]}."
    if not whole:
        return text
    bound = "at least" if steps.growth or steps.baseline_growth else "about"
    after, before = (_long(each) for each in (whole.seconds, whole.baseline_seconds))
    return f"{text} All of them would take {bound} {after}, against {before} on the baseline."


def _long(seconds: float) -> str:
    return format_duration(seconds) if seconds >= 60 else format_seconds(seconds)


def _left_out(steps: StepComparison) -> str:
    if not steps.window:
        return ""
    return "Nothing after that step was measured; a larger --window measures more."
