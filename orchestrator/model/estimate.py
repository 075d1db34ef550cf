"""How one side compares with the baseline, in time or in memory."""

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

    @property
    def worse(self) -> bool:
        return self.verdict in ("slower", "more")

    @property
    def better(self) -> bool:
        return self.verdict in ("faster", "less")

    @property
    def changed(self) -> bool:
        return self.worse or self.better
