"""How one side compares with the baseline, in time or in memory."""

import math
from typing import Literal

from orchestrator.model.records import Record

Verdict = Literal["slower", "faster", "more", "less", "same", "inconclusive", "skipped", "failed"]


class Estimate(Record):
    """A ratio, or for memory a difference. `low`, `high` and `threshold` are in its terms."""

    verdict: Verdict = "inconclusive"
    ratio: float | None = None
    delta_mb: float | None = None
    low: float | None = None
    high: float | None = None
    threshold: float = 0.05  # the smallest change that matters: a fraction, or megabytes
    rounds: int = 0
    reason: str | None = None  # why one of the sides could not be built or run
    # In place of a ratio: whether each side has the hang, exception or changed output in question.
    halts: tuple[bool, bool] | None = None

    @property
    def worse(self) -> bool:
        return self.verdict in ("slower", "more") or self.halts == (False, True)

    @property
    def better(self) -> bool:
        return self.verdict in ("faster", "less")

    @property
    def not_slower(self) -> bool:
        """A slowdown past the threshold is ruled out, though the verdict may be open."""
        below = self.ratio is not None and (self.high or math.inf) < 1 + self.threshold
        return self.verdict in ("same", "faster") or (self.verdict == "inconclusive" and below)

    @property
    def changed(self) -> bool:
        return self.worse or self.better

    @property
    def change(self) -> float:
        """On a scale on which changes add up: the logarithm of the ratio, or megabytes."""
        if self.halts:
            return self.halts[1] - self.halts[0]
        return math.log(self.ratio) if self.ratio else self.delta_mb or 0.0

    @property
    def bounds(self) -> tuple[float, float]:
        """The interval on the scale of `change`. An end that is not known is infinite."""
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
