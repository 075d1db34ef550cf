"""The results that the `bisect` and `blame` commands store in a run."""

from typing import Literal

from orchestrator.model.case import Region
from orchestrator.model.estimate import Estimate
from orchestrator.model.records import Record
from orchestrator.model.steps import Halt

# A difference between two environments is named by its package, or by one of these.
PYTHON = "python"
CODE = "git:code"  # the user's own, where the sides are revisions
VARIABLE = "env:"  # before a variable's name, as in an ENV

SearchMetric = Literal["time", "memory", "output"]
StepOutcome = Literal["good", "bad", "between", "skipped", "unclear"]
# "python" and "setup" are steps within one release; "gradual" is spread over several.
ChangeKind = Literal["release", "python", "setup", "gradual"]


class SearchResult(Record):
    """What every search stores: the case and metric that it examined, and its starting point.

    The starting point is the comparison of the bad side with the good side.
    """

    case: str = ""  # the one that was followed
    region: Region | None = None  # of that case, if only so much was followed
    per_step: bool = False  # the ratios are of one step of the program, without its start-up
    metric: SearchMetric = "time"
    halt: Halt | None = None  # the bad end's, if that was followed in place of the metric
    ends: tuple[str, str] = ("", "")  # good and bad
    whole: Estimate | None = None  # the bad end against the good
    sentence: str = ""  # format 1 stored this in place of `whole` and the other facts behind it

    def revise_whole(self, whole: Estimate) -> None:
        """Replaces the comparison of the ends with one that rests on more rounds."""
        self.whole = whole


class BisectStep(Record):
    """One trial of a bisection: a release compared with a side that was measured earlier."""

    version: str
    against: str
    outcome: StepOutcome
    python: str | None = None
    against_python: str | None = None  # for the latest release, if it needed another interpreter
    estimate: Estimate = Estimate()
    level: float | None = None  # against the good end: a ratio, or megabytes for memory


class BisectChange(Record):
    """A pair of versions between which all or a part of the difference appeared."""

    last_good: str  # the version, and what tells it from others of that version
    first_bad: str
    versions: tuple[str, str] = ("", "")  # of those two
    pythons: tuple[str, str] | None = None  # of those two, if their interpreters differ
    estimate: Estimate = Estimate()
    skipped: list[str] = []  # releases between the two that could not be measured
    kind: ChangeKind = "release"
    confirmed: bool = True  # head to head
    lasting: bool = True  # False for an improvement, and for a step that a later one undid

    @property
    def within_release(self) -> bool:
        """Returns whether the change came from the interpreter or the setup, not from a release."""
        return self.kind in ("python", "setup")

    @property
    def names_one_release(self) -> bool:
        return self.kind == "release" and not self.skipped and not self.pythons


class BisectResult(SearchResult):
    """The trials of a bisection over a package's releases, and the changes that it found."""

    status: Literal["found", "range", "no_difference"]
    package: str = ""
    # A search for a fix runs back in time, so `last_good` is the release that fixed it.
    fixed: bool = False
    last_good: str | None = None
    first_bad: str | None = None
    steps: list[BisectStep] = []
    changes: list[BisectChange] = []
    latest: BisectStep | None = None
    stopped_between: tuple[str, str] | None = None  # if it did not finish
    also_differing: list[str] = []  # other imported packages, between last good and first bad

    @property
    def main(self) -> BisectChange | None:
        """Returns the change to report as the bisection's answer, or None.

        That is the first lasting regression between two releases. If there is none, it is the first
        lasting regression of any kind. A regression is lasting if no later release undid it.
        """
        lasting = (change for change in self.changes if change.lasting)
        return min(lasting, key=lambda change: change.within_release, default=None)

    @property
    def trials(self) -> list[BisectStep]:
        """Returns every trial in the order in which it ran, that of the latest release included."""
        return [*self.steps, self.latest] if self.latest else self.steps

    def revise_whole(self, whole: Estimate) -> None:
        """Replaces the comparison of the ends, wherever it is quoted."""
        for step in self.steps:
            if step.estimate == self.whole:
                step.estimate, step.level = whole, whole.ratio or whole.delta_mb
        for change in self.changes:
            if change.estimate == self.whole:
                change.estimate = whole
        self.whole = whole


class BlameShare(Record):
    """The share of a slowdown that is due to one difference between two environments.

    Differences that cannot be separated have one share together.
    """

    names: list[str]
    good: list[str | None] = []  # each one's version or value on the good side
    bad: list[str | None] = []
    share: float | None = None  # of the slowdown, 0 to 1
    estimate: Estimate = Estimate()  # with it against without it


class BlameResult(SearchResult):
    """Which differences between two environments cause a regression, and which do not."""

    culprits: list[str] = []
    shares: list[BlameShare] = []
    companions: list[str] = []  # what the culprits need in order to run, and is harmless alone
    cleared: list[str] = []
    rest: Estimate | None = None  # of the other differences, if they matter too
    never_imported: list[str] = []
    among: list[str] = []  # the smallest set that was seen to carry the change
    failure: str | None = None  # of the last hybrid that could not be measured
    finished: bool = False

    def share_of(self, part: BlameShare) -> float | None:
        """Returns the share to report for a culprit, from 0 to 1.

        Its ratio comes from a trial of its own. If that is as large as the ratio between the ends,
        then taking it out wins everything back, whatever share the search worked out.
        """
        whole = self.whole
        is_all = whole and whole.worse and part.estimate.change >= whole.change
        return 1.0 if is_all else part.share
