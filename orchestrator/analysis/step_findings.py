"""The findings about a program's steps, such as a loop's passes or a fit's batches."""

from orchestrator.analysis.lines.findings import Location
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.records import Record
from orchestrator.model.steps import Halt, LoopCut, Unit, UnitKind, Window


class Projection(Record):
    """The estimated seconds that a program which was cut would take for all its steps."""

    steps: int
    baseline_seconds: float
    seconds: float


class StepSeries(Record):
    """The points (step, seconds per step) of each side's plot, as medians over the rounds."""

    baseline: list[tuple[float, float]] = []
    env: list[tuple[float, float]] = []


class StepComparison(Record):
    """A comparison of two sides' start-up time and time per step."""

    kind: UnitKind
    location: Location
    count: int  # in the environment; those of the window, if there is one
    baseline_count: int
    warm_up: int  # the steps whose extra cost counts as start-up
    last_checkpoint: int  # the most steps at which both sides read their clocks
    startup: Timing | None  # None if it is too short to time
    per_step: Timing
    # The time of late steps over that of early ones; None unless it clearly grows on that side.
    baseline_growth: float | None = None
    growth: float | None = None
    break_even: int | None = None  # steps; only if start-up and steps moved opposite ways
    window: Window | None = None
    cuts: list[tuple[Location, LoopCut]] = []
    ran_whole: bool = False  # in one round at least
    keeps_tracing: bool = False  # the environment's later steps trace, as the first do
    total: int | None = None  # the steps of the whole program, if the sides agree on them
    projection: Projection | None = None
    series: StepSeries = StepSeries()

    @property
    def is_slowdown(self) -> bool:
        """Returns whether the program was cut and its steps are slower.

        Steps make up most of such a program's full run, even if they are a small share of the part
        that was measured.
        """
        return self.window is not None and self.per_step.verdict == "slower"

    @property
    def starts_slower(self) -> bool:
        """Returns whether the program was cut, and its start-up is slower but its steps are not."""
        is_slower = self.startup is not None and self.startup.worse
        return self.window is not None and is_slower and not self.per_step.worse

    @property
    def grows_anew(self) -> bool:
        """Returns whether steps get slower as the job goes on, and did not in the baseline."""
        return self.growth is not None and self.baseline_growth is None


class OneSidedHalt(Record):
    """A hang or failure of a case in the environment `env`, when it succeeded in `other`."""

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
