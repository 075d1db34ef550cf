"""The probe that profiles a program's imports, when they hold much of its slowdown."""

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.whole import imports_lost_much
from orchestrator.model.profile import Profile
from orchestrator.probes import Probe


class ImportProfileProbe(Probe[Profile]):
    name = "import_profile"
    label = "Profiling the imports"
    record_type = Profile
    watches_imports = True
    order = 18  # the profile of the body can share its execution

    def applies(self, contrast: Contrast) -> bool:
        return imports_lost_much(contrast)

    def problem(self, record: Profile) -> str | None:
        return record.problem()

    def compare(
        self, baseline: Profile, env: Profile, comparison: Comparison
    ) -> Explanation | None:
        return explain(baseline, env, comparison.imports) if comparison.imports else None


PROBE = ImportProfileProbe()
