"""What `bisect` and `blame` add to a run."""

from typing import Literal

from orchestrator.model.records import Record


class BisectStep(Record):
    """One probe: a release measured against a side already known."""

    version: str
    against: str
    outcome: Literal["good", "bad", "between", "skipped", "unclear"]
    python: str | None = None
    ratio: float | None = None  # against `against`
    low: float | None = None
    high: float | None = None
    level: float | None = None  # against the good end: a ratio, or megabytes for memory
    reason: str | None = None
    delta_mb: float | None = None  # for memory, in place of the ratio


class BisectChange(Record):
    """One of the steps in which the difference came."""

    last_good: str
    first_bad: str
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    skipped: list[str] = []  # releases between the two that could not be measured
    delta_mb: float | None = None
    # "python" and "setup" are steps within one release; "gradual" is spread over several.
    kind: Literal["release", "python", "setup", "gradual"] = "release"
    confirmed: bool = True  # head to head
    lasting: bool = True  # False for an improvement, and for a step that a later one undid


class BisectResult(Record):
    status: Literal["found", "range", "no_difference"]
    package: str = ""
    metric: Literal["time", "memory"] = "time"
    last_good: str | None = None
    first_bad: str | None = None
    steps: list[BisectStep] = []
    changes: list[BisectChange] = []
    latest: BisectStep | None = None
    sentence: str = ""
    subject: str = ""  # the case or statement that was followed
    # A search for a fix runs back in time, so `last_good` is the release that fixed it.
    fixed: bool = False


class BlameShare(Record):
    """A difference between the two environments, or a group that cannot be separated."""

    names: list[str]
    good: list[str | None] = []  # each one's version or value on the good side
    bad: list[str | None] = []
    share: float | None = None  # of the slowdown, 0 to 1
    ratio: float | None = None
    low: float | None = None
    high: float | None = None
    delta_mb: float | None = None


class BlameResult(Record):
    culprits: list[str]
    shares: list[BlameShare] = []
    cleared: list[str] = []
    never_imported: list[str] = []
    sentence: str = ""
    subject: str = ""
    metric: Literal["time", "memory"] = "time"
    companions: list[str] = []  # what the culprits need in order to run, and is harmless alone
