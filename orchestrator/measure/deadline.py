"""The one clock against which --budget is spent. It runs only while something is measured."""

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from orchestrator.model.records import Notice

# The share of its time by which a run may miss the deadline. Half of it may be spent on purpose.
_TOLERANCE = 0.1


class _Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._counted = 0.0
        self._since: float | None = None

    @property
    def seconds(self) -> float:
        return self._counted + (0.0 if self._since is None else self._clock() - self._since)

    def start(self) -> None:
        self._since = self._clock()

    def stop(self) -> None:
        self._counted, self._since = self.seconds, None


class Deadline:
    """How long a measurement may take: the user's whole budget, or a part of it."""

    def __init__(self, budget: float | None, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds = budget  # None if there is no limit
        self._budget = budget
        self._stopwatch = _Stopwatch(clock)
        self._began = 0.0

    def part(self, seconds: float | None) -> Self:
        """Returns a new deadline of `seconds` that begins now.

        Time that is spent under the new deadline also counts against this one.
        """
        part = copy.copy(self)
        part.seconds, part._began = seconds, self._stopwatch.seconds
        return part

    @contextmanager
    def running(self) -> Iterator[None]:
        self._stopwatch.start()
        try:
            yield
        finally:
            self._stopwatch.stop()

    @property
    def spent(self) -> float:
        return self._stopwatch.seconds - self._began

    def left(self, overrunning: bool = False) -> float:
        """Returns the seconds that are left.

        With `overrunning`, a small extra allowance is included. That is for finishing a round or
        explaining a slowdown.
        """
        whole = (self.seconds or math.inf) * (1 + _TOLERANCE / 2 if overrunning else 1)
        return whole - self.spent

    def notice_of_open_cases(self) -> Notice:
        """Returns a notice that the user's budget ended measuring while cases were open."""
        assert self.seconds
        if self.seconds != self._budget:
            message = (
                f"Cases are open after this comparison's share of the {self._budget:g} s budget."
            )
        elif self.left() > _TOLERANCE * self.seconds:
            message = (
                f"Cases are open, and no round fits the last {self.left():.0f} s of the budget."
            )
        else:
            message = f"The {self._budget:g} s budget ran out with cases open."
        remedy = "Raise --budget, or add --resume to go on from here."
        return Notice(message=message, remedy=remedy, until_resumed=True)
