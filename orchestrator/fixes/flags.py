"""Finds a library's flags, which are the constants that a program can set, and sets them back."""

import ast
import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from orchestrator.fixes.candidate import LIKELY, Candidate
from orchestrator.fixes.library import literal
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.fixes.settings import setting
from orchestrator.fixes.variables import UNKNOWN_EFFECT
from orchestrator.model.fix import Fix
from orchestrator.sources.top_level import names_read

_MOST_FLAGS = 6  # the likeliest first
_LONGEST_FLAG = 40  # characters; a longer value is a message or a piece of documentation
_MOST_FUNCTIONS_READ = 200
_HOLDS_SETTINGS = re.compile(r"__init__|config|option|setting|flag|default|const")


class Flag(NamedTuple):
    path: str
    target: str  # within its module: `Config.fast` or `OPTIONS['fast']`
    word: str  # by which code reads it: `fast`
    value: str


def changed_flags(regression: Regression) -> Iterator[Candidate]:
    """Yields candidate fixes that set a library's changed constants back to their old values.

    Only constants that the slow code reads are considered.
    """
    functions = regression.slow_path[:_MOST_FUNCTIONS_READ]
    nodes = list(filter(None, (regression.bad.function(*each) for each in functions)))
    constants = (
        part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant)
    )
    read = names_read(nodes) | {each.value for each in constants if isinstance(each.value, str)}
    changed = (
        (flag, old[flag.target])
        for path in _files_with_flags(regression, read)
        if regression.good.text(path) not in ("", regression.bad.text(path))
        for old in [{each.target: each.value for each in _flags(path, regression.good.tree(path))}]
        for flag in _flags(path, regression.bad.tree(path))
        if flag.word in read and old.get(flag.target, flag.value) != flag.value
    )
    for flag, value in itertools.islice(changed, _MOST_FLAGS):
        yield setting_flag(flag, value, "as it was", regression, LIKELY)


def flags_called(word: str, regression: Regression) -> Iterator[Flag]:
    for path in _files_with_flags(regression, ()):
        if word in regression.bad.text(path):
            yield from (
                each for each in _flags(path, regression.bad.tree(path)) if each.word == word
            )


def setting_flag(
    flag: Flag, value: str, why: str, regression: Regression, chance: float
) -> Candidate:
    """Returns a candidate that gives a flag another value. `why` ends its title."""
    owner = LibraryFunction(flag.path, flag.target)
    assignment = f"{owner.module}.{flag.target} = {value}"
    fix = Fix(kind="setting", title=f"Set `{assignment}`, {why}", side_effects=UNKNOWN_EFFECT)
    if "._" in assignment:
        fix.title = f"Make `{flag.word}={value}` the default in {owner.package}, {why}"
        fix.side_effects += f" It sets a private name, so look for a public way to `{flag.word}`."
    lines = f"import {owner.module}\n{assignment}"
    found = setting(fix, owner.package, lines, regression.code, chance)
    return replace(found, suits_good_side=False)


def _files_with_flags(regression: Regression, read: Collection[str]) -> list[str]:
    """Returns the slow code's files, and its packages' files of settings or of a name in `read`."""
    functions = regression.slow_path[:_MOST_FUNCTIONS_READ]
    paths = dict.fromkeys(each.path for each in functions)
    for package in dict.fromkeys(each.package for each in functions):
        for path in regression.bad.files_of(package):
            stem = path.removesuffix(".py").rpartition("/")[2]
            if stem in read or (_HOLDS_SETTINGS.search(stem) and path.count("/") <= 2):
                paths[path] = None
    return list(paths)


def _flags(path: str, scope: ast.Module | ast.ClassDef, owner: str = "") -> Iterator[Flag]:
    """Yields the literal constants of a module or a class, and those in its tables of options."""
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _flags(path, node, f"{owner}{node.name}.")
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            continue
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if not isinstance(target, ast.Name) or re.search(r"(?i)^__|version", target.id):
            continue
        for suffix, word, value in [("", target.id, node.value), *_entries(node.value)]:
            if 0 < len(literal(value)) <= _LONGEST_FLAG:
                yield Flag(path, owner + target.id + suffix, word, literal(value))


def _entries(table: ast.expr) -> Iterator[tuple[str, str, ast.expr]]:
    """Yields the suffix, name and value of each entry in a dictionary or an object of options."""
    if isinstance(table, ast.Dict):
        for key, item in zip(table.keys, table.values, strict=True):
            if isinstance(key, ast.Constant):
                yield f"[{key.value!r}]", str(key.value), item
    elif isinstance(table, ast.Call):
        is_mapping = "dict" in ast.unparse(table.func).lower()
        for each in table.keywords:
            if each.arg:
                yield f"[{each.arg!r}]" if is_mapping else f".{each.arg}", each.arg, each.value
