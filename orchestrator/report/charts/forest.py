"""Draws ratios with their intervals, one row each.

There are two charts: cases or trials on one axis (a forest plot), and one case in many versions.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup, escape
from packaging.version import InvalidVersion, Version

from orchestrator.analysis.conclusion import conclusion_of, word_for
from orchestrator.analysis.findings import Comparison, Findings
from orchestrator.model.estimate import Estimate
from orchestrator.model.run import Manifest
from orchestrator.model.search import BisectResult, BisectStep
from orchestrator.report.charts.scales import drawable, fit
from orchestrator.report.formatting import format_ratio, format_value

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
_LEAST_AXIS_MEGABYTES = 1.0


class Forest:
    """Draws estimates on one axis: ratios on a log axis, or `megabytes` on a linear one."""

    def __init__(self, estimates: Iterable[Estimate], megabytes: bool = False) -> None:
        self._megabytes = megabytes
        values = [1 / _LEAST_AXIS_RATIO, _LEAST_AXIS_RATIO]
        if megabytes:
            values = [-_LEAST_AXIS_MEGABYTES, _LEAST_AXIS_MEGABYTES]
        for estimate in estimates:
            if (value := self._value(estimate)) is None:
                continue
            # A vast interval runs off the edge, with an arrow, and does not set the scale.
            ends = (end for end in (estimate.low, estimate.high) if end is not None)
            values += [value, *(end for end in ends if megabytes or value / 2 < end < value * 2)]
        self._scale = fit(values, log=not megabytes)
        self._ticks = self._scale.ticks(most=4 if megabytes else 6)

    def axis(self) -> Markup:
        unit = " MB" if self._megabytes else "×"
        labels = "".join(
            f'<text x="{self._scale.percent(tick)}%" y="12">{tick:g}{unit}</text>'
            for tick in self._ticks
        )
        return Markup(
            '<svg class="axis" width="100%" height="16" text-anchor="middle" aria-hidden="true">'
            f"{labels}</svg>"
        )

    def row(self, estimate: Estimate) -> Markup:
        at, threshold, tone = self._scale.percent, abs(estimate.threshold), _tone(estimate)
        band = (
            (-threshold, 0, threshold)
            if self._megabytes
            else (1 / (1 + threshold), 1, 1 + threshold)
        )
        left, unchanged, right = map(at, band)
        shapes = [
            f'<rect class="band" x="{left}%" width="{right - left:.1f}%" height="100%" '
            'fill-opacity=".1"/>',
            f'<rect class="one" x="{unchanged}%" width="1" height="100%"/>',
        ]
        value, low, high = self._value(estimate), estimate.low, estimate.high
        if value is not None and drawable(value):
            if low is not None and high is not None and drawable(low):
                width = abs(at(high) - at(low))
                shapes.append(f'<rect x="{at(low)}%" y="13" width="{width:.1f}%" height="2"/>')
                ends = ((0, low < self._scale.low), (100, high > self._scale.high))
                shapes += [_ARROWS[end] for end, runs_off in ends if runs_off]
            marker = _MARKERS.get(tone, _MARKERS["inconclusive"])
            shapes.append(f'<svg x="{at(value)}%" y="14" overflow="visible">{marker}</svg>')
        return Markup(
            f'<svg class="forest {tone}" width="100%" height="28" aria-hidden="true">'
            f"{''.join(shapes)}</svg>"
        )

    def _value(self, estimate: Estimate) -> float | None:
        return estimate.delta_mb if self._megabytes else estimate.ratio


@dataclass(frozen=True)
class Level:
    """One version's bar in a chart that compares versions: its ratio, and its text."""

    label: str
    value: float | None
    low: float | None = None
    high: float | None = None
    text: str = ""
    verdict: str = "same"


def versions_plot(levels: Sequence[Level]) -> Markup:
    """Returns a table with a bar for each version, so that any number of long names fit."""
    values = (level.value for level in levels if level.value is not None)
    scale = fit([1.0, _LEAST_AXIS_RATIO, *values], log=True)
    rows = []
    for level in levels:
        bar = f'<rect class="one" x="{scale.percent(1)}%" width="1" height="100%"/>'
        if level.value is not None and drawable(level.value):
            start, end = sorted((scale.percent(1), scale.percent(level.value)))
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


def in_order_of_release(bisect: BisectResult) -> list[BisectStep]:
    """Returns a bisection's trials from the oldest release on, or else as they ran."""
    try:
        return sorted(bisect.trials, key=lambda step: Version(step.version.partition(" ")[0]))
    except InvalidVersion:
        return bisect.trials


def _baseline_text(comparisons: list[Comparison]) -> str:
    timed = next(c for c in comparisons if c.time.ratio is not None)
    return f"{format_value(timed.time.baseline_seconds, timed.case)}, baseline"


def _level(comparison: Comparison) -> Level:
    time = comparison.time
    verdict = conclusion_of(comparison).word
    text = verdict if time.ratio is None else f"{format_ratio(time)}, {verdict}"
    return Level(comparison.env, time.ratio, time.low, time.high, text, _tone(time))


def _tone(estimate: Estimate) -> str:
    word = word_for(estimate)
    return {"more": "slower", "less": "faster"}.get(word, word).replace(" ", "-")
