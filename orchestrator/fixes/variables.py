"""Proposes environment variables as fixes: those that differ, and those that a library reads."""

import ast
import re
from collections.abc import Collection, Iterator, Mapping

from orchestrator.fixes.candidate import POSSIBLE, SURE, UNLIKELY, Candidate, shell_lines
from orchestrator.fixes.library import Library
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.model.fix import Fix

UNKNOWN_EFFECT = "It is not documented here, so read what else the library does with it."

_MOST_VARIABLES = 6  # the likeliest first
_READS_VARIABLE = re.compile(
    r"""(?:environ(?:\.get\(|\[)|getenv\(|_env\w*\()\s*["']([A-Z][A-Z0-9_]+)["']"""
    r"""|["']([A-Z][A-Z0-9_]+)["']\s+(?:not\s+)?in\s+(?:os\.)?environ"""
)
# Such a variable says where things are or who asks, and a guess at it could only do harm.
_NO_SWITCH = re.compile(
    r"PATH|DIR|HOME|FILE|URL|HOST|ADDR|PORT(?![A-Z])|PROXY|TOKEN|KEY|SECRET|PASS|USER|CONFIG|NAME"
    r"|PROCESSOR"
)
_TURNS_OFF = re.compile(r"SKIP|DISABLE|(^|_)NO_")
_OPPOSITES = [("1", "0"), ("true", "false"), ("True", "False"), ("on", "off"), ("yes", "no")]


def differing_variables(regression: Regression) -> Iterator[Candidate]:
    good, bad = regression.good.record.variables, regression.bad.record.variables
    for name in sorted(good.keys() | bad.keys()):
        if good.get(name) != bad.get(name):
            title = f"{'Set' if name in good else 'Unset'} {name}, as on the good side"
            values = {name: good.get(name)}
            fix = _fix(title, shell_lines(values))
            yield Candidate(fix, SURE, variables=values, suits_good_side=False, is_asked_for=True)


def library_variable(name: str, value: str, why: str, chance: float) -> Candidate:
    """Returns a candidate that sets a variable of a library's. `why` ends its title."""
    values = {name: value}
    fix = _fix(f"Set {name}={value}, {why}", shell_lines(values, private=False), UNKNOWN_EFFECT)
    return Candidate(fix, chance, variables=values, suits_good_side=False, is_blind=True)


def _fix(title: str, lines: str, effects: str = "") -> Fix:
    where = "before Python starts"
    return Fix(kind="variable", title=title, apply=lines, where=where, side_effects=effects)


def new_variables(regression: Regression, covered: Collection[str]) -> Iterator[Candidate]:
    """Yields candidate fixes that set environment variables which only the bad version reads.

    For a package in `covered`, only the files that hold the slow code are searched.
    """
    good, bad = regression.good, regression.bad
    slow = dict.fromkeys(each.path for each in regression.slow_path)
    found: dict[str, str] = {}
    for package in dict.fromkeys(each.package for each in regression.slow_path):
        if good.version_of(package) == bad.version_of(package):
            continue
        paths = [path for path in slow if LibraryFunction(path, "").package == package]
        reads = _first_readers(
            bad, paths if package in covered else [*paths, *bad.files_of(package)]
        )
        if reads:
            # The package's code may have lived in another one.
            others = {p for m in good.record.modules.values() for p in m if p.startswith(package)}
            earlier = (f for p in {package, *others} for f in good.files_of(p))
            texts = map(good.text, earlier)
            near = (text for text in texts if any(name in text for name in reads))  # much quicker
            known = {name for text in near for name in variables_in(text)}
            found |= {name: path for name, path in reads.items() if name not in known}
    for name, path in list(found.items())[:_MOST_VARIABLES]:
        weight = regression.weight_of(LibraryFunction(path, ""))
        chance = weight * POSSIBLE if path in slow else 2 * UNLIKELY
        for position, value in enumerate(values_to_try(bad.tree(path), name), start=1):
            yield library_variable(
                name, value, "which only the new version reads", chance / position
            )


def variables_in(source: str) -> list[str]:
    """Returns the environment variables that some code reads, and that may be switches."""
    names = (match[1] or match[2] for match in _READS_VARIABLE.finditer(source))
    return [name for name in names if is_switch(name)]


def is_switch(name: str) -> bool:
    return not _NO_SWITCH.search(name)


def _first_readers(side: Library, paths: list[str]) -> Mapping[str, str]:
    """Maps each environment variable that the given files read to the first file that reads it."""
    found: dict[str, str] = {}
    for path in paths:
        if "env" in (text := side.text(path)):
            for name in variables_in(text):
                found.setdefault(name, path)
    return found


def values_to_try(module: ast.Module, name: str) -> list[str]:
    """Returns the values worth trying for an environment variable that a library's file reads.

    The first choice is the opposite of the variable's default. The second is the values that the
    code compares the variable with. The last is 1 and 0.
    """
    words: list[str] = []
    default = None
    for node in ast.walk(module):
        if isinstance(node, ast.Compare | ast.Call):
            parts = [each for each in ast.walk(node) if isinstance(each, ast.Constant)]
            if any(each.value == name for each in parts):
                own = [str(each.value) for each in parts if each.value not in (name, None, "")]
                if isinstance(node, ast.Compare):
                    words += own
                elif node.args and getattr(node.args[0], "value", None) == name:
                    default = next(iter(own), None)
    opposite = {a: b for pair in _OPPOSITES for a, b in (pair, pair[::-1])}
    if default in opposite:
        return [opposite[default]]
    others = [word for word in dict.fromkeys(words) if word != default][:2]
    return others or (["1"] if _TURNS_OFF.search(name) else ["1", "0"])
