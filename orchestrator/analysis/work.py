"""Says how far the executions of a program are known to do the same work.

The noise of a timing assumes that they do. Early stopping without a seed, for one, can make two
executions of one environment differ tenfold.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.analysis.pairs import SamplePairs
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.sample import Sample

# A process may run at half speed, and so may the machine while one side has its turn.
_LEAST_RATIO_FOR_ONE_ROUND = 4.0
_MOST_IN_CHILDREN = 0.01  # of its time; their generators are not watched
_STEPS_THAT_EVEN_OUT = 20  # what chance does within each of them
# Between two executions of one side, for them to count as having done the same work.
_MOST_DRIFT, _MOST_DRIFT_IF_UNSEEDED = 2.0, 1.25
# Where a library's code lies in physical memory made one of two equal builds so much quicker.
_BIAS_OF_SHARED_CODE = math.log(1.07)


@dataclass(frozen=True)
class Repeatability:
    """What a verdict may assume of the work behind the times that it is given."""

    fewest_rounds: int = 2  # for a verdict on a large change
    spread: float = 0.0  # what varying numbers of steps add to one round's log ratio
    is_uncounted: bool = False  # chance had a part in it, and no count of steps shows how large
    bias: float = 0.0  # of the log ratio, which may be the same in every round

    @property
    def is_left_to_chance(self) -> bool:
        return self.is_uncounted or self.spread > 0

    def of_a_step(self) -> Self:
        return replace(self, spread=0.0)


def work_of(
    rounds: SamplePairs, body: frozenset[int], diagnoses: Sequence[Diagnosis]
) -> Repeatability:
    """Returns what is known of a program's work. `body` has the regions that are no imports."""
    sides = [pair[0] for pair in rounds], [pair[1] for pair in rounds]
    samples = [*sides[0], *sides[1]]
    is_seeded_anew = len({sample.seeds for sample in samples} - {None}) > 1  # as by the clock
    is_unseeded = is_seeded_anew or any(sample.is_unseeded for sample in samples)
    # Without a seed, it may also be chance that one side takes more steps than the other.
    may_stop_by_chance = is_unseeded or any(sample.has_unseeded_model for sample in samples)
    may_stop_by_chance &= not all(map(_fits_as_planned, sides))
    spread = math.sqrt(2) * max(map(_spread_of_steps, [samples] if may_stop_by_chance else sides))
    is_uncounted = is_unseeded and min(map(_steps_of, samples)) < _STEPS_THAT_EVEN_OUT
    usual = Repeatability(2, spread, is_uncounted, bias_of(rounds))
    if len(rounds) >= MIN_ROUNDS:  # a part, such as a line, may have been timed in fewer
        return usual
    before, after = ([_seconds_of(each, body) for each in side] for side in sides)
    most = _MOST_DRIFT_IF_UNSEEDED if is_unseeded else _MOST_DRIFT
    drifts = any(max(side) > most * min(side) for side in (before, after))
    if drifts or _is_contradicted(statistics.fmean(before), statistics.fmean(after), diagnoses):
        return replace(usual, fewest_rounds=MIN_ROUNDS)
    is_decisive = _is_the_same(*rounds[0]) and _is_far_slower(*rounds[0], body)
    return replace(usual, fewest_rounds=1) if is_decisive else usual


def bias_of(rounds: SamplePairs) -> float:
    """Returns the change that rounds may all show falsely, if they had no private copy of code."""
    shares_code = any(sample.started_processes for pair in rounds for sample in pair)
    return _BIAS_OF_SHARED_CODE if shares_code else 0.0


def _steps_of(sample: Sample) -> int:
    return sample.steps.count if sample.steps else 0


def _fits_as_planned(side: Sequence[Sample]) -> bool:
    """Returns whether a side's `fit` always took the steps that it had planned for all epochs."""
    fits = [each.steps for each in side if each.steps and each.steps.unit.kind == "fit"]
    planned = max((each.unit.total or 0 for each in fits), default=0)
    return {_steps_of(each) for each in side} == {planned} != {0}


def _seconds_of(sample: Sample, body: frozenset[int]) -> float:
    return sum(part.wall for part in sample.regions if part.index in body)


def _spread_of_steps(samples: Sequence[Sample]) -> float:
    counts = [math.log(count) for count in map(_steps_of, samples) if count]
    return statistics.stdev(counts) if len(counts) > 1 else 0.0


def _is_the_same(baseline: Sample, env: Sample) -> bool:
    """Returns whether both sides were seeded alike, took the same steps, and worked alone."""
    own = sum(part.cpu for part in baseline.regions)
    for each in (baseline, env):
        if each.is_unseeded or each.window or each.children_cpu > _MOST_IN_CHILDREN * own:
            return False
    are_seeded_alike = baseline.seeds is not None and baseline.seeds == env.seeds
    return are_seeded_alike and _steps_of(baseline) == _steps_of(env)


def _is_far_slower(baseline: Sample, env: Sample, body: frozenset[int]) -> bool:
    """Returns whether the body took far more CPU time. A wait may be for a disk that was cold."""
    before, after = (sum(p.cpu for p in s.regions if p.index in body) for s in (baseline, env))
    return after >= _LEAST_RATIO_FOR_ONE_ROUND * before > 0


def _is_contradicted(before: float, after: float, diagnoses: Sequence[Diagnosis]) -> bool:
    """Returns whether the profiled executions, which are a further draw, lack a change in seconds.

    They need show only half of the log ratio, since the profiler slows the sides unevenly. It
    can make a quick baseline many times slower, so twofold with half of the lost seconds will do.
    """
    profiles = [each.records["profile"] for each in diagnoses if "profile" in each.records]
    watched = [sum(section.watched or 0 for section in each.sections) for each in profiles]
    if len(watched) < 2 or not all((before, after, *watched)) or before == after:
        return False
    is_twofold = watched[1] > _MOST_DRIFT * watched[0]
    if is_twofold and (watched[1] - watched[0]) / 1e9 > (after - before) / 2 > 0:
        return False
    return math.log(watched[1] / watched[0]) / math.log(after / before) < 1 / 2
