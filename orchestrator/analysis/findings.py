"""Everything that a report says about a run."""

from typing import Any, Literal

from pydantic import JsonValue

from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.memory import Memory, MemoryDetail
from orchestrator.analysis.verdicts import Parting, Series, Timing
from orchestrator.model.case import Case, Region
from orchestrator.model.records import Notice, Record


class Output(Record):
    verdict: Literal["equal", "differs", "unchecked"] = "unchecked"
    sentence: str = ""  # the largest difference, or why nothing was checked
    diff: str | None = None  # of what a script printed


class NativeChange(Record):
    """An op type or a native symbol, in seconds per call of the case."""

    name: str
    baseline_seconds: float
    seconds: float


class FailedProbe(Record):
    probe: str
    env: str
    reason: str


class StatementComparison(Record):
    statement: Region
    time: Timing
    memory: Memory = Memory()
    body_share: float | None = None  # of the body's time in the environment; None for imports
    headlined: bool = False  # slower, and 1% of the body or more


class Comparison(Record):
    """One case in one environment, against the baseline."""

    case: Case
    env: str
    machine: str = ""
    reason: str | None = None  # why it was skipped or failed
    detail: str | None = None  # the traceback
    time: Timing
    first_call: Timing | None = None
    imports: Timing | None = None  # of a script
    has_slower_imports: bool = False  # and by enough to notice
    parting: Parting | None = None
    failed_probes: list[FailedProbe] = []
    sliced: bool = False
    different_interpreter: bool = False
    notices: list[Notice] = []  # drift, a disturbed machine
    memory: Memory = Memory()
    output: Output = Output()
    regions: list[StatementComparison] = []
    baseline_extras: dict[str, JsonValue] = {}
    extras: dict[str, JsonValue] = {}
    # Detail, which a very large run leaves out for its unchanged cases.
    series: Series | None = None
    explanation: Explanation | None = None
    memory_detail: MemoryDetail | None = None
    ops: list[NativeChange] = []
    symbols: list[NativeChange] = []
    probes: dict[str, Any] = {}  # what each probe found, by its name

    @property
    def worst_statement(self) -> StatementComparison | None:
        """The headlined statement that added the most time."""
        return max(
            (statement for statement in self.regions if statement.headlined),
            key=lambda each: each.time.lost,
            default=None,
        )

    @property
    def is_slowdown(self) -> bool:
        return self.time.verdict == "slower" or self.worst_statement is not None

    @property
    def is_regression(self) -> bool:
        return (
            self.is_slowdown
            or self.has_slower_imports
            or self.memory.verdict == "more"
            or self.output.verdict == "differs"
        )

    @property
    def worst_import(self) -> StatementComparison | None:
        imports = [each for each in self.regions if each.statement.is_import]
        return max(imports, key=lambda each: each.time.lost, default=None)


class Remedy(Record):
    """Another spelling of a case's work against the reference spelling, within one environment."""

    case: Case
    reference: Case
    env: str
    time: Timing  # a ratio below 1 is a gain
    output: Output = Output()


class Findings(Record):
    comparisons: list[Comparison]  # worst first
    remedies: list[Remedy] = []
    notices: list[Notice] = []  # the run's own, and those drawn from its samples
    details_left_out: int = 0  # comparisons without detail
