"""Tells a leak from a plateau: a leak is still growing at the end, and is never given back."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median

from orchestrator.model.diagnosis import Checkpoint, Growth, Span

Curve = Sequence[tuple[float, float]]  # (position, megabytes), in order

# Growth in the second half below these is ignored. A statement's first steps fill caches that an
# asv case has filled in its warm-up.
_SMALLEST_LEAK_OF_CALLS_MB = 0.25
_SMALLEST_LEAK_OF_STATEMENT_MB = 2.5
# A list that is built on purpose grows on both sides, twice as fast if a dtype became wider.
_TIMES_THE_BASELINE = 3.0
# Of the second half's growth: the least in each of the last two sixths, the most in one step.
_LEAST_IN_A_SIXTH = 0.12
_MOST_IN_ONE_STEP = 0.6
# New threads' stacks and arenas add this much in a few jumps, so less must come in every tenth.
_FAINT_MB = 1.0
_LEAST_IN_A_TENTH = 0.07
# A stretch is at rest below a twentieth of the second half's pace, and counts from this share up.
_AT_REST = 0.1
_SHORTEST_REST = 0.05
# A function frees its working memory as it returns, which hides how it grew until then.
_BEFORE_TEARDOWN = 0.92
_MOST_PYTHON_OF_NATIVE = 0.25
_LEAST_TRACED_CHECKPOINTS = 4


@dataclass(frozen=True)
class Trend:
    """What one span did on one side."""

    statement: int | None
    length: float  # calls or seconds
    late: float  # megabytes gained in the second half
    kept: float  # megabytes gained from start to end
    steady: bool
    python_pace: float | None = None  # megabytes a call or a second; None if it was not traced

    @property
    def is_native(self) -> bool:
        pace = self.late / (self.length / 2)
        return self.python_pace is not None and self.python_pace < _MOST_PYTHON_OF_NATIVE * pace


def _smallest_leak(statement: int | None) -> float:
    return _SMALLEST_LEAK_OF_CALLS_MB if statement is None else _SMALLEST_LEAK_OF_STATEMENT_MB


def new_leaks(baseline: Growth, env: Growth) -> list[Trend]:
    """The spans that leak in `env` and not, or far more slowly, in `baseline`; worst first."""
    before = {span.statement: _trend(span) for span in baseline.spans}
    kept_in_the_end = _final(env) - _final(baseline)
    leaks = []
    for after in map(_trend, env.spans):
        other = before.get(after.statement)
        if other is None or not after.steady or after.late < _TIMES_THE_BASELINE * other.late:
            continue
        excess = after.late - other.late
        survives = min(after.kept - other.kept, kept_in_the_end) >= excess / 2
        if survives and excess >= _smallest_excess(other):
            leaks.append(after)
    return sorted(leaks, key=lambda leak: -leak.kept)


def _smallest_excess(baseline: Trend) -> float:
    """Where both sides creep, a bounded cache is probably filling on both.

    TensorFlow's gRPC server, for one, remembers its last 100,000 requests.
    """
    creeps = baseline.steady and baseline.late >= _SMALLEST_LEAK_OF_CALLS_MB / 10
    return _SMALLEST_LEAK_OF_STATEMENT_MB if creeps else _smallest_leak(baseline.statement)


def steady_spans(growth: Growth, only: int | None = None) -> dict[int | None, Trend]:
    """The spans that grew to their end and kept it, whatever the other side did."""
    trends = (_trend(span) for span in growth.spans if only in (None, span.statement))
    return {
        found.statement: found
        for found in trends
        if found.steady and min(found.late, found.kept) >= _smallest_leak(found.statement)
    }


def _trend(span: Span) -> Trend:
    if len(span.checkpoints) < 2:
        return Trend(span.statement, 0.0, 0.0, 0.0, steady=False)
    length = span.checkpoints[-1].position
    smallest = _smallest_leak(span.statement)
    curves = _curves(span.checkpoints)
    pace = _traced_pace(curves[1])
    trends = []
    for curve in curves:
        views = [curve]
        working = [point for point in curve if point[0] <= _BEFORE_TEARDOWN * length]
        if span.statement is not None and working and working[-1][1] > curve[-1][1] + smallest:
            views.append(working)
        for view in views:
            late, steady = _late_growth(view)
            trends.append(Trend(span.statement, length, late, curve[-1][1], steady, pace))
    return max(trends, key=lambda t: (t.steady and t.late >= smallest, t.late))


def _traced_pace(python: Curve) -> float | None:
    """Over the second half of what was traced. Where tracing has ended, the curve is level."""
    moving = [after for before, after in pairwise(python) if after[1] != before[1]]
    if len(moving) < _LEAST_TRACED_CHECKPOINTS:
        return None
    end, megabytes = moving[-1]
    return (megabytes - _at(python, end / 2)) / (end / 2)


def _late_growth(curve: Curve) -> tuple[float, bool]:
    """What was gained in the second half and not given back, and whether it came steadily."""
    if len(curve) < 2:
        return 0.0, False
    positions = [position for position, _ in curve]
    # The lowest level from each point onward: working memory comes and goes above it.
    lowest = list(accumulate((mb for _, mb in reversed(curve)), min))[::-1]
    floor = list(zip(positions, lowest, strict=True))
    start, length = positions[0], positions[-1] - positions[0]
    half, two_thirds, five_sixths = (_at(floor, start + length * n / 6) for n in (3, 4, 5))
    late = lowest[-1] - half
    largest_step = max(after - max(before, half) for before, after in pairwise(lowest))
    steady = (
        late > 0
        and min(five_sixths - two_thirds, lowest[-1] - five_sixths) >= _LEAST_IN_A_SIXTH * late
        and largest_step <= _MOST_IN_ONE_STEP * late
        and not _came_to_rest(floor, late)
        and (late >= _FAINT_MB or _is_even(floor, late))
    )
    return late, steady


def _is_even(floor: Curve, late: float) -> bool:
    start, length = floor[0][0], floor[-1][0] - floor[0][0]
    levels = [_at(floor, start + length * tenth / 10) for tenth in range(5, 11)]
    return min(after - before for before, after in pairwise(levels)) >= _LEAST_IN_A_TENTH * late


def _came_to_rest(floor: Curve, late: float) -> bool:
    """Whether it ends on a level stretch that is far longer than any between its steps.

    Touching new pages is slow, so a first call that fills a pool can take up most of a statement.
    """
    start, end = floor[0][0], floor[-1][0]
    rests = [0.0]
    for (left, low), (right, high) in pairwise(floor):
        if right > (start + end) / 2:
            if high - low < _AT_REST * late * (right - left) / (end - start):
                rests[-1] += right - left
            else:
                rests.append(0.0)
    return rests[-1] > max(_SHORTEST_REST * (end - start), 3 * max(rests[:-1], default=0.0))


def levelled_off(curve: Curve, leak: Trend) -> bool:
    """Whether a timing round took the same memory and then stood still.

    Tracing can draw out a first call, which fills pools and caches, until it passes for a leak.
    """
    ending = [mb for position, mb in curve if position >= 0.75 * curve[-1][0]]
    return (
        len(ending) >= 4
        and curve[-1][1] - curve[0][1] >= leak.kept / 2
        and max(ending) - min(ending) < _LEAST_IN_A_SIXTH * leak.late / 2
    )


def new_late_growth(baseline: Sequence[Curve], env: Sequence[Curve]) -> float:
    """What a typical round gains late beyond the baseline's, if it gains twice as much."""
    before, after = (
        median(_late_growth(curve)[0] for curve in side) if side else 0.0
        for side in (baseline, env)
    )
    return after - before if after >= 2 * before else 0.0


def _at(curve: Curve, position: float) -> float:
    for (left, low), (right, high) in pairwise(curve):
        if left <= position < right:
            return low + (high - low) * (position - left) / (right - left)
    return curve[-1][1]


def _curves(checkpoints: Sequence[Checkpoint]) -> tuple[Curve, Curve]:
    """Resident and Python memory from the start, less what came with an import.

    A library that loads lazily, as Keras does, otherwise looks just like a leak.
    """
    resident, python = [(checkpoints[0].position, 0.0)], [(checkpoints[0].position, 0.0)]
    for before, after in pairwise(checkpoints):
        counts = after.modules == before.modules
        resident.append(
            (after.position, resident[-1][1] + counts * (after.resident - before.resident))
        )
        python.append((after.position, python[-1][1] + counts * (after.python - before.python)))
    return resident, python


def _final(growth: Growth) -> float:
    """What all the spans kept between them: a later statement may free what one built."""
    curves = [_curves(span.checkpoints) for span in growth.spans if span.checkpoints]
    return max(sum(pair[kind][-1][1] for pair in curves) for kind in (0, 1))
