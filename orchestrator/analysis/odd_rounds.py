"""Rounds that lie far from the rest: a rare one is an accident, and several are a second speed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.noise import IN_BATCHES, IN_ONE_PIECE
from orchestrator.analysis.pairs import Pair
from orchestrator.model.records import Record

# With fewer, the rest can agree by chance although processes come in two speeds.
_LEAST_ROUNDS = 6
_ROUNDS_PER_ACCIDENT = 10
_FAR = 5.0  # standard deviations


class TwoSpeeds(Record):
    """Ratios of the rounds at each speed."""

    usual: float
    other: float
    rounds: int  # at the other


class Sorted(NamedTuple):
    kept: Sequence[Pair]
    set_aside: list[float]  # their ratios
    two_speeds: TwoSpeeds | None = None


def sort_out(pairs: Sequence[Pair]) -> Sorted:
    if len(pairs) < _LEAST_ROUNDS:
        return Sorted(pairs, [])
    ratios = np.array([pair.env / pair.baseline for pair in pairs])
    odd = _odd(pairs)
    if len(odd) <= max(1, len(pairs) // _ROUNDS_PER_ACCIDENT):
        kept = [pair for position, pair in enumerate(pairs) if position not in odd]
        return Sorted(kept, ratios[sorted(odd)].tolist())
    usual = float(np.median(np.delete(ratios, odd)))
    other = max(ratios[odd][ratios[odd] > usual], ratios[odd][ratios[odd] < usual], key=len)
    # Rounds that are merely scattered are no second speed.
    if len(other) < 2 or np.abs(np.log(other / usual)).min() < _FAR * np.log(other).std(ddof=1):
        return Sorted(pairs, [])
    return Sorted(pairs, [], TwoSpeeds(usual=usual, other=np.median(other), rounds=len(other)))


def _odd(pairs: Sequence[Pair]) -> list[int]:
    """The positions of those that are all far from the rest, which are at least half.

    A cost that the case pays now and then makes one of its batches long. Such a round's own
    batches show that it could lie that far out, so it is never odd.
    """
    logs = np.log([pair.env / pair.baseline for pair in pairs])
    own = np.array(
        [
            math.hypot(p.variance**0.5, IN_BATCHES.between) if p.variance else IN_ONE_PIECE.between
            for p in pairs
        ]
    )
    distances = np.abs(logs - np.sort(logs)[(len(logs) - 1) // 2])
    nearest_first = np.argsort(distances / own)
    least = max(_LEAST_ROUNDS - 2, math.ceil(len(pairs) / 2))
    for count in range(least, len(pairs)):
        rest, odd = logs[nearest_first[:count]], nearest_first[count:]
        if (np.abs(logs[odd] - rest.mean()) > _FAR * np.maximum(own[odd], rest.std(ddof=1))).all():
            return [int(position) for position in odd]
    return []
