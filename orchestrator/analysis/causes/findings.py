"""The findings about why a time changed.

Times are estimated seconds per call of the case, without the profiler's overhead.
"""

from typing import Literal

from orchestrator.model.lines import SourceLine
from orchestrator.model.records import Record

Presence = Literal["both", "new", "vanished"]

EvidenceKind = Literal[
    "called_by",  # `other` calls it more, or less
    "called_under",  # it is called more, or less, from several places; chiefly below `other`
    "one_side",  # it runs on one side only
    "calls",  # it calls `other` more, or less
    "helper",  # the unchanged `other` takes another time for it
    "native",  # it cannot be seen into, and takes another time when `other` calls it
    "part",  # much of the change in `other`, an earlier cause, is in it
    "collector",  # it is the garbage collector
    "operators",  # its own time changed, in operators or native calls that cProfile does not list
    "input",  # its own time changed, and its source did not
    "recursion",  # it calls itself more, or less
    "own_code",  # its own time changed
    "enclosing",  # a change that is scattered over many functions lies below it
]
OPAQUE: tuple[EvidenceKind, ...] = ("native", "operators", "input")  # cProfile sees no deeper
Doubt = Literal[
    "not_apart",  # the statement was too cheap on one side to have a profile of its own
    "no_python",  # the profile is empty
    "not_reproduced",  # the profiles show little of the measured change
    "no_suspect",
    "scattered",  # even the first cause has a small share
    "cancelling",  # the causes add up to far more than the change
    "times_alone",  # the first cause has the same calls and code, and nearly the same time
]


class Mention(Record):
    """The name and place of a function that a piece of evidence refers to."""

    title: str  # "Tensor.__hash__"
    path: str = ""  # empty if it has no file to open
    line: int = 0
    is_native: bool = False
    is_statement: bool = False
    is_coroutine: bool = False
    is_wrapper: bool = False  # it only passes calls on


class Evidence(Record):
    """What the profiles show of one suspected function. Pairs are (baseline, environment)."""

    kind: EvidenceKind
    function: Mention
    other: Mention | None = None
    # The calls of the function or, where the kind is that one calls the other, between the two.
    calls: tuple[float, float] = (0.0, 0.0)
    # For each call of the function: its own time where the kind is about that, else its total.
    # For the collector, all of its pauses together.
    seconds: tuple[float, float] = (0.0, 0.0)
    slower: bool = True
    script: bool = False  # then the case is called once
    displaced: Mention | None = None  # what the caller calls on the faster side instead
    unreached: bool = False  # the caller's old source has this new call too
    is_implicit: bool = False  # it is a special method, which the old side may have had compiled
    same_source: bool = False
    # Its name in the baseline, if it was only matched by likeness. The counts may be of other work.
    formerly: str = ""


class FunctionChange(Record):
    """The calls and times of one function, matched across the two versions."""

    function: str  # "tensorflow/python/framework/ops.py:get_controller"
    qualified_name: str = ""  # "_DefaultGraphStack.get_controller"
    line: int | None = None
    presence: Presence = "both"
    baseline_calls: float = 0.0  # per call of the case
    calls: float = 0.0
    baseline_own: float = 0.0
    own: float = 0.0
    baseline_total: float = 0.0
    total: float = 0.0


class Cause(FunctionChange):
    """A function that is held responsible for a share of the change, with the evidence."""

    share: float | None = None  # of the measured change, 0 to 1; an estimate
    evidence: Evidence
    path: list[str] = []  # from the user's line down to the function
    source_diff: str | None = None  # unified diff of its source in the two versions
    caller: str | None = None  # "path:name" of the function that calls it more, or less
    # The `function` of an earlier cause whose share includes this one's.
    within: str | None = None
    adds_nodes: bool = False  # its extra calls lead to the making of TensorFlow's ops


class FlameNode(Record):
    """A frame of a flame graph, with its seconds in the baseline and in the environment."""

    name: str
    baseline: float
    seconds: float
    presence: Presence = "both"  # of the function anywhere, and not of this path to it
    # A sampled frame has no class in its name. These are the profiled functions that it may be.
    titles: list[str] = []
    children: list["FlameNode"] = []


class Counter(Record):
    """How often an event, such as a `tf.function` trace, happened on each side."""

    name: str  # "tf.function traces"
    baseline: float  # per call of the case
    count: float


class Explanation(Record):
    """Everything that two profiles say about a change in time: causes, doubts and detail."""

    change: Literal["slower", "faster"] | None = None  # None if none was established
    script: bool = False
    line: int | None = None  # the statement that it is narrowed to
    only_in: SourceLine | None = None  # the one line that was profiled, wherever it is
    steps: int | None = None  # the steady steps of a cut job that it is narrowed to
    is_of_startup: bool = False  # it is narrowed to all of such a job but those steps
    profiled_share: float = 1.0  # of a loop's steps; below 1, the counts are scaled up from those
    other_phase: "Explanation | None" = None  # where start-up and steps are both slower
    start_methods: tuple[str, str] | None = None  # of child processes, if that lost the time
    exit_line: int | None = None  # the number that stands for the script's exit
    pythons: tuple[str, str] = ("", "")
    measured_ratio: float = 1.0
    profiled_ratio: float = 1.0
    doubts: list[Doubt] = []
    causes: list[Cause] = []
    unexplained: float | None = None  # share of the change that no cause accounts for
    enclosing: Evidence | None = None  # where no cause has half of the change
    # Extra calls that gains elsewhere hide. Its share is of the environment's whole time.
    hidden: Cause | None = None
    in_children: bool = False  # the script only waited for unprofiled ones, so there are no causes
    mostly_native: bool = False
    mostly_drift: bool = False  # functions that did not change all moved alike
    python_change: float | None = None
    native_change: float | None = None
    functions: list[FunctionChange] = []  # those whose time and call count changed most
    counters: list[Counter] = []
    moved_counters: list[Counter] = []  # those that moved the way the time did
    moved_counters_line: int | None = None  # the statement in which they did
    flame: FlameNode | None = None
    flame_sampled: bool = False  # else its stacks are inferred from cProfile's caller pairs

    @property
    def weak(self) -> bool:
        return bool(self.doubts)

    @property
    def lost(self) -> float:
        """Returns the seconds of the change that it explains."""
        return (self.python_change or 0.0) + (self.native_change or 0.0)
