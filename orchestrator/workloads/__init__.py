"""The kinds of workload, and finding the workloads that the user named.

A kind is a module here that defines one subclass of `measure.workload.Workload`. Its name is the
module's, with - for _.
"""

import os
from collections.abc import Sequence
from pathlib import Path

from orchestrator import plugins
from orchestrator.errors import InputError, did_you_mean
from orchestrator.locations import BUILT_IN_SUITE
from orchestrator.measure.workload import Workload
from orchestrator.model.records import storable


def find_workloads(paths: Sequence[Path], kind: str | None = None) -> list[Workload]:
    """No paths means the built-in suite. `kind` is that of every file among them."""
    kinds = sorted(map(kind_named, kind_names()), key=lambda each: each.precedence)
    chosen = kind_named(kind) if kind else None
    found: dict[Path, Workload] = {}
    for path in map(_existing, paths or [BUILT_IN_SUITE]):
        if path.is_dir():
            found |= {w.path: w for w in _in_folder(path, kinds) if w.path not in found}
        else:
            # The last kind takes any file, or says why not.
            detected = chosen or next(each for each in kinds if each.detects(path))
            found.setdefault(path, detected.read(path))
    workloads = list(found.values())
    _name(workloads)
    return workloads


def kind_names() -> list[str]:
    return [module.replace("_", "-") for module in plugins.names("workloads")]


def kind_named(name: str) -> type[Workload]:
    if name not in kind_names():
        raise InputError(
            f"There is no kind of workload called {name!r}.",
            f"The kinds are {', '.join(kind_names())}.",
        )
    module = plugins.load("workloads", name.replace("-", "_"))
    classes = (each for each in vars(module).values() if isinstance(each, type))
    (kind,) = (c for c in classes if issubclass(c, Workload) and c.__module__ == module.__name__)
    return kind


def _existing(given: Path) -> Path:
    path = given.expanduser()
    if not path.exists():
        neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
        raise InputError(
            f"There is no workload at {given}.",
            did_you_mean(path.name, neighbours)
            or "Give a script, a notebook, a benchmark file or a folder of asv benchmarks.",
        )
    return path.resolve()


def _in_folder(folder: Path, kinds: Sequence[type[Workload]]) -> list[Workload]:
    """A file that several kinds would take goes to the first."""
    found = {each.path: each for kind in reversed(kinds) for each in kind.in_folder(folder)}
    if not found:
        raise InputError(
            f"{folder} holds no asv cases (such as time_* functions) and no tf.test.Benchmark.",
            "To compare scripts or notebooks, name the files.",
        )
    return sorted(found.values(), key=lambda each: (each.path.parent.parts, each.path.name))


def _name(files: list[Workload]) -> None:
    """Names that collide gain their folder, and then their suffix."""
    spellings = {}
    for file in files:
        parts = file.path.with_suffix("").parts[1:]
        parts = parts[:-1] if file.path.stem == "__init__" else parts
        spellings[file.path] = [".".join(parts[-depth:]) for depth in range(1, len(parts) + 1)]
    for file in files:
        rivals = [names for path, names in spellings.items() if path != file.path]
        same_stem = [names for names in rivals if names[0] == spellings[file.path][0]]
        unique = (n for n in spellings[file.path] if not any(n in names for names in same_stem))
        file.name = storable(next(unique, file.path.name))
    homes = list(dict.fromkeys(file.home for file in files))
    if len(homes) > 1:
        distinct = len({home.name for home in homes}) == len(homes)
        for file in files:
            number = "" if distinct else f"{homes.index(file.home) + 1}/"
            file.prefix = number + file.home.name
