"""Decides which libraries a parent process may import in advance for a workload."""

import ast
import sys
from collections.abc import Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.measure.workload import Workload
from orchestrator.model.environment import Environment
from orchestrator.model.variant import Variant
from orchestrator.sources.text import read_source
from orchestrator.sources.top_level import parse

# A script was not written to be forked after its imports, and these are known to allow it.
_HEAVY = {"tensorflow", "keras", "tf_keras"}
_FORKABLE = {*_HEAVY, "numpy", "scipy", "pandas", "sklearn", "h5py", "PIL"}


def preload_of_script(
    script: Workload, variants: Mapping[str, Variant[Environment]]
) -> tuple[str, ...]:
    """Returns what the probes of a script may import once for all, if that saves seconds."""
    if script.kind != "script":  # a notebook's magics or a package may set variables first
        return ()
    leading = shared_preloads([script], variants)[script.path]
    safe = tuple(takewhile(_is_forkable, leading))
    return safe if any(name.partition(".")[0] in _HEAVY for name in safe) else ()


def worth_sharing(modules: Sequence[str]) -> tuple[str, ...]:
    """Returns those of a reproducer's imports that may be done once for all its trials."""
    return tuple(filter(_is_forkable, modules))


def _is_forkable(module: str) -> bool:
    return module.partition(".")[0] in _FORKABLE


def shared_preloads(
    modules: Sequence[Workload], variants: Mapping[str, Variant[Environment]]
) -> dict[Path, tuple[str, ...]]:
    """Returns what to import in the parent of each module, by the module's path.

    Modules that use the same libraries share their parents.
    """
    imports = {}
    for module in modules:
        copies = {each.path: each for each in module.by_variant(variants).values()}
        first, *others = map(leading_imports, copies.values())
        imports[module.path] = [name for name in first if all(name in each for each in others)]
    libraries = {path: frozenset(m.partition(".")[0] for m in ms) for path, ms in imports.items()}
    merged: dict[frozenset[str], dict[str, None]] = {}
    for path, names in imports.items():
        merged.setdefault(libraries[path], {}).update(dict.fromkeys(names))
    return {path: tuple(merged[libraries[path]]) for path in imports}


def leading_imports(file: Workload) -> list[str]:
    """Returns the libraries that a file imports before it does anything else.

    Imports made through its local modules count too. A library that is imported after a line such
    as `os.environ[...] = ...` is left out. It must be imported after that line, in the child.
    """
    walk = _Walk(file.package, [file.home, file.home / "src"] if file.installed_at else [])
    _ = walk.follow(file.package / "__init__.py") and walk.follow(file.path)
    return list(dict.fromkeys(walk.libraries))


class _Walk:
    def __init__(self, package: Path, installed: Sequence[Path]) -> None:
        """`installed` are the folders of a revision's project, which is no library."""
        self.libraries: list[str] = []
        self._installed = installed
        self._package = package
        self._seen: set[Path] = set()

    def follow(self, path: Path) -> bool:
        """Collects the libraries that a module imports, until it does anything else.

        Returns whether the module was read to its end, so that later imports may still be
        preloaded.
        """
        if path in self._seen or not path.is_file():
            return True
        self._seen.add(path)
        try:
            tree = parse(read_source(path))
        except InputError:
            return False
        return tree is not None and all(self._statement(node, path.parent) for node in tree.body)

    def _statement(self, node: ast.stmt, folder: Path) -> bool:
        match node:
            case ast.Import(names=names):
                return all(self._absolute(alias.name) for alias in names)
            case ast.ImportFrom(level=0, module=str(module)):
                return self._absolute(module)
            case ast.ImportFrom(level=level, module=module, names=names):
                base = [folder, *folder.parents][min(level - 1, len(folder.parents))]
                modules = [module] if module else [alias.name for alias in names]
                return all(self._local(base, name) for name in modules)
            case ast.Try(body=body):
                return all(self._statement(inner, folder) for inner in body)
            case ast.FunctionDef() | ast.ClassDef() | ast.Expr(value=ast.Constant()):
                return True
            case ast.Assign(targets=[ast.Name()], value=value):
                return not any(isinstance(part, ast.Call) for part in ast.walk(value))
        return False

    def _absolute(self, module: str) -> bool:
        top = module.partition(".")[0]
        if top in sys.stdlib_module_names or top == "asv_runner":
            return True
        is_package = (self._package / "__init__.py").is_file()
        if is_package and top == self._package.name:
            return self._local(self._package.parent, module)
        if not is_package and any((self._package / name).exists() for name in (top, f"{top}.py")):
            return self._local(self._package, module)
        for folder in self._installed:
            if any((folder / name).is_file() for name in (f"{top}/__init__.py", f"{top}.py")):
                return False
        self.libraries.append(module)
        return True

    def _local(self, base: Path, module: str) -> bool:
        path = base.joinpath(*module.split("."))
        return self.follow(path / "__init__.py") and self.follow(path.with_suffix(".py"))
