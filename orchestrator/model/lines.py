"""The stack samples that show where one execution of a script spent its time."""

from typing import NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from orchestrator.model.records import Record


class SourceLine(Record):
    """The first line of a statement in one of the user's files."""

    model_config = ConfigDict(frozen=True)

    file: str  # under the run's `sources/`
    line: int
    function: str


class LineSample(Record):
    """The sampled self time of one of the user's lines in one execution.

    It includes the time in libraries that the line calls, but not the time in other lines of the
    user's code.
    """

    region: int  # the top-level statement during which it ran
    path: list[SourceLine] = Field(min_length=1)  # its commonest, from the entry point to itself
    seconds: float
    variance: float = 0.0  # of `seconds`, from sampling
    overlapped: float = 0.0  # further seconds for which a thread slept there, and nobody waited
    # The most that memory rose in one stay on the line: surely, and with the edges of that stay.
    rise_mb: float = 0.0
    possible_rise_mb: float = 0.0


class StackFrame(NamedTuple):
    """A frame in the tree of sampled stacks, from which the flame graph is drawn."""

    parent: int  # the index of an earlier frame; -1 at the entry point
    name: str
    seconds: float  # with its callees


class SampledLines(Record):
    """All that stack sampling recorded of one execution's body, or of its imports."""

    interval: float = Field(gt=0)  # the mean seconds that a sample stands for
    of_imports: bool = False
    watched: dict[int, float] = {}  # the seconds that the samples cover, by region
    lines: list[LineSample] = []
    frames: list[StackFrame] = []  # the widest
    checksums: dict[str, int] = {}  # of the text of each file whose numbers the lines have
    # Where the side has its own tree: lines of the stored files that have no counterpart in it.
    unmatched: dict[str, list[int]] = {}

    @model_validator(mode="after")
    def _check_parents(self) -> Self:
        if not all(-1 <= frame.parent < index for index, frame in enumerate(self.frames)):
            raise ValueError("a sampled frame comes before its caller")
        return self
