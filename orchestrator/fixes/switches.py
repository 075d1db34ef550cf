"""Reads the library settings (switches) known to affect speed, and proposes them as fixes.

They are listed under `known/`, in one file for each library.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from orchestrator.environments.spec import Layer
from orchestrator.environments.variables import checked_variables
from orchestrator.errors import InputError
from orchestrator.fixes.candidate import LIKELY, SURE, UNLIKELY, Candidate, Lead, shell_lines
from orchestrator.fixes.edits import importing_instead, passing_arguments
from orchestrator.fixes.library import Library
from orchestrator.fixes.packages import BUILDING
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.settings import setting
from orchestrator.model.calls import CallTarget
from orchestrator.model.fix import Fix
from orchestrator.sources.text import read_toml

KNOWN = Path(__file__).parent / "known"

_OF_A_BROAD_ONE = 0.2  # it often works, but a narrower cure is worth more


class Switch(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    title: str
    versions: str = ""
    python: str = ""  # the versions of Python that it is for
    code: str = ""
    calls: re.Pattern[str] | None = None  # the functions that get the `arguments`
    arguments: dict[str, str] = {}
    imports: dict[str, str] = {}  # packages that the user's code is to import in place of others
    variables: dict[str, str] = {}
    packages: list[str] = []  # `{series}` stands for the library's, such as 2.16
    needs: re.Pattern[str] | None = None  # among the functions that ran
    suggested_by: re.Pattern[str] | None = None
    side_effects: str = ""
    source: str = ""
    broad: bool = False
    regroups_steps: bool = False
    chance: float | None = Field(default=None, gt=0, le=1)  # of a cure, if it is suggested

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        forms = (self.code, self.variables or self.packages, self.arguments)
        if sum(map(bool, forms)) != 1 or bool(self.arguments) != bool(self.calls):
            raise ValueError(
                "give either `code`, or `variables` and `packages`, or `calls` and `arguments`"
            )
        values = (f"f({name}={value})" for name, value in self.arguments.items())
        try:
            compile("\n".join([self.code, *values]), "code", "exec")
        except SyntaxError as error:
            raise ValueError(f"its code is not Python ({error.msg})") from error
        SpecifierSet(self.versions)
        SpecifierSet(self.python)
        for line in self.packages:
            Requirement(line.replace("{series}", "1.0"))
        return self

    @property
    def imported(self) -> str:
        """Returns the package that the switch's code imports first, or an empty string."""
        found = re.match(r"\s*import (\w+)", self.code)
        return found[1] if found else ""


class SwitchFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    module: str = ""  # the library's top-level module; none for switches that suit any program
    distribution: str = ""  # whose version counts, if several share the module
    also_covers: list[str] = []  # other modules whose switches it holds
    switch: list[Switch]
    is_users: bool = False

    @model_validator(mode="after")
    def _has_module(self) -> Self:
        needs_it = (each.versions or (each.code and not each.imported) for each in self.switch)
        if not self.module and any(needs_it):
            raise ValueError("`code` and `versions` need the `module` that they are for")
        return self


def read_switches(own: Sequence[Path]) -> list[SwitchFile]:
    """Reads the files of known switches: the user's `own` first, and then those that we ship."""
    theirs = [_read(path).model_copy(update={"is_users": True}) for path in own]
    return [*theirs, *map(_read, sorted(KNOWN.glob("*.toml")))]


def _read(path: Path) -> SwitchFile:
    remedy = "docs/reference/search.md describes the file."
    try:
        found = SwitchFile.model_validate(tomllib.loads(read_toml(path)))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Fix that line.") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(p + 1 if isinstance(p, int) else p) for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{path}: {place or 'the file'}: {cause}.", remedy) from error
    for switch in found.switch:
        checked_variables(switch.variables, str(path))
    return found


def known_switches(
    files: Iterable[SwitchFile], regression: Regression, error: str = ""
) -> Iterator[Lead]:
    """Yields the switches that suit the bad side, and that have a chance.

    With an `error`, which a candidate has ended with, it yields only those that this suggests.
    """
    for file in files:
        for switch in file.switch:
            needed = not (switch.needs and regression.ran) or switch.needs.search(regression.ran)
            chance = _chance(switch, file, regression, error)
            if needed and chance and suits(switch, file, regression.bad):
                price = 1 + BUILDING * bool(switch.packages)
                yield Lead(chance, price, partial(_candidates, switch, file, regression, chance))


def _chance(switch: Switch, file: SwitchFile, regression: Regression, error: str) -> float:
    sign, signs = switch.suggested_by, f"<error> {error}" if error else regression.suspicious
    if sign and sign.search(signs):
        return switch.chance or (LIKELY if file.is_users or not switch.broad else _OF_A_BROAD_ONE)
    if error or (sign and sign.pattern.startswith(("<error>", "<endless>", "<start>"))):
        return 0.0
    if file.is_users:
        return UNLIKELY if sign else SURE
    if regression.comparison.halt or regression.metric == "output":
        return 0.0
    modules = {each.package for each in regression.slow_path}
    is_involved = modules & {file.module, *file.also_covers} or regression.ran is None
    return UNLIKELY if is_involved else 0.0


def suits(switch: Switch, file: SwitchFile, side: Library) -> bool:
    if not SpecifierSet(switch.python).contains(side.record.python, True):
        return False
    if not file.module:
        return True
    version = _version(file, side)
    # A side that hangs has not said what it imported.
    is_used = file.module in side.record.imported or not side.record.imported
    return is_used and version is not None and SpecifierSet(switch.versions).contains(version, True)


def _version(file: SwitchFile, side: Library) -> Version | None:
    try:
        own = side.record.packages.get(canonicalize_name(file.distribution))
        return Version((own if file.distribution else side.version_of(file.module)) or "")
    except InvalidVersion:
        return None


def _candidates(
    switch: Switch, file: SwitchFile, regression: Regression, chance: float
) -> Iterator[Candidate]:
    sign, code = switch.suggested_by, regression.code
    named = (cause for f, cause in regression.causes if sign and sign.search(f"{f.path}:{f.name}"))
    fix = Fix(
        kind="setting" if switch.code else "edit" if switch.calls else "variable",
        title=switch.title,
        side_effects=switch.side_effects,
        reference=switch.source,
        broad=switch.broad,
        confirms=[] if switch.broad else [*dict.fromkeys(named)],
    )
    if switch.code:
        found = [setting(fix, file.module or switch.imported, switch.code.strip(), code, chance)]
    elif switch.calls:
        found = [*passing_arguments(code, fix, switch.arguments, partial(_lacks, switch), chance)]
    else:
        found = [*_before_python(switch, file, regression, fix, chance)]
    on_good = suits(switch, file, regression.good)
    for each in found:
        yield replace(
            each,
            suits_good_side=on_good,
            is_asked_for=chance >= SURE,
            regroups_steps=switch.regroups_steps,
        )


def _lacks(switch: Switch, callee: CallTarget) -> bool:
    """Returns whether a call reaches a function that a switch is for, without its arguments."""
    assert switch.calls
    reached = (each for each in callee.reached if switch.calls.search(f"{each.path}:{each.name}"))
    return any(switch.arguments.keys() <= set(each.omitted) for each in reached)


def packages_of(switch: Switch, file: SwitchFile, side: Library) -> tuple[str, ...]:
    version = _version(file, side) or Version("0")
    series = f"{version.major}.{version.minor}"
    return tuple(line.replace("{series}", series) for line in switch.packages)


def _before_python(
    switch: Switch, file: SwitchFile, regression: Regression, fix: Fix, chance: float
) -> Iterator[Candidate]:
    """Yields a switch of variables and packages, with the imports that go with them."""
    present = os.environ | regression.bad.record.variables
    variables = {name: _merged(name, value, present) for name, value in switch.variables.items()}
    packages = packages_of(switch, file, regression.bad)
    if not packages and all(present.get(name) == value for name, value in variables.items()):
        return
    fix.apply = shell_lines(variables, packages, private=file.is_users)
    fix.where = "before Python starts"
    layer, price = (Layer(packages), 1 + BUILDING) if packages else (None, 1.0)
    found = Candidate(fix, chance, price, variables, layer=layer)
    if patch := importing_instead(regression.code, switch.imports):
        lines, where = patch.to_paste()
        fix.kind, fix.where = "edit", ""
        fix.apply = f"# before Python starts\n{fix.apply}\n# {where}\n{lines}"
    yield replace(found, patch=patch)


def _merged(name: str, value: str, present: dict[str, str]) -> str:
    """Returns the value to which a switch sets an environment variable.

    If the variable's name ends in `_FLAGS`, the new flag is added to the present flags.
    """
    earlier = present.get(name, "") if name.endswith("_FLAGS") else ""
    return earlier if value in earlier.split() else f"{earlier} {value}".strip()
