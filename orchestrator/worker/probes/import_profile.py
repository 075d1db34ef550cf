"""cProfile over a script's imports alone. The result is a `model.profile.Profile`."""

from typing import Any, Dict, List

from ..protocol import ProbeSetup
from . import Probe
from .profile import ProfileProbe


def create(options: ProbeSetup) -> Probe:
    return _OfImports(options)


def create_with_profile(options: ProbeSetup) -> Probe:
    """Returns one probe for this and the body's profile, since a process has room for one only."""
    return _OfBoth(options)


class _OfImports(ProfileProbe):
    watches_imports, watches_body = True, False


class _OfBoth(ProfileProbe):
    watches_imports = True

    def result(self, calls: int) -> List[Dict[str, Any]]:
        lines = {self._line_of(position) for position in self._options["imports"]}
        return self.records(calls, lambda line: line in lines, lambda line: line not in lines)
