"""Decides how many calls make a batch, and how many batches make a round.

These are pure functions of the earlier rounds. A round's length is fixed before it starts. Stopping
as soon as the batches look steady would favour the periods in which a rare cost happened not to
occur.
"""

import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from orchestrator.analysis import pairs
from orchestrator.analysis.intervals import estimate, variance_of_a_batch
from orchestrator.analysis.pairs import Pair, batch_seconds, warm_up_calls
from orchestrator.model.sample import Sample

# The machine's speed differs as much between neighbouring 3 ms as between neighbouring 30 ms, so
# short batches tell more. But a turn starts on cold caches, which costs TensorFlow about a
# millisecond, most of it in the first calls. Timed, those would pull every ratio towards 1.
_LEAD_IN_SECONDS = 0.0008
_LEAST_LEAD_IN_CALLS = 1.25
_BATCH_PER_LEAD_IN = 3.5
_COLD_BATCH_SECONDS = 0.01  # for calls too slow to spare one

_MOST_BATCH_SECONDS = 0.08  # for the slowest side, when the sides are far apart
_LEAST_ERROR = 0.01  # of one round's ratio; below it, processes differ more than batches do
_IDLE_ERROR = _LEAST_ERROR / 2  # further batches would change nothing
_LEAST_ROUND_SECONDS = 0.12  # to which a round of steady batches is cut
_ERROR_PER_MARGIN = 0.4  # lets about six rounds put the interval inside the threshold
_ERROR_PER_CHANGE = 0.3  # and about seven confirm a change among many cases
_LUMPY_ERROR = 0.05  # of one round's ratio; even early rounds are made longer to get below it
_MOST_LENGTHENING = 4  # times the usual number of batches
# Until there are so many rounds, another one tells more than a longer one, unless they are lumpy.
_EARLY_ROUNDS = 8
_EARLY_LENGTHENING = 2
_MOST_WARM_UP_SECONDS = 2.0
_LEAST_BATCHES = 10  # fewer do not show how they scatter


class Turn(NamedTuple):
    """One batch of calls. Every side gets the same turns, so that all are equally far along."""

    calls: int
    lead_in: int = 0


@dataclass(frozen=True)
class BatchPlan:
    calls: int
    lead_in: float  # untimed calls before a batch, on average
    batches: int
    seconds_per_call: float  # on a typical side

    @property
    def turn_seconds(self) -> float:
        return (self.calls + self.lead_in) * self.seconds_per_call

    def turn(self) -> Turn:
        """Returns one batch, with a slightly random number of untimed calls before it.

        With a fixed number, a periodic cost could fall into the untimed calls every time, or never.
        """
        reach = max(0.75, self.lead_in / 4) if self.lead_in else 0.0
        return Turn(self.calls, round(self.lead_in + random.uniform(-reach, reach)))

    def turns(self, stretch: float = 1.0) -> list[Turn]:
        """Returns the batches of one round.

        A short batch comes first, since a newly forked process has to fault its pages in.
        """
        first = self.calls - 1 if self.lead_in else math.ceil(self.calls / 3)
        short = [Turn(first, round(self.lead_in))] if self.calls > 1 else []
        return short + [self.turn() for _ in range(max(1, round(self.batches * stretch)))]


def _turn_size(seconds_per_call: Sequence[float], can_lead_in: bool) -> tuple[int, float]:
    known = [max(seconds, 1e-9) for seconds in seconds_per_call]
    typical, most = statistics.geometric_mean(known), _MOST_BATCH_SECONDS / max(known)
    lead_in = max(_LEAST_LEAD_IN_CALLS, _LEAD_IN_SECONDS / typical)
    calls = round(_BATCH_PER_LEAD_IN * lead_in)
    if can_lead_in and calls <= min(most, _COLD_BATCH_SECONDS / typical):
        return calls, lead_in
    return max(1, round(min(_COLD_BATCH_SECONDS / typical, most))), 0.0


def plan_from_speed(
    seconds_per_call: Sequence[float], seconds: float, can_lead_in: bool
) -> BatchPlan:
    typical = max(statistics.fmean(seconds_per_call), 1e-9)
    calls, lead_in = _turn_size(seconds_per_call, can_lead_in)
    # Slow calls get up to three batches as long as those stay cheap beside the imports.
    least = min(3, max(1, int(4 * seconds / typical)))
    batches = max(least, round(seconds / ((calls + lead_in) * typical)))
    return BatchPlan(calls, lead_in, batches, typical)


def plan_from_rounds(
    sides: Sequence[Sequence[Sample]], seconds: float, threshold: float, can_lead_in: bool
) -> BatchPlan | None:
    """Plans a round's batches from the earlier rounds.

    Returns None until every side has had a round.
    """
    if not all(sides):
        return None
    speeds = [statistics.median(map(_late_seconds_per_call, samples)) for samples in sides]
    plan = plan_from_speed(speeds, seconds, can_lead_in)
    warm_up = min(max(map(warm_up_calls, sides)) * plan.seconds_per_call, _MOST_WARM_UP_SECONDS)
    warm_batches = max(0, math.ceil(warm_up / plan.turn_seconds - (plan.calls > 1)))
    usual = seconds / plan.turn_seconds
    found = (pairs.of_batches(pairs.by_round(sides[0], other)) for other in sides[1:])
    paired = list(filter(None, found))
    wanted = [_batches_for_scatter(each, threshold, usual) for each in paired]
    useful = max((variance_of_a_batch(each) / _IDLE_ERROR**2 for each in paired), default=math.inf)
    least = min(plan.batches, max(useful, _LEAST_ROUND_SECONDS / plan.turn_seconds, _LEAST_BATCHES))
    # The steady part must outlast the warm-up, or the next look could not tell them apart.
    return replace(plan, batches=warm_batches + max(round(least), warm_batches, *wanted))


def _late_seconds_per_call(sample: Sample) -> float:
    middle = len(sample.batches.calls) // 2
    timed = float(batch_seconds(sample)[middle:].sum()) / sum(sample.batches.calls[middle:])
    return timed + sample.setup_per_call


def _batches_for_scatter(paired: Sequence[Pair], threshold: float, usual: float) -> int:
    """Returns how many batches a round needs, given how much the earlier ones scattered.

    The nearer the ratio lies to the threshold, the more precise a round has to be.
    """
    change = abs(estimate(paired).centre)
    margin = math.log1p(threshold) - change
    error = max(_LEAST_ERROR, _ERROR_PER_MARGIN * margin, _ERROR_PER_CHANGE * change)
    variance = variance_of_a_batch(paired)
    wanted = variance / error**2
    if len(paired) < _EARLY_ROUNDS:
        wanted = min(wanted, max(_EARLY_LENGTHENING * usual, variance / _LUMPY_ERROR**2))
    return round(min(wanted, _MOST_LENGTHENING * usual))
