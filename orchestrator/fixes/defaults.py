"""Proposes fixes for a library function whose default argument has changed."""

import ast
import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from orchestrator.fixes.candidate import LIKELY, POSSIBLE, Candidate
from orchestrator.fixes.edits import passing_arguments
from orchestrator.fixes.library import literal
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.fixes.settings import setting
from orchestrator.fixes.user_files import UserFiles
from orchestrator.model.calls import CallTarget
from orchestrator.model.fix import Fix
from orchestrator.model.origin import ChangedDefault

_MOST_DEFAULTS = 6  # the likeliest first
_MOST_FUNCTIONS_READ = 200
# Most changed defaults do nothing. `None` leaves the choice to the function, which seldom changes.
_OF_A_BYSTANDER = 0.1


class Default(NamedTuple):
    among_defaults: int | None
    value: str


def changed_defaults(regression: Regression) -> Iterator[Candidate]:
    """Yields candidate fixes for library functions whose default arguments have changed.

    One kind of fix passes the old value in the user's calls. Another kind makes the old value the
    function's default again.
    """
    origin = regression.comparison.output_origin if regression.metric == "output" else None
    for each in [*origin.guilty_defaults, *origin.defaults[:_MOST_DEFAULTS]] if origin else ():
        if origin and each.was and each.now and not each.was.startswith("<"):
            is_guilty = each in origin.guilty_defaults
            chance = _OF_A_BYSTANDER if origin.defaults_were_tried else POSSIBLE
            yield from _passed_as_at(each, regression.code, 1.5 * LIKELY if is_guilty else chance)
    functions = list(dict.fromkeys([*regression.slow_path, *regression.called_directly]))
    changed = (found for f in functions[:_MOST_FUNCTIONS_READ] for found in _changed(f, regression))
    for function, argument, was, now in itertools.islice(changed, _MOST_DEFAULTS):
        *owners, name = function.name.split(".")
        called = owners[-1] if name == "__init__" and owners else name
        is_named = function in regression.suspects or name == "__init__"
        chance = LIKELY if is_named else POSSIBLE
        chance = _OF_A_BYSTANDER if "None" in (was.value, now.value) else chance
        if argument != "name":
            lacks = partial(omits, {function, regression.counterpart(function)}, argument)
            fix = _passing(called, argument, was.value)
            yield from passing_arguments(regression.code, fix, {argument: was.value}, lacks, chance)
            yield _default_put_back(function, argument, was.value, now, regression, chance / 2)


def omits(functions: Collection[LibraryFunction], argument: str, callee: CallTarget) -> bool:
    """Returns whether a call reaches one of the functions, and leaves it an argument's default."""
    reached = (each for each in callee.reached if (each.path, each.name) in functions)
    return any(argument in each.omitted for each in reached)


def _passing(called: str, argument: str, value: str) -> Fix:
    return Fix(kind="edit", title=f"Pass the old default, `{argument}={value}`, to `{called}`")


def _passed_as_at(changed: ChangedDefault, code: UserFiles, chance: float) -> Iterator[Candidate]:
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
    lacks = partial(omits, functions, changed.argument)
    fix = _passing(changed.function.rpartition(".")[2], changed.argument, changed.was)
    return passing_arguments(code, fix, {changed.argument: changed.was}, lacks, chance)


def _changed(
    function: LibraryFunction, regression: Regression
) -> Iterator[tuple[LibraryFunction, str, Default, Default]]:
    if found := regression.definitions(function):
        old, new = map(defaults_of, found)
        for argument, now in new.items():
            # A default that is no plain value is mostly a marker for a deprecation.
            if argument in old and now.value and old[argument].value not in ("", now.value):
                yield function, argument, old[argument], now


def defaults_of(node: ast.FunctionDef) -> dict[str, Default]:
    positional = [*node.args.posonlyargs, *node.args.args]
    first = len(positional) - len(node.args.defaults)
    found = {
        positional[first + index].arg: Default(index, literal(value))
        for index, value in enumerate(node.args.defaults)
    }
    named = zip(node.args.kwonlyargs, node.args.kw_defaults, strict=True)
    return found | {a.arg: Default(None, literal(value)) for a, value in named if value}


def _default_put_back(
    function: LibraryFunction,
    argument: str,
    value: str,
    now: Default,
    regression: Regression,
    chance: float,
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
    found = setting(fix, function.package, "\n".join(lines), regression.code, chance)
    return replace(found, suits_good_side=False)
