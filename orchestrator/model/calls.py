"""What the user's calls were seen to reach. `fix` edits by it, and no run stores it."""

from orchestrator.model.records import Record


class Reached(Record):
    """A function that gets a call's arguments."""

    path: str  # within site-packages; empty for the user's own
    name: str  # qualified
    omitted: list[str] = []  # defaults that the call leaves to it, and could pass by name


class Callee(Record):
    name: str = ""  # the library's name for it: "LSTM", "DataFrame.sum"
    reached: list[Reached] = []  # through decorators and base classes, outermost first


class FileCalls(Record):
    """A site is a call or a bare decorator, numbered in a depth-first walk of the file's `ast`."""

    count: int
    sites: dict[int, list[Callee]] = {}  # those that ran


class FirstImport(Record):
    """The innermost line of the user's that was running when a package was loaded."""

    file: str
    line: int


class Calls(Record):
    files: dict[str, FileCalls] = {}  # by their paths within the workload's home
    imports: dict[str, FirstImport] = {}  # by top-level module
