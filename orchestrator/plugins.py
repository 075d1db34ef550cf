"""Finds the modules of a package, so that a new workload kind or probe is one new file."""

import importlib
import pkgutil
from importlib.util import find_spec
from types import ModuleType


def names(package: str) -> list[str]:
    """Returns the public modules of `orchestrator.<package>`, sorted, and imports none of them."""
    spec = find_spec(f"orchestrator.{package}")
    assert spec, f"{package} is not one of our packages"
    modules = pkgutil.iter_modules(spec.submodule_search_locations)
    return sorted(module.name for module in modules if not module.name.startswith("_"))


def load(package: str, name: str) -> ModuleType:
    return importlib.import_module(f"orchestrator.{package}.{name}")
