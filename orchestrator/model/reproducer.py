"""What a run stores of the search for a short reproducer, and of the ticket that it goes into."""

from typing import Literal

from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Record
from orchestrator.model.search import BisectStep, SearchResult

ReproducerKind = Literal["time", "peak", "leak", "output", "exception", "crash", "hang"]


class SharedCause(Record):
    """What the reproducer was seen to have in common with the user's program."""

    kind: Literal["function", "op", "traces", "error", "call"]
    name: str = ""  # "core.py:clip", "OneHot" or "ValueError"
    share: float | None = None  # of the reproducer's loss
    counts: tuple[int, int] | None = None  # of its traces, on the good and the bad side


class ReproducerResult(SearchResult):
    """A program without the user's code or data that shows the regression, or why there is none."""

    kind: ReproducerKind = "time"
    source: str = ""  # of repro.py; empty if there is none
    estimate: Estimate | None = None  # its bad side against its good one, from fresh rounds
    figures: tuple[float, float] | None = None  # its seconds or megabytes on those sides
    cause: SharedCause | None = None
    call: str = ""  # that it measures, as "model.fit"
    pins: tuple[list[str], list[str]] = ([], [])  # of the public packages that it loads, by side
    private_packages: list[str] = []  # that it imports too
    printed: tuple[str, str] = ("", "")  # by it, on each side
    kept: list[str] = []  # the user's words and numbers that it did not work without
    has_own_words: bool = False  # some of those occur in no library
    is_withheld: bool = False  # from what is published, for that reason
    obstacles: list[str] = []  # that stopped the search
    seen: list[str] = []  # the shapes and calls that reached the line, if there is no reproducer
    tried: int = 0  # programs
    is_shortest: bool = False  # no edit that was thought of made it shorter
    finished: bool = False

    @property
    def lines(self) -> int:
        return len(self.source.splitlines())


class NewestResult(Record):
    """How the newest builds of the guilty package do, against the good side."""

    package: str
    release: BisectStep | None = None
    is_bad_side: bool = False  # the bad side already has the newest release
    nightly: BisectStep | None = None
    has_nightlies: bool = False

    @property
    def is_cured(self) -> bool:
        return self.release is not None and self.release.outcome == "good"
