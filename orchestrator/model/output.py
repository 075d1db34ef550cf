"""The types that say how two sides' printed text or returned values compare."""

import math
from typing import Literal

from orchestrator.model.case import Side
from orchestrator.model.records import Record
from orchestrator.model.returned import Leaf

_Changed = Leaf | tuple[int, int, int] | int | float | str | None


class ResultChange(Record):
    """One way in which two returned values differ."""

    what: Literal[
        "paths",  # `was` is one that is gone and `now` one that is new, if any
        "count",  # of parts
        "rest",  # somewhere among the parts, after `path`, that were too many to list
        "leaf",  # its kind, shape or text: `was` and `now` are leaves
        "text",  # after its start, `now`
        "non_finite",  # the counts of NaN, +inf and -inf
        "block",  # the checksum of the elements `between` two indices
        "unsampled",  # integers that only the digest covers
        "special",  # an element that JSON has no number for
        "element",
    ]
    path: str = ""  # "['loss'][0, 3]"
    was: _Changed = None
    now: _Changed = None
    between: tuple[str, str] | None = None
    size: float = math.inf  # a change of shape or text outranks any number
    sampled: bool = False  # only some of the array's elements were compared
    tolerated: bool = False


class Output(Record):
    """The verdict on whether two sides gave the same result. `basis` says what it rests on."""

    verdict: Literal["equal", "differs", "unchecked"] = "unchecked"
    basis: Literal[
        "none",
        "not_run",
        "nothing_returned",
        "unreadable",
        "unstable",  # between the rounds of one environment, the `subject`
        "opaque",  # the `subject` is a type that cannot be compared
        "returned",
        "nothing_printed",
        "all_varies",
        "only_noise",
        "printed",
    ] = "none"
    subject: str = ""
    change: ResultChange | None = None  # the largest
    partial: bool = False  # some parts could not be compared
    changed_lines: int = 0
    varies: bool = False  # printed lines differ in ways that are no result, such as timings
    diff: str | None = None  # of what a script printed


class StoredOutput(Record):
    """The result of comparing two sides' outputs, which a bundle holds instead of the outputs."""

    against: Side
    output: Output
