"""The probe that times TensorFlow's ops, from a Session's step stats or TensorFlow's profiler."""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.probes._native import NativeProbe


class OpsProbe(NativeProbe):
    name = "ops"
    label = "Timing ops"
    order = 30  # after the profile, which shows whether a slowdown is native
    most = 3

    def applies(self, contrast: Contrast) -> bool:
        """Returns whether a case slowed down in native code with TensorFlow, or is a saved model.

        A saved model with a known batch size is probed whatever its verdict. With `--quick`,
        nothing is probed.
        """
        is_model = bool(contrast.case.items) and not contrast.run.manifest.settings.quick
        imported = (each.imported for each in contrast.run.manifest.environments)
        has_ops = any("tensorflow" in modules for modules in imported)
        return is_model or (has_ops and super().applies(contrast))


PROBE = OpsProbe()
