"""Estimates a ratio of times, with a confidence interval that allows for early stopping."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import NormalDist, fmean
from typing import Self

import numpy as np

from orchestrator.analysis.noise import (
    IN_BATCHES,
    IN_ONE_PIECE,
    IN_PARTS,
    SPREAD_OF_A_TURN,
    TURN_SECONDS,
    Noise,
    OnePiece,
    Spread,
)
from orchestrator.analysis.pairs import Floats, Pair

# A look is a number of rounds at which a verdict may end a comparison. A comparison that the budget
# ends between two looks is judged once more, in place of its next look.
LOOKS = (3, 4, 6, 9, 14, 24, 40)
MIN_ROUNDS, MAX_ROUNDS = LOOKS[0], LOOKS[-1]

# The chance that an interval misses the true ratio at any look. It also bounds the chance that any
# of a run's claims of change is false.
ERROR_RATE = 0.05
FALSE_ALARM_RATE = 0.003  # the most that one claim of change may risk, however few there are
# Looks share most of their data, so each may spend more than a seventh (Pocock, 1977).
_ERROR_SHARE_OF_A_LOOK = 0.2


@dataclass(frozen=True)
class LogRatio:
    """The logarithm of an estimated ratio of times, with its noise.

    Logarithms are used because they make the error symmetric.
    """

    centre: float
    spread: Spread
    noise: Noise
    bias: float = 0.0  # that all rounds may share, so that a claim of change must exceed it

    @property
    def rounds(self) -> int:
        return self.spread.rounds

    @property
    def likely_spread(self) -> float:
        """Returns the best estimate of the true standard deviation of one round's log ratio."""
        return self.noise.likely(self.spread)

    def half_width(self) -> float:
        """Returns half the width of the confidence interval of the log ratio.

        `ERROR_RATE` is the chance that the interval misses the true value at any of the `LOOKS`.
        """
        return self._reach(ERROR_RATE * _ERROR_SHARE_OF_A_LOOK)

    def least_change(self, comparisons: float) -> float:
        """Returns the smallest significant log ratio, in a run with `comparisons` comparisons.

        The comparisons share the error rate equally (Bonferroni). Each comparison divides its part
        among the `LOOKS`: the look at N rounds gets 1/N of it, and those fractions add up to about
        one. The early looks get most, since the spread is least known then.
        """
        look = next((each for each in LOOKS if each >= self.rounds), MAX_ROUNDS)
        return self.bias + self._reach(min(FALSE_ALARM_RATE, ERROR_RATE / comparisons) / look)

    def after(self, rounds: int) -> Self:
        """Returns the estimate that is expected after `rounds` rounds in all, at the same ratio."""
        had, more = self.rounds - 1, rounds - self.rounds
        squares = had * self.spread.seen**2 + more * self.likely_spread**2
        spread = self.spread._replace(seen=math.sqrt(squares / (had + more)), rounds=rounds)
        return replace(self, spread=spread)

    def at_least_as_noisy_as(self, spread: float) -> Self:
        """Returns the estimate for rounds that are known to scatter so much, whatever they show."""
        if spread <= self.spread.seen:
            return self
        noise = replace(self.noise, between=max(self.noise.between, spread))
        return replace(self, spread=self.spread._replace(seen=spread), noise=noise)

    def _reach(self, error_rate: float) -> float:
        seen, scatter, rounds = self.spread
        is_mostly_sampling = self.noise is IN_PARTS and scatter > IN_ONE_PIECE.between
        if scatter and (rounds == 1 or (rounds < MIN_ROUNDS and is_mostly_sampling)):
            # Its parts show their own scatter. Only how far processes differ is unknown.
            rest = math.sqrt(max(IN_ONE_PIECE.between**2, seen**2 - scatter**2))
            between = IN_ONE_PIECE.reach(
                Spread(rest if rounds > 1 else 0.0, 0.0, rounds), error_rate
            )
            within = NormalDist().inv_cdf(error_rate / 2) * scatter
            return math.hypot(between, within) / math.sqrt(rounds)
        return self.noise.reach(self.spread, error_rate) / math.sqrt(self.rounds)


def at_a_share(comparisons: int, share: float) -> float:
    """Returns the number of comparisons that leaves one claim a share of its comparison's risk."""
    return max(comparisons, ERROR_RATE / FALSE_ALARM_RATE) / share


def weights_of(pairs: Sequence[Pair]) -> Floats:
    """Returns the weight of each round in the mean. The weights add up to one.

    A round is weighted by its precision. The weight is then divided by the factor by which both
    sides were slower than in their best rounds, so that a round does not count for more because the
    machine was slow. A delay on only one side may be the case's own cost, and does not lower the
    weight.
    """
    times = np.array([(pair.baseline, pair.env) for pair in pairs])
    slowness = (times / times.min(axis=0)).min(axis=1)
    weights: Floats = _precisions(pairs) / slowness
    return weights / float(weights.sum())


def variance_of_a_batch(pairs: Sequence[Pair]) -> float:
    """Returns the variance of the log ratio of a single batch, averaged over the rounds."""
    return float(np.mean([pair.variance * pair.batches for pair in pairs]))


def _precisions(pairs: Sequence[Pair]) -> Floats:
    """Returns the inverse of the variance that is expected of each round's log ratio.

    More batches or turns make a round more precise, until only the noise between processes is
    left. All rounds are given the same variance per batch, and the same length. Otherwise a round
    that happened to include a rare, costly event would count for less.
    """
    batches = np.array([pair.batches for pair in pairs], dtype=float)
    variances: Floats = IN_BATCHES.between**2 + variance_of_a_batch(pairs) / batches
    if any(pair.in_turns for pair in pairs):
        seconds = fmean(min(pair.baseline, pair.env) for pair in pairs)
        turns = np.where([pair.in_turns for pair in pairs], max(1, seconds / TURN_SECONDS), 1)
        variances = variances + SPREAD_OF_A_TURN**2 / turns
    return 1 / variances


def estimate(pairs: Sequence[Pair], noise: Noise | None = None) -> LogRatio:
    """Estimates the ratio of the sides' weighted mean times, and its spread.

    The spread comes from the jackknife, which leaves out one round at a time. That would waste a
    precise round among rough ones. So if only some took turns, it comes from the weighted
    residuals. `noise` is what was learned from the run's cases that are timed alike; without it a
    default from `noise.py` applies.
    """
    count, weights = len(pairs), weights_of(pairs)
    baseline = weights * [pair.baseline for pair in pairs]
    env = weights * [pair.env for pair in pairs]
    precisions = _precisions(pairs)
    shares = precisions / precisions.mean()
    scatter = math.sqrt(np.mean(shares**2 * [pair.variance for pair in pairs]))
    seen, in_turns = 0.0, sum(pair.in_turns for pair in pairs)
    if 0 < in_turns < count:
        logs = np.log(env / baseline)
        seen = math.sqrt(shares @ (logs - np.average(logs, weights=shares)) ** 2 / (count - 1))
    elif count > 1:
        others = 1 - np.eye(count)
        seen = (count - 1) * float(np.log((others @ env) / (others @ baseline)).std(ddof=1))
    if scatter:
        usual = noise or IN_PARTS
    elif isinstance(noise, OnePiece):
        usual = noise
    elif in_turns:
        usual = replace(IN_ONE_PIECE, between=precisions.mean() ** -0.5)
    else:
        usual = IN_ONE_PIECE
    return LogRatio(math.log(env.sum() / baseline.sum()), Spread(seen, scatter, count), usual)
