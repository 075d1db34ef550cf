"""Telling a script from a benchmark file by reading it."""

import ast
import re
import warnings
from collections.abc import Iterator

from orchestrator.results.manifest import WorkloadKind
from orchestrator.worker.asv_format import kind_of

_TAKES_PARAMETERS = re.compile(r"\bparams\b|\bsetup_cache\b|\bparameterize")


def parse(source: str) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return None


def guess_kind(source: str) -> WorkloadKind:
    tree = parse(source)
    if tree is None:
        return "asv" if re.search(r"^\s*def time_\w+\((self)?\)", source, re.M) else "script"
    if "tensorflow" in source and any(map(_is_tf_benchmark, tree.body)):
        return "tf-benchmark"
    # A script cannot import relatively.
    if any(isinstance(node, ast.ImportFrom) and node.level for node in tree.body):
        return "asv"
    cases = dict(_case_functions(tree, bool(_TAKES_PARAMETERS.search(source))))
    owners = set(cases.values())
    working = [node for node in tree.body if not _is_debugging_aid(node, {*cases, *owners})]
    # `time_step` is a case only if the file itself leaves it alone, and does no work of its own.
    if cases.keys() - _names_used(working) and not any(map(_does_work, working)):
        return "asv"
    return "script"


def defines_cases(source: str) -> bool:
    tree = parse(source)
    return tree is not None and any(_case_functions(tree, bool(_TAKES_PARAMETERS.search(source))))


def _is_tf_benchmark(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.ClassDef)
        and any("benchmark" in ast.unparse(base).lower() for base in node.bases)
        and any(
            isinstance(member, ast.FunctionDef) and member.name.startswith("benchmark")
            for member in node.body
        )
    )


def _case_functions(tree: ast.Module, parameterised: bool) -> Iterator[tuple[str, str]]:
    """(function, its class or itself) for each one that asv could call."""
    for node in tree.body:
        is_class = isinstance(node, ast.ClassDef)
        for member in node.body if isinstance(node, ast.ClassDef) else [node]:
            if isinstance(member, ast.FunctionDef) and kind_of(member.name):
                required = len(member.args.args) - len(member.args.defaults) - is_class
                if required <= 0 or parameterised:
                    yield member.name, getattr(node, "name", "")


def _names_used(nodes: list[ast.stmt]) -> set[str]:
    """Setting `time_x.params` is no use of `time_x`."""
    parts = [part for node in nodes for part in ast.walk(node)]
    configured = {
        id(part.value)
        for part in parts
        if isinstance(part, ast.Attribute) and isinstance(part.ctx, ast.Store)
    }
    return {
        part.id if isinstance(part, ast.Name) else part.attr
        for part in parts
        if isinstance(part, ast.Name | ast.Attribute) and id(part) not in configured
    }


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)


def _is_debugging_aid(node: ast.stmt, case_names: set[str]) -> bool:
    """Suites often end with a main block that tries one of their classes' cases."""
    classes = {name for name in case_names if not kind_of(name)}
    used = _names_used([node]) if _is_main_guard(node) else set()
    return bool(used & classes and used & (case_names - classes))


def _does_work(node: ast.stmt) -> bool:
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Try):
        return False
    return _is_main_guard(node) or isinstance(node, ast.While) or "print" in _names_used([node])
