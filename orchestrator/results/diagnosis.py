"""`diagnoses/`: what the probes saw of one case in one environment, apart from the timing."""

from orchestrator.records import Record
from orchestrator.results.memory import Growth
from orchestrator.results.native import NativeTimes
from orchestrator.results.profiles import Profile


class Diagnosis(Record):
    """Each field is named after the probe, in `worker/probes/`, that fills it."""

    case: str
    env: str
    profile: Profile | None = None
    growth: Growth | None = None
    ops: NativeTimes | None = None
    symbols: NativeTimes | None = None
    problems: dict[str, str] = {}  # probe -> why it gave nothing
