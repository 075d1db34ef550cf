"""`diagnoses/`: what the probes saw of one case in one environment, apart from the timing."""

from typing import Any, NamedTuple

from pydantic import model_validator

from orchestrator.model.profile import Profile
from orchestrator.model.records import Record

# What the memory probe records, in megabytes.


class Checkpoint(NamedTuple):
    """Memory just after garbage collection. Only differences within a span mean anything."""

    position: float  # calls so far, or seconds into the statement
    resident: float  # without the probe's own
    python: float  # what tracemalloc sees: Python objects and numpy arrays
    modules: int  # how many are imported


class Span(Record):
    """One statement of a script, or all the watched calls of an asv case."""

    statement: int | None = None  # an index into the case's statements
    checkpoints: list[Checkpoint] = []


class Site(Record):
    """A line that allocated Python objects which were still alive at the end."""

    path: str
    line: int
    code: str = ""  # a digest of the line's text, which finds it again where it has moved
    mb: float


class Growth(Record):
    """Memory after garbage collection, as the calls or statements go on."""

    spans: list[Span] = []
    sites: list[Site] = []


# What the probes below Python record.


class NativeTimes(Record):
    seconds: dict[str, float] = {}  # per call of the case, by op type or by symbol
    resolution: float = 0.0  # the seconds per call that one sample stands for, where sampled


RECORD_TYPES: dict[str, type[Record]] = {
    "profile": Profile,
    "growth": Growth,
    "ops": NativeTimes,
    "symbols": NativeTimes,
}


class Diagnosis(Record):
    """Each field is named after the probe, in `worker/probes/`, that fills it."""

    case: str
    env: str
    profile: Profile | None = None
    growth: Growth | None = None
    ops: NativeTimes | None = None
    symbols: NativeTimes | None = None
    problems: dict[str, str] = {}  # probe -> why it gave nothing

    @property
    def records(self) -> dict[str, Any]:
        return {name: found for name in RECORD_TYPES if (found := getattr(self, name))}

    @model_validator(mode="before")
    @classmethod
    def _spread(cls, data: Any) -> Any:
        return data | data.get("records", {}) if isinstance(data, dict) else data
