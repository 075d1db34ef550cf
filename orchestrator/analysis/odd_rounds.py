"""Finds outliers: rounds whose ratio lies far from that of the other rounds.

A rare outlier is treated as an accident. Several outliers that agree mean that the case runs at two
different speeds.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.noise import IN_BATCHES, IN_ONE_PIECE
from orchestrator.analysis.pairs import Floats, Pair
from orchestrator.model.records import Record

# With fewer, the rest can agree by chance although processes come in two speeds.
_FEWEST_ROUNDS_TO_SORT = 6
_ROUNDS_PER_ACCIDENT = 10  # odd rounds that come more often are the case's own behaviour
_ODDS_FOR_TWO_SPEEDS = 100.0  # "decisive" on the scale of Jeffreys (1961)
_OUTLIER_DEVIATIONS = 5.0  # standard deviations; normal noise all but never goes so far


class TwoSpeeds(Record):
    """The median ratio of the usual rounds, and that of a separate cluster of rounds."""

    usual: float
    other: float
    rounds: int  # at the other


class Sorted(NamedTuple):
    """A case's rounds, divided into those that count and the outliers that are set aside."""

    kept: Sequence[Pair]
    set_aside: list[float]  # their ratios
    two_speeds: TwoSpeeds | None = None


def sort_out(pairs: Sequence[Pair]) -> Sorted:
    """Divides a case's rounds into those that are kept and rare outliers that are set aside.

    One outlier may be set aside, or up to a tenth of the rounds. If there are more, all rounds are
    kept, and outliers that agree with each other are reported as a second speed.
    """
    if len(pairs) < _FEWEST_ROUNDS_TO_SORT:
        return Sorted(pairs, [])
    ratios = np.array([pair.env / pair.baseline for pair in pairs])
    odd = _odd(pairs)
    if len(odd) <= max(1, len(pairs) // _ROUNDS_PER_ACCIDENT):
        kept = [pair for position, pair in enumerate(pairs) if position not in odd]
        return Sorted(kept, ratios[sorted(odd)].tolist())
    usual = float(np.median(np.delete(ratios, odd)))
    other = max(ratios[odd][ratios[odd] > usual], ratios[odd][ratios[odd] < usual], key=len)
    # Rounds that are merely scattered are no second speed.
    if len(other) < 2 or np.abs(np.log(other / usual)).min() < _OUTLIER_DEVIATIONS * np.log(
        other
    ).std(ddof=1):
        return Sorted(pairs, [])
    return Sorted(pairs, [], TwoSpeeds(usual=usual, other=np.median(other), rounds=len(other)))


def at_the_usual_speed(pairs: Sequence[Pair]) -> Sorted | None:
    """Sets aside the rounds in which one side drew a slow process, if both sides have such.

    Their ratios then lie equally far above and below the rest, and about equally often. Returns
    None otherwise. The rest can prove a change, but not that there is none: one side might draw a
    slow process a little more often.
    """
    if len(pairs) < _FEWEST_ROUNDS_TO_SORT:
        return None
    ratios = np.array([pair.env / pair.baseline for pair in pairs])
    away = np.log(ratios) - np.median(np.log(ratios))
    gap = _gap_between_speeds(np.abs(away))
    sides = np.sign(away) * (np.abs(away) > gap / 2)
    above, below = int((sides > 0).sum()), int((sides < 0).sum())
    are_even = above and below and abs(above - below) <= 2 * math.sqrt(above + below)
    if not are_even or 2 * (above + below) > len(pairs) or not _are_clusters(away, sides, gap):
        return None
    kept = [pair for pair, side in zip(pairs, sides, strict=True) if not side]
    return Sorted(kept, ratios[sides != 0].tolist())


def _gap_between_speeds(distances: Floats) -> float:
    """Returns the centre of the far distances, if the others centre on 0 (Lloyd's algorithm)."""
    gap, before = float(distances.max()), math.inf
    while 0 < gap < before:
        gap, before = float(distances[distances > gap / 2].mean()), gap
    return gap


def _are_clusters(away: Floats, sides: Floats, gap: float) -> bool:
    """Returns whether three normal clusters fit far better than one, by their likelihood ratio.

    Any noise has far ends, and without them the rest would seem more precise than it is.
    """
    within = max(IN_BATCHES.between, float((away - gap * sides).std(ddof=2)))
    odd = np.count_nonzero(sides) / len(sides)
    of_sorting = odd * math.log(odd / 2) + (1 - odd) * math.log1p(-odd)
    gain = math.log(away.std(ddof=1) / within) + of_sorting
    return bool(len(away) * gain > math.log(_ODDS_FOR_TWO_SPEEDS))


def may_hide_a_slowdown(pairs: Sequence[Pair], threshold: float) -> bool:
    """Returns whether clearly most rounds are slower, and some lie far from the usual one."""
    logs = np.log([pair.env / pair.baseline for pair in pairs])
    middle = float(np.sort(logs)[len(logs) // 2]) if len(logs) else 0.0
    if middle <= math.log1p(threshold):
        return False
    # The sum of the signs has this standard deviation if nothing has changed.
    are_most_slower = np.sign(logs).sum() >= math.sqrt(len(logs))
    return bool(are_most_slower and np.abs(logs - middle).max() > 2 * middle)


def _odd(pairs: Sequence[Pair]) -> list[int]:
    """Returns the positions of the outlying rounds, by a forward search from the median ratio.

    An outlier is more than `_OUTLIER_DEVIATIONS` standard deviations from the mean of the remaining
    rounds, and at least half of the rounds must remain. The standard deviation is that of the
    remaining rounds or the round's own, whichever is larger. So a round that is slow because of one
    long batch is not an outlier: that is a cost which the case pays now and then.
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
    least = max(_FEWEST_ROUNDS_TO_SORT - 2, math.ceil(len(pairs) / 2))
    for count in range(least, len(pairs)):
        rest, odd = logs[nearest_first[:count]], nearest_first[count:]
        if (
            np.abs(logs[odd] - rest.mean())
            > _OUTLIER_DEVIATIONS * np.maximum(own[odd], rest.std(ddof=1))
        ).all():
            return [int(position) for position in odd]
    return []
