"""Plots the time per step against the step's number, for both sides."""

from markupsafe import Markup

from orchestrator.analysis.step_findings import StepSeries
from orchestrator.report.charts.plots import lines_plot
from orchestrator.report.charts.scales import Scale, drawable, fit
from orchestrator.report.formatting import format_seconds

_MOST_LINEAR_RANGE = 8  # the longest step over the shortest; past it, the scale is logarithmic


def steps_plot(series: StepSeries) -> Markup:
    sides = [
        [(step, seconds) for step, seconds in side if drawable(seconds) and seconds > 0]
        for side in (series.baseline, series.env)
    ]
    if min(map(len, sides)) < 2:
        return Markup()
    steps, seconds = zip(*sides[0], *sides[1], strict=True)
    is_wide = max(seconds) > _MOST_LINEAR_RANGE * min(seconds)
    x, y = Scale(0, max(steps)), fit(seconds if is_wide else [0.0, *seconds], log=is_wide)
    title = "The time of a step on both sides, by its number"
    return lines_plot(title, sides, (x, "{:,.10g}".format), (y, format_seconds))
