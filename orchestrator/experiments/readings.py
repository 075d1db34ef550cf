"""What a probe found, on a scale on which changes add up."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

# Rounds after which a reading that answers its question is not refined any further.
PATIENT_ROUNDS = 8

_LEAST_SHARE = 0.2  # of the whole change, for a step to be told from ordinary variation
_ALWAYS_NOTABLE = math.log(2)
_STRICTNESS = 1.6
_CONVINCING_ROUNDS = 4  # three timings agree by chance too often


@dataclass(frozen=True)
class Reading:
    """How much worse one side is than another: the logarithm of a ratio, or megabytes."""

    change: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    logarithmic: bool = True
    verdict: Literal["worse", "better", "same", "unclear"] = "unclear"  # as `compare` would say
    threshold: float = 0.0  # the smallest change that matters
    rounds: int = 0
    failure: str | None = None  # why one of the sides cannot be built or run

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    @property
    def margin(self) -> float:
        """The smallest part of this change that counts as a step of its own."""
        share = _LEAST_SHARE * self.change
        if self.logarithmic:
            share = min(share, _ALWAYS_NOTABLE)
        return min(max(share, self.threshold), self.change / 2)

    @property
    def convincing(self) -> bool:
        """A search makes many probes, so a culprit needs more than an interval that clears zero."""
        lucky = self.logarithmic and self.rounds < _CONVINCING_ROUNDS
        return not lucky and abs(self.change) > _STRICTNESS * self.half_width

    def less(self, part: "Reading") -> "Reading":
        """What remains. It only steers a search and is never quoted, so its interval is bolder."""
        change = self.change - part.change
        half_width = math.hypot(self.half_width, part.half_width) / _STRICTNESS
        return replace(
            self,
            change=change,
            low=change - half_width,
            high=change + half_width,
            verdict="unclear",
        )

    def added(self, change: float) -> float:
        """A change as an amount: megabytes, or time in units of the baseline's."""
        return math.expm1(change) if self.logarithmic else change


# Whether a probe may stop. It also stops when its rounds or its budget run out.
Enough = Callable[[Reading], bool]


def is_precise(reading: Reading) -> bool:
    """Fit to be quoted, and to have other readings subtracted from it."""
    return reading.half_width <= 0.6 * reading.margin or reading.rounds >= PATIENT_ROUNDS
