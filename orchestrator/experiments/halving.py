"""A binary search for where a regression appeared in a sequence of points, such as releases.

Point 0 is good and the last point is bad. A range of points that got worse is cut in two, and each
half that got worse is cut again. So a regression that came in several steps is found as easily as
one that came in a single step.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.measure.scheduling.stopping import (
    CONVINCING_HALF_WIDTHS,
    ROUNDS_TO_REFINE_A_TRIAL,
    Enough,
    Trial,
    is_convincing,
    is_precise,
    margin,
)
from orchestrator.model.estimate import Estimate

_MOST_UNCLEAR_TRIALS = 3  # in one stretch; further trials would fare no better


@dataclass(frozen=True)
class Stretch:
    start: int
    end: int
    estimate: Estimate  # of its end against its start
    measured: bool = True  # head to head, not by subtraction
    gradual: bool = False  # neither of its halves is a step
    level: float | None = None  # of its end against the good end, if its trial was clear


class Halving:
    """A binary search for the places where time or memory jumps, in a sequence of points.

    `weights[i]` is how likely a jump between points i and i + 1 is. For each i in `borders`, points
    i and i + 1 are always compared directly, whatever else is found.
    """

    def __init__(
        self,
        weights: Sequence[float],
        whole: Estimate,
        trial: Trial[int],
        borders: Collection[int] = (),
    ) -> None:
        self.whole = whole
        self.margin = margin(whole)
        self.pending = [Stretch(0, len(weights), whole, level=whole.change)]
        self.trials = self.pending.copy()
        self.found: list[Stretch] = []  # rises and falls that cannot be narrowed
        self.unconfirmed: list[Stretch] = []  # suspected rises that head to head did not prove
        self.unusable: dict[int, Estimate] = {}
        self._levels = {0: 0.0, len(weights): whole.change}
        self._positions = [0.0, *itertools.accumulate(weights)]
        self._borders = set(borders)
        self._trial = trial

    def advance(self) -> None:
        """Takes one step of the search: splits or finishes the first range of points in `pending`.

        If it is interrupted, the range stays in `pending`.
        """
        stretch = self.pending[0]
        middle = self._middle(stretch)
        self.pending[:1] = self._close(stretch) if middle is None else self._cut(stretch, middle)
        if not (self.pending or self.found or self.unconfirmed) and self._passed_through():
            self.found.append(Stretch(0, len(self._positions) - 1, self.whole, gradual=True))

    def _passed_through(self) -> bool:
        """Returns whether any measured point lies clearly between the good and the bad result."""
        return any(self.margin < n < self.whole.change - self.margin for n in self._levels.values())

    def lasting(self) -> list[Stretch]:
        """Returns the ranges of points where a regression began that no later point undoes."""
        good = [point for point, level in self._levels.items() if level < self.margin / 2]
        return [s for s in self.found if s.estimate.change > 0 and s.end > max(good)]

    def trend(self, estimate: Estimate) -> Literal["rise", "level", "fall"] | None:
        """Classifies an estimated change as `rise`, `fall` or `level` (no notable change).

        It returns None if the trial failed, or if the interval allows both a rise and no change.
        """
        if estimate.reason:
            return None
        low, high = estimate.bounds
        if high < self.margin:
            # A passing spike must not take the blame for a rise that it hides.
            deep = estimate.change < -self.whole.change / 2 and high < -self.margin / 2
            return "fall" if deep else "level"
        return "rise" if low > self.margin / 2 else None

    def _middle(self, stretch: Stretch) -> int | None:
        """Returns the index of the next point to measure within a range, or None if none is left.

        A point that must be measured because of `borders` comes first. Otherwise it is the point
        farthest from all that were tried.
        """
        inside = range(stretch.start + 1, stretch.end)
        tried = [point for point in inside if point in self.unusable]
        if sum(not self.unusable[point].reason for point in tried) >= _MOST_UNCLEAR_TRIALS:
            return None
        if forced := self._forced(stretch):
            return forced[0]
        taken = [self._positions[point] for point in (stretch.start, *tried, stretch.end)]
        return max(
            (point for point in inside if point not in self.unusable),
            key=lambda point: min(abs(self._positions[point] - each) for each in taken),
            default=None,
        )

    def _forced(self, stretch: Stretch) -> list[int]:
        sides = {point for gap in self._borders for point in (gap, gap + 1)} - self.unusable.keys()
        return sorted(point for point in sides if stretch.start < point < stretch.end)

    def _cut(self, stretch: Stretch, middle: int) -> list[Stretch]:
        def enough(estimate: Estimate) -> bool:
            # One more round here is cheaper than a trial of the other half.
            both = self.trend(_remainder(stretch.estimate, estimate)) is not None
            futile = estimate.half_width < stretch.estimate.half_width / 2
            patient = estimate.rounds >= ROUNDS_TO_REFINE_A_TRIAL
            return self.trend(estimate) is not None and (both or futile or patient)

        first = self._measure(stretch.start, middle, enough)
        if self.trend(first.estimate) is None:
            self.unusable[middle] = first.estimate
            return [stretch]
        rest = _remainder(stretch.estimate, first.estimate)
        second = Stretch(middle, stretch.end, rest, measured=False)
        if self.trend(second.estimate) is None and not self._forced(second):
            again = self._measure(middle, stretch.end, lambda found: bool(self.trend(found)))
            second = second if again.estimate.reason else again
        halves = [half for half in (first, second) if self._is_open(half)]
        low, _ = stretch.estimate.bounds
        if not halves and low > max(self.margin, stretch.estimate.half_width):
            self.found.append(replace(stretch, gradual=True))
        return halves

    def _is_open(self, stretch: Stretch) -> bool:
        border = stretch.start in self._borders and not stretch.measured
        return border or bool(self._forced(stretch)) or self.trend(stretch.estimate) != "level"

    def _close(self, stretch: Stretch) -> list[Stretch]:
        """Finishes a range that has no point left to try, by comparing its two ends directly."""

        def enough(estimate: Estimate) -> bool:
            trend = self.trend(estimate)
            if trend == "rise":
                return is_convincing(estimate) and is_precise(estimate)
            return trend is not None

        direct = stretch
        if not (stretch.measured and enough(stretch.estimate)):
            direct = self._measure(stretch.start, stretch.end, enough)
        trend = self.trend(direct.estimate)
        if trend == "fall" or (trend == "rise" and is_convincing(direct.estimate)):
            self.found.append(direct)
        elif trend != "level" and "rise" in (trend, self.trend(stretch.estimate)):
            self.unconfirmed.append(direct)
        return []

    def _measure(self, start: int, end: int, enough: Enough) -> Stretch:
        estimate = self._trial(start, end, enough)
        level = None
        if self.trend(estimate):
            level = self._levels.setdefault(end, self._levels[start] + estimate.change)
        self.trials = [t for t in self.trials if (t.start, t.end) != (start, end)]
        self.trials.append(Stretch(start, end, estimate, level=level))
        return self.trials[-1]


def _remainder(whole: Estimate, part: Estimate) -> Estimate:
    """Returns an estimate of the change `whole` minus the change `part`.

    The result only steers the search and is never reported, so its interval is made narrower.
    """
    change = whole.change - part.change
    half_width = math.hypot(whole.half_width, part.half_width) / CONVINCING_HALF_WIDTHS
    low, high = change - half_width, change + half_width
    if whole.delta_mb is None:
        return Estimate(ratio=math.exp(change), low=math.exp(low), high=math.exp(high))
    return Estimate(delta_mb=change, low=low, high=high)
