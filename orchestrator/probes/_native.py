"""The base class of the probes that time native code.

They are costly, so they run only for slowdowns that the profile places mostly in native code.
"""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.native import compare_native
from orchestrator.model.diagnosis import NativeTimes
from orchestrator.probes import Probe
from orchestrator.probes.cprofile import explanation_of

_LEAST_NATIVE_SHARE = 0.5  # of the time lost


class NativeProbe(Probe[NativeTimes]):
    record_type = NativeTimes
    longest_visit = 60.0

    def applies(self, contrast: Contrast) -> bool:
        time = contrast.time()
        if contrast.run.manifest.settings.quick or contrast.case.self_timed or not time.worse:
            return False
        found = explanation_of(contrast, time)
        return found is not None and (found.native_change or 0.0) > _LEAST_NATIVE_SHARE * time.lost

    def compare(self, baseline: NativeTimes, env: NativeTimes, comparison: Comparison) -> object:
        return compare_native(baseline, env)
