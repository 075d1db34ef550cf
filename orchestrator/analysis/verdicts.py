"""The rules that give a verdict on time and on memory, from the rounds of two sides."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from scipy.special import stdtrit

from orchestrator.analysis.intervals import (
    ERROR_RATE,
    LOOKS,
    MAX_ROUNDS,
    MIN_ROUNDS,
    LogRatio,
    estimate,
    weights_of,
)
from orchestrator.analysis.noise import UNCOUNTED, Noise
from orchestrator.analysis.odd_rounds import Sorted, TwoSpeeds, at_the_usual_speed, sort_out
from orchestrator.analysis.pairs import Floats, Pair
from orchestrator.analysis.work import Repeatability
from orchestrator.model.estimate import Estimate, Verdict
from orchestrator.model.sample import ASSUMED_AFTER_IMPORTS_MB

LEAST_RATIO_FOR_TWO_ROUNDS = 2.0  # two rounds can settle a change if both show this ratio
CLEAR_RATIO = 1.25  # what looks so much slower is seldom noise
_FLOAT_ROUNDING = 1e-12  # a smaller spread means that a tracked value is exact
_WIDEST_LOG_INTERVAL = math.log(1e6)  # keeps the ends of an interval finite

# Resident memory moves in jumps (an arena, a thread's heap) that a few rounds may never show, so
# their spread alone is no guide. A change must also be this large, in megabytes and as a share.
_SMALLEST_CHANGE_MB = 4.0
_SMALLEST_MEMORY_SHARE = 0.10
_SHARE_WITH_FEW_ROUNDS = {1: 0.40, 2: 0.25, 3: 0.15}
# Two processes of one environment that copy 4 MB arrays were seen to keep 9 MB and 33 MB.
_MB_WITH_FEW_ROUNDS = {1: 32.0, 2: 8.0}
# A statement can reuse what earlier ones freed, so its noise follows the size of the whole heap.
_SHARE_OF_HEAP = 0.03
# A change must also exceed this share of the rounds' full range, stray rounds included.
_SHARE_OF_FULL_RANGE = 0.4
_LEAST_HALF_WIDTH_MB = 1.0  # rounds that agree better than this do so by luck

# Why what was measured cannot stand for the whole program.
Blind = Literal["unseen", "unsteady", "unprojected", "idle"]
Obstacle = (
    Literal["no_rounds", "few_rounds", "wide", "near_threshold", "noisy"]
    | Literal["parted", "no_ratio", "too_short", "paid_once", "overlapped"]
    | Blind
)


class Timing(Estimate):
    """An estimate for time, whose `ratio` is the environment's mean time over the baseline's."""

    baseline_seconds: float | None = None  # or the case's own unit, if it reports a value
    seconds: float | None = None
    baseline_cpu_seconds: float | None = None
    cpu_seconds: float | None = None
    obstacle: Obstacle | None = None  # why it is `inconclusive`
    rounds_to_settle: int | None = None  # None if more rounds are not expected to
    threshold_to_settle: float = 0.0  # if `near_threshold`: with this one it would be `same`
    noise: float = 0.0  # if `noisy`: the fraction by which its rounds differ
    may_be_chance: bool = False  # its work is unseeded, or varies from round to round
    set_aside: list[float] = []  # the ratios of odd rounds, which count only in `rounds`
    two_speeds: TwoSpeeds | None = None  # all its rounds count

    @property
    def looks_slower(self) -> bool:
        """Returns whether the verdict is `inconclusive` and the ratio is above the threshold."""
        return self.verdict == "inconclusive" and (self.ratio or 1.0) > 1 + self.threshold

    @property
    def looks_clearly_slower(self) -> bool:
        """Returns whether the verdict is `inconclusive` and the ratio is more than usual noise."""
        return self.looks_slower and (self.ratio or 1.0) > CLEAR_RATIO

    @property
    def lost(self) -> float:
        """Returns the environment's seconds minus the baseline's. A speed-up is negative."""
        return (self.seconds or 0.0) - (self.baseline_seconds or 0.0)

    def without_verdict(self, obstacle: Blind) -> Self:
        """Returns a copy that keeps the ratio of what was measured, and claims nothing from it."""
        nothing = dict.fromkeys(("low", "high", "rounds_to_settle"))
        return self.model_copy(update={**nothing, "verdict": "inconclusive", "obstacle": obstacle})


class MemoryEstimate(Estimate):
    """An estimate for memory. `delta_mb` is the environment's median minus the baseline's."""

    delta_mb: float
    baseline_mb: float
    mb: float
    noise_floor_mb: float  # what a change had to exceed
    after_imports_mb: float = ASSUMED_AFTER_IMPORTS_MB  # the baseline's; the levels leave it out

    @property
    def factor(self) -> float:
        """Returns roughly how many times larger the whole process became.

        Returns 1 unless the verdict is that it uses more memory.
        """
        if not self.worse:
            return 1.0
        return (self.after_imports_mb + self.mb) / (self.after_imports_mb + self.baseline_mb)


def judge(
    pairs: Sequence[Pair],
    threshold: float,
    comparisons: float,
    exact: bool = False,
    noise: Noise | None = None,
    work: Repeatability | None = None,
) -> Timing:
    """Returns the ratio of two sides' times, with its 95% interval and a verdict.

    The verdict is `slower` or `faster` if the ratio is past `threshold` and differs significantly
    from 1, with a Bonferroni correction for `comparisons` verdicts. It is `same` if the whole
    interval lies within the threshold. Otherwise it is `inconclusive`, and `obstacle` says why.

    Rare outlying rounds are set aside first. `exact` says that the values are no timings, so that
    they may have no noise and none is an outlier. `noise` is the prior for the spread. `work`
    says what is known of a program's work.
    """
    if not pairs:
        return Timing(threshold=threshold, obstacle="no_rounds")
    work = work or Repeatability()
    if len(pairs) == 1 and not _is_large(pairs, work):
        return _of_one_round(pairs[0], threshold, work)
    rules = threshold, comparisons, exact, noise, work
    timing = _judged(pairs, Sorted(pairs, []) if exact else sort_out(pairs), *rules)
    if not (exact or timing.changed) and (usual := at_the_usual_speed(pairs)):
        without_slow_processes = _judged(pairs, usual, *rules)
        return without_slow_processes if without_slow_processes.changed else timing
    return timing


def _of_one_round(pair: Pair, threshold: float, work: Repeatability) -> Timing:
    """Returns a ratio without a verdict. A large suite asks for it too often to fit a model."""
    return Timing(
        ratio=pair.env / pair.baseline,
        threshold=threshold,
        rounds=1,
        baseline_seconds=pair.baseline,
        seconds=pair.env,
        baseline_cpu_seconds=pair.baseline_cpu,
        cpu_seconds=pair.env_cpu,
        obstacle="few_rounds",
        may_be_chance=work.is_left_to_chance,
    )


def _judged(
    pairs: Sequence[Pair],
    rounds: Sorted,
    threshold: float,
    comparisons: float,
    exact: bool,
    noise: Noise | None,
    work: Repeatability,
) -> Timing:
    kept, set_aside, two_speeds = rounds
    if any(pair.in_turns for pair in kept) and not _may_trust_turns(kept, threshold, work):
        kept = [replace(pair, in_turns=False) for pair in kept]
    found, weights = replace(estimate(kept, noise), bias=work.bias), weights_of(kept)
    if abs(found.centre) > math.log1p(threshold):
        found = replace(found, noise=UNCOUNTED) if work.is_uncounted else found
        found = found.at_least_as_noisy_as(work.spread)
    timing = Timing(
        ratio=math.exp(found.centre),
        threshold=threshold,
        rounds=len(pairs),
        may_be_chance=work.is_left_to_chance,
        set_aside=set_aside,
        two_speeds=two_speeds,
        baseline_seconds=_mean([pair.baseline for pair in kept], weights),
        seconds=_mean([pair.env for pair in kept], weights),
        baseline_cpu_seconds=_mean([pair.baseline_cpu for pair in kept], weights),
        cpu_seconds=_mean([pair.env_cpu for pair in kept], weights),
    )
    if len(pairs) < MIN_ROUNDS and (
        exact
        or not _is_large(pairs, work)
        or _decide(found, threshold, comparisons) == "inconclusive"
    ):
        timing.obstacle = "few_rounds"
        return timing
    if exact and found.spread.seen < _FLOAT_ROUNDING:
        found = replace(found, noise=Noise(between=_FLOAT_ROUNDING, width=found.noise.width))
    timing.verdict = _decide(found, threshold, comparisons)
    half_width = min(found.half_width(), _WIDEST_LOG_INTERVAL)
    timing.low, timing.high = (math.exp(found.centre + end) for end in (-half_width, half_width))
    if timing.verdict == "inconclusive":
        if abs(found.centre) > math.log1p(threshold):  # the stricter test has not ruled 1 out
            timing.low, timing.high = min(timing.low, 1.0), max(timing.high, 1.0)
        _add_obstacle(timing, found, comparisons)
    return timing


def _may_trust_turns(pairs: Sequence[Pair], threshold: float, work: Repeatability) -> bool:
    """Returns whether the rounds that took turns may be taken to be as precise as they usually are.

    Turns do nothing against work that varies, and are given up if they change a program. A small
    change must be proved without that trust, or a program that is noisy in turns would show one.
    """
    if work.is_left_to_chance or not pairs[-1].in_turns:
        return False
    return _is_large(pairs, work) or abs(estimate(pairs).centre) <= math.log1p(threshold)


def _is_large(pairs: Sequence[Pair], work: Repeatability) -> bool:
    """Returns whether every one of very few rounds shows a large change, in the same direction."""
    ratios = [pair.env / pair.baseline for pair in pairs]
    least = max(min(ratios), 1 / max(ratios))
    return len(pairs) >= work.fewest_rounds and least >= LEAST_RATIO_FOR_TWO_ROUNDS


def _decide(found: LogRatio, threshold: float, comparisons: float) -> Verdict:
    """Returns the verdict on an estimated ratio of times.

    `same` needs a test of equivalence to pass, and `slower` or `faster` a two-sided test. Otherwise
    the verdict is `inconclusive`.
    """
    limit, change = math.log1p(threshold), abs(found.centre)
    if change <= limit:
        return "same" if change + found.half_width() < limit else "inconclusive"
    if change <= found.least_change(comparisons):
        return "inconclusive"
    return "slower" if found.centre > 0 else "faster"


def _add_obstacle(timing: Timing, found: LogRatio, comparisons: float) -> None:
    """Records on `timing` why it is inconclusive, and what would give it a verdict."""
    for rounds in (look for look in LOOKS if look > timing.rounds):
        if _decide(found.after(rounds), timing.threshold, comparisons) != "inconclusive":
            timing.obstacle, timing.rounds_to_settle = "wide", rounds
            return
    if found.after(max(found.rounds, MAX_ROUNDS)).half_width() < math.log1p(timing.threshold):
        reach = min(abs(found.centre) + found.half_width(), _WIDEST_LOG_INTERVAL)
        timing.obstacle, timing.threshold_to_settle = "near_threshold", math.expm1(reach)
    else:
        timing.obstacle, timing.noise = (
            "noisy",
            math.expm1(min(found.likely_spread, _WIDEST_LOG_INTERVAL)),
        )


def _mean(values: Sequence[float | None], weights: Floats) -> float | None:
    known = [each for each in zip(values, weights, strict=True) if each[0] is not None]
    return statistics.fmean(*zip(*known, strict=True)) if known else None


def judge_without_ratio(
    values: Sequence[tuple[float | None, float | None]], threshold: float
) -> Timing:
    """Returns a verdict on a value that a case reports, when no ratio can be computed.

    That happens if the value is not always finite and positive. `values` holds a (baseline, other
    side) pair for each round. The verdict is `inconclusive` unless enough rounds all agree: every
    value is equal, or the same side is always infinite.
    """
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
    """Returns the verdict on one round's two values, without using their ratio.

    Equal values are `same`. If one is infinite, the verdict is `slower` or `faster`, by which is
    larger. Anything else is `inconclusive`.
    """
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
    """Compares the median megabytes of two sides' rounds, and returns the difference and a verdict.

    The verdict is `more` or `less` if the difference exceeds a noise floor. The floor grows with
    the range of the rounds, and is higher when there are few rounds. The verdict is `same` if the
    difference is too small to matter, compared with `scale` and `heap`. `scale` is the megabytes
    that the work takes, and `heap` is the megabytes in use before the work began. The interval is
    Student's t on the paired differences, and does not affect the verdict.
    """
    rounds = min(len(baseline), len(env))
    matters = max(_SMALLEST_CHANGE_MB, _SHARE_OF_HEAP * heap, _SMALLEST_MEMORY_SHARE * scale)
    floor = max(
        matters,
        _MB_WITH_FEW_ROUNDS.get(rounds, 0.0),
        _SHARE_WITH_FEW_ROUNDS.get(rounds, 0.0) * scale,
        # The ranges of two or three rounds understate the noise.
        _noise(baseline, env, strays=rounds // 5) * (2.0 if rounds < 4 else 1.0),
        # A stray round shows how far the allocator can move a process, and so a median.
        _noise(baseline, env, strays=0) * _SHARE_OF_FULL_RANGE,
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
        student = -float(stdtrit(rounds - 1, ERROR_RATE / len(LOOKS) / 2))
        half_width = max(_LEAST_HALF_WIDTH_MB, student * error)
        found.low, found.high = delta - half_width, delta + half_width
    return found


def _noise(baseline: Sequence[float], env: Sequence[float], strays: int) -> float:
    """Returns by how many megabytes memory varies from round to round.

    The result is the sum of the two sides' ranges, or the scaled range of their differences if that
    is less. So whatever moves both sides of a round equally, as a cold first round does, does not
    count as noise. Each range ignores its `strays` lowest and `strays` highest values.
    """
    apart = _range(baseline, strays) + _range(env, strays)
    if len(baseline) != len(env):
        return apart
    differences = [after - before for before, after in zip(baseline, env, strict=True)]
    # The factor makes the two about equal when the sides' noise is independent.
    return min(apart, 1.5 * _range(differences, strays))


def _range(values: Sequence[float], strays: int) -> float:
    """Returns the range of the values, without the `strays` lowest and the `strays` highest."""
    ordered = sorted(values)
    return ordered[-1 - strays] - ordered[strays]
