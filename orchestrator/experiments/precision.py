"""Rules for when an estimate is precise enough for a search to act on it."""

import math
from collections.abc import Callable
from typing import TypeVar

from orchestrator.analysis.intervals import LOOKS
from orchestrator.model.estimate import Estimate

# Rounds after which an estimate that answers its question is not refined any further.
PATIENT_ROUNDS = 9
# A search makes many trials, so a culprit's change must be this many half-widths of its interval.
STRICTNESS = 1.6

_CONVINCING_ROUNDS = 4  # three timings agree by chance too often
_LEAST_SHARE = 0.2  # of the whole change, for a step to be told from ordinary variation
_ALWAYS_NOTABLE = math.log(2)  # a doubling, however large the whole change is

T = TypeVar("T")

# Whether a trial may stop. It also stops when its rounds or its budget run out.
Enough = Callable[[Estimate], bool]
# Measures the second against the first. A search says what they are: positions, or sets of names.
Trial = Callable[[T, T, Enough], Estimate]


def margin(estimate: Estimate) -> float:
    """Returns the smallest part of a regression that a search treats as a separate change."""
    share, threshold = _LEAST_SHARE * estimate.change, estimate.threshold
    if estimate.delta_mb is None:
        share, threshold = min(share, _ALWAYS_NOTABLE), math.log1p(threshold)
    return min(max(share, threshold), estimate.change / 2)


def is_precise(estimate: Estimate) -> bool:
    """Returns whether an estimate is precise enough to quote, and to subtract others from."""
    return estimate.half_width <= 0.6 * margin(estimate) or estimate.rounds >= PATIENT_ROUNDS


def is_convincing(estimate: Estimate) -> bool:
    """Returns whether an estimate is certain enough to blame a release or a package for a change.

    That takes more than a confidence interval that excludes zero.
    """
    lucky = estimate.ratio is not None and estimate.rounds < _CONVINCING_ROUNDS
    return not lucky and abs(estimate.change) > STRICTNESS * estimate.half_width


def may_stop(estimate: Estimate, enough: Enough) -> bool:
    """Returns whether a trial may end now, because it failed or `enough` accepts its estimate.

    A confidence interval is valid only after one of the planned numbers of rounds. For a very large
    change, it is valid sooner.
    """
    is_look = estimate.rounds in LOOKS or (estimate.rounds < LOOKS[0] and estimate.changed)
    return bool(estimate.reason) or (is_look and enough(estimate))


def is_answered(estimate: Estimate) -> bool:
    return estimate.not_slower or estimate.verdict != "inconclusive"
