"""Estimates how noisy a case's rounds really are, from those rounds and from similar cases.

Noise has two levels (Kalibera and Jones, 2013): batches vary within a process, and processes differ
among themselves. A case has many batches, so the first level is estimated from the case alone. It
has few rounds, so the second level is borrowed from the run's other cases, as in limma's moderated
variance (Smyth, 2004).

Together the two levels give the expected spread, which is the standard deviation of one round's log
ratio. The true spread is the expected one times an unknown factor. That factor's prior has a long
tail, so a case that is far noisier than the others is judged by its own rounds.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtr

from orchestrator.analysis.pairs import Floats

_LOG_FACTORS = np.linspace(-4.0, 6.0, 101)  # of the true spread over the expected one
_LOG_REACHES = np.linspace(-5.0, 9.0, 281)  # of an error over the expected spread
_TAILS = 2 * ndtr(-np.exp(_LOG_REACHES[:, None] - _LOG_FACTORS))

# One case in twenty is taken to be unlike the rest: about three times as noisy, and maybe thirty.
_UNUSUAL_SHARE = 0.05
_UNUSUAL_LOG_FACTOR = math.log(3)
_UNUSUAL_WIDTH = 1.0

_FEWEST_CASES_TO_LEARN = 8  # with fewer, the defaults below apply
TURN_SECONDS = 0.01  # of a program whose sides are stopped and continued
# The machine's speed differs by so much between one turn and the next, however long they are.
SPREAD_OF_A_TURN = 0.1

# The grids on which the noise is fitted.
_BETWEEN_CHOICES = np.geomspace(0.005, 0.16, 21)
_ONE_PIECE_CHOICES = np.geomspace(0.02, 0.64, 21)
_WIDTH_CHOICES = (0.25, 0.35, 0.5, 0.7, 1.0)  # the least is worth about 8 degrees of freedom


class Spread(NamedTuple):
    """The noise that one case's rounds show, as standard deviations of one round's log ratio."""

    seen: float  # between its rounds
    scatter: float  # what its batches alone imply
    rounds: int


@dataclass(frozen=True)
class Noise:
    """The noise that is usual for cases that are timed in the same way.

    It is the prior for a case's spread, which is the standard deviation of one round's log ratio.
    """

    between: float  # the spread that processes add to the batches' own
    width: float  # how far cases differ from what is expected of them, in logarithms

    def expected(self, scatter: float) -> float:
        """Returns the expected standard deviation of one round's log ratio.

        `scatter` is the standard deviation that the case's batches alone imply.
        """
        return math.hypot(scatter, self.between)

    def likely(self, spread: Spread) -> float:
        """Estimates the true standard deviation of one round's log ratio.

        The estimate is the geometric mean of the posterior distribution.
        """
        return self.expected(spread.scatter) * math.exp(self._posterior(spread) @ _LOG_FACTORS)

    def reach(self, spread: Spread, error_rate: float) -> float:
        """Returns the error of one round's log ratio that is exceeded with chance `error_rate`.

        The tail is two-sided and normal, averaged over the posterior of the unknown standard
        deviation. The result plays the part of Student's t times the standard deviation.
        """
        tails = np.log(np.maximum(_TAILS @ self._posterior(spread), 1e-300))
        reach = np.interp(-math.log(error_rate), -tails, _LOG_REACHES)
        return self.expected(spread.scatter) * math.exp(reach)

    def _posterior(self, spread: Spread) -> Floats:
        """Returns the probability of each of `_LOG_FACTORS`, given the spread that was seen."""
        factor = np.array(spread.seen / self.expected(spread.scatter))
        logs = _log_prior(self.width) + _log_likelihood(factor, np.array(spread.rounds - 1))
        weights: Floats = np.exp(logs - logs.max())
        return weights / float(weights.sum())


class OnePiece(Noise):
    """The usual noise of cases that are timed once a round, and so have no batches to compare."""


# These apply when a run has too few cases to learn from.
# Processes that take turns differ by 1 to 3%.
IN_BATCHES = Noise(between=0.018, width=0.45)
# An execution's steps or repeats show only a part of what the machine did to it.
IN_PARTS = Noise(between=0.03, width=0.7)
# Nothing shows how noisy a single timing was: 2 to 13% is common.
IN_ONE_PIECE = OnePiece(between=0.05, width=0.8)
# Unseeded work may vary by any amount, so its own rounds must show by how much.
UNCOUNTED = Noise(between=0.3, width=1.5)


def learn(spreads: Sequence[Spread]) -> Noise:
    """Estimates the usual noise of cases that are timed in batches (empirical Bayes).

    `spreads` holds the observed noise of each case. Returns `IN_BATCHES` if too few cases have
    batches and more than one round.
    """
    known = sorted(spread for spread in spreads if spread.rounds > 1 and spread.scatter)
    return _likeliest(known, IN_BATCHES, _BETWEEN_CHOICES)


def learn_one_piece(spreads: Sequence[Spread]) -> Noise:
    """Estimates the usual noise of cases that are timed once a round (empirical Bayes).

    `spreads` holds the observed noise of each case. Returns `IN_ONE_PIECE` if there are too few
    cases.
    """
    return _likeliest(sorted(spreads), IN_ONE_PIECE, _ONE_PIECE_CHOICES)


def _likeliest(spreads: Sequence[Spread], usual: Noise, choices: Floats) -> Noise:
    """Returns the `Noise` that best fits the cases' observed spreads, by a search over a grid.

    It maximises the log marginal likelihood minus the penalty from `_surprise`. Returns `usual` if
    there are too few cases.
    """
    if len(spreads) < _FEWEST_CASES_TO_LEARN:
        return usual
    seen, scatter, rounds = np.array(spreads).T
    fits = {}
    for between in choices:
        expected = np.hypot(scatter, between)
        logs = _log_likelihood(seen / expected, rounds - 1)
        scale = float((rounds - 1) @ np.log(expected))
        for width in _WIDTH_CHOICES:
            fit = float(logsumexp(logs + _log_prior(width), axis=1).sum()) - scale
            noise = replace(usual, between=float(between), width=width)
            fits[noise] = fit - _surprise(noise, usual)
    return max(fits, key=fits.__getitem__)


def _surprise(noise: Noise, usual: Noise) -> float:
    """Returns the penalty for a fit that strays from the default noise, as a negative log prior.

    Each of the two parameters is expected within a factor of about 1.6 of its default. That keeps
    the fit for a run with few cases near the default.
    """
    away = math.log(noise.between / usual.between), math.log(noise.width / usual.width)
    return sum((each / 0.5) ** 2 / 2 for each in away)


@functools.cache
def _log_prior(width: float) -> Floats:
    """Returns the log prior of each of `_LOG_FACTORS`: a normal mixture of usual and odd cases."""

    def bell(centre: float, deviation: float) -> Floats:
        return -(((_LOG_FACTORS - centre) / deviation) ** 2) / 2 - math.log(deviation)

    usual = math.log(1 - _UNUSUAL_SHARE) + bell(0.0, width)
    unusual = math.log(_UNUSUAL_SHARE) + bell(_UNUSUAL_LOG_FACTOR, _UNUSUAL_WIDTH)
    return np.logaddexp(usual, unusual)


def _log_likelihood(seen: Floats, freedom: Floats) -> Floats:
    """Returns the chi-squared log likelihood of each of `_LOG_FACTORS`, up to a constant.

    `seen` is the observed spread over the expected one, and `freedom` its degrees of freedom.
    """
    squares = seen[..., None] ** 2 * np.exp(-2 * _LOG_FACTORS)
    logs: Floats = -freedom[..., None] * (_LOG_FACTORS + squares / 2)
    return logs
