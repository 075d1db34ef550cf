"""What is said about why. Times are estimated seconds per call of the case, without overhead."""

from typing import Literal

from orchestrator.model.records import Record

Presence = Literal["both", "new", "vanished"]


class FunctionChange(Record):
    """One function, matched across the two versions."""

    function: str  # "tensorflow/python/framework/ops.py:get_controller"
    qualified_name: str = ""  # "_DefaultGraphStack.get_controller"
    line: int | None = None
    presence: Presence = "both"
    baseline_calls: float = 0.0  # per call of the case; exact
    calls: float = 0.0
    baseline_own: float = 0.0
    own: float = 0.0
    baseline_total: float = 0.0
    total: float = 0.0


class Cause(FunctionChange):
    share: float | None = None  # of the measured change, 0 to 1; an estimate
    sentence: str = ""  # "Tensor.__hash__ now calls executing_eagerly_outside_functions, 3 times…"
    path: list[str] = []  # from the user's line down to the function
    source_diff: str | None = None  # unified diff of its source in the two versions
    caller: str | None = None  # "path:name" of the function that calls it more, or less
    # The `function` of an earlier cause whose share includes this one's.
    within: str | None = None


class FlameNode(Record):
    name: str
    baseline: float
    seconds: float
    children: list["FlameNode"] = []


class Counter(Record):
    name: str  # "tf.function traces"
    baseline: float  # per call of the case
    count: float


class Explanation(Record):
    sentence: str  # opens the case in the report; says so when the evidence is weak
    weak: bool = False
    causes: list[Cause] = []
    unexplained: float | None = None  # share of the change that no cause accounts for
    python_change: float | None = None
    native_change: float | None = None
    functions: list[FunctionChange] = []  # those whose time and call count changed most
    counters: list[Counter] = []
    flame: FlameNode | None = None  # stacks are inferred from cProfile's caller pairs
