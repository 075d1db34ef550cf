"""What a candidate fix gains, as a part of the regression that it is meant to remove."""

import math

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import RegionComparison
from orchestrator.model.estimate import Estimate

LEAST_USEFUL_SHARE = 0.25  # of the loss; what wins back less is not worth a user's attention

_LEAST_GENERAL_SHARE = 0.7  # of a fix's gain on the bad side, that it also has on the good side
_LEAST_MOVED_SHARE = 0.05  # of that gain
_LEAST_LIKELY_RATIO = 0.5


def recovered(change: float, loss: Estimate) -> float:
    """Returns the fraction of a regression's lost seconds or MB that a fix recovers.

    `change` is the fix's effect on the bad side, and `loss` is the regression.
    """
    if loss.ratio is None:
        return -change / loss.change
    return -math.expm1(min(change, math.log(1e6))) * loss.ratio / (loss.ratio - 1)


def against_bad(against_good: Estimate, loss: Estimate) -> Estimate:
    """Returns the ratio to the bad side that a ratio to the good side implies, with no verdict."""
    if not (against_good.ratio and loss.ratio):
        return against_good
    return Estimate(ratio=against_good.ratio / loss.ratio, rounds=against_good.rounds)


def moved_elsewhere(contrast: Contrast, index: int) -> tuple[float, list[RegionComparison]]:
    """Returns the share of its gain in one region that a fix keeps, and the regions that it slows.

    Work that is put off, as by a lazy import, is no gain if a later statement then does it.
    """
    regions = contrast.regions()
    gain = sum(-each.time.lost for each in regions if each.index == index)
    slower = [
        each
        for each in regions
        if each.index != index and not each.region.is_import
        if (each.time.worse or each.time.looks_clearly_slower)
        and each.time.lost > _LEAST_MOVED_SHARE * gain > 0
    ]
    return (1 - sum(each.time.lost for each in slower) / gain if slower else 1.0), slower


def is_suspiciously_quick(against_good: Estimate | None) -> bool:
    """Returns whether a fixed side is so much quicker than the good one that it may do less."""
    return bool(against_good and (against_good.ratio or 1.0) < _LEAST_LIKELY_RATIO)


def is_general(on_good: float, on_bad: float) -> bool:
    """Returns whether a fix helps the good side nearly as much as the bad one, and so is no cure.

    The arguments are its changes to those sides, which are negative for a gain.
    """
    return on_good <= _LEAST_GENERAL_SHARE * on_bad


def skips_work(contrast: Contrast) -> bool:
    """Returns whether the second side ran other statements, or fewer steps in every round.

    A `fit` that plans another number of steps may only group its batches differently.
    """
    counted = [(a.steps, b.steps) for a, b in contrast.rounds if a.steps and b.steps]
    fewer = [
        b.count < a.count
        for a, b in counted
        if a.unit.kind == "loop" or (a.unit.kind == "fit" and a.unit.total == b.unit.total)
    ]
    return contrast.parting is not None or (bool(fewer) and all(fewer))
