"""How a search's time is shared between its trials. `budget.py` shares the time within each."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.measure.deadline import Deadline
from orchestrator.model.sample import Visit

_SHARE_FOR_THE_ENDS = 0.25  # of a search's budget, for its first trial and again for the profiles
_MOST_FIXES_PER_SCREENING = 7  # each may hold a gigabyte


class SearchBudget:
    """The time that all the trials of a search share.

    If `deadline` has no limit, neither has the search, and each trial gets a budget of its own.
    `execution_seconds` returns how long one side takes to run once.
    """

    def __init__(self, deadline: Deadline, execution_seconds: Callable[[], float]) -> None:
        self._deadline, self._execution_seconds = deadline, execution_seconds
        self._kept = 0.0  # seconds, for later stages

    @contextmanager
    def sharing(self, share: float) -> Iterator[None]:
        """Lets a stage of a search spend only this share of the time that is left."""
        self._kept = (1 - share) * max(self._deadline.left(), 0.0) if self.is_limited else 0.0
        try:
            yield
        finally:
            self._kept = 0.0

    @property
    def is_limited(self) -> bool:
        return bool(self._deadline.seconds)

    def for_trial(self, is_first: bool) -> Deadline | None:
        """Returns the deadline for a trial that begins now, or None if the search has no limit.

        A later trial's deadline only counts its time. It must be stopped between rounds, since a
        job that was cut short would compare other work.
        """
        if not (whole := self._deadline.seconds):
            return None
        return self._deadline.part(_SHARE_FOR_THE_ENDS * whole if is_first else None)

    def for_second_try(self) -> Deadline | None:
        """Returns more time for a first trial that found no answer, or None if there is none.

        It gets half of what is left, since the rest has no use without that answer.
        """
        left = self._deadline.left()
        return self._deadline.part(left / 2) if 0 < left < math.inf else None

    def affords_trial(self, sides: int) -> bool:
        """Returns whether there is time for the first round of a trial with so many sides."""
        return self._executions_left() > sides

    def seconds_left(self) -> float:
        """Returns the time that the present stage may still take."""
        return self._deadline.left() - self._kept

    def affords_repeating(self, visit: Visit) -> bool:
        return visit.seconds <= self.seconds_left()

    def fixes_per_screening(self) -> int:
        """Returns how many candidate fixes to screen together, for about two rounds.

        Time is kept to confirm one of them beside the good and the bad side.
        """
        executions = self._executions_left() - 3 * MIN_ROUNDS
        return int(min(max(executions / 2 - 1, 1), _MOST_FIXES_PER_SCREENING))

    def _executions_left(self) -> float:
        if not self.is_limited:
            return math.inf
        return self.seconds_left() / max(self._execution_seconds(), 1e-3)
