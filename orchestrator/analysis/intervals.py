"""A ratio's interval that stays valid although it is looked at after every round."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from orchestrator.analysis.pairs import Pair

ERROR_RATE = 0.05
MIN_ROUNDS = 3  # only rounds are independent, and two say next to nothing of their spread
MAX_ROUNDS = 40

# The part of the error rate that each look may spend, in the manner of Pocock (1977). Successive
# looks share most of their data, so the parts add up to more than one. The values are set by
# simulation (tests/analysis/timing) so that all looks together stay within the rate.
_LOOK_SHARE = 0.11
_FULL_SHARE_UNTIL = 8


# Far in its tails, Student's t for a few rounds guards against a true spread hundreds of times the
# one seen: among 100 cases, three rounds could not confirm a thirtyfold slowdown. So the correction
# for the number of cases may instead assume a generous spread, and count it as a few more rounds.
# That holds the run's error rate while the true spread is up to twice the generous one; past it,
# each case still keeps its own.
_GENEROUS_SPREAD = 0.05
_GENEROUS_BETWEEN_PROCESSES = 0.03  # where batches show the rest of the noise
_ROUNDS_OF_TRUST = 4
_SCATTER_FREEDOM = 4  # degrees of freedom for each round


@dataclass(frozen=True)
class LogRatio:
    """In logarithms, where a ratio's error is symmetric."""

    centre: float
    spread: float  # of one round
    scatter: float  # what a round's own batches imply of it
    rounds: int

    def half_width(self, comparisons: int = 1, rounds: int | None = None) -> float:
        """For one of so many comparisons (Bonferroni), now or after so many rounds.

        Holm's step-down would settle a few more, but a verdict would depend on how a run is split.
        """
        rounds = rounds or self.rounds
        expected = math.hypot(self.scatter, _GENEROUS_BETWEEN_PROCESSES)
        generous = max(self.spread, expected if self.scatter else _GENEROUS_SPREAD)
        among_all = min(
            critical_value(rounds, comparisons) * self.spread,
            critical_value(rounds, comparisons, _ROUNDS_OF_TRUST) * generous,
        )
        # A few rounds can agree by luck, or because a rare cost falls on the same call in each.
        # Their batches, which are many, say how well they can really be expected to agree.
        at_least = critical_value(rounds, comparisons, _SCATTER_FREEDOM * rounds) * self.scatter
        return max(critical_value(rounds, 1) * self.spread, among_all, at_least) / math.sqrt(rounds)


@functools.cache
def critical_value(rounds: int, comparisons: int, extra_freedom: int = 0) -> float:
    share = _LOOK_SHARE * min(1.0, _FULL_SHARE_UNTIL / rounds) / (2 if rounds <= MIN_ROUNDS else 1)
    return -float(stdtrit(rounds - 1 + extra_freedom, ERROR_RATE * share / comparisons / 2))


def estimate(pairs: Sequence[Pair], least_spread: float = 0.0) -> LogRatio:
    """The ratio of mean times, with the jackknife's error over rounds."""
    weights = np.array([pair.weight for pair in pairs])
    baseline = weights * [pair.baseline for pair in pairs]
    env = weights * [pair.env for pair in pairs]
    centre = math.log(env.sum() / baseline.sum())
    if len(pairs) < 2:
        return LogRatio(centre, math.inf, 0.0, len(pairs))
    others = 1 - np.eye(len(pairs))
    between = (len(pairs) - 1) * float(np.log((others @ env) / (others @ baseline)).std(ddof=1))
    within = math.sqrt(np.mean((weights / weights.mean()) ** 2 * [p.variance for p in pairs]))
    return LogRatio(centre, max(between, least_spread), within, len(pairs))
