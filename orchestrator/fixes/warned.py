"""Proposes fixes from the warnings that only the bad side gives, where they name a setting."""

import ast
import re
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.analysis.new_warnings import is_about_time
from orchestrator.fixes.candidate import LIKELY, Candidate
from orchestrator.fixes.edits import setting_attribute
from orchestrator.fixes.library import literal
from orchestrator.fixes.options import LibraryOption, is_open_to_us, ways_to_set
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.settings import ALIASES, setting
from orchestrator.fixes.variables import is_switch, library_variable
from orchestrator.model.fix import Fix
from orchestrator.sources.top_level import parse

_WHY = "which the new warning names"
_EFFECT = "Read the warning for when that is safe."
_OF_ANOTHER_WARNING = 0.1  # one that says nothing of speed
_MOST_WORDS = 3
_VALUE = r"""True|False|None|\d+|'[\w-]*'|"[\w-]*\""""
_WORD = re.compile(
    rf"""(?<![\w./])(?P<quote>[`'"]*)(?P<word>[a-z_][a-z0-9_]*)"""
    rf"""(?:`* ?= ?(?P<value>{_VALUE})|\b(?![(.]\w))"""
)
_VARIABLE = re.compile(r"""\b([A-Z][A-Z0-9]*_[A-Z0-9_]+)`*(?:=| to )[`'"]*(\w+)""")
_CALL = re.compile(r"\b(\w+)(?:\.\w+)*\.(?:set|enable|disable|use|update)\w*\([^()]*\)")


def from_warnings(regression: Regression) -> Iterator[Candidate]:
    for warning in regression.comparison.output.new_warnings:
        is_telling = is_about_time(warning) or regression.metric == "output"
        chance = 1.5 * LIKELY if is_telling else _OF_ANOTHER_WARNING
        message = warning.message
        for name, value in _VARIABLE.findall(message):
            if is_switch(name) and is_open_to_us(name):
                yield library_variable(name, value, _WHY, chance)
        yield from _calls(message, regression, chance)
        for option in list(_options(message, chance))[:_MOST_WORDS]:
            yield from _attributes(option, message, regression)
            yield from ways_to_set(replace(option, chance=option.chance / 2), regression)


def _calls(message: str, regression: Regression, chance: float) -> Iterator[Candidate]:
    """Yields the calls with plain arguments that a warning recommends, of a library that ran."""
    for match in _CALL.finditer(message):
        package, tree = ALIASES.get(match[1], match[1]), parse(match[0])
        call = getattr(tree.body[0], "value", None) if tree else None
        if isinstance(call, ast.Call) and package in regression.bad.record.imported:
            is_plain = all(map(literal, [*call.args, *(each.value for each in call.keywords)]))
            if is_plain and is_open_to_us(match[0]):
                title = f"Call `{match[0]}`, {_WHY}"
                fix = Fix(kind="setting", title=title, side_effects=_EFFECT)
                found = setting(fix, package, match[0], regression.code, chance)
                yield replace(found, suits_good_side=False, is_blind=True)


def _options(message: str, chance: float) -> Iterator[LibraryOption]:
    """Yields the words of a warning that look like code, each with the values that it mentions."""
    mentioned, seen = tuple(re.findall(r"\bto `*(True|False)\b", message)[:1]), set()
    for match in _WORD.finditer(message):
        word, value = match["word"], match["value"]
        if (value or match["quote"] or "_" in word) and word not in seen:
            seen.add(word)
            yield LibraryOption(word, _WHY, chance, (value,) if value else mentioned)


def _attributes(option: LibraryOption, message: str, regression: Regression) -> Iterator[Candidate]:
    """Yields an edit that sets an option in those of the user's classes that a warning names."""
    texts = regression.code.texts.values()
    own = {name for text in texts for name in re.findall(r"(?m)^\s*class (\w+)", text)}
    classes = sorted(own.intersection(re.findall(r"\w+", message)))
    for value in option.values if classes and is_open_to_us(option.word) else ():
        line, owners = f"{option.word} = {value}", " and ".join(f"`{each}`" for each in classes)
        fix = Fix(kind="edit", title=f"Set `{line}` in {owners}, {_WHY}", side_effects=_EFFECT)
        yield from setting_attribute(regression.code, fix, classes, line, option.chance)
