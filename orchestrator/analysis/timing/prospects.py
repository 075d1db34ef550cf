"""How likely further rounds are to give a verdict. For planning only: no verdict rests on it."""

import math
from dataclasses import replace
from statistics import NormalDist

from orchestrator.analysis.timing.intervals import MAX_ROUNDS, Estimate

# A few rounds' spread is mostly luck, so it is drawn towards what their batches suggest.
_USUAL_BETWEEN_PROCESSES = 0.015
_ROUNDS_OF_TRUST = 3


def chances(found: Estimate, threshold: float, comparisons: int) -> list[float]:
    """Of a verdict after one more round, after two more, and so on."""
    likely = replace(found, spread=_likely_spread(found))
    limit = math.log1p(threshold)
    return [
        _chance(likely, limit, comparisons, rounds)
        for rounds in range(found.rounds + 1, MAX_ROUNDS + 1)
    ]


def _likely_spread(found: Estimate) -> float:
    if not found.scatter:
        return found.spread
    expected = math.hypot(found.scatter, _USUAL_BETWEEN_PROCESSES)
    squares = (found.rounds - 1) * found.spread**2 + _ROUNDS_OF_TRUST * expected**2
    return math.sqrt(squares / (found.rounds - 1 + _ROUNDS_OF_TRUST))


def _chance(found: Estimate, limit: float, comparisons: int, rounds: int) -> float:
    moves_by = found.spread * math.sqrt(1 / found.rounds - 1 / rounds)
    centre = NormalDist(found.centre, max(moves_by, 1e-9))

    def within(reach: float) -> float:
        return max(0.0, centre.cdf(reach) - centre.cdf(-reach))

    changed = 1 - within(max(limit, found.half_width(comparisons, rounds)))
    return changed + within(limit - found.half_width(1, rounds))
