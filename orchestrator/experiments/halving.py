"""Finds the steps in which a change came along a line of points, from good (0) to bad (the last).

A stretch that got worse is cut in two, and each half that got worse is cut again, so several steps
are found as readily as one.
"""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from orchestrator.experiments.readings import PATIENT_ROUNDS, Enough, Reading, is_precise

Probe = Callable[[int, int, Enough], Reading]  # the second point against the first
Trend = Literal["rise", "level", "fall"]

_MOST_UNCLEAR = 3  # in one stretch; further probes would fare no better


@dataclass(frozen=True)
class Stretch:
    start: int
    end: int
    reading: Reading  # of its end against its start
    measured: bool = True  # head to head, not by subtraction
    gradual: bool = False  # neither of its halves is a step


@dataclass(frozen=True)
class Trial:
    """A probe that was made. `level` is its end against the good end."""

    start: int
    end: int
    reading: Reading
    level: float | None


class Halving:
    """`weights[i]` is how likely a step between points i and i + 1 is.

    `borders` holds each i whose gap to i + 1 is measured by itself, whatever else is found.
    """

    def __init__(
        self, weights: Sequence[float], whole: Reading, probe: Probe, borders: Collection[int] = ()
    ) -> None:
        self.whole = whole
        self.margin = whole.margin
        self.last = len(weights)
        self.pending = [Stretch(0, self.last, whole)]
        self.trials = [Trial(0, self.last, whole, whole.change)]
        self.found: list[Stretch] = []  # rises and falls that cannot be narrowed
        self.unconfirmed: list[Stretch] = []  # suspected rises that head to head did not prove
        self.levels = {0: 0.0, self.last: whole.change}
        self.unusable: dict[int, Reading] = {}
        self._positions = [0.0, *itertools.accumulate(weights)]
        self._borders = set(borders)
        self._probe = probe

    def advance(self) -> None:
        """Work on the earliest open stretch. An interruption leaves it open."""
        stretch = self.pending[0]
        middle = self._middle(stretch)
        self.pending[:1] = self._close(stretch) if middle is None else self._cut(stretch, middle)

    def lasting(self) -> list[Stretch]:
        """The rises, less those after which it is known to have become good again."""
        good = [point for point, level in self.levels.items() if level < self.margin / 2]
        return [s for s in self.found if s.reading.change > 0 and s.end > max(good)]

    def trend(self, reading: Reading) -> Trend | None:
        """None while the interval allows both a step and nothing to speak of."""
        if reading.failure:
            return None
        if reading.high < self.margin:
            # A passing spike must not take the blame for a rise that it hides.
            deep = reading.change < -self.whole.change / 2 and reading.high < -self.margin / 2
            return "fall" if deep else "level"
        return "rise" if reading.low > self.margin / 2 else None

    def _middle(self, stretch: Stretch) -> int | None:
        """The point farthest from everything that was tried."""
        inside = range(stretch.start + 1, stretch.end)
        tried = [point for point in inside if point in self.unusable]
        if sum(not self.unusable[point].failure for point in tried) >= _MOST_UNCLEAR:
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
        def enough(reading: Reading) -> bool:
            # One more round here is cheaper than a probe of the other half.
            both = self.trend(stretch.reading.less(reading)) is not None
            futile = reading.half_width < stretch.reading.half_width / 2
            patient = reading.rounds >= PATIENT_ROUNDS
            return self.trend(reading) is not None and (both or futile or patient)

        first = self._measure(stretch.start, middle, enough)
        if self.trend(first.reading) is None:
            self.unusable[middle] = first.reading
            return [stretch]
        second = Stretch(middle, stretch.end, stretch.reading.less(first.reading), measured=False)
        if self.trend(second.reading) is None and not self._forced(second):
            again = self._measure(middle, stretch.end, lambda found: bool(self.trend(found)))
            second = second if again.reading.failure else again
        halves = [half for half in (first, second) if self._is_open(half)]
        if not halves and stretch.reading.low > max(self.margin, stretch.reading.half_width):
            self.found.append(replace(stretch, gradual=True))
        return halves

    def _is_open(self, stretch: Stretch) -> bool:
        border = stretch.start in self._borders and not stretch.measured
        return border or bool(self._forced(stretch)) or self.trend(stretch.reading) != "level"

    def _close(self, stretch: Stretch) -> list[Stretch]:
        """Nothing between its ends can be tried, so they meet head to head."""

        def enough(reading: Reading) -> bool:
            trend = self.trend(reading)
            if trend == "rise":
                return reading.convincing and is_precise(reading)
            return trend is not None

        direct = stretch
        if not (stretch.measured and enough(stretch.reading)):
            direct = self._measure(stretch.start, stretch.end, enough)
        trend = self.trend(direct.reading)
        if trend == "fall" or (trend == "rise" and direct.reading.convincing):
            self.found.append(direct)
        elif trend != "level" and "rise" in (trend, self.trend(stretch.reading)):
            self.unconfirmed.append(direct)
        return []

    def _measure(self, start: int, end: int, enough: Enough) -> Stretch:
        reading = self._probe(start, end, enough)
        level = None
        if self.trend(reading):
            level = self.levels.setdefault(end, self.levels[start] + reading.change)
        self.trials = [t for t in self.trials if (t.start, t.end) != (start, end)]
        self.trials.append(Trial(start, end, reading, level))
        return Stretch(start, end, reading)
