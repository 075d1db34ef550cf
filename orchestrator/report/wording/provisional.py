"""The lines that tell the user what the first round suggests, before there is a verdict."""

import math

from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.analysis.headline import imports_change_the_ratio
from orchestrator.analysis.verdicts import CLEAR_RATIO, Timing
from orchestrator.report.formatting import format_ratio, format_seconds
from orchestrator.report.wording.places import Place, place_of


def provisional_lines(findings: Findings) -> list[str]:
    """Returns a "What" and perhaps a "Where" for the case that looks worst, or an empty list."""
    timed = [(c, *part) for c in findings.comparisons if (part := _worst_part(c))]
    if not timed:
        return []
    totals = [each for each in timed if each[0].case.is_total]
    timed = totals or timed  # of many tests, some always look slower after one round
    comparison, subject, time = max(timed, key=lambda each: each[2].ratio or 0.0)
    among = f" That is the worst of {len(timed):,} comparisons." if len(timed) > 1 else ""
    what = f"{subject} took {format_ratio(time)} as long on {comparison.env}.{among}"
    if time.may_be_chance and time.change > math.log(CLEAR_RATIO):
        what += " That may be chance, since it draws random numbers without a seed."
    lines = [f"Provisional, from one round: {what}"]
    if (time.ratio or 0.0) > CLEAR_RATIO and (place := _worst_place(comparison, time)):
        before, after = map(format_seconds, (place.time.baseline_seconds, place.time.seconds))
        before = f"less than {before}" if place.bounded else before
        source = "".join(f": {row.strip()}" for row in place.source.splitlines()[:1])
        lines.append(f"The largest loss so far, {before} → {after}, is in {place.words}{source}")
    return lines


def _worst_part(comparison: Comparison) -> tuple[str, Timing] | None:
    """Returns the words and the time of what stands for a case: its steps, imports or body."""
    name, steps, imports = comparison.case.name, comparison.steps, comparison.imports
    time = comparison.measured
    if not time.ratio or comparison.case.metric != "time" or comparison.blind == "idle":
        return None
    if comparison.windowed:
        is_steady = steps and steps.per_step.ratio and steps.per_step.obstacle != "unsteady"
        if steps and is_steady:
            return f"a step of {name}", steps.per_step
        return f"the part of {name} that ran", time
    if imports and imports.lost > abs(time.lost) and imports.change > _least_change(time):
        return f"the {comparison.case.preparation} of {name}", imports
    return f"{name}, after its imports," if imports_change_the_ratio(comparison) else name, time


def _least_change(body: Timing) -> float:
    return max(body.change, math.log(CLEAR_RATIO))


def _worst_place(comparison: Comparison, time: Timing) -> Place | None:
    if time is comparison.imports:
        return place_of(comparison.worst_import) if comparison.worst_import else None
    statements = [each for each in comparison.regions if not each.region.is_import]
    places = [*map(place_of, comparison.lines.ranked[:1] or statements)]
    worst = max(places, key=lambda each: each.time.lost, default=None)
    return worst if worst and worst.time.lost > 0 else None
