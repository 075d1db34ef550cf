"""Time by TensorFlow op, from a Session's step stats or from TensorFlow's profiler."""

from orchestrator.probes._native import NativeProbe


class OpsProbe(NativeProbe):
    name = "ops"
    label = "Timing ops"
    order = 30  # after the profile, which shows whether a slowdown is native
    most = 3


PROBE = OpsProbe()
