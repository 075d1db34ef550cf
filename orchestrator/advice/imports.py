"""Matches an import to one of the given files, or gives it its canonical outside name."""

import os
import re
from collections.abc import Iterable

from orchestrator.advice.values import External, Module

_Parts = tuple[str, ...]

_RESPELLINGS = (
    (re.compile(r"^(tensorflow_core|tf)\b"), "tensorflow"),
    (re.compile(r"\.compat\.v[12]\b"), ""),
    (re.compile(r"^(tensorflow(\.python|\.contrib)?\.keras|tf_keras)\b"), "keras"),
)
# Never taken for a file of the user's that happens to have the name.
_LIBRARIES = frozenset({"tensorflow", "keras", "tf_keras", "tensorflow_datasets", "numpy"})


def external(dotted: str) -> External:
    for spelling, canonical in _RESPELLINGS:
        dotted = spelling.sub(canonical, dotted)
    return External(dotted)


def _parts(path: str) -> _Parts:
    return tuple(os.path.splitext(os.path.normpath(path))[0].replace("\\", "/").split("/"))


class ImportIndex:
    """The search path is not known, so a name matches by the end of a file's path."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self._by_ending: dict[_Parts, list[_Parts]] = {}
        self._modules: dict[_Parts, Module] = {}
        self._paths = {module: _parts(module.path) for module in modules}
        self._packages: set[_Parts] = set()
        self._folders = {folder for parts in self._paths.values() for folder in parts[:-1]}
        for module, parts in self._paths.items():
            if module.path.lower().endswith(".ipynb"):
                continue
            name = parts[:-1] if parts[-1] == "__init__" else parts
            if name != parts:
                self._packages.add(name)
            self._modules[name] = module
            for start in range(len(name)):
                self._by_ending.setdefault(name[start:], []).append(name)

    def find(self, name: _Parts, importer: Module, level: int) -> Module | None:
        folder = self._paths[importer][:-1]
        if level:
            return self._modules.get(folder[: max(0, len(folder) - level + 1)] + name)
        if name[0] in _LIBRARIES:
            return None
        for depth in range(len(folder), -1, -1):
            nearby = self._modules.get(folder[:depth] + name)
            if nearby is not None and nearby is not importer:
                return nearby
        # Elsewhere, as under src/: only where no other file could be meant.
        roots = [
            parts
            for parts in self._by_ending.get(name, ())
            if parts[: -len(name)] not in self._packages
        ]
        found = self._modules[roots[0]] if len(roots) == 1 else None
        return None if found is importer else found

    def submodule(self, package: Module, name: str) -> Module | None:
        parts = self._paths[package]
        return self._modules.get((*parts[:-1], name)) if parts[-1] == "__init__" else None

    def has_folder(self, name: _Parts) -> bool:
        return name[0] not in _LIBRARIES and self._folders.issuperset(name)
