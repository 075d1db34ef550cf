"""What the memory probe records, in megabytes."""

from typing import NamedTuple

from orchestrator.records import Record


class Checkpoint(NamedTuple):
    """Memory just after garbage collection. Only differences within a span mean anything."""

    position: float  # calls so far, or seconds into the statement
    resident: float  # without the probe's own
    python: float  # what tracemalloc sees: Python objects and numpy arrays
    modules: int  # how many are imported


class Span(Record):
    """One statement of a script, or all the watched calls of an asv case."""

    statement: int | None = None  # an index into the case's statements
    checkpoints: list[Checkpoint] = []


class Site(Record):
    """A line that allocated Python objects which were still alive at the end."""

    path: str
    line: int
    code: str = ""  # a digest of the line's text, which finds it again where it has moved
    mb: float


class Growth(Record):
    """Memory after garbage collection, as the calls or statements go on."""

    spans: list[Span] = []
    sites: list[Site] = []
