"""Ratios and their intervals on one shared log axis."""

from collections.abc import Iterable

from markupsafe import Markup

from orchestrator.analysis.verdicts import Timing
from orchestrator.report.charts.scales import drawable, fit

# A shape for each verdict, so that colour is never the only sign.
_MARKERS = {
    "slower": '<path d="M0-6 6 5H-6Z"/>',
    "faster": '<path d="M0 6 6-5H-6Z"/>',
    "same": '<circle r="3.5"/>',
    "inconclusive": '<path class="open" d="M0-5 5 0 0 5-5 0Z" fill="none" stroke="currentColor"/>',
}
_ARROWS = {
    0: '<path d="M-2 14l6-4v8z"/>',
    100: '<svg x="100%" overflow="visible"><path d="M2 14l-6-4v8z"/></svg>',
}
_LEAST_REACH = 1.25


class Forest:
    def __init__(self, timings: Iterable[Timing]) -> None:
        values = [1 / _LEAST_REACH, _LEAST_REACH]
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
            marker = _MARKERS.get(timing.verdict, _MARKERS["inconclusive"])
            shapes.append(f'<svg x="{at(timing.ratio)}%" y="14" overflow="visible">{marker}</svg>')
        return Markup(
            f'<svg class="forest {timing.verdict}" width="100%" height="28" aria-hidden="true">'
            f"{''.join(shapes)}</svg>"
        )
