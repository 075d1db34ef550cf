"""Tells asv modules from scripts by reading them: importing a script would run it."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.sources.text import read_source
from orchestrator.sources.top_level import (
    Definition,
    TopLevel,
    calls,
    is_in_package,
    is_main_guard,
    names_read,
    parse,
    top_level,
)
from orchestrator.worker.benchmarks.asv_format import kind_of

_TAKES_PARAMETERS = re.compile(r"\bparams\b|\bsetup_cache\b|\bparameterize")
_NAMES_A_CASE = re.compile(
    r"""["'.](time|timeraw|track|peakmem|mem)_|\bdef (time|track|peakmem)_"""
)


def is_asv_module(source: str, path: Path) -> bool:
    """Returns whether a file is an asv module. The local modules that it imports are read too."""
    top = top_level(source)
    if not top.statements and parse(source) is None:
        return bool(re.search(r"^\s*def time_\w+\((self)?\)", source, re.M))
    return _leaves_cases_to_asv(top, source, path)


def may_have_cases(source: str, path: Path, beside_cases: bool) -> bool:
    """Returns whether a file in a suite's folder may define or inherit cases.

    This looser test applies only to modules of a package. Any other file gives False.
    """
    if not is_in_package(path):
        return False
    top = top_level(source)
    may_inherit = beside_cases and top.derives_classes() and top.only_defines(in_package=True)
    return (may_inherit and not top.holds_tests(path)) or any(_own_cases(top, source))


def _leaves_cases_to_asv(top: TopLevel, source: str, path: Path) -> bool:
    """Returns whether the file has asv cases that it does not run itself.

    A script may have an ordinary function called `time_step`. That is a case only if the file does
    not use the function, and does not run as a program.
    """
    cases = dict(_own_cases(top, source))
    working = [node for node in top.statements if not _is_debugging_aid(node, cases)]
    if any(_runs_as_a_program(node, top) for node in working):
        return False
    # Scripts often have a `track_progress` or a `mem_usage` that nothing calls any more.
    if cases and top.does_work() and all(kind_of(name) in ("track", "mem") for name in cases):
        return False
    if (cases and cases.keys() - names_read(working)) or _generates_cases(top, source):
        return True
    # A script may import a class for its `time_step`, but then it does something with it.
    if any(map(calls, top.code)) and not top.only_defines(is_in_package(path)):
        return False
    imported = {alias.asname or alias.name for node in top.imports for alias in node.names}
    unused = imported - (names_read(working) - top.bases)
    return any(_imported_cases(top, path, {}, unused))


def _own_cases(top: TopLevel, source: str) -> Iterator[tuple[str, str]]:
    """Yields a pair of names for each function or method that asv could call.

    The first is the function's name. The second is the name of its class, or the function's name
    again if it has no class.
    """
    parameterised = bool(_TAKES_PARAMETERS.search(source))
    has_siblings = any(getattr(node, "level", 0) for node in top.code)
    for node in top.definitions:
        is_class = isinstance(node, ast.ClassDef)
        for member in node.body if is_class else [node]:
            if isinstance(member, ast.FunctionDef) and kind_of(member.name):
                required = len(member.args.args) - len(member.args.defaults) - is_class
                decorators = names_read(member.decorator_list)
                # A sibling's base class may hold the `params`.
                fed = parameterised or (has_siblings and bool(getattr(node, "bases", None)))
                if (required <= 0 or fed) and not _is_property_or_fixture(decorators):
                    yield member.name, node.name


def _is_property_or_fixture(decorators: set[str]) -> bool:
    return any(name.endswith(("property", "setter", "fixture")) for name in decorators)


def _generates_cases(top: TopLevel, source: str) -> bool:
    if any(
        ".benchmark_name = " in ast.unparse(node) for node in top.code if "benchmark_" in source
    ):
        return True
    makers = [node for node in top.code if {"setattr", "globals"} & set(calls(node))]
    return bool(makers and _NAMES_A_CASE.search(source))


def _imported_cases(
    top: TopLevel, path: Path, seen: dict[Path, set[str]], wanted: set[str]
) -> Iterator[str]:
    """Yields the `wanted` names that the file imports from local modules and that hold cases.

    A name holds cases if it is a case itself, or a class with cases.
    """
    for node in top.imports:
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names:
            name = alias.asname or alias.name
            if name not in wanted:
                continue
            if submodule := _local_file(path, level, f"{module}.{alias.name}"):
                yield from _case_holders(submodule, seen) & top.bases
            elif file := _local_file(path, level, module):
                holders = _case_holders(file, seen)
                if name == "*":
                    yield from holders
                elif alias.name in holders:
                    yield name


def _case_holders(path: Path, seen: dict[Path, set[str]]) -> set[str]:
    """Returns the names in a module that are cases, or classes with cases."""
    if path not in seen:
        holders = seen[path] = set()
        with suppress(InputError):
            source = read_source(path)
            top = top_level(source)
            holders.update(owner for _, owner in _own_cases(top, source))
            # Only base classes are followed further, or a whole library would be read.
            holders.update(list(_imported_cases(top, path, seen, {"*", *top.bases})))
            for node in top.definitions:
                if holders & names_read(getattr(node, "bases", [])):
                    holders.add(node.name)
    return seen[path]


def _local_file(importer: Path, level: int, module: str) -> Path | None:
    """Returns the local file that an import names, or None.

    An absolute import is looked for in the same places as in an asv suite: beside the importing
    file, and beside that file's top-level package.
    """
    if level:
        folders = list(importer.parents)[level - 1 : level]
    else:
        outside = (folder for folder in importer.parents if not (folder / "__init__.py").is_file())
        folders = [importer.parent, next(outside, importer.parent)]
    for folder in folders:
        base = folder.joinpath(*module.split("."))
        for path in (base / "__init__.py", base.parent / f"{base.name}.py"):
            if (level or module) and path.is_file():
                return path
    return None


def _is_debugging_aid(node: ast.stmt, cases: dict[str, str]) -> bool:
    """Returns whether a statement is a `__main__` block that calls a case of a class.

    asv suites often have such a block for debugging.
    """
    used = names_read([node]) if is_main_guard(node) else set()
    return any(name != owner and {name, owner} <= used for name, owner in cases.items())


def _runs_as_a_program(node: ast.stmt, top: TopLevel) -> bool:
    if is_main_guard(node):
        return set(calls(node)) != {"print"} or top.reports(node)
    return isinstance(node, ast.While) or (not isinstance(node, Definition) and top.reports(node))
