"""Compares two sides' start-up time and time per step, and whether later steps get slower."""

import math
from collections.abc import Sequence

import numpy as np

from orchestrator.analysis import step_times
from orchestrator.analysis.contrasts import SHORTEST_REGION, Contrast
from orchestrator.analysis.lines.compare import locate
from orchestrator.analysis.lines.findings import Location
from orchestrator.analysis.pairs import ENOUGH_SLICED_ROUNDS, Floats, Pair, trends_of
from orchestrator.analysis.step_findings import Projection, StepComparison, StepSeries
from orchestrator.analysis.step_times import Course
from orchestrator.analysis.unseen import ran_whole
from orchestrator.analysis.verdicts import Timing, judge
from orchestrator.analysis.whole import projected_body
from orchestrator.model.lines import SourceLine
from orchestrator.model.steps import Unit, Window

# Steps grow if late ones take this many times as long as early ones in the median round, and the
# next factor in every round. Less could be a change in the machine's speed.
_LEAST_MEDIAN_GROWTH = 1.25
_LEAST_GROWTH_IN_EVERY_ROUND = 1.1
_PLOTTED_POINTS = 60


def compare_steps(contrast: Contrast) -> StepComparison | None:
    """Compares the start-up and the steps of two sides. Returns None if they share no steps."""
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
        location=_located(unit, contrast),
        count=env.count,
        baseline_count=baseline.count,
        warm_up=int(steady[-1].done[0]),
        last_checkpoint=int(steady[-1].done[-1]),
        startup=_startup(contrast, courses, steady),
        per_step=_per_step(contrast, steady),
        baseline_growth=_growth(steady, 0),
        growth=_growth(steady, 1),
        window=window,
        ran_whole=ran_whole(contrast),
        keeps_tracing=any(s.steps and s.steps.keeps_tracing for _, s in contrast.all_rounds),
        cuts=[(_located(cut.loop, contrast), cut) for cut in (window.cuts if window else [])],
        total=unit.total if unit.total == baseline.unit.total else None,
        series=_series(courses),
    )
    if window and not _is_steady(window, unit.key, steady):
        found.per_step = found.per_step.without_verdict("unsteady")
    elif found.total and (body := projected_body(contrast)):
        before, after = body.baseline_seconds or 0.0, body.seconds or 0.0
        found.projection = Projection(steps=found.total, baseline_seconds=before, seconds=after)
    found.break_even = _break_even(found)
    return found


def _located(unit: Unit, contrast: Contrast) -> Location:
    return locate(SourceLine(file=unit.file, line=unit.line, function="<module>"), contrast)


def _is_steady(window: Window, key: str, steady: Sequence[Course]) -> bool:
    """Returns whether the steps of a cut program had stopped tracing and getting quicker."""
    own = [cut for cut in window.cuts if cut.loop.key == key] or window.cuts
    trends = (trends_of(_paces(steady, side)) for side in (0, 1))
    falls = any(len(each) > 1 and max(each) < 1 / _LEAST_MEDIAN_GROWTH for each in trends)
    return all(cut.steady for cut in own) and not falls


def _paces(steady: Sequence[Course], side: int) -> list[Floats]:
    """Returns, for each round, one side's seconds per step in each block of steps."""
    return [each.blocks().per_step()[side] for each in steady]


def per_step(contrast: Contrast) -> Timing | None:
    """Compares the time per step after start-up. Returns None if the sides share no steps."""
    if not contrast.comparable or not (courses := _courses(contrast)):
        return None
    warm_up = step_times.warm_up(courses)
    return _per_step(contrast, [each.after(warm_up) for each in courses])


def _courses(contrast: Contrast) -> list[Course]:
    """Returns both sides' step times for each round that is to be used.

    Only the sliced rounds are used if there are enough of them, and otherwise all rounds. Rounds in
    which the sides ran one after the other are far noisier.
    """
    found = [each for pair in contrast.rounds if (each := step_times.course(*pair))]
    sliced = [each for each in found if each.sliced]
    return sliced if len(sliced) >= ENOUGH_SLICED_ROUNDS else found


def _per_step(contrast: Contrast, steady: Sequence[Course]) -> Timing:
    """Returns the ratio and verdict for the mean time per step.

    The variance within each round is used only if all the rounds were sliced.
    """
    pairs, sliced = [], all(each.sliced for each in steady)
    for each in steady:
        (baseline, env), cpu = each.mean(each.seconds).tolist(), each.mean(each.cpu).tolist()
        if baseline > 0 and env > 0:
            pairs.append(Pair(baseline, env, cpu[0], cpu[1], each.variance() if sliced else 0.0))
    return judge(pairs, contrast.threshold, _risk(contrast), work=contrast.work.of_a_step())


def _startup(
    contrast: Contrast, courses: Sequence[Course], steady: Sequence[Course]
) -> Timing | None:
    """Returns the ratio and verdict for start-up time, or None if it is too short to time.

    Start-up is the time before the first step, plus the time by which the early steps exceeded a
    usual step.
    """
    pairs = []
    for whole, rest in zip(courses, steady, strict=True):
        usual = (rest.done[0] - whole.done[0]) * rest.mean(rest.seconds)
        baseline, env = np.maximum(whole.seconds[:, 0], rest.seconds[:, 0] - usual).tolist()
        pairs.append(Pair(baseline, env))
    longest = max(min(pair.baseline for pair in pairs), min(pair.env for pair in pairs))
    pairs = [pair for pair in pairs if pair.baseline > 0 and pair.env > 0]
    if longest < SHORTEST_REGION or not pairs:
        return None
    return judge(pairs, contrast.threshold, _risk(contrast), work=contrast.work.of_a_step())


def _risk(contrast: Contrast) -> float:
    """Returns the share of the error rate for start-up and for a step, as `Contrast.risk` does."""
    return contrast.risk("part", 2, is_proved=contrast.time().changed)


def _growth(steady: Sequence[Course], side: int) -> float | None:
    """Returns how many times as long one side's late steps take as its early ones.

    The figure is the median over the rounds. Returns None unless the steps clearly get slower. The
    quickest late ones must too, since a periodic validation may fall more often in the late ones.
    """
    paces = _paces(steady, side)
    usual, quickest = trends_of(paces), trends_of(paces, typical=np.min)
    return float(np.median(usual)) if _rises(usual) and _rises(quickest) else None


def _rises(trends: Sequence[float]) -> bool:
    is_in_every_round = len(trends) > 1 and min(trends) >= _LEAST_GROWTH_IN_EVERY_ROUND
    return is_in_every_round and float(np.median(trends)) > _LEAST_MEDIAN_GROWTH


def _break_even(found: StepComparison) -> int | None:
    """Returns the number of steps at which both sides have used the same total time.

    Returns None unless start-up got faster and the steps slower, or the reverse. It also returns
    None if either side's steps get slower as the job goes on.
    """
    once, each = found.startup, found.per_step
    steady = not (found.growth or found.baseline_growth)
    if not (once and once.changed and each.changed and once.worse != each.worse and steady):
        return None
    return math.ceil(-once.lost / each.lost)


def _series(courses: Sequence[Course]) -> StepSeries:
    """Returns each side's median seconds per step along the job, for plotting.

    The steps are grouped into stretches, and each point lies at the last step of its stretch. The
    stretch between the first two clock readings has a point of its own.
    """
    shortest = min(courses, key=lambda each: each.done[-1])
    done = np.union1d(shortest.done[:2], shortest.blocks(_PLOTTED_POINTS).done)
    sides = []
    for side in (0, 1):
        rounds = [np.diff(np.interp(done, each.done, each.seconds[side])) for each in courses]
        per_step = np.median(rounds, axis=0) / np.diff(done)
        sides.append(list(zip(done[1:].tolist(), per_step.tolist(), strict=True)))
    return StepSeries(baseline=sides[0], env=sides[1])
