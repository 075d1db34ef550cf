"""Trials of made-up truths, with noise, which stop as real ones do."""

import math
import random
import statistics

from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS, critical_value
from orchestrator.experiments.precision import is_precise
from orchestrator.model.estimate import Estimate


class Bench:
    """`seconds(side)` is the truth, or None for a side that does not run."""

    def __init__(self, seconds, noise=0.01, seed=0):
        self.seconds = seconds
        self.noise = noise if callable(noise) else lambda side: noise
        self.rounds = {}
        self._random = random.Random(seed)

    def trial(self, known, other, enough=is_precise):
        rounds = self.rounds.setdefault((known, other), [])
        if self.seconds(known) is None or self.seconds(other) is None:
            return Estimate(verdict="failed", reason="it does not run")
        truth = math.log(self.seconds(other) / self.seconds(known))
        while len(rounds) < MIN_ROUNDS or (len(rounds) < MAX_ROUNDS and not enough(_read(rounds))):
            rounds.append(self._random.gauss(truth, max(self.noise(known), self.noise(other))))
        return _read(rounds)


def _read(rounds):
    centre, count = statistics.fmean(rounds), len(rounds)
    half = critical_value(count, 1) * statistics.stdev(rounds) / math.sqrt(count)
    ratio, low, high = map(math.exp, (centre, centre - half, centre + half))
    verdict = "slower" if low > 1 else "inconclusive"
    return Estimate(verdict=verdict, ratio=ratio, low=low, high=high, rounds=count)
