"""The types that say how two sides' printed text, written files or returned values compare."""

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


class GivenWarning(Record):
    """A Python warning, or a line that was logged at the level of a warning."""

    category: str = ""  # the warning's class, the logger's name, or "log"
    message: str = ""


class Output(Record):
    """The verdict on whether two sides gave the same result. `basis` says what it rests on."""

    verdict: Literal["equal", "differs", "unchecked"] = "unchecked"
    basis: Literal[
        "none",
        "not_run",
        "not_stored",  # a bundle has no finding on these two sides
        "nothing_returned",
        "unreadable",
        "unstable",  # between the rounds of one environment, the `subject`
        "opaque",  # the `subject` is a type that cannot be compared
        "returned",
        "nothing_printed",
        "all_varies",
        "only_noise",
        "printed",
        "unseen",  # they agree so far, and some statements never ran
        "cut",  # they agree so far, and some steps never ran
        "no_substance",  # all that agrees is status lines
        "too_large",  # to be compared in full; the `file`, if it is one
        "averaged",  # the figures in Keras's bars differ, and so does what they mean
        "written",  # the `file` differs, or all files are equal
        "file_missing",  # only the baseline writes the `file`
        "file_unmatched",  # the `file` has no counterpart, or none with the same parts
        "file_unreadable",  # the bytes of the `file` differ, and its values cannot be read
        "file_varies",
        "file_timings",
    ] = "none"
    subject: str = ""
    change: ResultChange | None = None  # the largest
    partial: bool = False  # the executions were cut
    changed_lines: int = 0
    varies: bool = False  # printed lines differ in ways that are no result, such as timings
    diff: str | None = None  # of what a script printed
    file: str = ""  # the written file that differs or was not compared; `change` is within it
    files: int = 0  # how many are equal, or how many differ
    logs: int = 0  # files that were left out as logs
    new_warnings: list[GivenWarning] = []  # that the baseline does not give

    @property
    def is_unconfirmed(self) -> bool:
        """Returns whether the results differ, and only a second execution is lacking."""
        kinds = ("returned", "printed", "written", "file_missing")
        return self.verdict == "unchecked" and self.basis in kinds


class StoredOutput(Record):
    """The result of comparing two sides' outputs, which a bundle holds instead of the outputs."""

    against: Side
    output: Output
