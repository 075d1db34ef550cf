"""Draws ratios with their intervals, one row each.

There are two charts: all cases on one axis (a forest plot), and one case in several versions.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape
from packaging.version import InvalidVersion, Version

from orchestrator.analysis.conclusion import conclusion_of, word_for
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.run import Manifest
from orchestrator.model.search import BisectResult
from orchestrator.report.charts.scales import drawable, fit
from orchestrator.report.formatting import (
    format_megabytes,
    format_number,
    format_ratio,
    format_value,
)

# A shape for each verdict, so that colour is never the only sign.
_MARKERS = {
    "slower": '<path d="M0-6 6 5H-6Z"/>',
    "faster": '<path d="M0 6 6-5H-6Z"/>',
    "same": '<circle r="3.5"/>',
    "not-slower": '<path class="open" d="M0 5 5-4H-5Z" fill="none" stroke="currentColor"/>',
    "inconclusive": '<path class="open" d="M0-5 5 0 0 5-5 0Z" fill="none" stroke="currentColor"/>',
}
_ARROWS = {
    0: '<path d="M-2 14l6-4v8z"/>',
    100: '<svg x="100%" overflow="visible"><path d="M2 14l-6-4v8z"/></svg>',
}
_LEAST_AXIS_RATIO = 1.25
_BISECT_VERDICTS = {"bad": "slower", "between": "slower", "unclear": "inconclusive"}


class Forest:
    def __init__(self, timings: Iterable[Timing]) -> None:
        values = [1 / _LEAST_AXIS_RATIO, _LEAST_AXIS_RATIO]
        for timing in timings:
            if timing.ratio is None:
                continue
            # A vast interval runs off the edge, with an arrow, and does not set the scale.
            ends = (end for end in (timing.low, timing.high) if end is not None)
            values += [timing.ratio, *(e for e in ends if timing.ratio / 2 < e < timing.ratio * 2)]
        self._scale = fit(values, log=True)
        self._ticks = self._scale.ticks(most=6)

    def axis(self) -> Markup:
        labels = "".join(
            f'<text x="{self._scale.percent(tick)}%" y="12">{tick:g}×</text>'
            for tick in self._ticks
        )
        return Markup(
            '<svg class="axis" width="100%" height="16" text-anchor="middle" aria-hidden="true">'
            f"{labels}</svg>"
        )

    def row(self, timing: Timing) -> Markup:
        at = self._scale.percent
        left, right = at(1 / (1 + abs(timing.threshold))), at(1 + timing.threshold)
        shapes = [
            f'<rect class="band" x="{left}%" width="{right - left:.1f}%" height="100%" '
            'fill-opacity=".1"/>',
            f'<rect class="one" x="{at(1)}%" width="1" height="100%"/>',
        ]
        if timing.ratio is not None and drawable(timing.ratio):
            if timing.low is not None and timing.high is not None and drawable(timing.low):
                low, high = at(timing.low), at(timing.high)
                shapes.append(
                    f'<rect x="{low}%" y="13" width="{abs(high - low):.1f}%" height="2"/>'
                )
                ends = ((0, timing.low < self._scale.low), (100, timing.high > self._scale.high))
                shapes += [_ARROWS[end] for end, runs_off in ends if runs_off]
            marker = _MARKERS.get(_tone(timing), _MARKERS["inconclusive"])
            shapes.append(f'<svg x="{at(timing.ratio)}%" y="14" overflow="visible">{marker}</svg>')
        return Markup(
            f'<svg class="forest {_tone(timing)}" width="100%" height="28" aria-hidden="true">'
            f"{''.join(shapes)}</svg>"
        )


@dataclass(frozen=True)
class Level:
    """One version's bar in a chart that compares versions: its ratio or megabytes, and its text."""

    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    text: str = ""
    verdict: str = "same"


def versions_plot(levels: Sequence[Level], *, megabytes: bool = False) -> Markup:
    """Returns a table with a bar for each version, so that any number of long names fit."""
    anchor = 0.0 if megabytes else 1.0
    reach = [anchor, anchor + 1 if megabytes else _LEAST_AXIS_RATIO]
    scale = fit([*reach, *(v.value for v in levels if v.value is not None)], log=not megabytes)
    rows = []
    for level in levels:
        bar = f'<rect class="one" x="{scale.percent(anchor)}%" width="1" height="100%"/>'
        if level.value is not None and drawable(level.value):
            start, end = sorted((scale.percent(anchor), scale.percent(level.value)))
            width = max(end - start, 0.6)
            bar += f'<rect x="{start}%" y="5" width="{width:.1f}%" height="12" opacity=".8"/>'
        if level.low is not None and level.high is not None and drawable(level.low):
            low, high = scale.percent(level.low), scale.percent(level.high)
            span = f'x="{low}%" width="{abs(high - low):.1f}%"'
            bar += f'<rect class="whisker" {span} y="10" height="2"/>'
        rows.append(
            f'<tr><th scope="row">{escape(level.label)}</th><td class="bar">'
            f'<svg class="forest {escape(level.verdict)}" width="100%" height="22" '
            f'aria-hidden="true">{bar}</svg></td><td class="num">{escape(level.text)}</td></tr>'
        )
    return Markup(f'<table class="versions">{"".join(rows)}</table>')


def sweep_levels(manifest: Manifest, findings: Findings) -> dict[str, list[Level]]:
    """Returns, by case, the bars of a chart with one bar for each environment.

    The worst case comes first. The result is empty unless there are at least three environments.
    """
    if len(manifest.environments) < 3:
        return {}
    order = {environment.name: index for index, environment in enumerate(manifest.environments)}
    by_case: dict[str, list[Comparison]] = defaultdict(list)
    for comparison in findings.comparisons:
        by_case[comparison.case.name].append(comparison)
    return {
        name: sorted(
            [Level(manifest.baseline.name, 1.0, text=_baseline_text(found)), *map(_level, found)],
            key=lambda level: order.get(level.label, 0),
        )
        for name, found in by_case.items()
        if any(comparison.time.ratio is not None for comparison in found)
    }


def bisect_levels(bisect: BisectResult) -> list[Level]:
    """Returns a chart bar for each release of a bisection, relative to the good end.

    A release that was tried several times gets the figure of its last trial that has one.
    """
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
    verdict = conclusion_of(comparison).word
    text = verdict if time.ratio is None else f"{format_ratio(time)}, {verdict}"
    return Level(comparison.env, time.ratio, time.low, time.high, text, _tone(time))


def _tone(timing: Timing) -> str:
    return word_for(timing).replace(" ", "-")
