"""Proposes fixes from the conditions under which a library enters its slow code.

Such a condition reads an argument, a flag or a variable. That may be new, or have the same default
as before, so no comparison of the two versions would show it.
"""

import ast
import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from types import UnionType

from orchestrator.fixes.candidate import POSSIBLE, Candidate
from orchestrator.fixes.defaults import defaults_of
from orchestrator.fixes.library import literal
from orchestrator.fixes.options import LibraryOption, ways_to_set
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.fixes.variables import library_variable, values_to_try, variables_in
from orchestrator.sources.top_level import called_name, calls, names_read

_MOST_FUNCTIONS_READ = 30
_MOST_CANDIDATES = 6
_MOST_HOPS = 2  # from a condition to what its operands were computed from
_LONGEST_PREDICATE = 6  # statements of a function that only reads a setting
_WHY = "on which the slow path depends"


def from_conditions(regression: Regression) -> Iterator[Candidate]:
    """Yields candidates that may keep a library off its slow path, the likeliest first."""
    slow = regression.slow_path[:_MOST_FUNCTIONS_READ]
    names = {_called_as(each) for each in regression.slow_path}
    options: dict[tuple[str, str], LibraryOption] = {}  # two packages may use one word
    found: list[Candidate] = []
    slow_values: set[str] = set()
    for function in slow:
        if not (node := regression.bad.function(*function)):
            continue
        reader = _Reader(function, node, regression)
        for test, taken in _conditions(node, names - {_called_as(function)}):
            parts = reader.behind(test)
            found += _of_variables(parts, function, regression)
            slow_values.update(_compared([test], ast.Eq | ast.In) if taken else ())
            for option in reader.options_in(parts):
                key = function.package, option.word
                known = options.setdefault(key, option)
                options[key] = replace(known, values=(*known.values, *option.values))
    likeliest = [
        replace(each, values=tuple(v for v in dict.fromkeys(each.values) if v not in slow_values))
        for each in sorted(options.values(), key=lambda each: -each.chance)
    ]
    ways = (each for option in likeliest for each in ways_to_set(option, regression))
    return itertools.islice(itertools.chain(found, ways), _MOST_CANDIDATES)


def _called_as(function: LibraryFunction) -> str:
    *owners, name = function.name.split(".")
    return owners[-1] if owners and name in ("__init__", "__new__") else name


def _conditions(node: ast.FunctionDef, slow: Collection[str]) -> Iterator[tuple[ast.expr, bool]]:
    """Yields each test that leads to a slow call or past one, and whether the call needs it true.

    Where the function calls nothing slow by name, its own lines may be slow, and all tests count.
    """
    slow_lines = [c.lineno for c in ast.walk(node) if isinstance(c, ast.Call) if _is_to(c, slow)]
    last = max(slow_lines, default=node.end_lineno or 0)
    for each in ast.walk(node):
        if isinstance(each, ast.IfExp):
            body, rest = list[ast.AST]([each.body]), list[ast.AST]([each.orelse])
        elif isinstance(each, ast.If):
            body, rest = [*each.body], [*each.orelse]
        else:
            continue
        if isinstance(body[-1], ast.Raise):
            continue
        inside, outside = (any(n in slow for s in part for n in calls(s)) for part in (body, rest))
        leaves = isinstance(body[-1], ast.Return | ast.Continue) and each.lineno < last
        if inside or outside or leaves or not slow_lines:
            yield each.test, inside and not outside


def _is_to(call: ast.Call, names: Collection[str]) -> bool:
    return called_name(call) in names


def _of_variables(
    parts: list[ast.AST], function: LibraryFunction, regression: Regression
) -> Iterator[Candidate]:
    for name in variables_in("\n".join(map(ast.unparse, parts))):
        for value in values_to_try(regression.bad.tree(function.path), name):
            yield library_variable(name, value, _WHY, regression.weight_of(function) * POSSIBLE)


class _Reader:
    """Follows the tests in one function back to the options that they read."""

    def __init__(self, function: LibraryFunction, node: ast.FunctionDef, regression: Regression):
        self._function, self._node, self._regression = function, node, regression
        self._module = regression.bad.tree(function.path)
        before = regression.counterpart(function)
        old = regression.good.function(*before) if regression.ran_on_good_side(before) else None
        self._old_words = _words([old]) if old else set()

    def behind(self, test: ast.expr) -> list[ast.AST]:
        """Returns a test, and the expressions and small functions that it is computed from."""
        parts: list[ast.AST] = [test]
        for _ in range(_MOST_HOPS):
            sources = (found for part in parts for found in self._sources(part))
            parts = list(dict.fromkeys([*parts, *sources]))
        return parts

    def _sources(self, part: ast.AST) -> Iterator[ast.AST]:
        for node in ast.walk(part):
            if isinstance(node, ast.Name):
                yield from _assigned(node, ast.walk(self._node))
                yield from _assigned(node, self._module.body)
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                yield from _assigned(node, ast.walk(self._module))
            elif isinstance(node, ast.Call):
                for called in self._regression.ran_as(called_name(node))[:1]:
                    found = self._regression.bad.function(*called)
                    if found and len(found.body) <= _LONGEST_PREDICATE:
                        yield from found.body[int(ast.get_docstring(found) is not None) :]

    def options_in(self, parts: list[ast.AST]) -> Iterator[LibraryOption]:
        """Yields the options that a test reads. `parts` are the test and then its sources."""
        choices: dict[str, list[str]] = defaultdict(list)
        for node in ast.walk(parts[0]):
            if isinstance(node, ast.Compare) and isinstance(node.left, ast.Name | ast.Attribute):
                for word in self._aliases(node.left):
                    choices[word] += self._choices(node.left)
        by_name = {each.arg for each in self._node.args.kwonlyargs}
        own = {
            word: each.value for word, each in defaults_of(self._node).items() if word in by_name
        }
        own |= dict(_from_keywords(parts, self._node))
        for word in sorted(_words(parts)):
            chance = POSSIBLE / 2 if word in self._old_words else POSSIBLE
            chance *= self._regression.weight_of(self._function)
            values, default = tuple(choices[word]), own.get(word, "")
            yield LibraryOption(word, _WHY, chance, values, self._function, default)

    def _aliases(self, operand: ast.Name | ast.Attribute) -> Iterator[str]:
        """Yields the last word of an operand, and of each name that is copied into it."""
        for each in (operand, *self._sources(operand)):
            if isinstance(each, ast.Name | ast.Attribute):
                yield ast.unparse(each).rpartition(".")[2]

    def _choices(self, operand: ast.Name | ast.Attribute) -> Iterator[str]:
        scope = self._module if isinstance(operand, ast.Attribute) else self._node
        tests = (each for each in ast.walk(scope) if isinstance(each, ast.Compare))
        return _compared([e for e in tests if ast.unparse(e.left) == ast.unparse(operand)])


def _assigned(name: ast.Name | ast.Attribute, nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
    wanted = ast.unparse(name)
    for node in nodes:
        if isinstance(node, ast.Assign) and wanted in map(ast.unparse, node.targets):
            yield node.value


def _words(parts: Collection[ast.AST]) -> set[str]:
    """Returns the names, attributes and keys that some code reads."""
    constants = (n.value for p in parts for n in ast.walk(p) if isinstance(n, ast.Constant))
    keys = {each for each in constants if isinstance(each, str) and each.isidentifier()}
    return (names_read(parts) | keys) - {"self", "cls"}


def _compared(parts: Collection[ast.AST], by: type | UnionType = ast.cmpop) -> Iterator[str]:
    """Yields the strings that some code compares something with, `by` these operators."""
    for node in (n for part in parts for n in ast.walk(part) if isinstance(n, ast.Compare)):
        for operator, other in zip(node.ops, node.comparators, strict=True):
            for each in getattr(other, "elts", [other]) if isinstance(operator, by) else ():
                if isinstance(each, ast.Constant) and isinstance(each.value, str):
                    yield literal(each)


def _from_keywords(parts: list[ast.AST], function: ast.FunctionDef) -> Iterator[tuple[str, str]]:
    """Yields each word that some code takes from a function's `**keywords`, with its default."""
    keywords = function.args.kwarg.arg if function.args.kwarg else ""
    for node in (n for part in parts for n in ast.walk(part) if isinstance(n, ast.Call)):
        match node:
            case ast.Call(
                ast.Attribute(ast.Name(owner), "pop" | "get"), [ast.Constant(str(word)), default]
            ) if owner == keywords:
                yield word, literal(default)
