"""Reduces the samples of two sides to one pair of times for each round."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.sample import RegionSample, Sample

Floats = NDArray[np.float64]
SamplePairs = Sequence[tuple[Sample, Sample]]

# An early batch is warm-up if it is this many times the 90th percentile of the late ones. The
# margin keeps ordinary scatter from passing for warm-up.
_LEAST_COLD_RATIO = 1.1
_FEWEST_FOR_A_TREND = 6  # batches or blocks, so that each third has at least two
ENOUGH_SLICED_ROUNDS = 3  # as many as a verdict needs


@dataclass(frozen=True)
class Pair:
    """The mean seconds per call of the baseline and of the other side, in one round."""

    baseline: float
    env: float
    baseline_cpu: float | None = None
    env_cpu: float | None = None
    variance: float = 0.0  # of the log ratio, judging by this round's batches alone
    baseline_batches: Floats | None = None  # seconds per call
    env_batches: Floats | None = None
    in_turns: bool = False  # its sides were stopped and continued, and so met the same machine

    @property
    def batches(self) -> int:
        """Returns the smaller of the two sides' numbers of batches, or 1 if there are none."""
        if self.baseline_batches is None or self.env_batches is None:
            return 1
        return min(len(self.baseline_batches), len(self.env_batches))


def by_round(baseline: Sequence[Sample], env: Sequence[Sample]) -> SamplePairs:
    """Pairs the samples of two sides that succeeded in the same round on the same machine."""
    others = {(s.machine, s.round): s for s in env if s.status == "ok"}
    return [
        (sample, others[sample.machine, sample.round])
        for sample in baseline
        if sample.status == "ok" and (sample.machine, sample.round) in others
    ]


def of_batches(rounds: SamplePairs, same_case: bool = True) -> list[Pair]:
    """Returns each round's mean seconds per call on both sides, without the warm-up batches.

    If `same_case` is true, the same number of warm-up calls is dropped on both sides, so that the
    sides are compared after equally many calls.
    """
    # Once a case has proved to need a setup before each call, only such rounds count.
    rounds = [pair for pair in rounds if pair[0].setup_each_call] or rounds
    warm_ups = [warm_up_calls([pair[side] for pair in rounds]) for side in (0, 1)]
    if same_case:
        warm_ups = [max(warm_ups)] * 2
    pairs = []
    for samples in rounds:
        (baseline, baseline_cpu), (env, env_cpu) = map(_steady, samples, warm_ups)
        if not (len(baseline) and len(env) and baseline.mean() > 0 and env.mean() > 0):
            continue
        baseline_shape, env_shape = baseline / baseline.mean(), env / env.mean()
        if len(baseline) == len(env):
            variance = _variance_of_mean(env_shape - baseline_shape)
        else:
            variance = _variance_of_mean(env_shape) + _variance_of_mean(baseline_shape)
        means = float(baseline.mean()), float(env.mean())
        pairs.append(Pair(*means, baseline_cpu, env_cpu, variance, baseline, env))
    return pairs


def _steady(sample: Sample, warm_up: int) -> tuple[Floats, float]:
    """Returns the seconds per call of each batch after warm-up, and the CPU time per call."""
    start = _first_steady_batch(sample, warm_up)
    calls = np.array(sample.batches.calls[start:])
    cpu = sum(sample.batches.cpu[start:]) / max(1, int(calls.sum()))
    return batch_seconds(sample)[start:] / calls, cpu


def _variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0


def counted_rounds(rounds: SamplePairs) -> SamplePairs:
    """Returns the sliced rounds if there are enough of them, and otherwise all rounds.

    In a sliced round the sides take short turns, which is far less noisy than running each whole.
    """
    sliced = [pair for pair in rounds if pair[0].sliced]
    return sliced if len(sliced) >= ENOUGH_SLICED_ROUNDS else rounds


def of_regions(rounds: SamplePairs, indexes: frozenset[int]) -> list[Pair]:
    """Returns, for each round, the summed time of the regions at `indexes` on both sides."""
    pairs = []
    for samples in counted_rounds(rounds):
        ours, theirs = (_executions(sample, indexes) for sample in samples)
        baseline, baseline_cpu = (sum(column) / len(ours) for column in zip(*ours, strict=True))
        env, env_cpu = (sum(column) / len(theirs) for column in zip(*theirs, strict=True))
        if baseline > 0 and env > 0:
            variance = 0.0
            if len(ours) == len(theirs) > 1:
                shapes = np.array(theirs)[:, 0] / env - np.array(ours)[:, 0] / baseline
                variance = _variance_of_mean(shapes)
            in_turns = samples[0].sliced and not samples[0].started_processes
            pairs.append(Pair(baseline, env, baseline_cpu, env_cpu, variance, in_turns=in_turns))
    return pairs


def _executions(sample: Sample, indexes: frozenset[int]) -> list[tuple[float, float]]:
    """Returns a row of summed wall and CPU seconds for each execution of these regions in a sample.

    A sample can hold further executions that were forked after the imports. For the regions that
    ran before the fork, such an execution is given the first execution's times.
    """
    first = {part.index: part for part in sample.regions if part.index in indexes}
    rows: list[tuple[float, float]] = []
    for repeat in ([], *sample.repeats):
        parts = (first | {part.index: part for part in repeat if part.index in first}).values()
        wall = sum(region_seconds(part, sample.contended) for part in parts)
        rows.append((wall, sum(part.cpu for part in parts)))
    return rows


def of_values(rounds: SamplePairs, value: Callable[[Sample], float | None]) -> list[Pair]:
    """Returns a `Pair` for each round, with the number that `value` reads from each side's sample.

    A round is left out if either number is missing or not positive.
    """
    values = ((value(baseline) or 0.0, value(env) or 0.0) for baseline, env in rounds)
    return [Pair(baseline, env) for baseline, env in values if baseline > 0 and env > 0]


def own_time(wall: float, cpu: float, queued: float, slept: bool, contended: bool) -> float:
    """Returns wall time minus the time that other programs took from the process.

    A batch is never dropped for being slow, since a garbage collection or a flush is the user's
    cost too. Time is subtracted only if the operating system's scheduler shows that it went
    elsewhere.
    """
    off_cpu = max(0.0, wall - cpu)
    if not slept:
        return wall - off_cpu if cpu > 0 else wall
    return wall - min(queued, off_cpu) if contended else wall


def region_seconds(part: RegionSample, contended: bool) -> float:
    """Returns a region's `own_time`, which includes all the time that it was seen to be asleep."""
    queued = min(part.queued, max(0.0, part.wall - part.cpu - part.idle))
    return own_time(part.wall, part.cpu, queued, part.slept, contended)


def batch_seconds(sample: Sample) -> Floats:
    """Returns the wall time of each of a sample's batches, less what other programs took."""
    batches = sample.batches
    columns = zip(batches.wall, batches.cpu, batches.queued, batches.slept, strict=True)
    return np.array([own_time(*batch, sample.contended) for batch in columns])


def warm_up_calls(samples: Sequence[Sample]) -> int:
    """Returns how many calls one side needs before its time per call is steady.

    The result is the low median over the three longest rounds, since a single slow start may be
    caused by the machine.
    """
    longest = sorted(samples, key=lambda sample: -sum(sample.batches.calls))[:3]
    return statistics.median_low(map(_cold_calls, longest)) if longest else 0


def _cold_calls(sample: Sample) -> int:
    """Returns how many calls one sample made during its warm-up.

    A batch is slow if its calls took clearly longer than those in the last third of the batches.
    Warm-up ends with the last slow batch in the first two thirds, such that at least 80% of the
    batches up to it were slow.
    """
    calls = np.array(sample.batches.calls)
    if len(calls) < _FEWEST_FOR_A_TREND:
        return 0
    per_call = batch_seconds(sample) / calls
    early = 2 * len(calls) // 3
    late = np.sort(per_call[early:])
    cold = per_call[:early] > _LEAST_COLD_RATIO * late[9 * (len(late) - 1) // 10]
    mostly_cold_so_far = np.cumsum(cold) >= 0.8 * np.arange(1, early + 1)
    ends = np.flatnonzero(cold & mostly_cold_so_far)
    return sum(sample.batches.calls_made()[: ends[-1] + 1]) if len(ends) else 0


def _first_steady_batch(sample: Sample, warm_up: int) -> int:
    """Returns the index of the first batch that has the full size and follows `warm_up` calls."""
    batches, done = sample.batches, 0
    for position, made in enumerate(batches.calls_made()):
        if done >= warm_up and batches.calls[position] == batches.calls[-1]:
            return position
        done += made
    return len(batches.calls)


def drift(rounds: Sequence[Floats], threshold: float) -> float | None:
    """Returns the median ratio of late to early time per call if a case drifts, and else None.

    A case drifts if there are at least three rounds, and its calls get slower in all of them or
    faster in all of them. The median change must also exceed twice `threshold`. An even drift of
    that size moves the mean by about the threshold.
    """
    trends = trends_of(rounds)
    if len(trends) < 3 or min(trends) < 1 < max(trends):
        return None
    typical = statistics.median(trends)
    return typical if max(typical, 1 / typical) > 1 + 2 * threshold else None


def trends_of(
    rounds: Iterable[Floats], typical: Callable[[Floats], np.floating] = np.median
) -> list[float]:
    """Returns, for each round's series of times, the ratio of its late times to its early ones.

    The ratio is the typical time of the last third divided by that of the first third. A round is
    left out if it has too few times, or a time that is not positive.
    """
    return [
        float(typical(times[-(len(times) // 3) :]) / typical(times[: len(times) // 3]))
        for times in rounds
        if len(times) >= _FEWEST_FOR_A_TREND and times.min() > 0
    ]
