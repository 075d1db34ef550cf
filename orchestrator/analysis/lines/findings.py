"""The findings about the user's own lines, from the sampled stacks."""

from orchestrator.analysis.causes.findings import FlameNode
from orchestrator.analysis.verdicts import MemoryEstimate, Timing
from orchestrator.model.lines import SourceLine
from orchestrator.model.records import Record


class Location(Record):
    """A line of the user's code: its file, number, function, notebook cell and text."""

    file: str
    line: int
    function: str
    in_workload: bool = True  # and not in a module that it imports
    cell: int | None = None
    source: str = ""  # of that one line; empty if the source is withheld

    @property
    def key(self) -> SourceLine:
        return SourceLine(file=self.file, line=self.line, function=self.function)


class LineComparison(Record):
    """The time and memory of one of the user's lines, compared between the sides."""

    location: Location
    callers: list[Location] = []  # from the entry point
    time: Timing
    regions: list[int] = []  # in which it ran
    in_imports: bool = False
    # One side spent less there than sampling resolves. It is given that much, so the true ratio is
    # further from 1.
    bounded: bool = False
    is_new: bool = False  # the baseline's code has no such line
    body_share: float = 0.0  # of the body's time in the environment
    headlined: bool = False  # slower, and 1% of the body or more
    unproved: bool = False  # it lost the most in a part that is slower, but has no verdict itself
    memory: MemoryEstimate | None = None  # only where the line takes more, or seems to

    @property
    def memory_is_unproved(self) -> bool:
        return self.memory is not None and not self.memory.worse


class Lines(Record):
    """All the compared lines of one case, with their sources and the sampled flame graph."""

    ranked: list[LineComparison] = []  # of the body, by the time lost
    imports: list[LineComparison] = []  # those that lost time during the imports, likewise
    interval: float = 0.0  # seconds between samples
    sources: dict[str, str] = {}  # of the files that the ranked lines are in
    flame: FlameNode | None = None  # None if there are too few samples to draw

    @property
    def worst(self) -> LineComparison | None:
        """Returns the line that lost the most time among those marked `headlined`, or None.

        A line is marked so if it is slower and takes at least 1% of the body's time.
        """
        return next((each for each in self.ranked if each.headlined), None)

    @property
    def unproved(self) -> LineComparison | None:
        return next((each for each in self.ranked if each.unproved), None)

    @property
    def within_an_import(self) -> LineComparison | None:
        """Returns the line that slowed the imports most, if it is in one of the user's modules."""
        named = next((each for each in self.imports if each.time.worse or each.unproved), None)
        return named if named and named.callers else None

    @property
    def listed(self) -> list[LineComparison]:
        """Returns all the lines by the time lost, except that the body's worst is never buried."""
        first = self.unproved or self.worst
        return sorted([*self.ranked, *self.imports], key=lambda e: (e is not first, -e.time.lost))

    @property
    def worst_memory(self) -> LineComparison | None:
        """Returns the line whose memory grew by the most megabytes, or None if none grew."""
        grown = [(each.memory.delta_mb, each) for each in self.ranked if each.memory]
        return max(grown, key=lambda item: item[0])[1] if grown else None
