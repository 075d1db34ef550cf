"""The probe that times TensorFlow's ops, from a Session's step stats or TensorFlow's profiler."""

import re
from collections.abc import Sequence

from orchestrator.analysis.causes.findings import Explanation
from orchestrator.analysis.compare import compare_sides
from orchestrator.analysis.conclusion import conclusion_of
from orchestrator.analysis.contrasts import Contrast
from orchestrator.probes._native import NativeProbe
from orchestrator.worker.protocol import ProbeOptions

_RUNS_NO_OPS = re.compile(r"tensorflow(?:_core)?[./]lite\b|\b(?:numpy|scipy|pandas|sklearn|h5py)\b")


class OpsProbe(NativeProbe):
    name = "ops"
    label = "Timing ops"
    order = 30  # after the profile, which shows whether a slowdown is native
    most = 3

    def applies(self, contrast: Contrast) -> bool:
        """Returns whether a case with TensorFlow lost time in native code, or has a higher peak.

        A saved model with a known batch size is probed whatever its verdict. With `--quick`,
        nothing is probed.
        """
        is_model = bool(contrast.case.items) and not contrast.run.manifest.settings.quick
        imported = (each.imported for each in contrast.run.manifest.environments)
        has_ops = any("tensorflow" in modules for modules in imported)
        return is_model or (has_ops and (_has_higher_peak(contrast) or super().applies(contrast)))

    def options(self, found: Sequence[Contrast]) -> ProbeOptions:
        return {"follows_memory": any(map(_has_higher_peak, found))}

    def native_loss(self, found: Explanation) -> float:
        """Leaves out the causes that lie in libraries which run none of TensorFlow's ops."""
        elsewhere = (c for c in found.causes if not c.within and _RUNS_NO_OPS.search(c.function))
        return super().native_loss(found) - found.lost * sum(
            each.share or 0.0 for each in elsewhere
        )


PROBE = OpsProbe()


def _has_higher_peak(contrast: Contrast) -> bool:
    """Returns whether a program's main regression is its body's peak memory, and no leak."""
    if not contrast.case.is_program or contrast.run.manifest.settings.quick:
        return False
    found = compare_sides(contrast)
    is_peak = not (found.memory.leak or found.memory.is_of_imports)
    lead = conclusion_of(found).lead
    return is_peak and lead is not None and lead.aspect == "memory"
