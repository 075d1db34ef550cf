"""The probe that measures the time in each native function, by sampling with Linux's perf."""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.probes._native import NativeProbe

_LEAST_CPU_SHARE = 0.1  # of the time lost; perf sees nothing of a wait


class PerfProbe(NativeProbe):
    name = "symbols"
    label = "Sampling native code"
    order = 40
    most = 1
    fixed_seconds = 10.0  # perf takes that or more to read TensorFlow's symbols

    def applies(self, contrast: Contrast) -> bool:
        time = contrast.time()
        is_idle = time.cpu_seconds is not None and time.cpu_seconds < _LEAST_CPU_SHARE * time.lost
        return not is_idle and super().applies(contrast)


PROBE = PerfProbe()
