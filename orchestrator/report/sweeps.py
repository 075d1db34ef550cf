"""Time against version: the rows of a sweep's plots, and of a bisection's."""

from collections import defaultdict

from packaging.version import InvalidVersion, Version

from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.model.run import Manifest
from orchestrator.model.search import BisectResult
from orchestrator.report.charts.plots import Level
from orchestrator.report.formatting import (
    format_megabytes,
    format_number,
    format_ratio,
    format_value,
)

_BISECT_VERDICTS = {"bad": "slower", "between": "slower", "unclear": "inconclusive"}


def sweep_levels(manifest: Manifest, findings: Findings) -> dict[str, list[Level]]:
    """By case, worst first. Two environments are no sweep."""
    if len(manifest.environments) < 3:
        return {}
    order = {environment.name: index for index, environment in enumerate(manifest.environments)}
    by_case: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in findings.comparisons:
        by_case[comparison.case.name].append(comparison)
    return {
        name: [
            Level(manifest.environments[0].name, 1.0, text=_baseline_text(comparisons)),
            *map(_level, sorted(comparisons, key=lambda c: order.get(c.env, 0))),
        ]
        for name, comparisons in by_case.items()
        if any(comparison.time.ratio is not None for comparison in comparisons)
    }


def bisect_levels(bisect: BisectResult) -> list[Level]:
    """Each release once, as its last trial left it, against the good end."""
    memory = bisect.metric == "memory"
    levels: dict[str, Level] = {}
    if bisect.steps:
        start = bisect.steps[0].against
        levels[start] = Level(start, 0.0 if memory else 1.0, text="the starting point")
    for step in [*bisect.steps, *([bisect.latest] if bisect.latest else [])]:
        if step.level is None and step.version in levels:
            continue
        amount = (
            format_megabytes(step.level, signed=True) if memory else f"{format_number(step.level)}×"
        )
        levels[step.version] = Level(
            step.version,
            step.level,
            text=step.outcome if step.level is None else f"{amount}, {step.outcome}",
            verdict=_BISECT_VERDICTS.get(step.outcome, "same"),
        )
    try:
        return sorted(levels.values(), key=lambda level: Version(level.label.partition(" ")[0]))
    except InvalidVersion:
        return list(levels.values())


def _baseline_text(comparisons: list[Comparison]) -> str:
    timed = next(c for c in comparisons if c.time.ratio is not None)
    return f"{format_value(timed.time.baseline_seconds, timed.case)}, baseline"


def _level(comparison: Comparison) -> Level:
    time = comparison.time
    text = time.verdict if time.ratio is None else f"{format_ratio(time)}, {time.verdict}"
    return Level(comparison.env, time.ratio, time.low, time.high, text, time.verdict)
