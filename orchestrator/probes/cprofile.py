"""Which Python functions take the time. Nearly every case is profiled."""

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.case import Case
from orchestrator.model.profile import Profile
from orchestrator.model.run import Settings
from orchestrator.probes import Probe, Targets

QUICK_PROFILES = 8  # jobs, besides those that changed
_MOST_UNCHANGED = 200  # a report leaves out such detail for larger runs anyway


class ProfileProbe(Probe[Profile]):
    name = "profile"
    label = "Profiling"
    record_type = Profile
    order = 20
    any_order = True

    def select(self, measured: Targets, settings: Settings) -> Targets:
        most = QUICK_PROFILES if settings.quick else _MOST_UNCHANGED
        return {
            job: found
            for position, (job, found) in enumerate(measured.items())
            if position < most or any(contrast.time().changed for contrast in found)
        }

    def problem(self, record: Profile) -> str | None:
        return record.problem()

    def compare(self, baseline: Profile, env: Profile, comparison: Comparison) -> Explanation:
        case, worst = comparison.case, comparison.worst_region
        exit_line = next((region.line for region in case.regions if region.is_exit), None)
        if worst and comparison.time.verdict != "slower":
            return explain(baseline, env, worst.time, worst.region.line, exit_line)
        return explain(baseline, env, _as_profiled(case, comparison.time), exit_line=exit_line)


PROBE = ProfileProbe()


def explanation_of(contrast: Contrast, time: Timing) -> Explanation | None:
    baseline, env = (diagnosis.records.get(PROBE.name) for diagnosis in contrast.diagnoses())
    return explain(baseline, env, _as_profiled(contrast.case, time)) if baseline and env else None


def _as_profiled(case: Case, time: Timing) -> Timing:
    """A case's own timing has no known unit, and covers only a part of what was profiled."""
    unknown = {"baseline_seconds": None, "seconds": None}
    return time.model_copy(update=unknown) if case.self_timed else time
