"""The result of comparing one side with the baseline, in time or in memory."""

import math
from typing import Literal

from orchestrator.model.records import Record

Verdict = Literal["slower", "faster", "more", "less", "same", "inconclusive", "skipped", "failed"]

DEFAULT_THRESHOLD = 0.05  # the smallest change in time that matters, unless `--threshold` is given


class Estimate(Record):
    """A ratio of times or a difference in memory, with its interval and verdict.

    `low` and `high` are ratios for time, and megabytes for memory.
    """

    verdict: Verdict = "inconclusive"
    ratio: float | None = None
    delta_mb: float | None = None
    low: float | None = None
    high: float | None = None
    threshold: float = DEFAULT_THRESHOLD  # the least change that matters: a fraction, or megabytes
    rounds: int = 0
    reason: str | None = None  # why one of the sides could not be built or run
    # In place of a ratio: whether each side has the hang, exception or changed output in question.
    halts: tuple[bool, bool] | None = None

    @property
    def worse(self) -> bool:
        """Returns whether this side is slower than the baseline, or uses more memory.

        It is also true if only this side has the hang, exception or changed output that `halts` is
        about.
        """
        return self.verdict in ("slower", "more") or self.halts == (False, True)

    @property
    def better(self) -> bool:
        return self.verdict in ("faster", "less")

    @property
    def not_slower(self) -> bool:
        """Returns whether a slowdown past the threshold is ruled out, even if `inconclusive`."""
        below = self.ratio is not None and (self.high or math.inf) < 1 + self.threshold
        return self.verdict in ("same", "faster") or (self.verdict == "inconclusive" and below)

    @property
    def changed(self) -> bool:
        return self.worse or self.better

    @property
    def change(self) -> float:
        """Returns the change on a scale on which changes add up: the log ratio, or megabytes.

        If the estimate is about a fault (`halts`), the result is 1 if only this side has the fault,
        -1 if only the baseline has it, and otherwise 0.
        """
        if self.halts:
            return self.halts[1] - self.halts[0]
        return math.log(self.ratio) if self.ratio else self.delta_mb or 0.0

    @property
    def bounds(self) -> tuple[float, float]:
        """Returns the interval on the scale of `change`. An end that is not known is infinite."""
        if self.halts:
            return self.change, self.change
        low, high = self.low, self.high
        if self.delta_mb is None:
            low, high = (math.log(end) if end else None for end in (low, high))
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def half_width(self) -> float:
        low, high = self.bounds
        return (high - low) / 2
