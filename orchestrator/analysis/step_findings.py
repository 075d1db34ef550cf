"""What the steps say of a comparison."""

from orchestrator.analysis.lines.findings import Location
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.records import Record
from orchestrator.model.steps import Halt, Unit, UnitKind, Window


class Projection(Record):
    """Seconds for start-up and all the steps, if those go on as in the window."""

    steps: int
    baseline_seconds: float
    seconds: float


class StepSeries(Record):
    """For plotting: (step, seconds per step), the median of the rounds."""

    baseline: list[tuple[float, float]] = []
    env: list[tuple[float, float]] = []


class StepComparison(Record):
    kind: UnitKind
    location: Location
    count: int  # in the environment; those of the window, if there is one
    baseline_count: int
    warm_up: int  # the steps whose extra cost counts as start-up
    startup: Timing | None  # None if it is too short to time
    per_step: Timing
    # Late steps over early ones, on a side where they clearly grow.
    baseline_growth: float | None = None
    growth: float | None = None
    break_even: int | None = None  # steps; only if start-up and steps moved opposite ways
    window: Window | None = None
    total: int | None = None  # the steps of the whole program, if the sides agree on them
    projection: Projection | None = None
    series: StepSeries = StepSeries()

    @property
    def is_slowdown(self) -> bool:
        """The steps are most of a job that was cut, whatever share of its window they have."""
        return self.window is not None and self.per_step.verdict == "slower"

    @property
    def grows_anew(self) -> bool:
        return self.growth is not None and self.baseline_growth is None


class OneSidedHalt(Record):
    """`env` hung or failed, and `other` ran the same case well."""

    case: str
    env: str
    in_baseline: bool
    reason: str
    halt: Halt | None  # None where only the reason was stored
    location: Location | None  # the innermost of the user's lines
    steps: int | None  # that it had taken
    unit: Unit | None = None
    rounds_passed: int  # in which it did not happen
    other: str
    other_seconds: float | None
    other_steps: int | None
    other_unit: Unit | None = None
    other_was_cut: bool
