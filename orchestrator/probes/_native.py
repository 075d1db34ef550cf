"""The base class of the probes that time native code.

They are costly, so they run only for slowdowns that the profile places mostly in native code.
"""

from orchestrator.analysis.causes.findings import OPAQUE, Explanation
from orchestrator.analysis.compare import compare_sides
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.contrasts import Contrast
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.native import compare_native
from orchestrator.analysis.steps import per_step
from orchestrator.model.diagnosis import NativeTimes
from orchestrator.probes import Probe
from orchestrator.probes.cprofile import explanation_of

LEAST_NATIVE_SHARE = 0.5  # of the time lost


class NativeProbe(Probe[NativeTimes]):
    record_type = NativeTimes
    longest_visit = 60.0

    def may_apply(self, contrast: Contrast) -> bool:
        """Returns whether it would apply if the profile placed the loss in native code.

        It would not where the imports lost far more than the body, which is all that it watches.
        """
        is_quick = contrast.run.manifest.settings.quick
        if is_quick or contrast.case.self_timed or not _is_slower(contrast):
            return False
        return not conclusion_of(compare_sides(contrast)).whole_leads

    def applies(self, contrast: Contrast) -> bool:
        """Returns whether the loss is native, and no count of the profile's explains it already."""
        found = explanation_of(contrast, contrast.time()) if self.may_apply(contrast) else None
        if found is None or found.start_methods or _has_begun_to_retrace(contrast, found):
            return False
        return self.native_loss(found) > LEAST_NATIVE_SHARE * found.lost > 0

    def native_loss(self, found: Explanation) -> float:
        """Returns the seconds that may have been lost in the native code that this probe sees into.

        The self time of a function that was not edited counts too, since that may be a wait for it.
        """
        opaque = (
            c for c in found.causes if not c.within and c.evidence.kind in (*OPAQUE, "helper")
        )
        return max(found.native_change or 0.0, found.lost * sum(c.share or 0.0 for c in opaque))

    def compare(self, baseline: NativeTimes, env: NativeTimes, comparison: Comparison) -> object:
        return compare_native(baseline, env)


def _has_begun_to_retrace(contrast: Contrast, found: Explanation) -> bool:
    """Returns whether every step traces, on the slower side alone. Optimising a graph is native."""
    sides = zip(*contrast.all_rounds, strict=True)
    before, now = (any(s.steps and s.steps.keeps_tracing for s in side) for side in sides)
    return now and not before and any(c.name == "tf.function traces" for c in found.moved_counters)


def _is_slower(contrast: Contrast) -> bool:
    step = per_step(contrast) if contrast.is_cut else None
    return contrast.time().worse or bool(step and step.worse)
