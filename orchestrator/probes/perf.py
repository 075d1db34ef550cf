"""The probe that measures the time in each native function, by sampling with Linux's perf."""

from orchestrator.probes._native import NativeProbe


class PerfProbe(NativeProbe):
    name = "symbols"
    label = "Sampling native code"
    order = 40
    most = 1
    fixed_seconds = 10.0  # perf takes that or more to read TensorFlow's symbols


PROBE = PerfProbe()
