"""Plots with two axes: the samples, and memory over time."""

import math
from collections.abc import Callable

from markupsafe import Markup, escape

from orchestrator.analysis.findings import Comparison, MemoryDetail
from orchestrator.report.charts.scales import Scale, drawable, fit
from orchestrator.report.formatting import format_seconds, format_value

_Point = tuple[float, float]
_Axis = tuple[Scale, Callable[[float], str]]

_PLOT_PIXELS = 150  # from top to bottom
_MOST_LINE_POINTS = 150
# Round marks and a dashed line for the baseline, square and solid for the environment.
_BASELINE = 'class="baseline" stroke="gray" stroke-linecap="round"'
_ENV = 'class="env" stroke="royalblue" stroke-linecap="square"'
_DASHED = 'stroke-dasharray="5 5"'


def samples_plot(comparison: Comparison, most_dots: int) -> Markup:
    """Draws each steady batch as a dot, round by round, and each side's mean as a line."""
    series, time = comparison.series, comparison.measured
    if series is None:
        return Markup()
    rounds = max(len(series.baseline), len(series.env))
    sides = [_dots(series.baseline, 0.1, most_dots), _dots(series.env, 0.52, most_dots)]
    means = [time.baseline_seconds, time.seconds]
    values = [value for side in sides for _, value in side]
    if not values:
        return Markup()
    values += [mean for mean in means if mean is not None]
    x, y = Scale(0, rounds), fit(values, log=0 < 4 * min(values) < max(values))
    size = 7 if len(values) < 50 else 4
    shapes = []
    for style, dots, mean, dash in zip((_BASELINE, _ENV), sides, means, (_DASHED, ""), strict=True):
        marks = "".join(f"M{_at(x, y, dot)}h.001" for dot in dots)
        shapes.append(_path(marks, f'{style} stroke-width="{size}" stroke-opacity=".65"'))
        if mean is not None and drawable(mean):
            shapes.append(_path(f"M{_at(x, y, (0, mean))}H100", f"{style} {dash}"))
    every = math.ceil(rounds / 12)
    across = [(x.percent(index + 0.5), str(index + 1)) for index in range(0, rounds, every)]
    up = _ticks(y, lambda value: format_value(value, comparison.case))
    return _frame("The samples of both sides, by round", shapes, across, up)


def memory_plot(detail: MemoryDetail) -> Markup:
    sides = [
        _keep_peaks([point for point in side if all(map(drawable, point))])
        for side in (detail.baseline, detail.env)
    ]
    points = [point for side in sides for point in side]
    if max(map(len, sides)) < 2:
        return Markup()
    x = Scale(0, max(1e-9, *(position for position, _ in points)))
    # At least a megabyte high, or a few pages of noise look like a cliff.
    y = fit([0.0, 1.0, *(megabytes for _, megabytes in points)])
    label = format_seconds if detail.axis == "seconds" else "{:,g}".format
    return lines_plot("Memory of both sides over time", sides, (x, label), (y, "{:,g} MB".format))


def lines_plot(title: str, sides: list[list[_Point]], x: _Axis, y: _Axis) -> Markup:
    """Draws one line for the baseline and one for the environment."""
    shapes = [
        _path("M" + "L".join(_at(x[0], y[0], at) for at in side), f'{style} stroke-width="2"')
        for style, side in zip((f"{_BASELINE} {_DASHED}", _ENV), sides, strict=True)
        if side
    ]
    return _frame(title, shapes, _ticks(*x), _ticks(*y))


def _dots(rounds: list[list[float]], offset: float, most: int) -> list[_Point]:
    """Returns the (x, y) position of a dot for each of one side's batches that is plotted.

    Each round is one unit wide. Within it, a side's dots lie in order across that side's half.
    """
    each = max(1, most // max(1, len(rounds)))
    dots = []
    for index, batches in enumerate(rounds):
        values = [value for value in batches if drawable(value)]
        shown = values[:: max(1, math.ceil(len(values) / each))]
        dots += [
            (index + offset + 0.38 * (position + 0.5) / len(shown), value)
            for position, value in enumerate(shown)
        ]
    return dots


def _keep_peaks(points: list[_Point]) -> list[_Point]:
    if len(points) <= _MOST_LINE_POINTS:
        return points
    size = math.ceil(2 * len(points) / _MOST_LINE_POINTS)
    kept = {0, len(points) - 1}
    for start in range(0, len(points), size):
        group = sorted(range(start, min(start + size, len(points))), key=lambda i: points[i][1])
        kept |= {group[0], group[-1]}
    return [points[index] for index in sorted(kept)]


def _at(x: Scale, y: Scale, point: _Point) -> str:
    return f"{x.percent(point[0]):g} {100 - y.percent(point[1]):.4g}"


def _path(outline: str, attributes: str) -> str:
    return f'<path d="{outline}" {attributes} fill="none" vector-effect="non-scaling-stroke"/>'


def _ticks(scale: Scale, label: Callable[[float], str]) -> list[tuple[float, str]]:
    return [(scale.percent(tick), label(tick)) for tick in scale.ticks()]


def _frame(
    title: str, shapes: list[str], across: list[tuple[float, str]], up: list[tuple[float, str]]
) -> Markup:
    parts = []
    for percent, label in up:
        y = round(_PLOT_PIXELS * (1 - percent / 100))
        parts.append(
            f'<rect class="grid" y="{y}" width="100%" height="1" opacity=".15"/>'
            f'<text x="-8" y="{y + 4}" text-anchor="end">{escape(label)}</text>'
        )
    parts += [
        f'<text x="{x}%" y="{_PLOT_PIXELS + 17}">{escape(label)}</text>' for x, label in across
    ]
    return Markup(
        f'<div class="plot"><svg role="img" aria-label="{title}" width="100%" '
        f'height="{_PLOT_PIXELS + 22}" overflow="visible" text-anchor="middle">'
        f'{"".join(parts)}<svg viewBox="0 0 100 100" preserveAspectRatio="none" '
        f'height="{_PLOT_PIXELS}" overflow="visible">{"".join(shapes)}</svg></svg></div>'
    )
