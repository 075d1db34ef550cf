"""The types that say on which of the user's lines a changed result begins.

A run stores only this, and not the other values that were traced to find it.
"""

from typing import Literal

from orchestrator.model.records import Record


class ChangedDefault(Record):
    """An argument that the user's call leaves out, and whose default the library changed.

    Where only one side has the parameter, `was` or `now` is empty.
    """

    file: str  # of the call, under the run's `sources/`
    line: int
    function: str  # the library's name for it: "LSTM", "DataFrame.sum"
    argument: str
    was: str  # as Python source, or in angle brackets if no literal spells it
    now: str


class Values(Record):
    """The expression that differs and its value on each side.

    This is the user's data, so `--no-source` withholds it.
    """

    expression: str = ""  # in outline: "model.predict(...)"
    path: str = ""  # of the part that is shown: "['loss'][0, 3]"
    was: str = ""  # empty for text, which may be a secret, and for what a sample missed
    now: str = ""


class Origin(Record):
    """The first of the user's lines that leads to the changed output and whose value differs."""

    file: str  # under the run's `sources/`
    line: int
    cell: int | None = None  # of a notebook
    function: str = ""  # empty at the top level
    # "printing": the values that could be compared agree, and the line prints something else.
    what: Literal["numbers", "dtype", "shape", "text", "structure", "rounding", "printing"]
    execution: int = 1  # of that line; the first that was seen to differ
    summed: bool = False  # only a sum of the passes from that one on was seen to differ
    exact: bool = True  # False if an earlier difference may have gone unwatched
    values: Values | None = None
    defaults: list[ChangedDefault] = []  # of the calls that lead there, the nearest first
    defaults_were_tried: bool = False
    # Those that made the sides print the same, once one side was given the other's behaviour.
    guilty_defaults: list[ChangedDefault] = []


class Traced(Record):
    """What the `values` probe stores for one side: the line where its changed output begins.

    For the baseline, `origin` is None.
    """

    origin: Origin | None = None
