"""The types that say which functions the calls in the user's code reached.

`fix` uses this to choose edits to those calls. It is not stored in a run.
"""

from orchestrator.model.records import Record


class Reached(Record):
    """A function that receives the arguments of one of the user's calls."""

    path: str  # within site-packages; empty for the user's own
    name: str  # qualified
    omitted: list[str] = []  # defaults that the call leaves to it, and could pass by name


class CallTarget(Record):
    """What one of the user's calls invoked, and the functions that its arguments passed through."""

    name: str = ""  # the library's name for it: "LSTM", "DataFrame.sum"
    reached: list[Reached] = []  # through decorators and base classes, outermost first


class FileCalls(Record):
    """The callees of each call site in one of the user's files.

    A site is a call or a bare decorator. Sites are numbered in a depth-first walk of the file's
    `ast`, and `count` is how many there are.
    """

    count: int
    sites: dict[int, list[CallTarget]] = {}  # those that ran


class FirstImport(Record):
    """The innermost line of the user's code that was running when a package was first imported."""

    file: str
    line: int


class Calls(Record):
    """The calls and first imports that were seen in one execution of a workload."""

    files: dict[str, FileCalls] = {}  # by their paths within the workload's home
    imports: dict[str, FirstImport] = {}  # by top-level module
