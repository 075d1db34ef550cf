"""Everything that was found in a run, as data.

`conclusion.py` and `headline.py` draw the conclusions from these findings, and `report/wording/`
turns them into sentences.
"""

from typing import Any, Literal

from pydantic import JsonValue

from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.devices import Devices
from orchestrator.analysis.import_memory import ImportMemory
from orchestrator.analysis.leaks import Trend
from orchestrator.analysis.lines.findings import Lines, Location
from orchestrator.analysis.step_findings import OneSidedHalt, StepComparison
from orchestrator.analysis.verdicts import Blind, MemoryEstimate, Timing
from orchestrator.model.case import Case, Region
from orchestrator.model.change import ChangeResult
from orchestrator.model.diagnosis import Holder, Maker
from orchestrator.model.origin import Origin
from orchestrator.model.output import Output
from orchestrator.model.records import Record
from orchestrator.model.sample import Permission

# Bad news first: a lower peak does not excuse keeping more.
_IN_CHILDREN = 0.5  # of the growth, from which child processes are named
_MEMORY_ORDER = ("more", "less", "inconclusive", "same")


class FixedCost(Record):
    """The megabytes that an environment adds equally to most cases. Negative for a saving."""

    env: str
    peak_mb: float
    retained_mb: float
    cases: int  # that show it
    measured: int

    @property
    def mb(self) -> float:
        return max(self.peak_mb, self.retained_mb, key=abs)


class Memory(Record):
    """A comparison of two sides' peak and retained memory, and of any leak.

    A case's megabytes are counted from the level after its imports. A region's are counted from the
    level at the region's start.
    """

    peak: MemoryEstimate | None = None
    retained: MemoryEstimate | None = None
    # The part of each change that is a `FixedCost`. The verdicts leave it out; the figures do not.
    fixed_peak_mb: float = 0.0
    fixed_retained_mb: float = 0.0
    is_partial: bool = False  # statements that could take memory did not run
    may_be_chance: bool = False  # too few rounds show how far unseeded work moves it
    misses_children: bool = False  # the case had child processes, whose memory was not counted
    unmeasured: bool = False  # the sides were compared, but their samples hold no memory
    new_leak: Trend | None = None
    leaking_region: Region | None = None  # for a whole case
    grows_on_both_sides: bool | None = None  # None where leaks were not looked for
    grows_unevenly: bool = (
        False  # new growth went on to the end, but not steadily enough for a leak
    )
    imports: ImportMemory | None = None  # of a program
    children_delta_mb: float = 0.0  # the change in the most that child processes held

    @property
    def deciding_in_body(self) -> MemoryEstimate | None:
        measured = filter(None, (self.peak, self.retained))
        return min(measured, key=lambda each: _MEMORY_ORDER.index(each.verdict), default=None)

    @property
    def is_in_children(self) -> bool:
        """Returns whether the body takes more memory, mostly in child processes."""
        body = self.deciding_in_body
        return bool(body and body.worse and self.children_delta_mb >= _IN_CHILDREN * body.delta_mb)

    @property
    def is_of_imports(self) -> bool:
        """Returns whether the verdict is that of the whole peak, because the imports moved it."""
        body = self.deciding_in_body
        return bool(body and self.imports and not self.leak and self.imports.decides_over(body))

    @property
    def deciding(self) -> MemoryEstimate | None:
        return self.imports.whole if self.imports and self.is_of_imports else self.deciding_in_body

    @property
    def verdict(self) -> str:
        """Returns the verdict on memory. A leak gives `more`, however small it is so far."""
        verdict = "more" if self.leak else self.deciding.verdict if self.deciding else "unchecked"
        is_incomplete = self.is_partial or self.misses_children
        return "unchecked" if is_incomplete and verdict != "more" else verdict

    @property
    def leak(self) -> bool:
        return self.new_leak is not None

    @property
    def growth(self) -> tuple[float, Literal["peak", "retained"]]:
        """Returns the change in megabytes that the verdict rests on, and "peak" or "retained".

        Any fixed cost of the environment is subtracted.
        """
        if self.imports and self.is_of_imports:
            return self.imports.whole.delta_mb, "peak"
        figures = self.figures
        peak, retained = (
            figures["net_peak_delta_mb"] or 0.0,
            figures["net_retained_delta_mb"] or 0.0,
        )
        peak_decides = peak <= retained if self.verdict == "less" else peak > retained
        return (peak, "peak") if peak_decides and not self.leak else (retained, "retained")

    @property
    def figures(self) -> dict[str, float | None]:
        """Returns the memory figures in megabytes, keyed as in `summary.json` and the CSV files."""
        sources = {
            "peak_delta_mb": self.peak and self.peak.delta_mb,
            "retained_delta_mb": self.retained and self.retained.delta_mb,
            "net_peak_delta_mb": self.peak and self.peak.delta_mb - self.fixed_peak_mb,
            "net_retained_delta_mb": self.retained
            and self.retained.delta_mb - self.fixed_retained_mb,
            "baseline_peak_mb": self.peak and self.peak.baseline_mb,
            "peak_mb": self.peak and self.peak.mb,
            "baseline_retained_mb": self.retained and self.retained.baseline_mb,
            "retained_mb": self.retained and self.retained.mb,
            "imports_delta_mb": self.imports and self.imports.taken.delta_mb,
            "baseline_whole_peak_mb": self.imports and self.imports.whole.baseline_mb,
            "whole_peak_mb": self.imports and self.imports.whole.mb,
            "noise_floor_mb": self.deciding and self.deciding.noise_floor_mb,
        }
        return {
            name: round(mb, 3) if isinstance(mb, float) else None for name, mb in sources.items()
        }


class AllocationSite(Record):
    site: str  # "package/module.py:12"
    function: str = ""
    baseline_mb: float
    mb: float


class MemoryDetail(Record):
    axis: Literal["seconds", "calls"] = "seconds"
    baseline: list[tuple[float, float]] = []  # (position on the axis, megabytes)
    env: list[tuple[float, float]] = []
    sites: list[AllocationSite] = []
    holders: list[Holder] = []  # that hold far more than in the baseline


class NativeChange(Record):
    """The time of one op type or native symbol on each side, in seconds per call of the case."""

    name: str
    baseline_seconds: float
    seconds: float
    # The rest is known of ops alone.
    baseline_peak_mb: float = 0.0
    peak_mb: float = 0.0
    piles_up: bool = False  # it raised the peak in many small steps, so its outputs are kept
    lost_meanwhile: float = 0.0  # by the whole case, in the executions that timed the ops
    is_new: bool = False  # the baseline neither made nor ran one
    maker: Maker | None = None  # of most of its time, or of its memory where that is what grew

    @property
    def lost(self) -> float:
        return self.seconds - self.baseline_seconds


class FailedProbe(Record):
    probe: str
    env: str
    reason: str


class Ending(Record):
    """A side that failed or was skipped, with the reason that the run stored."""

    status: Literal["failed", "skipped"]
    env: str
    reason: str
    detail: str | None = None  # the traceback
    machine: str = ""
    unbuilt: bool = False  # the reason is its environment's
    rounds_passed: int = 0  # on both sides
    is_on_both: bool = False  # the other side failed too
    baseline_reason: str = ""  # why the baseline failed, if it did
    needs: list[Permission] = []  # it failed, or was stopped, for want of these


class Parting(Record):
    """Where the sides of a script stopped running the same statements."""

    region: int  # the index of the last one that both began
    stopped: str  # the environment that did not go on as the other did
    exit_line: int | None = None  # where it called sys.exit or returned early, if it did
    crash: str | None = None  # of a thread or process, which the other did not have
    missed: int | None = None  # the index of the first one that only the other ran


class Waits(Record):
    """Whether a change in a script's time is mostly time spent waiting for child processes."""

    beside_children: bool = False  # most of it is waiting, and there were child processes
    children_worked: bool = False  # and their CPU time moved with it


class InterpreterEffect(Record):
    """The estimated ratio of times that is due only to the sides' different Python interpreters."""

    pure: float  # of pure Python: the mean of the reference loads
    spread: tuple[float, float]  # their lowest and highest
    python_share: float | None = None  # of the baseline's time, if it was profiled

    @property
    def ratio(self) -> float | None:
        return None if self.python_share is None else 1 + self.python_share * (self.pure - 1)

    @property
    def bounds(self) -> tuple[float, float]:
        shares = (0.0, 1.0) if self.python_share is None else (self.python_share,)
        ratios = [1 + share * (pure - 1) for share in shares for pure in self.spread]
        return min(ratios), max(ratios)


class Series(Record):
    """The compared times, for plotting.

    Each side has a list for each round, with the seconds per call of each batch after warm-up.
    """

    baseline: list[list[float]] = []
    env: list[list[float]] = []


class RegionComparison(Record):
    index: int  # into the case's regions
    region: Region
    time: Timing
    memory: Memory = Memory()
    body_share: float | None = None  # of the body's time in the environment; None for imports
    headlined: bool = False  # slower, and 1% of the body or more


class Comparison(Record):
    """All the findings on one case in one environment, compared with the baseline."""

    case: Case
    env: str
    machine: str = ""
    ending: Ending | None = None
    halt: OneSidedHalt | None = None
    time: Timing  # of a call or of a program's body, which is projected if it can be
    window_time: Timing | None = None  # of the part of that body that ran, if it was cut
    whole: Timing | None = None  # of a program with its imports
    is_of_imports: bool = False  # it is another comparison's `of_imports`
    unseen: list[Location] = []
    blind: Blind | None = None  # why no verdict on time can be `same` or `faster`
    round_seconds: float = 0.0  # that a round of a program takes
    first_call: Timing | None = None
    imports: Timing | None = None  # of a script
    has_slower_imports: bool = False  # and by enough to notice
    parting: Parting | None = None
    waits: Waits = Waits()  # of what the profile is to explain
    failed_probes: list[FailedProbe] = []
    devices: Devices | None = None
    sliced: bool = False
    different_interpreter: bool = False
    interpreter: InterpreterEffect | None = None
    notices: list[Record] = []  # from `conditions.py`
    memory: Memory = Memory()
    output: Output = Output()
    regions: list[RegionComparison] = []
    lines: Lines = Lines()
    steps: StepComparison | None = None
    windowed: bool = False  # its executions were cut
    baseline_extras: dict[str, JsonValue] = {}
    extras: dict[str, JsonValue] = {}
    # Detail, which a very large run leaves out for its unchanged cases.
    series: Series | None = None
    memory_detail: MemoryDetail | None = None
    change: ChangeResult | None = None  # in a library, if a search followed this case
    probes: dict[str, Any] = {}  # what each found, by its name

    @property
    def measured(self) -> Timing:
        """Returns the time of what really ran, which lines and profiles divide among them."""
        return self.window_time or self.time

    @property
    def is_projected(self) -> bool:
        return self.windowed and self.whole is not None

    @property
    def of_imports(self) -> "Comparison | None":
        """Returns the imports as a comparison of their own, if they were profiled."""
        found = self.probes.get("import_profile")
        if found is None or self.imports is None:
            return None
        return Comparison(
            case=self.case,
            env=self.env,
            time=self.imports,
            probes={"profile": found},
            is_of_imports=True,
        )

    @property
    def explanation(self) -> Explanation | None:
        return self.probes.get("line_profile") or self.probes.get("profile")

    @property
    def output_origin(self) -> Origin | None:
        return self.probes.get("values")

    @property
    def interpreter_bearing(self) -> Literal["explains", "hides"] | None:
        """Returns how the difference in Python interpreters may affect the verdict on time.

        The result is "explains" if the interpreter alone could cause the change, "hides" if the
        case would be slower without the interpreter's gain, and otherwise None.
        """
        effect, time = self.interpreter, self.time
        if effect is None or effect.ratio is None or time.ratio is None:
            return None
        limit = 1 + time.threshold
        if time.ratio <= limit < time.ratio / effect.ratio:
            return "hides"
        most, least = (time.ratio / end for end in effect.bounds)
        if (time.worse and least <= limit) or (time.better and most >= 1 / limit):
            return "explains"
        return None

    @property
    def worst_region(self) -> RegionComparison | None:
        """Returns the region that lost the most time among those marked `headlined`, or None."""
        headlined = [each for each in self.regions if each.headlined]
        return max(headlined, key=lambda each: each.time.lost, default=None)

    @property
    def worst_import(self) -> RegionComparison | None:
        imports = [each for each in self.regions if each.region.is_import]
        return max(imports, key=lambda each: each.time.lost, default=None)

    @property
    def throughput(self) -> tuple[float, float] | None:
        """Returns the items processed per second as (baseline, environment), or None if unknown."""
        items, time = self.case.items, self.time
        if not (items and time.baseline_seconds and time.seconds):
            return None
        return items / time.baseline_seconds, items / time.seconds


class Remedy(Record):
    """A comparison of two ways to write the same work, within one environment.

    `case` is the alternative, and `reference` is the case that it is compared with.
    """

    case: Case
    reference: Case
    env: str
    time: Timing  # a ratio below 1 is a gain
    output: Output = Output()


class Findings(Record):
    comparisons: list[Comparison]  # worst first
    remedies: list[Remedy] = []
    fixed_costs: list[FixedCost] = []
    notices: list[Record] = []  # the run's own, and then those from `conditions.py`
    details_left_out: int = 0  # comparisons without detail

    @property
    def totals(self) -> list[Comparison]:
        return [each for each in self.comparisons if each.case.is_total]

    @property
    def of_cases(self) -> list[Comparison]:
        """Returns the comparisons without those of a test suite as a whole."""
        return [each for each in self.comparisons if not each.case.is_total]
