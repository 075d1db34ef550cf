"""The stored form of a cProfile profile.

Rows are stored as arrays, because a script has thousands of them. Times are nanoseconds as cProfile
saw them, overhead included, summed over all `Profile.calls`.
"""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from orchestrator.model.records import Record

FileOrigin = Literal["user", "library", "stdlib", "generated", "native"]

# The pseudo-functions at which call paths start.
CASE = "<case>"
STATEMENT = "<statement>"
THREADS = "<other threads>"
CHILDREN = "<child processes>"
BRANCHES = (THREADS, CHILDREN)
ROOTS = (CASE, STATEMENT, *BRANCHES)
# Pauses of the collector, taken out of whichever functions they interrupted.
COLLECTOR = "<garbage collection>"

# A profile's own times must add up to the time watched. These two margins are ample for rounding
# and for the readings of two clocks.
_TOLERATED_SUM_ERROR_SHARE = 0.01
_TOLERATED_SUM_ERROR_NANOSECONDS = 1_000_000
_MOST_BESIDE_STEPS = 0.2  # of their time, for Python on other threads to be left out


class ProfiledFile(Record):
    # Relative to site-packages, the standard library or the user's folder. For C functions, the
    # name of their module or type.
    path: str
    origin: FileOrigin


class ProfiledFunction(NamedTuple):
    file: int  # an index into the files
    line: int
    name: str  # qualified: "Tensor.__hash__"
    checksum: int = 0  # of its bytecode, so only comparable within one Python version


class Tally(NamedTuple):
    """The calls, self time (`own`) and cumulative time (`total`) of one function in a section."""

    function: int  # an index into the functions
    calls: int
    outermost: int  # the calls that were not recursive
    own: int
    total: int


class Edge(NamedTuple):
    """The calls from one function to another, with the callee's time in those calls."""

    caller: int
    callee: int
    calls: int
    outermost: int
    own: int
    total: int


class Section(Record):
    """The part of a profile that covers one statement, or the whole case.

    It covers either the main thread, or all other threads and child processes.
    """

    line: int | None = None  # None for an asv case, and for a script's cheap statements together
    other_threads: bool = False  # and child processes
    asleep: bool = False  # its threads used next to no CPU
    through: list[int | None] = []  # the lines of all the sections during which its threads worked
    in_steps: bool = False  # it is the steady steps of a job that was cut, and nothing else
    # By the wall clock. None for other threads.
    watched: int | None = None
    slept: int | None = None  # of `watched`; None where that was not recorded
    left_out: int = 0  # of `watched`, on purpose: the worker's own time, and stalls
    # Of the steps of its loop. Below 1, its figures are scaled up from those that were profiled.
    profiled_share: float = 1.0
    tallies: list[Tally] = []
    edges: list[Edge] = []
    counters: dict[str, int] = {}  # traces, Sessions created and the like


class Overhead(Record):
    """The nanoseconds that cProfile adds per call to the own times of callee and caller."""

    python_callee: float = 0.0
    python_caller: float = 0.0
    native_callee: float = 0.0
    native_caller: float = 0.0
    bytecode: float = Field(default=1.0, gt=0)  # the factor by which it slows code between calls


class Source(Record):
    """The stored source text of one profiled function."""

    function: int
    # Runs of lines, each with the number of its first. The gap between two is a docstring.
    parts: list[tuple[int, str]]
    # Whether it is known to be from an index or the standard library. None in older runs.
    public: bool | None = None


class Profile(Record):
    """The stored result of running one case under cProfile in one environment."""

    calls: int  # of the case; 1 for a script
    python: str = ""  # "3.7.16"
    files: list[ProfiledFile] = []
    functions: list[ProfiledFunction] = []
    coroutines: list[int] = []  # indexes into the functions
    sections: list[Section] = []
    overhead: Overhead = Overhead()
    # Functions with the relative standard error of their own time, from batch to batch.
    errors: list[tuple[int, float]] = []
    sources: list[Source] = []  # of the costliest functions

    @model_validator(mode="after")
    def _check_indices(self) -> Self:
        used = {source.function for source in self.sources}
        for section in self.sections:
            used.update(tally.function for tally in section.tallies)
            used.update(index for edge in section.edges for index in edge[:2])
        if not used.issubset(range(len(self.functions))):
            raise ValueError("the profile refers to a function that it does not list")
        if not {function.file for function in self.functions}.issubset(range(len(self.files))):
            raise ValueError("the profile refers to a file that it does not list")
        return self

    def of_phase(self, in_steps: bool) -> Self | None:
        """Returns the profile of a cut job's steady steps, or else that of all the rest.

        It returns None if they were not kept apart, as the work of other threads is not.
        """
        lines = {section.line for section in self.sections if section.in_steps}
        steps = sum(section.watched or 0 for section in self.sections if section.in_steps)
        beside = (s for s in self.sections if s.other_threads and not s.asleep and s.line in lines)
        python = (t for s in beside for t in s.tallies if self._origin_of(t.function) != "native")
        if sum(tally.own for tally in python) >= _MOST_BESIDE_STEPS * steps:
            return None
        sections = [section for section in self.sections if section.in_steps == in_steps]
        return self.model_copy(update={"sections": sections})

    def _origin_of(self, function: int) -> FileOrigin:
        return self.files[self.functions[function].file].origin

    def overhead_seconds(self) -> float:
        """Estimates the time that cProfile itself took."""
        calls = sum(tally.calls for section in self.sections for tally in section.tallies)
        return calls * (self.overhead.python_callee + self.overhead.python_caller) / 1e9

    def problem(self) -> str | None:
        """Returns a message if the self times do not add up to the wall time, else None."""
        sums = [
            (section.watched, section.left_out + sum(tally.own for tally in section.tallies))
            for section in self.sections
            if section.watched is not None
        ]
        watched, counted = (sum(pair[position] for pair in sums) for position in (0, 1))
        error = sum(abs(a - b) for a, b in sums)
        if error <= _TOLERATED_SUM_ERROR_SHARE * watched + _TOLERATED_SUM_ERROR_NANOSECONDS:
            return None
        return (
            f"The profile accounts for {counted / 1e9:.3g} s of the {watched / 1e9:.3g} s watched, "
            "so it names no cause. If the workload runs a profiler of its own, turn that off."
        )

    def without_user_source(self) -> Self:
        """Returns a copy that keeps only the source of libraries and of the standard library.

        Generated code is removed too, since AutoGraph generates it from the user's code.
        """
        public = [
            source
            for source in self.sources
            if self.files[self.functions[source.function].file].origin in ("library", "stdlib")
        ]
        return self.model_copy(update={"sources": public})
