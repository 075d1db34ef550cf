"""Which part of a process's time is the case's own steady cost."""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from orchestrator.results.samples import Sample

Floats = NDArray[np.float64]

_COLD_MARGIN = 1.1  # over the slower of the late batches
_MIN_BATCHES = 6  # fewer show no trend
_DRIFT = 1.1


def own_time(wall: float, cpu: float, queued: float, slept: bool, contended: bool) -> float:
    """Wall time less what other programs took.

    Slow batches are never dropped for being slow: a garbage collection or a flush is the user's
    cost too. Only time that the scheduler shows to have gone elsewhere is taken off.
    """
    off_cpu = max(0.0, wall - cpu)
    if not slept:
        return wall - off_cpu if cpu > 0 else wall
    return wall - min(queued, off_cpu) if contended else wall


def batch_seconds(sample: Sample) -> Floats:
    batches = sample.batches
    columns = zip(batches.wall, batches.cpu, batches.queued, batches.slept, strict=True)
    return np.array([own_time(*batch, sample.contended) for batch in columns])


def warm_up_calls(samples: Sequence[Sample]) -> int:
    """How many calls one side needs before it is steady.

    The longest rounds know best, and two of three must agree: one slow start may be the machine's.
    """
    longest = sorted(samples, key=lambda sample: -sum(sample.batches.calls))[:3]
    return statistics.median_low(map(_cold_calls, longest)) if longest else 0


def _cold_calls(sample: Sample) -> int:
    calls = np.array(sample.batches.calls)
    if len(calls) < _MIN_BATCHES:
        return 0
    per_call = batch_seconds(sample) / calls
    early = 2 * len(calls) // 3
    late = np.sort(per_call[early:])
    cold = per_call[:early] > _COLD_MARGIN * late[9 * (len(late) - 1) // 10]
    mostly_cold_so_far = np.cumsum(cold) >= 0.8 * np.arange(1, early + 1)
    ends = np.flatnonzero(cold & mostly_cold_so_far)
    return sum(sample.batches.calls_made()[: ends[-1] + 1]) if len(ends) else 0


def first_steady_batch(sample: Sample, warm_up: int) -> int:
    """The batches before it are warm-up, or the short ones that lead up to the full size."""
    batches, done = sample.batches, 0
    for position, made in enumerate(batches.calls_made()):
        if done >= warm_up and batches.calls[position] == batches.calls[-1]:
            return position
        done += made
    return len(batches.calls)


def drift(rounds: Sequence[Floats]) -> float | None:
    """Late over early time per call, if every round moves the same way and most move far."""
    trends = [
        float(np.median(times[-(len(times) // 3) :]) / np.median(times[: len(times) // 3]))
        for times in rounds
        if len(times) >= _MIN_BATCHES and times.min() > 0
    ]
    if len(trends) < 3 or min(trends) < 1 < max(trends):
        return None
    typical = statistics.median(trends)
    return typical if max(typical, 1 / typical) > _DRIFT else None
