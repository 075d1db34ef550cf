"""The rules that give a verdict on time and on memory, from the rounds of two sides."""

import math
import statistics
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from orchestrator.analysis.intervals import (
    MAX_ROUNDS,
    MIN_ROUNDS,
    LogRatio,
    critical_value,
    estimate,
)
from orchestrator.analysis.pairs import Pair
from orchestrator.model.estimate import Estimate, Verdict

# No two processes agree better than this, whatever a few rounds suggest.
_LEAST_SPREAD = 0.002
_WIDEST = math.log(1e6)

# Resident memory moves in jumps (an arena, a thread's heap) that a few rounds may never show, so
# their spread alone is no guide. A change must also be this large, in megabytes and as a share.
_SMALLEST_CHANGE_MB = 4.0
_SMALLEST_SHARE = 0.10
_SHARE_WITH_FEW_ROUNDS = {1: 0.40, 2: 0.25, 3: 0.15}
# Two processes of one environment that copy 4 MB arrays were seen to keep 9 MB and 33 MB.
_MB_WITH_FEW_ROUNDS = {1: 32.0, 2: 8.0}
# A statement can reuse what earlier ones freed, so its noise follows the size of the whole heap.
_SHARE_OF_HEAP = 0.03
_SHARE_OF_A_STRAY = 0.4
_LEAST_HALF_WIDTH_MB = 1.0  # rounds that agree better than this do so by luck

Obstacle = Literal[
    "no_rounds", "few_rounds", "wide", "near_threshold", "noisy", "parted", "no_ratio", "too_short"
]


class Timing(Estimate):
    """`ratio` is environment over baseline, of mean time per call."""

    baseline_seconds: float | None = None  # or the case's own unit, if it reports a value
    seconds: float | None = None
    baseline_cpu_seconds: float | None = None
    cpu_seconds: float | None = None
    obstacle: Obstacle | None = None  # why it is `inconclusive`
    rounds_to_settle: int | None = None  # None if more rounds are not expected to
    threshold_to_settle: float = 0.0  # if `near_threshold`: with this one it would be `same`
    noise: float = 0.0  # if `noisy`: the fraction by which its rounds differ

    @property
    def looks_slower(self) -> bool:
        """Past the threshold, but not settled."""
        return self.verdict == "inconclusive" and (self.ratio or 1.0) > 1 + self.threshold

    @property
    def lost(self) -> float:
        """Seconds; negative for a gain."""
        return (self.seconds or 0.0) - (self.baseline_seconds or 0.0)


class MemoryEstimate(Estimate):
    """`delta_mb` is environment less baseline, of the medians of their rounds."""

    delta_mb: float
    baseline_mb: float
    mb: float
    noise_floor_mb: float  # what a change had to exceed


def judge(pairs: Sequence[Pair], threshold: float, comparisons: int, exact: bool = False) -> Timing:
    """`comparisons` is how many verdicts share the error rate. `exact` values may have no noise."""
    if not pairs:
        return Timing(threshold=threshold, obstacle="no_rounds")
    found = estimate(pairs, 0.0 if exact else _LEAST_SPREAD)
    timing = Timing(
        ratio=math.exp(found.centre),
        threshold=threshold,
        rounds=len(pairs),
        baseline_seconds=_mean(pairs, lambda pair: pair.baseline),
        seconds=_mean(pairs, lambda pair: pair.env),
        baseline_cpu_seconds=_mean(pairs, lambda pair: pair.baseline_cpu),
        cpu_seconds=_mean(pairs, lambda pair: pair.env_cpu),
    )
    if len(pairs) < MIN_ROUNDS:
        timing.obstacle = "few_rounds"
        return timing
    timing.verdict, half_width = _decide(found, threshold, comparisons, len(pairs))
    timing.low = math.exp(found.centre - min(half_width, _WIDEST))
    timing.high = math.exp(found.centre + min(half_width, _WIDEST))
    if timing.verdict == "inconclusive":
        _add_obstacle(timing, found, comparisons)
    return timing


def _decide(
    found: LogRatio, threshold: float, comparisons: int, rounds: int
) -> tuple[Verdict, float]:
    """A claim of change answers for all cases of the run, so its interval is the wider one."""
    limit, change = math.log1p(threshold), abs(found.centre)
    if change > limit:
        half_width = found.half_width(comparisons, rounds)
        if change > half_width:
            return ("slower" if found.centre > 0 else "faster"), half_width
        return "inconclusive", half_width
    half_width = found.half_width(1, rounds)
    return ("same" if change + half_width < limit else "inconclusive"), half_width


def _add_obstacle(timing: Timing, found: LogRatio, comparisons: int) -> None:
    for rounds in range(found.rounds + 1, MAX_ROUNDS + 1):
        if _decide(found, timing.threshold, comparisons, rounds)[0] != "inconclusive":
            timing.obstacle, timing.rounds_to_settle = "wide", rounds
            return
    if found.half_width(rounds=MAX_ROUNDS) < math.log1p(timing.threshold):
        reach = min(abs(found.centre) + found.half_width(), _WIDEST)
        timing.obstacle, timing.threshold_to_settle = "near_threshold", math.expm1(reach)
    else:
        spread = min(max(found.spread, found.scatter), _WIDEST)
        timing.obstacle, timing.noise = "noisy", math.expm1(spread)


def _mean(pairs: Sequence[Pair], value: Callable[[Pair], float | None]) -> float | None:
    known = [(found, pair.weight) for pair in pairs if (found := value(pair)) is not None]
    return statistics.fmean(*zip(*known, strict=True)) if known else None


def judge_without_ratio(
    values: Sequence[tuple[float | None, float | None]], threshold: float
) -> Timing:
    """For tracked values, by round, of which some are not finite and positive."""
    verdicts = {_by_order(*pair) for pair in values}
    distinct = {value for pair in values for value in pair}
    agreed = len(verdicts) == 1 and (verdicts != {"same"} or len(distinct) == 1)
    verdict = verdicts.pop() if agreed and len(values) >= MIN_ROUNDS else "inconclusive"
    return Timing(
        verdict=verdict,
        threshold=threshold,
        rounds=len(values),
        baseline_seconds=values[-1][0],
        seconds=values[-1][1],
        obstacle="no_ratio" if verdict == "inconclusive" else None,
    )


def _by_order(baseline: float | None, env: float | None) -> Verdict:
    """Infinity is past any threshold."""
    if baseline is None or env is None or math.isnan(baseline) or math.isnan(env):
        return "inconclusive"
    if baseline == env:
        return "same"
    if math.isinf(baseline) or math.isinf(env):
        return "slower" if env > baseline else "faster"
    return "inconclusive"


def judge_memory(
    baseline: Sequence[float], env: Sequence[float], scale: float, heap: float
) -> MemoryEstimate:
    """Megabytes by round. `scale` is what the work takes, and `heap` what was there before it."""
    rounds = min(len(baseline), len(env))
    matters = max(_SMALLEST_CHANGE_MB, _SHARE_OF_HEAP * heap, _SMALLEST_SHARE * scale)
    floor = max(
        matters,
        _MB_WITH_FEW_ROUNDS.get(rounds, 0.0),
        _SHARE_WITH_FEW_ROUNDS.get(rounds, 0.0) * scale,
        # The ranges of two or three rounds understate the noise.
        _noise(baseline, env, strays=rounds // 5) * (2.0 if rounds < 4 else 1.0),
        # A stray round shows how far the allocator can move a process, and so a median.
        _noise(baseline, env, strays=0) * _SHARE_OF_A_STRAY,
    )
    before, after = statistics.median(baseline), statistics.median(env)
    delta = after - before
    found = MemoryEstimate(
        delta_mb=delta,
        baseline_mb=before,
        mb=after,
        noise_floor_mb=floor,
        threshold=_SMALLEST_CHANGE_MB,
        rounds=rounds,
    )
    if abs(delta) > floor:
        found.verdict = "more" if delta > 0 else "less"
    elif abs(delta) <= matters:
        found.verdict = "same"
    if rounds >= MIN_ROUNDS:
        error = float(np.subtract(env[:rounds], baseline[:rounds]).std(ddof=1)) / math.sqrt(rounds)
        half_width = max(_LEAST_HALF_WIDTH_MB, critical_value(rounds, 1) * error)
        found.low, found.high = delta - half_width, delta + half_width
    return found


def _noise(baseline: Sequence[float], env: Sequence[float], strays: int) -> float:
    """What moves both sides of a round alike, as a cold first round does, is not noise."""
    apart = _range(baseline, strays) + _range(env, strays)
    if len(baseline) != len(env):
        return apart
    differences = [after - before for before, after in zip(baseline, env, strict=True)]
    return min(apart, 1.5 * _range(differences, strays))  # alike, for independent noise


def _range(values: Sequence[float], strays: int) -> float:
    """Less so many rounds at each end."""
    ordered = sorted(values)
    return ordered[-1 - strays] - ordered[strays]
