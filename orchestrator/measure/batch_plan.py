"""How many calls make a batch, and how many batches a round. A pure function of earlier rounds.

A round's length is fixed before it starts. Stopping when its batches look calm would favour the
stretches in which a rare cost happened not to come.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.timing import pairs
from orchestrator.analysis.timing.intervals import estimate
from orchestrator.analysis.timing.steady import batch_seconds, warm_up_calls
from orchestrator.results.samples import Sample

BATCH_SECONDS = 0.01

_LONGEST_BATCH = 0.08  # for the slowest side, when the sides are far apart
_LEAST_ERROR = 0.01  # of one round's ratio; below it, processes differ more than batches do
_ERROR_PER_MARGIN = 0.45  # lets about six rounds put the interval inside the threshold
_ERROR_PER_CHANGE = 0.12  # and about five confirm a change among many cases
_EARLY_ROUNDS = 5
_EARLY_ERROR = 0.05
_MOST_LENGTHENING = 4
_LONGEST_WARM_UP = 2.0


@dataclass(frozen=True)
class BatchPlan:
    calls: int  # the same on every side, so that all are equally far along
    batches: int
    seconds_per_call: float  # on a typical side

    def sizes(self, stretch: float = 1.0) -> list[int]:
        """A short batch leads in: a fresh fork first has to fault its pages in."""
        lead = [math.ceil(self.calls / 3)] if self.calls > 1 else []
        return lead + [self.calls] * max(1, round(self.batches * stretch))


def calls_per_batch(seconds_per_call: Sequence[float]) -> int:
    known = [max(seconds, 1e-9) for seconds in seconds_per_call]
    by_typical = BATCH_SECONDS / statistics.geometric_mean(known)
    return max(1, round(min(by_typical, _LONGEST_BATCH / max(known))))


def plan_from_speed(seconds_per_call: Sequence[float], seconds: float) -> BatchPlan:
    calls = calls_per_batch(seconds_per_call)
    typical = max(statistics.fmean(seconds_per_call), 1e-9)
    # Slow calls get up to three batches as long as those stay cheap beside the imports.
    least = min(3, max(1, int(4 * seconds / typical)))
    return BatchPlan(calls, max(least, round(seconds / (calls * typical))), typical)


def plan_from_rounds(
    sides: Sequence[Sequence[Sample]], seconds: float, threshold: float
) -> BatchPlan | None:
    """None until every side has been measured."""
    if not all(sides):
        return None
    speeds = [statistics.median(map(_late_seconds_per_call, samples)) for samples in sides]
    plan = plan_from_speed(speeds, seconds)
    warm_up = min(max(map(warm_up_calls, sides)), _LONGEST_WARM_UP / plan.seconds_per_call)
    warm_batches = math.ceil(warm_up / plan.calls - 1 / 3)
    wanted = max(
        (_batches_for_scatter(sides[0], other, threshold) for other in sides[1:]), default=0
    )
    most = max(
        plan.batches, round(_MOST_LENGTHENING * seconds / plan.calls / plan.seconds_per_call)
    )
    # The steady part must outlast the warm-up, or the next look could not tell them apart.
    steady = max(plan.batches, min(wanted, most), warm_batches)
    return BatchPlan(plan.calls, warm_batches + steady, plan.seconds_per_call)


def _late_seconds_per_call(sample: Sample) -> float:
    middle = len(sample.batches.calls) // 2
    timed = float(batch_seconds(sample)[middle:].sum()) / sum(sample.batches.calls[middle:])
    return timed + sample.setup_per_call


def _batches_for_scatter(
    baseline: Sequence[Sample], env: Sequence[Sample], threshold: float
) -> int:
    """The nearer the ratio lies to the threshold, the more precise a round has to be."""
    paired = pairs.of_batches(pairs.by_round(baseline, env))
    if not paired:
        return 0
    per_batch = [p.variance * len(p.env_batches) for p in paired if p.env_batches is not None]
    change = abs(estimate(paired).centre)
    margin = math.log1p(threshold) - change
    error = max(_LEAST_ERROR, _ERROR_PER_MARGIN * margin, _ERROR_PER_CHANGE * change)
    # The first rounds buy degrees of freedom, which short ones do as well, unless they are lumpy.
    error = max(error, _EARLY_ERROR) if len(paired) < _EARLY_ROUNDS else error
    return math.ceil(statistics.fmean(per_batch) / error**2)
