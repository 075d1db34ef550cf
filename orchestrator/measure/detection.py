"""Telling scripts, benchmark files and files that only define things apart, by reading them."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal

from orchestrator.errors import InputError
from orchestrator.measure.top_level import Definition, TopLevel, calls, is_main_guard, names_read
from orchestrator.model.run import WorkloadKind
from orchestrator.sources.text import read_text
from orchestrator.worker.asv_format import kind_of

Guess = WorkloadKind | Literal["tests", "definitions"]

_TAKES_PARAMETERS = re.compile(r"\bparams\b|\bsetup_cache\b|\bparameterize")
_NAMES_A_CASE = re.compile(
    r"""["'.](time|timeraw|track|peakmem|mem)_|\bdef (time|track|peakmem)_"""
)
_TEST_FILE = re.compile(r"test_.*|.*_test|tests|conftest")


def parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def guess_kind(source: str, path: Path | None = None) -> Guess:
    """With its path, the local modules that it imports are read too."""
    tree = parse(source)
    if tree is None:
        return "asv" if re.search(r"^\s*def time_\w+\((self)?\)", source, re.M) else "script"
    if "tensorflow" in source and any(map(_is_tf_benchmark, tree.body)):
        return "tf-benchmark"
    top = TopLevel(tree)
    if _leaves_cases_to_asv(top, source, path):
        return "asv"
    if _holds_tests(top, path):
        return "tests"
    return "definitions" if top.only_defines(_is_in_package(path)) else "script"


def defines_cases(source: str) -> bool:
    return any(_own_cases(_outline(source), source))


def derives_classes(source: str) -> bool:
    """Such a class may inherit cases from an installed library, which only an import can show."""
    classes = [node for node in _outline(source).definitions if isinstance(node, ast.ClassDef)]
    return any(node.bases and not node.name.startswith("_") for node in classes)


def relative_import(source: str) -> ast.ImportFrom | None:
    """The first one that running the file as a script is sure to fail on."""
    tree = parse(source)
    if tree is None or "__package__" in source:
        return None
    return next((n for n in tree.body if isinstance(n, ast.ImportFrom) and n.level), None)


def _is_tf_benchmark(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.ClassDef)
        and any("benchmark" in ast.unparse(base).lower() for base in node.bases)
        and any(
            isinstance(member, ast.FunctionDef) and member.name.startswith("benchmark")
            for member in node.body
        )
    )


def _leaves_cases_to_asv(top: TopLevel, source: str, path: Path | None) -> bool:
    """`time_step` is a case only if the file leaves it alone, and does no work of its own."""
    cases = dict(_own_cases(top, source))
    working = [node for node in top.regions if not _is_debugging_aid(node, cases)]
    if any(_runs_as_a_program(node, top) for node in working):
        return False
    if (cases and cases.keys() - names_read(working)) or _generates_cases(top, source):
        return True
    # A script may import a class for its `time_step`, but then it does something with it.
    if any(map(calls, top.code)) and not top.only_defines(_is_in_package(path)):
        return False
    unused = _imported_names(top) - (names_read(working) - top.bases)
    return any(_imported_cases(top, path, {}, unused))


def _is_in_package(path: Path | None) -> bool:
    return path is not None and (path.parent / "__init__.py").is_file()


def _imported_names(top: TopLevel) -> set[str]:
    imports = [node for node in top.code if isinstance(node, ast.Import | ast.ImportFrom)]
    return {alias.asname or alias.name for node in imports for alias in node.names}


def _own_cases(top: TopLevel, source: str) -> Iterator[tuple[str, str]]:
    """(function, its class or itself) for each one that asv could call."""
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
    top: TopLevel, path: Path | None, seen: dict[Path, set[str]], wanted: set[str]
) -> Iterator[str]:
    """Which of the wanted names are cases, or classes with cases, of other local modules."""
    for node in top.code:
        level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
        for alias in node.names if isinstance(node, ast.Import | ast.ImportFrom) else []:
            name = alias.asname or alias.name
            if name not in wanted:
                continue
            if path is None:  # a sibling that cannot be read may have some
                yield from {name} & top.bases if level else ()
            elif submodule := _local_file(path, level, f"{module}.{alias.name}"):
                yield from _case_holders(submodule, seen) & top.bases
            elif file := _local_file(path, level, module):
                holders = _case_holders(file, seen)
                yield from holders if name == "*" else [name] * (alias.name in holders)


def _case_holders(path: Path, seen: dict[Path, set[str]]) -> set[str]:
    """The names in a module that are cases, or classes with cases."""
    if path not in seen:
        holders = seen[path] = set()
        with suppress(InputError):
            source = read_text(path)
            top = _outline(source)
            holders.update(owner for _, owner in _own_cases(top, source))
            # Only base classes are followed further, or a whole library would be read.
            holders.update(list(_imported_cases(top, path, seen, {"*", *top.bases})))
            for node in top.definitions:
                if holders & names_read(getattr(node, "bases", [])):
                    holders.add(node.name)
    return seen[path]


@lru_cache(maxsize=64)  # the modules of a folder import the same few
def _outline(source: str) -> TopLevel:
    return TopLevel(parse(source) or ast.Module([], []))


def _local_file(importer: Path, level: int, module: str) -> Path | None:
    """Absolute imports are looked for where a suite's are: beside it, and beside its package."""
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
    """Suites often end with a main block that tries one of their classes' cases."""
    used = names_read([node]) if is_main_guard(node) else set()
    return any(name != owner and {name, owner} <= used for name, owner in cases.items())


def _runs_as_a_program(node: ast.stmt, top: TopLevel) -> bool:
    if is_main_guard(node):
        return set(calls(node)) != {"print"} or top.reports(node)
    return isinstance(node, ast.While) or (not isinstance(node, Definition) and top.reports(node))


def _holds_tests(top: TopLevel, path: Path | None) -> bool:
    """Whatever else their file computes, tests that nothing calls are what it is for."""
    imports = [node for node in top.code if isinstance(node, ast.Import | ast.ImportFrom)]
    for_a_runner = any(re.search(r"\b(pytest|unittest)\b", ast.unparse(node)) for node in imports)
    return (
        (for_a_runner or bool(path and _TEST_FILE.fullmatch(path.stem)))
        and any("test" in name.lower() for name in top.unreached() | top.bases)
        and not any(is_main_guard(node) or "main" in calls(node) for node in top.code)
    )
