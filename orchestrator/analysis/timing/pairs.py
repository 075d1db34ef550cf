"""From the samples of two sides to one pair of numbers per round."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.timing.steady import (
    Floats,
    batch_seconds,
    first_steady_batch,
    own_time,
    warm_up_calls,
)
from orchestrator.results.samples import Sample

SamplePairs = Sequence[tuple[Sample, Sample]]

_ENOUGH_SLICED_ROUNDS = 3


@dataclass(frozen=True)
class Pair:
    """One round: mean seconds per call on each side."""

    baseline: float
    env: float
    baseline_cpu: float | None = None
    env_cpu: float | None = None
    variance: float = 0.0  # of the log ratio, judging by this round's batches alone
    baseline_batches: Floats | None = None  # seconds per call
    env_batches: Floats | None = None

    @property
    def weight(self) -> float:
        """A round with four times the batches has half the error, and so counts twice.

        Counting it four times would trust that processes do not differ among themselves.
        """
        if self.baseline_batches is None or self.env_batches is None:
            return 1.0
        return math.sqrt(min(len(self.baseline_batches), len(self.env_batches)))


def by_round(baseline: Sequence[Sample], env: Sequence[Sample]) -> SamplePairs:
    """The rounds in which both sides were measured, on one machine."""
    others = {(s.machine, s.round): s for s in env if s.status == "ok"}
    return [
        (sample, others[sample.machine, sample.round])
        for sample in baseline
        if sample.status == "ok" and (sample.machine, sample.round) in others
    ]


def of_batches(rounds: SamplePairs, same_case: bool = True) -> list[Pair]:
    """Both sides of one case lose the same calls to warm-up, so they are compared at equal age."""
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
    start = first_steady_batch(sample, warm_up)
    calls = np.array(sample.batches.calls[start:])
    cpu = sum(sample.batches.cpu[start:]) / max(1, int(calls.sum()))
    return batch_seconds(sample)[start:] / calls, cpu


def _variance_of_mean(values: Floats) -> float:
    return float(values.var(ddof=1)) / len(values) if len(values) > 1 else 0.0


def of_statements(rounds: SamplePairs, indexes: frozenset[int]) -> list[Pair]:
    """The summed time of some statements of a script."""
    sliced = [pair for pair in rounds if pair[0].sliced]
    pairs = []
    # Whole runs are far noisier, so they count only until there are enough sliced ones.
    for samples in sliced if len(sliced) >= _ENOUGH_SLICED_ROUNDS else rounds:
        (baseline, baseline_cpu), (env, env_cpu) = (_summed(s, indexes) for s in samples)
        if baseline > 0 and env > 0:
            pairs.append(Pair(baseline, env, baseline_cpu, env_cpu))
    return pairs


def _summed(sample: Sample, indexes: frozenset[int]) -> tuple[float, float]:
    chosen = [s for s in sample.statements if s.index in indexes]
    wall = sum(own_time(s.wall, s.cpu, s.queued, s.slept, sample.contended) for s in chosen)
    return wall, sum(s.cpu for s in chosen)


def of_values(rounds: SamplePairs, value: Callable[[Sample], float | None]) -> list[Pair]:
    """Only positive values have a ratio."""
    values = ((value(baseline) or 0.0, value(env) or 0.0) for baseline, env in rounds)
    return [Pair(baseline, env) for baseline, env in values if baseline > 0 and env > 0]
