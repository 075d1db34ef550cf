"""Start-up, the time per step, its growth, and what they come to for the whole job."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.analysis import step_times
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.lines.compare import locate
from orchestrator.analysis.pairs import Pair
from orchestrator.analysis.step_findings import Projection, StepComparison, StepSeries
from orchestrator.analysis.step_times import Course
from orchestrator.analysis.verdicts import Timing, judge
from orchestrator.model.lines import SourceLine

_ENOUGH_SLICED_ROUNDS = 3
_SHORTEST_STARTUP = 1e-3
# Late steps over early ones: in the typical round, and in every one.
_GROWTH = 1.25
_LEAST_GROWTH = 1.1
_FEWEST_BLOCKS = 6
_POINTS = 60


def compare_steps(contrast: Contrast) -> StepComparison | None:
    if not contrast.comparable or not (courses := _courses(contrast)):
        return None
    baseline, env, window = next(
        (ours.steps, theirs.steps, theirs.window)
        for ours, theirs in reversed(contrast.rounds)
        if ours.steps and theirs.steps and step_times.course(ours, theirs)
    )
    unit, warm_up = env.unit, step_times.warm_up(courses)
    steady = [each.after(warm_up) for each in courses]
    found = StepComparison(
        kind=unit.kind,
        location=locate(SourceLine(file=unit.file, line=unit.line, function="<module>"), contrast),
        count=env.count,
        baseline_count=baseline.count,
        warm_up=int(steady[-1].done[0]),
        startup=_startup(contrast, courses, steady),
        per_step=_per_step(contrast, steady),
        baseline_growth=_growth(steady, 0),
        growth=_growth(steady, 1),
        window=window,
        total=unit.total if unit.total == baseline.unit.total else None,
        series=_series(courses),
    )
    found.break_even, found.projection = _break_even(found), _projection(found)
    return found


def per_step(contrast: Contrast) -> Timing | None:
    if not contrast.comparable or not (courses := _courses(contrast)):
        return None
    warm_up = step_times.warm_up(courses)
    return _per_step(contrast, [each.after(warm_up) for each in courses])


def _courses(contrast: Contrast) -> list[Course]:
    """Whole runs are far noisier, so they count only until there are enough sliced ones."""
    found = [each for pair in contrast.rounds if (each := step_times.course(*pair))]
    sliced = [each for each in found if each.sliced]
    return sliced if len(sliced) >= _ENOUGH_SLICED_ROUNDS else found


def _per_step(contrast: Contrast, steady: Sequence[Course]) -> Timing:
    """A round's own blocks tell its error only where all rounds were sliced."""
    pairs, sliced = [], all(each.sliced for each in steady)
    for each in steady:
        (baseline, env), cpu = each.mean(each.seconds).tolist(), each.mean(each.cpu).tolist()
        if baseline > 0 and env > 0:
            pairs.append(Pair(baseline, env, cpu[0], cpu[1], each.variance() if sliced else 0.0))
    return judge(pairs, contrast.threshold, contrast.comparisons)


def _startup(
    contrast: Contrast, courses: Sequence[Course], steady: Sequence[Course]
) -> Timing | None:
    """All before the first step, and what the first steps took beyond the usual."""
    pairs = []
    for whole, rest in zip(courses, steady, strict=True):
        usual = (rest.done[0] - whole.done[0]) * rest.mean(rest.seconds)
        baseline, env = np.maximum(whole.seconds[:, 0], rest.seconds[:, 0] - usual).tolist()
        pairs.append(Pair(baseline, env))
    longest = max(min(pair.baseline for pair in pairs), min(pair.env for pair in pairs))
    pairs = [pair for pair in pairs if pair.baseline > 0 and pair.env > 0]
    if longest < _SHORTEST_STARTUP or not pairs:
        return None
    return judge(pairs, contrast.threshold, 2 * contrast.comparisons)


def _growth(steady: Sequence[Course], side: int) -> float | None:
    trends = []
    for each in steady:
        blocks = each.blocks().per_step()[side]
        third = len(blocks) // 3
        if len(blocks) >= _FEWEST_BLOCKS and blocks.min() > 0:
            trends.append(float(np.median(blocks[-third:]) / np.median(blocks[:third])))
    if len(trends) < 2 or min(trends) < _LEAST_GROWTH:
        return None
    return typical if (typical := float(np.median(trends))) > _GROWTH else None


def _break_even(found: StepComparison) -> int | None:
    once, each = found.startup, found.per_step
    steady = not (found.growth or found.baseline_growth)
    if not (once and once.changed and each.changed and once.worse != each.worse and steady):
        return None
    return math.ceil(-once.lost / each.lost)


def _projection(found: StepComparison) -> Projection | None:
    once, each = found.startup or Timing(), found.per_step
    if not (found.window and found.total and found.total > found.count and each.ratio):
        return None
    return Projection(
        steps=found.total,
        baseline_seconds=(once.baseline_seconds or 0) + found.total * (each.baseline_seconds or 0),
        seconds=(once.seconds or 0) + found.total * (each.seconds or 0),
    )


def _series(courses: Sequence[Course]) -> StepSeries:
    """The first step stands alone. Each point lies at the last step of its stretch."""
    shortest = min(courses, key=lambda each: each.done[-1])
    done = np.union1d(shortest.done[:2], shortest.blocks(_POINTS).done)
    sides = []
    for side in (0, 1):
        rounds = [np.diff(np.interp(done, each.done, each.seconds[side])) for each in courses]
        per_step = np.median(rounds, axis=0) / np.diff(done)
        sides.append(list(zip(done[1:].tolist(), per_step.tolist(), strict=True)))
    return StepSeries(baseline=sides[0], env=sides[1])
