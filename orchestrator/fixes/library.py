"""Reads the source code of the packages in an environment, without running any of it."""

import ast
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from orchestrator.environments import packages, pythons
from orchestrator.errors import InputError
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.sources.text import read_source
from orchestrator.sources.top_level import parse

_NOT_RUN = ("test", "tests", "include", "__pycache__")


class Library:
    def __init__(self, executable: Path, record: EnvironmentRecord) -> None:
        """Prepares to read the source code in an environment.

        `record` is the environment's stored description from a measured run, which says what the
        workload imported.
        """
        self.record = record
        self.executable = executable
        self._trees: dict[str, ast.Module] = {}
        self._files: dict[str, list[str]] = {}

    def text(self, path: str) -> str:
        """Returns the text of a library's file, or an empty string if it cannot be read."""
        for folder in self._folders:
            with suppress(InputError):
                return read_source(folder / path)
        return ""

    def tree(self, path: str) -> ast.Module:
        if path not in self._trees:
            self._trees[path] = parse(self.text(path)) or ast.Module([], [])
        return self._trees[path]

    def function(self, path: str, name: str) -> ast.FunctionDef | None:
        """Returns the definition of the function with this qualified name in a file, or None.

        Of several definitions it takes the last, which follows any overloads.
        """
        node: ast.AST | None = self.tree(path)
        for part in name.replace(".<locals>", "").split("."):
            members = [*_definitions(node)] if node else []
            node = next((each for each in reversed(members) if each.name == part), None)
        return node if isinstance(node, ast.FunctionDef) else None

    def files_of(self, package: str) -> list[str]:
        if package not in self._files:
            self._files[package] = list(self._walk(package))
        return self._files[package]

    def _walk(self, package: str) -> Iterator[str]:
        for top in self._folders:
            if (top / f"{package}.py").is_file():
                yield f"{package}.py"
            for folder, folders, names in os.walk(top / package):
                folders[:] = sorted(name for name in folders if name not in _NOT_RUN)
                inner = Path(folder).relative_to(top)
                yield from ((inner / n).as_posix() for n in sorted(names) if n.endswith(".py"))

    def distribution_of(self, package: str) -> str | None:
        owners = (name for name, modules in self.record.modules.items() if package in modules)
        return min(owners, key=len, default=None)

    def version_of(self, package: str) -> str | None:
        return self.record.packages.get(self.distribution_of(package) or "")

    def megabytes_of(self, distribution: str) -> float:
        found = packages.installed(self._folders).get(distribution)
        sizes = re.findall(r",(\d+)$", (found and found.read_text("RECORD")) or "", re.MULTILINE)
        return sum(map(int, sizes)) / 1e6

    @cached_property
    def _folders(self) -> list[Path]:
        return [Path(each) for each in pythons.describe(self.executable).path if each]


def _definitions(scope: ast.AST) -> Iterator[ast.FunctionDef | ast.ClassDef]:
    """Yields the functions and classes that a scope defines, also under an `if` or a `try`."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node
        elif isinstance(node, ast.stmt | ast.ExceptHandler):
            yield from _definitions(node)


def literal(node: ast.expr) -> str:
    """Returns an expression's source if it is a literal constant, or else an empty string.

    A literal means the same in any module.
    """
    inner = node.operand if isinstance(node, ast.UnaryOp) else node
    return ast.unparse(node) if isinstance(inner, ast.Constant) else ""
