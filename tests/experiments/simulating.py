"""Trials of made-up truths, with noise, which are judged and stop as real ones do."""

import math
import random

from orchestrator.analysis.intervals import LOOKS
from orchestrator.analysis.pairs import Pair
from orchestrator.analysis.verdicts import judge
from orchestrator.measure.scheduling.stopping import is_precise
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
        for look in (look for look in LOOKS if look >= len(rounds)):
            while len(rounds) < look:
                rounds.append(Pair(self._timed(known), self._timed(other)))
            estimate = judge(rounds, 0.05, 1)
            if enough(estimate):
                break
        return estimate

    def _timed(self, side):
        """Its mean is the truth."""
        spread = self.noise(side) / math.sqrt(2)
        return self.seconds(side) * self._random.lognormvariate(-(spread**2) / 2, spread)
