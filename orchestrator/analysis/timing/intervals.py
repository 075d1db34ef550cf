"""A ratio's interval that stays valid although it is looked at after every round."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from orchestrator.analysis.timing.pairs import Pair

ERROR_RATE = 0.05
MIN_ROUNDS = 3
MAX_ROUNDS = 40

# The part of the error rate that each look may spend, in the manner of Pocock (1977). Successive
# looks share most of their data, so the parts add up to more than one. The values are set by
# simulation (tests/analysis/timing) so that all looks together stay within the rate.
_LOOK_SHARE = 0.11
_FULL_SHARE_UNTIL = 8


@dataclass(frozen=True)
class Estimate:
    """In logarithms, where a ratio's error is symmetric."""

    centre: float
    spread: float  # of one round
    rounds: int

    def half_width(self, comparisons: int = 1, rounds: int | None = None) -> float:
        """For one of so many comparisons (Bonferroni), now or after so many rounds."""
        rounds = rounds or self.rounds
        return critical_value(rounds, comparisons) * self.spread / math.sqrt(rounds)


@functools.cache
def critical_value(rounds: int, comparisons: int) -> float:
    share = _LOOK_SHARE * min(1.0, _FULL_SHARE_UNTIL / rounds) / (2 if rounds <= MIN_ROUNDS else 1)
    return -float(stdtrit(rounds - 1, ERROR_RATE * share / comparisons / 2))


def estimate(pairs: Sequence[Pair], least_spread: float = 0.0) -> Estimate:
    """The ratio of mean times, with the jackknife's error over rounds."""
    baseline = np.array([pair.baseline for pair in pairs])
    env = np.array([pair.env for pair in pairs])
    centre = math.log(env.sum() / baseline.sum())
    if len(pairs) < 2:
        return Estimate(centre, math.inf, len(pairs))
    others = 1 - np.eye(len(pairs))
    between = (len(pairs) - 1) * float(np.log((others @ env) / (others @ baseline)).std(ddof=1))
    # A few rounds can agree by luck, or because a rare cost falls on the same call in each. Their
    # batches say how well they can really be expected to agree.
    within = math.sqrt(sum(pair.variance for pair in pairs) / len(pairs))
    return Estimate(centre, max(between, within, least_spread), len(pairs))
