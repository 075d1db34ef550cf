"""What is said about time."""

from typing import Literal

from orchestrator.records import Record

Verdict = Literal["slower", "faster", "same", "inconclusive", "skipped", "failed"]


class Timing(Record):
    """`ratio` is environment over baseline, of mean time per call."""

    verdict: Verdict
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    threshold: float = 0.05
    rounds: int = 0
    baseline_seconds: float | None = None  # or the case's own unit, if it reports a value
    seconds: float | None = None
    baseline_cpu_seconds: float | None = None
    cpu_seconds: float | None = None
    to_settle: str | None = None  # for `inconclusive`: what would settle it
    rounds_to_settle: int | None = None  # None if more rounds are not expected to

    @property
    def looks_slower(self) -> bool:
        """Past the threshold, but not settled."""
        return self.verdict == "inconclusive" and (self.ratio or 1.0) > 1 + self.threshold

    @property
    def lost(self) -> float:
        """Seconds; negative for a gain."""
        return (self.seconds or 0.0) - (self.baseline_seconds or 0.0)

    @property
    def changed(self) -> bool:
        return self.verdict in ("slower", "faster")


class Parting(Record):
    """Where the sides of a script stopped running the same statements."""

    statement: int  # the index of the last one that both began
    stopped: str  # the environment that did not go on as the other did
    exit_line: int | None = None  # where it called sys.exit, if it did
    missed: int | None = None  # the index of the first statement that only the other ran


class Series(Record):
    """What was compared, for plotting: per round, the seconds per call of each steady batch."""

    baseline: list[list[float]] = []
    env: list[list[float]] = []
