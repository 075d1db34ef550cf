"""cProfile over a script's imports alone. The result is a `model.profile.Profile`."""

from ..protocol import ProbeSetup
from . import Probe, profile


def create(options: ProbeSetup) -> Probe:
    probe = profile.create(options)
    probe.watches_imports = True
    return probe
