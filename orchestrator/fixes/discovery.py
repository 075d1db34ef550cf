"""Finds candidate fixes by comparing the two sides' environment variables and library source.

These are settings that are not in verdiff's list of known switches.
"""

import ast
import itertools
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from orchestrator.fixes.candidate import Candidate, shell_lines
from orchestrator.fixes.edits import passing_argument
from orchestrator.fixes.library import Library
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.fixes.settings import setting
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.calls import CallTarget
from orchestrator.model.fix import Fix
from orchestrator.model.origin import ChangedDefault
from orchestrator.sources.top_level import names_read

_MOST_OF_A_KIND = 6  # the likeliest first
_LONGEST_FLAG = 40  # characters; a longer value is a message or a piece of documentation
_MOST_FUNCTIONS_READ = 200
_READS_VARIABLE = re.compile(
    r"""(?:environ(?:\.get\(|\[)|getenv\(|\w*_env\w*\()\s*["']([A-Z][A-Z0-9_]+)["']"""
    r"""|["']([A-Z][A-Z0-9_]+)["']\s+(?:not\s+)?in\s+(?:os\.)?environ"""
)
# Such a variable says where things are or who asks, and a guess at it could only do harm.
_NO_SWITCH = re.compile(
    r"PATH|DIR|HOME|FILE|URL|HOST|ADDR|PORT(?![A-Z])|PROXY|TOKEN|KEY|SECRET|PASS|USER|CONFIG|NAME"
)
_HOLDS_SETTINGS = re.compile(r"__init__|config|option|setting|flag|default|const")
_OPPOSITES = [("1", "0"), ("true", "false"), ("True", "False"), ("on", "off"), ("yes", "no")]
_UNKNOWN_EFFECT = "It is not documented here, so read what else the library does with it."


class Default(NamedTuple):
    among_defaults: int | None
    value: str


def differing_variables(regression: Regression) -> Iterator[Candidate]:
    good, bad = regression.good.record.variables, regression.bad.record.variables
    for name in sorted(good.keys() | bad.keys()):
        if good.get(name) != bad.get(name):
            title = f"{'Set' if name in good else 'Unset'} {name}, as on the good side"
            found = _variable(title, name, good.get(name), "", suggested=True)
            yield replace(found, suits_good_side=False)


def _variable(title: str, name: str, value: str | None, effect: str, suggested: bool) -> Candidate:
    lines = shell_lines({name: value}, private=not effect)
    fix = Fix(kind="variable", title=title, apply=lines, where="before Python starts")
    return Candidate(fix.model_copy(update={"side_effects": effect}), suggested, {name: value})


def changed_defaults(regression: Regression) -> Iterator[Candidate]:
    """Yields candidate fixes for library functions whose default arguments have changed.

    One kind of fix passes the old value in the user's calls. Another kind makes the old value the
    function's default again.
    """
    origin = regression.comparison.output_origin if regression.metric == "output" else None
    for each in origin.defaults[:_MOST_OF_A_KIND] if origin else ():
        if not each.was.startswith("<"):
            yield from _passed_as_at(each, regression.code)
    functions = list(dict.fromkeys([*regression.slow_path, *regression.called_directly]))
    changed = (found for f in functions[:_MOST_FUNCTIONS_READ] for found in _changed(f, regression))
    for function, argument, was, now in itertools.islice(changed, _MOST_OF_A_KIND):
        *owners, name = function.name.split(".")
        called = owners[-1] if name == "__init__" and owners else name
        omits = partial(_omits, {function, regression.counterpart(function)}, argument)
        yield from passing_argument(regression.code, called, argument, was.value, omits)
        yield _default_put_back(function, argument, was.value, now, regression)


def _omits(functions: Collection[LibraryFunction], argument: str, callee: CallTarget) -> bool:
    reached = (each for each in callee.reached if (each.path, each.name) in functions)
    return any(argument in each.omitted for each in reached)


def _passed_as_at(changed: ChangedDefault, code: UserFiles) -> Iterator[Candidate]:
    """Yields an edit that passes an argument's old default value in the user's calls.

    Only calls of the library function that was seen to use the new default are edited.
    """
    functions = {
        LibraryFunction(each.path, each.name)
        for file, call, callee in code.calls_to(lambda callee: callee.name == changed.function)
        if file.name == changed.file and changed.line in file.lines_of(call)
        for each in callee.reached
        if changed.argument in each.omitted
    }
    omits = partial(_omits, functions, changed.argument)
    called = changed.function.rpartition(".")[2]
    return passing_argument(code, called, changed.argument, changed.was, omits)


def _changed(
    function: LibraryFunction, regression: Regression
) -> Iterator[tuple[LibraryFunction, str, Default, Default]]:
    if found := regression.definitions(function):
        old, new = map(_defaults, found)
        for argument, now in new.items():
            # A default that is no plain value is mostly a marker for a deprecation.
            if argument in old and now.value and old[argument].value not in ("", now.value):
                yield function, argument, old[argument], now


def _defaults(node: ast.FunctionDef) -> dict[str, Default]:
    positional = [*node.args.posonlyargs, *node.args.args]
    first = len(positional) - len(node.args.defaults)
    found = {
        positional[first + index].arg: Default(index, _literal(value))
        for index, value in enumerate(node.args.defaults)
    }
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return found | {a.arg: Default(None, _literal(value)) for a, value in named if value}


def _literal(node: ast.expr) -> str:
    """Returns an expression's source if it is a literal constant, or else an empty string.

    A literal means the same in any module.
    """
    inner = node.operand if isinstance(node, ast.UnaryOp) else node
    return ast.unparse(node) if isinstance(inner, ast.Constant) else ""


def _default_put_back(
    function: LibraryFunction, argument: str, value: str, now: Default, regression: Regression
) -> Candidate:
    target = f"{function.module}.{function.name}"
    change = f"_function.__kwdefaults__[{argument!r}] = {value}"
    if (index := now.among_defaults) is not None:
        kept = f"*_function.__defaults__[:{index}], {value}, *_function.__defaults__[{index + 1}:]"
        change = f"_function.__defaults__ = ({kept})"
    lines = [f"import {function.module}", "import inspect"]
    lines += [f"_function = inspect.unwrap({target})", change]
    fix = Fix(
        kind="setting",
        title=f"Make `{argument}={value}` the default of `{function.name}` again",
        side_effects="It holds for every caller, and relies on the library's internals.",
        broad=True,
        confirms=[cause for f, cause in regression.causes if f == function],
    )
    found = setting(fix, function.package, "\n".join(lines), regression.code, suggested=True)
    return replace(found, suits_good_side=False)


def changed_flags(regression: Regression) -> Iterator[Candidate]:
    """Yields candidate fixes that set a library's changed constants back to their old values.

    Only constants that the slow code reads are considered. A constant may be in a module, a class
    or a dictionary of options.
    """
    functions = regression.slow_path[:_MOST_FUNCTIONS_READ]
    nodes = list(filter(None, (regression.bad.function(*each) for each in functions)))
    constants = (
        part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Constant)
    )
    read = names_read(nodes) | {each.value for each in constants if isinstance(each.value, str)}
    paths = dict.fromkeys(each.path for each in functions)
    for package in dict.fromkeys(each.package for each in functions):
        for path in regression.bad.files_of(package):
            stem = path.removesuffix(".py").rpartition("/")[2]
            if stem in read or (_HOLDS_SETTINGS.search(stem) and path.count("/") <= 2):
                paths[path] = None
    changed = (
        (LibraryFunction(path, name), old[name][1])
        for path in paths
        if regression.good.text(path) not in ("", regression.bad.text(path))
        for old in [_flags(regression.good.tree(path))]
        for name, (word, value) in _flags(regression.bad.tree(path)).items()
        if word in read and name in old and old[name][1] != value and len(value) <= _LONGEST_FLAG
    )
    for flag, value in itertools.islice(changed, _MOST_OF_A_KIND):
        assignment = f"{flag.module}.{flag.name} = {value}"
        fix = Fix(
            kind="setting", title=f"Set `{assignment}`, as it was", side_effects=_UNKNOWN_EFFECT
        )
        lines = f"import {flag.module}\n{assignment}"
        found = setting(fix, flag.package, lines, regression.code, suggested=True)
        yield replace(found, suits_good_side=False)


def _flags(scope: ast.Module | ast.ClassDef) -> dict[str, tuple[str, str]]:
    """Returns the literal constants that a module or class defines.

    Each key is the expression that refers to the constant, such as `Config.fast` or
    `OPTIONS['fast']`. Each value is a pair: the short name (`fast`) and the source of the value.
    """
    found: dict[str, tuple[str, str]] = {}
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            found |= {f"{node.name}.{name}": each for name, each in _flags(node).items()}
        if not isinstance(node, ast.Assign | ast.AnnAssign) or node.value is None:
            continue
        target = node.targets[0] if isinstance(node, ast.Assign) else node.target
        if not isinstance(target, ast.Name) or re.search(r"(?i)^__|version", target.id):
            continue
        if value := _literal(node.value):
            found[target.id] = target.id, value
        elif isinstance(node.value, ast.Dict):
            for key, item in zip(node.value.keys, node.value.values, strict=True):
                if isinstance(key, ast.Constant) and (value := _literal(item)):
                    found[f"{target.id}[{key.value!r}]"] = str(key.value), value
    return found


def new_variables(regression: Regression, covered: Collection[str]) -> Iterator[Candidate]:
    """Yields candidate fixes that set environment variables which only the bad version reads.

    For a package in `covered`, only the files that hold the slow code are searched.
    """
    good, bad = regression.good, regression.bad
    slow = dict.fromkeys(each.path for each in regression.slow_path)
    found: dict[str, tuple[bool, list[str]]] = {}
    for package in dict.fromkeys(each.package for each in regression.slow_path):
        if good.version_of(package) == bad.version_of(package):
            continue
        paths = [path for path in slow if LibraryFunction(path, "").package == package]
        reads = _variables_read(
            bad, paths if package in covered else [*paths, *bad.files_of(package)]
        )
        if reads:
            # The package's code may have lived in another one.
            others = {p for m in good.record.modules.values() for p in m if p.startswith(package)}
            earlier = _variables_read(
                good, [f for p in {package, *others} for f in good.files_of(p)]
            )
            for name, path in reads.items():
                if name not in earlier and not _NO_SWITCH.search(name):
                    found[name] = path in slow or package not in covered, _values(bad, path, name)
    for name, (suggested, values) in list(found.items())[:_MOST_OF_A_KIND]:
        for value in values:
            title = f"Set {name}={value}, which only the new version reads"
            candidate = _variable(title, name, value, _UNKNOWN_EFFECT, suggested)
            yield replace(candidate, suits_good_side=False)


def _variables_read(side: Library, paths: list[str]) -> Mapping[str, str]:
    """Maps each environment variable that the given files read to the first file that reads it."""
    found: dict[str, str] = {}
    for path in paths:
        if "env" in (text := side.text(path)):
            for match in _READS_VARIABLE.finditer(text):
                found.setdefault(match[1] or match[2], path)
    return found


def _values(side: Library, path: str, name: str) -> list[str]:
    """Returns the values worth trying for an environment variable that a library's file reads.

    The first choice is the opposite of the variable's default. The second is the values that the
    code compares the variable with. The last is 1 and 0.
    """
    words: list[str] = []
    default = None
    for node in ast.walk(side.tree(path)):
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
    return others or ["1", "0"]
