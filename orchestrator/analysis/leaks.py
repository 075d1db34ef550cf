"""Decides whether a program's memory leaks, or only grows to a plateau.

Leaking memory is still growing at the end, and is never freed. A span is one statement of a script,
or all the calls of an asv case. A memory curve is a list of (position, megabytes) readings over a
span, where the position is in seconds or in calls.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import median
from typing import NamedTuple

from orchestrator.model.diagnosis import Checkpoint, Growth, Span

Curve = Sequence[tuple[float, float]]  # (position, megabytes), in order

# Growth in the second half below these is ignored. A statement's first steps fill caches that an
# asv case has filled in its warm-up.
_SMALLEST_LEAK_OF_CALLS_MB = 0.25
_SMALLEST_LEAK_OF_STATEMENT_MB = 2.5
# A leak must grow this many times as much as the baseline does. A list that is built on purpose
# grows on both sides, and twice as fast if a dtype became wider.
_LEAST_TIMES_THE_BASELINE = 3.0
# Growth is steady if each of the last two sixths has this share of the second half's growth (even
# growth has a third), and no single step has more than the next share.
_LEAST_SHARE_IN_A_SIXTH = 0.12
_MOST_SHARE_IN_ONE_STEP = 0.6
# New threads' stacks and arenas add up to this much in a few jumps. Smaller growth is therefore
# steady only if each tenth has the next share of it (even growth has a fifth).
_FAINT_GROWTH_MB = 1.0
_LEAST_SHARE_IN_A_TENTH = 0.07
# A stretch is at rest if, at its pace, the whole span would gain less than this share of the late
# growth. That is a twentieth of the second half's pace.
_MOST_PACE_AT_REST = 0.1
_SHORTEST_REST_SHARE = 0.05  # of the span; a shorter rest may be a pause between two steps
# A function frees its working memory as it returns, which hides how it grew until then. So a
# statement is also judged by this share of its length alone.
_SHARE_BEFORE_TEARDOWN = 0.92
_MOST_PYTHON_SHARE_IF_NATIVE = 0.25  # of a leak's pace; native objects have small Python wrappers
_LEAST_TRACED_CHECKPOINTS = 4  # fewer give no pace for the second half


@dataclass(frozen=True)
class Trend:
    """How memory grew on one side, during one statement or during all the calls of a case."""

    statement: int | None
    length: float  # calls or seconds
    late: float  # megabytes gained in the second half
    kept: float  # megabytes gained from start to end
    steady: bool
    python_pace: float | None = None  # megabytes a call or a second; None if it was not traced
    goes_on: bool = False  # it grew in several steps and did not come to rest, steadily or not

    @property
    def is_native(self) -> bool:
        """Returns whether tracemalloc saw so little of the growth that native code must hold it."""
        pace = self.late / (self.length / 2)
        return (
            self.python_pace is not None and self.python_pace < _MOST_PYTHON_SHARE_IF_NATIVE * pace
        )


class _LateGrowth(NamedTuple):
    megabytes: float  # that were gained and kept
    goes_on: bool
    steady: bool


def _smallest_leak(statement: int | None) -> float:
    return _SMALLEST_LEAK_OF_CALLS_MB if statement is None else _SMALLEST_LEAK_OF_STATEMENT_MB


def new_leaks(baseline: Growth, env: Growth) -> list[Trend]:
    """Returns the new growth that is steady in its second half, and so is a leak."""
    return [each for each in new_growth(baseline, env) if each.steady]


def new_growth(baseline: Growth, env: Growth) -> list[Trend]:
    """Returns the trends that go on to the end in `env`, and not, or far slower, in `baseline`.

    Each trend covers one statement, or all the calls of a case. At least half of its growth beyond
    the baseline's must still be held at the end. The one that kept most memory comes first.
    """
    before = {span.statement: _trend(span) for span in baseline.spans}
    kept_in_the_end = _final(env) - _final(baseline)
    found = []
    for after in map(_trend, env.spans):
        other = before.get(after.statement)
        if not (other and after.goes_on) or after.late < _LEAST_TIMES_THE_BASELINE * other.late:
            continue
        excess = after.late - other.late
        survives = min(after.kept - other.kept, kept_in_the_end) >= excess / 2
        if survives and excess >= _smallest_excess(other):
            found.append(after)
    return sorted(found, key=lambda trend: -trend.kept)


def _smallest_excess(baseline: Trend) -> float:
    """Returns by how many megabytes memory must outgrow the baseline's to count as a new leak.

    Growth is measured over the second half of a statement, or of a case's calls. The limit is
    higher if the baseline's memory grows slowly too, since a bounded cache is then probably filling
    on both sides. A server that remembers its latest requests is an example.
    """
    creeps = baseline.steady and baseline.late >= _SMALLEST_LEAK_OF_CALLS_MB / 10
    return _SMALLEST_LEAK_OF_STATEMENT_MB if creeps else _smallest_leak(baseline.statement)


def steady_spans(growth: Growth, only: int | None = None) -> dict[int | None, Trend]:
    """Returns one side's memory trends that grew steadily to the end and kept the memory.

    The keys are statement indices, or None for all the calls of a case. If `only` is given, only
    the statement with that index is looked at.
    """
    trends = (_trend(span) for span in growth.spans if only in (None, span.statement))
    return {
        found.statement: found
        for found in trends
        if found.steady and min(found.late, found.kept) >= _smallest_leak(found.statement)
    }


def _trend(span: Span) -> Trend:
    """Returns how memory grew during one statement, or during all the calls of a case.

    It looks at both resident memory and Python's own allocations, and takes whichever looks more
    like a leak.
    """
    if len(span.checkpoints) < 2:
        return Trend(span.statement, 0.0, 0.0, 0.0, steady=False)
    length = span.checkpoints[-1].position
    smallest = _smallest_leak(span.statement)
    curves = _curves(span.checkpoints)
    pace = _traced_pace(curves[1])
    trends = []
    for curve in curves:
        views = [curve]
        working = [point for point in curve if point[0] <= _SHARE_BEFORE_TEARDOWN * length]
        freed = max(mb for _, mb in curve[len(working) - 1 :]) - curve[-1][1]
        if span.statement is not None and working and freed > smallest:
            views.append(working)
        # What tracemalloc frees as it stops takes up a leak for a while, which looks like a rest.
        if span.traced_until and span.traced_until > length / 2:
            views.append([point for point in curve if point[0] <= span.traced_until])
        for view in views:
            late, goes_on, steady = _late_growth(view)
            trends.append(Trend(span.statement, length, late, curve[-1][1], steady, pace, goes_on))
    return max(trends, key=lambda t: (t.steady and t.late >= smallest, t.late))


def _traced_pace(python: Curve) -> float | None:
    """Returns how fast Python's allocations grew, in megabytes per call or per second.

    The rate is taken over the second half of the time for which tracemalloc was on. The readings
    are constant after that time, so they are left out. Returns None if too few readings were
    traced.
    """
    moving = [after for before, after in pairwise(python) if after[1] != before[1]]
    if len(moving) < _LEAST_TRACED_CHECKPOINTS:
        return None
    end, megabytes = moving[-1]
    return (megabytes - _at(python, end / 2)) / (end / 2)


def _late_growth(curve: Curve) -> _LateGrowth:
    """Returns how memory grew in the second half of a series of readings."""
    if len(curve) < 2:
        return _LateGrowth(0.0, goes_on=False, steady=False)
    positions = [position for position, _ in curve]
    # The lowest level from each point onward: working memory comes and goes above it.
    lowest = list(accumulate((mb for _, mb in reversed(curve)), min))[::-1]
    floor = list(zip(positions, lowest, strict=True))
    start, length = positions[0], positions[-1] - positions[0]
    half, two_thirds, five_sixths = (_at(floor, start + length * n / 6) for n in (3, 4, 5))
    late = lowest[-1] - half
    largest_step = max(after - max(before, half) for before, after in pairwise(lowest))
    rest = _final_rest(floor, late)
    # Memory that comes and goes can hide what so short a stretch would have added.
    above = zip(curve, lowest, strict=True)
    swing = max(mb - low for (at, mb), low in above if at >= start + length / 2)
    is_hidden = late * rest <= swing * length / 2 and swing < late
    goes_on = (
        late > 0 and largest_step <= _MOST_SHARE_IN_ONE_STEP * late and (not rest or is_hidden)
    )
    steady = (
        goes_on
        and not rest
        and min(five_sixths - two_thirds, lowest[-1] - five_sixths)
        >= _LEAST_SHARE_IN_A_SIXTH * late
        and (late >= _FAINT_GROWTH_MB or _is_even(floor, late))
    )
    return _LateGrowth(late, goes_on, steady)


def _is_even(floor: Curve, late: float) -> bool:
    """Returns whether memory grew throughout the second half of a series of memory readings.

    That half is divided into five equal parts. Each part must gain at least
    `_LEAST_SHARE_IN_A_TENTH` of `late`, which is the megabytes gained in the whole half.
    """
    start, length = floor[0][0], floor[-1][0] - floor[0][0]
    levels = [_at(floor, start + length * tenth / 10) for tenth in range(5, 11)]
    return (
        min(after - before for before, after in pairwise(levels)) >= _LEAST_SHARE_IN_A_TENTH * late
    )


def _final_rest(floor: Curve, late: float) -> float:
    """Returns for how long memory had stopped growing at the end of its readings, or 0.

    It had if the readings end with a flat stretch that is far longer than any earlier pause in
    their second half. Touching new pages is slow, so a first call that fills a memory pool can take
    up most of a statement's time.
    """
    start, end = floor[0][0], floor[-1][0]
    rests = [0.0]
    for (left, low), (right, high) in pairwise(floor):
        if right > (start + end) / 2:
            if high - low < _MOST_PACE_AT_REST * late * (right - left) / (end - start):
                rests[-1] += right - left
            else:
                rests.append(0.0)
    least = max(_SHORTEST_REST_SHARE * (end - start), 3 * max(rests[:-1], default=0.0))
    return rests[-1] if rests[-1] > least else 0.0


def levelled_off(curve: Curve, leak: Trend) -> bool:
    """Returns whether a timed round's memory readings contradict a suspected leak.

    They do if the round gained at least half as much memory as the leak kept, and then stopped
    growing. This is checked because memory tracing slows down a first call, which fills pools and
    caches, so much that the call can look like a leak.
    """
    ending = [mb for position, mb in curve if position >= 0.75 * curve[-1][0]]
    return (
        len(ending) >= 4
        and curve[-1][1] - curve[0][1] >= leak.kept / 2
        and max(ending) - min(ending) < _LEAST_SHARE_IN_A_SIXTH * leak.late / 2
    )


def new_late_growth(baseline: Sequence[Curve], env: Sequence[Curve]) -> float:
    """Returns how many more megabytes `env` gains than `baseline` in the second half of a round.

    Each argument holds a series of memory readings for every round, and the median round is used.
    Returns 0 unless `env` gains at least twice as much as `baseline`.
    """
    before, after = (
        median(_late_growth(curve).megabytes for curve in side) if side else 0.0
        for side in (baseline, env)
    )
    return after - before if after >= 2 * before else 0.0


def look_like_a_leak(baseline: Sequence[Curve], env: Sequence[Curve]) -> bool:
    """Returns whether a statement has new late growth, which is steady in most timed rounds."""
    steady = sum(_late_growth(curve).steady for curve in env)
    is_large = new_late_growth(baseline, env) >= _SMALLEST_LEAK_OF_STATEMENT_MB
    return is_large and 2 * steady > len(env)


def _at(curve: Curve, position: float) -> float:
    """Returns the megabytes at a position between memory readings, by linear interpolation."""
    for (left, low), (right, high) in pairwise(curve):
        if left <= position < right:
            return low + (high - low) * (position - left) / (right - left)
    return curve[-1][1]


def _curves(checkpoints: Sequence[Checkpoint]) -> tuple[Curve, Curve]:
    """Returns two series of (position, megabytes): resident memory, and Python's allocations.

    Both count from the first checkpoint. Growth between two checkpoints is left out if a module was
    imported between them. Otherwise a library that loads lazily, as Keras does, would look just
    like a leak.
    """
    resident, python = [(checkpoints[0].position, 0.0)], [(checkpoints[0].position, 0.0)]
    for before, after in pairwise(checkpoints):
        resident_mb, python_mb = resident[-1][1], python[-1][1]
        if after.modules == before.modules:
            resident_mb += after.resident - before.resident
            python_mb += after.python - before.python
        resident.append((after.position, resident_mb))
        python.append((after.position, python_mb))
    return resident, python


def _final(growth: Growth) -> float:
    """Returns the megabytes that one side still held at the end, summed over all its statements.

    The sum is needed because one statement may free what another allocated.
    """
    curves = [_curves(span.checkpoints) for span in growth.spans if span.checkpoints]
    return max(sum(pair[kind][-1][1] for pair in curves) for kind in (0, 1))
