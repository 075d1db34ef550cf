"""A ratio's interval, valid at each of the planned points at which a comparison may stop."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from orchestrator.analysis.noise import IN_BATCHES, IN_ONE_PIECE, IN_PARTS, Noise, OnePiece, Spread
from orchestrator.analysis.pairs import Floats, Pair

# The numbers of rounds at which a verdict ends a comparison. One that the clock ends in between
# has that look in place of its next.
LOOKS = (3, 4, 6, 9, 14, 24, 40)
MIN_ROUNDS, MAX_ROUNDS = LOOKS[0], LOOKS[-1]

ERROR_RATE = 0.05  # of an interval over all looks, and of a run's claims of change together
FALSE_ALARM_RATE = 0.003  # of one claim of change, however few there are
# Looks share most of their data, so each may spend more than a seventh (Pocock, 1977).
_LOOK_SHARE = 0.2


@dataclass(frozen=True)
class LogRatio:
    """In logarithms, where a ratio's error is symmetric."""

    centre: float
    spread: Spread
    noise: Noise

    @property
    def rounds(self) -> int:
        return self.spread.rounds

    @property
    def likely_spread(self) -> float:
        return self.noise.likely(self.spread)

    def half_width(self) -> float:
        return self._reach(ERROR_RATE * _LOOK_SHARE)

    def least_change(self, comparisons: int) -> float:
        """That chance does not explain, in one of so many comparisons (Bonferroni).

        The look at N rounds spends an Nth of the error rate, and those shares add up to one. The
        early looks need most, since their spread is least known.
        """
        look = next((each for each in LOOKS if each >= self.rounds), MAX_ROUNDS)
        return self._reach(min(FALSE_ALARM_RATE, ERROR_RATE / comparisons) / look)

    def after(self, rounds: int) -> Self:
        """What is expected once it has had so many."""
        had, more = self.rounds - 1, rounds - self.rounds
        squares = had * self.spread.seen**2 + more * self.likely_spread**2
        spread = self.spread._replace(seen=math.sqrt(squares / (had + more)), rounds=rounds)
        return replace(self, spread=spread)

    def _reach(self, error_rate: float) -> float:
        return self.noise.reach(self.spread, error_rate) / math.sqrt(self.rounds)


def weights_of(pairs: Sequence[Pair]) -> Floats:
    """They add up to one. A round does not count for more because the machine was slow in it.

    What slows only one side may be the case's own cost, and keeps its full weight.
    """
    times = np.array([(pair.baseline, pair.env) for pair in pairs])
    slowness = (times / times.min(axis=0)).min(axis=1)
    weights: Floats = _precisions(pairs) / slowness
    return weights / float(weights.sum())


def variance_of_a_batch(pairs: Sequence[Pair]) -> float:
    return float(np.mean([pair.variance * pair.batches for pair in pairs]))


def _precisions(pairs: Sequence[Pair]) -> Floats:
    """A long round counts for more, as far as batches rather than processes make the error.

    All rounds share one scatter, or one that met a rare cost would count for less.
    """
    batches = np.array([pair.batches for pair in pairs], dtype=float)
    variances: Floats = IN_BATCHES.between**2 + variance_of_a_batch(pairs) / batches
    return 1 / variances


def estimate(pairs: Sequence[Pair], noise: Noise | None = None) -> LogRatio:
    """The ratio of mean times, with the jackknife's spread over rounds.

    `noise` is what the run's cases that are timed alike have in common.
    """
    count, weights = len(pairs), weights_of(pairs)
    baseline = weights * [pair.baseline for pair in pairs]
    env = weights * [pair.env for pair in pairs]
    precisions = _precisions(pairs)
    shares = precisions / precisions.mean()
    scatter = math.sqrt(np.mean(shares**2 * [pair.variance for pair in pairs]))
    seen = 0.0
    if count > 1:
        others = 1 - np.eye(count)
        seen = (count - 1) * float(np.log((others @ env) / (others @ baseline)).std(ddof=1))
    in_one_piece = noise if isinstance(noise, OnePiece) else IN_ONE_PIECE
    usual = (noise or IN_PARTS) if scatter else in_one_piece
    return LogRatio(math.log(env.sum() / baseline.sum()), Spread(seen, scatter, count), usual)
