"""The probe that measures the time in each native function, by sampling with Linux's perf."""

from orchestrator.analysis.contrasts import Contrast
from orchestrator.probes._native import NativeProbe

_LEAST_CPU_SHARE = 0.1  # of the time lost; perf sees nothing of a wait


class PerfProbe(NativeProbe):
    name = "symbols"
    label = "Sampling native code"
    order = 40
    most = 1
    fixed_seconds = 5.0  # for perf to read TensorFlow's symbols, on two sides

    def applies(self, contrast: Contrast) -> bool:
        time = contrast.time()
        is_idle = time.cpu_seconds is not None and time.cpu_seconds < _LEAST_CPU_SHARE * time.lost
        return not (is_idle or _lost_in_ops(contrast) > time.lost / 2) and super().applies(contrast)


PROBE = PerfProbe()


def _lost_in_ops(contrast: Contrast) -> float:
    baseline, env = (diagnosis.records.get("ops") for diagnosis in contrast.diagnoses())
    return sum(env.seconds.values()) - sum(baseline.seconds.values()) if baseline and env else 0.0
