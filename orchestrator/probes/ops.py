"""Time by TensorFlow op, from a Session's step stats or from TensorFlow's profiler."""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.probes._native import NativeProbe


class OpsProbe(NativeProbe):
    name = "ops"
    label = "Timing ops"
    order = 30  # after the profile, which shows whether a slowdown is native
    most = 3

    def applies(self, contrast: Contrast) -> bool:
        """Returns True for a native slowdown, and for a model however its time changed."""
        is_model = bool(contrast.case.items) and not contrast.run.manifest.settings.quick
        return is_model or super().applies(contrast)


PROBE = OpsProbe()
