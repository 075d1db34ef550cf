"""Finds the ways in which a program can set one of a library's options: an argument or a flag."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.fixes.candidate import Candidate
from orchestrator.fixes.defaults import defaults_of, omits
from orchestrator.fixes.edits import passing_arguments
from orchestrator.fixes.flags import flags_called, setting_flag
from orchestrator.fixes.regression import LibraryFunction, Regression
from orchestrator.fixes.variables import UNKNOWN_EFFECT
from orchestrator.model.calls import CallTarget
from orchestrator.model.fix import Fix

_MOST_VALUES = 2
_OPPOSITE = {"True": "False", "False": "True"}
# Whatever such an option saves, it is for the user to decide on.
_NEVER_SET = re.compile(
    r"(?i)verify|ssl|tls|safe|trust|pickle|secur|auth|escape|sandbox|overwrite|force|delete|remove"
    r"|inplace|verbose|training|shuffle|random|seed|sync|commit"
    r"|bias|intercept|trainable|return_|normali[sz]e|ascending|dropna|skipna"
)


@dataclass(frozen=True)
class LibraryOption:
    """A word that a library's code reads, and that may stand for something that can be set."""

    word: str
    why: str  # ends the title of a fix: "which the new warning names"
    chance: float
    values: tuple[str, ...] = ()  # literals; a truth value needs none, since it has one opposite
    reader: LibraryFunction | None = None  # if it is known which function reads it
    keyword_default: str = ""  # if that function takes it only by name, perhaps in secret

    def other_than(self, default: str) -> list[str]:
        values = [_OPPOSITE[default]] if default in _OPPOSITE else self.values
        return [each for each in values if each != default][:_MOST_VALUES]


def is_open_to_us(name: str) -> bool:
    """Returns whether an option may be tried, which one that is about safety or meaning may not."""
    return not _NEVER_SET.search(name)


def ways_to_set(option: LibraryOption, regression: Regression) -> Iterator[Candidate]:
    """Yields the candidates that give an option another value, the narrowest first."""
    if is_open_to_us(option.word):
        for each in (*_as_argument(option, regression), *_as_flag(option, regression)):
            yield replace(each, is_blind=True)


def _as_argument(option: LibraryOption, regression: Regression) -> Iterator[Candidate]:
    code, word = regression.code, option.word
    callees = (each for file in code.seen.files.values() for s in file.sites.values() for each in s)
    takers = {}
    for callee in callees:
        for reached in callee.reached:
            function = LibraryFunction(reached.path, reached.name)
            if option.keyword_default and function == option.reader:
                takers[callee.name] = (
                    option.keyword_default,
                    partial(_reaches, callee.name, function),
                )
            elif word in reached.omitted and _may_pass_on(function, option.reader, regression):
                node = regression.bad.function(*function)
                if default := node and defaults_of(node).get(word):
                    takers[callee.name] = default.value, partial(omits, {function}, word)
    for called, (value, lacks_it) in takers.items():
        for position, other in enumerate(option.other_than(value), start=1):
            title = f"Pass `{word}={other}` to `{called}`, {option.why}"
            effects = UNKNOWN_EFFECT + " The argument is private." * word.startswith("_")
            fix = Fix(kind="edit", title=title, side_effects=effects)
            yield from passing_arguments(
                code, fix, {word: other}, lacks_it, option.chance / position
            )


def _may_pass_on(
    function: LibraryFunction, reader: LibraryFunction | None, regression: Regression
) -> bool:
    """Returns whether an argument of a function may reach the one that reads it.

    It may if the function is slow itself, or lies beside the reader, as its constructor would.
    """
    if reader is None:
        return any(each.package == function.package for each in regression.slow_path)
    if function in regression.slow_path:
        return function.package == reader.package
    return function.path.rpartition("/")[0] == reader.path.rpartition("/")[0]


def _reaches(called: str, function: LibraryFunction, callee: CallTarget) -> bool:
    return callee.name == called and any((e.path, e.name) == function for e in callee.reached)


def _as_flag(option: LibraryOption, regression: Regression) -> Iterator[Candidate]:
    for flag in flags_called(option.word, regression):
        # A class's constant mostly says what its instances are, and is no choice.
        is_of_a_class = re.match(r"_*[A-Z]\w*[a-z]\w*\.", flag.target)
        chance = option.chance / 4 if is_of_a_class else option.chance
        for value in option.other_than(flag.value):
            yield setting_flag(flag, value, option.why, regression, chance)
