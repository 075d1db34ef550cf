"""The environments that ship in `envs/`."""

import platform
import re
import sys
from pathlib import Path

from orchestrator.locations import NAMED_ENVIRONMENTS

_DEFAULTS = ("tf1.15", "tf2.3", "tf2.22")
_STAND_IN = "tf2.15"
_X86_ONLY = ("tf1.15", "tf2.3")
# TensorFlow stopped building for Intel Macs after 2.16.
_NOT_ON_INTEL_MACS = ("tf2.22",)


def names() -> list[str]:
    """Returns the names of the shipped environments, in version order."""
    found = (path.stem for path in NAMED_ENVIRONMENTS.glob("*.toml"))
    return sorted(found, key=lambda name: ([*map(int, re.findall(r"\d+", name))], name))


def default_names() -> list[str]:
    """Returns the environments that are compared when the user gives none, the baseline first."""
    wanted = {*_DEFAULTS, _STAND_IN} if unavailable_defaults() else set(_DEFAULTS)
    return [name for name in names() if name in wanted and has_wheels(name)]


def unavailable_defaults() -> list[str]:
    return [name for name in _DEFAULTS if not has_wheels(name)]


def has_wheels(name: str) -> bool:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return name not in _X86_ONLY
    return sys.platform != "darwin" or name not in _NOT_ON_INTEL_MACS


def path_of(name: str) -> Path | None:
    known = {each.lower(): each for each in names()}.get(name.lower())
    return NAMED_ENVIRONMENTS / f"{known}.toml" if known else None
