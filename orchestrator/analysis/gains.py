"""What a candidate fix gains, as a part of the regression that it is meant to remove."""

import math

from orchestrator.analysis.contrasts import Contrast
from orchestrator.model.estimate import Estimate

LEAST_USEFUL_SHARE = 0.25  # of the loss; what wins back less is not worth a user's attention

_LEAST_GENERAL_SHARE = 0.7  # of a fix's gain on the bad side, that it also has on the good side


def recovered(change: float, loss: Estimate) -> float:
    """Returns the fraction of a regression's lost seconds or MB that a fix recovers.

    `change` is the fix's effect on the bad side, and `loss` is the regression.
    """
    if loss.ratio is None:
        return -change / loss.change
    return -math.expm1(min(change, math.log(1e6))) * loss.ratio / (loss.ratio - 1)


def is_general(on_good: float, on_bad: float) -> bool:
    """Returns whether a fix helps the good side nearly as much as the bad one, and so is no cure.

    The arguments are its changes to those sides, which are negative for a gain.
    """
    return on_good <= _LEAST_GENERAL_SHARE * on_bad


def skips_work(contrast: Contrast) -> bool:
    """Returns whether the second side ran other statements, or fewer steps in every round."""
    counted = [(a.steps, b.steps) for a, b in contrast.rounds if a.steps and b.steps]
    fewer = [b.count < a.count for a, b in counted if a.unit.kind in ("loop", "fit")]
    return contrast.parting is not None or (bool(fewer) and all(fewer))
