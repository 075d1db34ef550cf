"""The files in `diagnoses/`, which hold what the probes saw of one case in one environment."""

from typing import Any, NamedTuple

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from orchestrator.model.origin import Traced
from orchestrator.model.profile import Profile
from orchestrator.model.records import Record
from orchestrator.model.steps import Frame


class Checkpoint(NamedTuple):
    """A reading of memory, in megabytes, just after garbage collection.

    Only the differences between checkpoints of the same `Span` are meaningful.
    """

    position: float  # calls so far, or seconds into the statement
    resident: float  # without the probe's own
    python: float  # what tracemalloc sees: Python objects and numpy arrays
    modules: int  # how many are imported


class Span(Record):
    """The memory checkpoints of one statement of a script, or of all the calls of an asv case."""

    statement: int | None = None  # an index into the case's statements
    checkpoints: list[Checkpoint] = []
    traced_until: float | None = None  # the position at which tracemalloc was stopped, if within it


class Site(Record):
    """A source line that allocated Python objects which were still alive when the case ended."""

    path: str
    line: int
    function: str = ""
    code: str = ""  # a digest of the line's text, which finds it again where it has moved
    mb: float
    # The innermost of the user's lines that led there, if one is among the few frames traced.
    users_path: str = ""
    users_line: int = 0


class Holder(Record):
    """A global that still held objects when a program ended, and what letting go of them freed."""

    name: str  # "package.module._registry"
    objects: int
    mb: float


class Growth(Record):
    """What the memory probe stores: the memory left after garbage collection as a case goes on."""

    spans: list[Span] = []
    sites: list[Site] = []
    # What `malloc` had not got back of what it gave out in each of the user's lines. A line that
    # frees what another took is negative. It is empty unless all of a program was watched.
    malloc_lines: list[Site] = []
    holders: list[Holder] = []  # in the order in which they were let go of


class Maker(Record):
    """The TensorFlow ops of one type that one Python call path made, with what they took."""

    op: str  # as it ran, after any rewriting of the graph
    made_as: str
    stack: list[Frame]  # outermost first, from the innermost of the user's frames
    is_gradient: bool = False  # then the stack is that of the forward pass
    seconds: float = 0.0
    peak_mb: float = 0.0


class NativeTimes(Record):
    """The time that a probe measured for each of a library's ops or native symbols, on one side."""

    seconds: dict[str, float] = {}  # per call of the case, by op type or by symbol
    resolution: float = 0.0  # the seconds per call that one sample stands for, where sampled
    # The rest is known of ops alone.
    watched: float = 0.0  # the seconds that a call of the case took meanwhile
    peak_mb: dict[str, float] = {}  # by which the process's peak rose while they ran
    largest_rise_mb: dict[str, float] = {}  # in one run
    made: dict[str, int] = {}  # the nodes that were made, and the eager runs; exact
    makers: list[Maker] = []


# Records that the store can see into, by probe. Any other is kept as plain JSON.
RECORD_TYPES: dict[str, type[Record]] = {
    "profile": Profile,
    "line_profile": Profile,
    "import_profile": Profile,
    "growth": Growth,
    "ops": NativeTimes,
    "symbols": NativeTimes,
    "values": Traced,
}


class Diagnosis(Record):
    """What all the probes recorded for one case in one environment.

    In the JSON file, each probe's data is under a top-level key of its own, beside `case` and
    `env`.
    """

    case: str
    env: str
    records: dict[str, Any] = {}  # by the probe's name
    problems: dict[str, str] = {}  # probe -> why it gave nothing

    @model_validator(mode="before")
    @classmethod
    def _gather_records(cls, data: Any) -> Any:
        if not isinstance(data, dict) or isinstance(data.get("records"), dict):
            return data
        records = {
            name: RECORD_TYPES[name].model_validate(found) if name in RECORD_TYPES else found
            for name, found in data.items()
            if name not in cls.model_fields and found is not None
        }
        return data | {"records": records}

    @model_serializer(mode="wrap")
    def _spread_records(self, serialize: SerializerFunctionWrapHandler) -> Any:
        data = serialize(self)
        records = data.pop("records", {})
        return data | records
