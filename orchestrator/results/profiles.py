"""A cProfile pass, as JSON."""

from orchestrator.records import Record


class ProfiledFunction(Record):
    # Relative to site-packages, the standard library or the workload's folder; "" for C functions.
    file: str
    line: int
    name: str  # qualified where known: "Tensor.__hash__"
    calls: int
    own: float
    total: float


class ProfiledCall(Record):
    caller: int  # indices into the functions
    callee: int
    calls: int
    own: float
    total: float


class Profile(Record):
    calls: int  # of the case; 1 for a script
    functions: list[ProfiledFunction] = []
    edges: list[ProfiledCall] = []
    counters: dict[str, int] = {}  # traces, Sessions created and the like, over all `calls`
