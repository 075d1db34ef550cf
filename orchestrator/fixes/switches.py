"""Reads the library settings (switches) known to affect speed, and proposes them as fixes.

They are listed under `known/`, in one file for each library.
"""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from orchestrator.environments.variables import checked_variables
from orchestrator.errors import InputError
from orchestrator.fixes.candidate import Candidate, shell_lines
from orchestrator.fixes.library import Library
from orchestrator.fixes.regression import Regression
from orchestrator.fixes.settings import setting
from orchestrator.model.fix import Fix
from orchestrator.sources.text import read_toml

KNOWN = Path(__file__).parent / "known"


class Switch(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    title: str
    versions: str = ""
    code: str = ""
    variables: dict[str, str] = {}
    packages: list[str] = []  # `{series}` stands for the library's, such as 2.16
    needs: re.Pattern[str] | None = None  # among the functions that ran
    suggested_by: re.Pattern[str] | None = None
    side_effects: str = ""
    source: str = ""
    broad: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if bool(self.code) == bool(self.variables or self.packages):
            raise ValueError("give either `code`, or `variables` and `packages`")
        try:
            compile(self.code, "code", "exec")
        except SyntaxError as error:
            raise ValueError(f"its code is not Python ({error.msg})") from error
        SpecifierSet(self.versions)
        for line in self.packages:
            Requirement(line.replace("{series}", "1.0"))
        return self


class SwitchFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    module: str = ""  # the library's top-level module; none for switches that suit any program
    distribution: str = ""  # whose version counts, if several share the module
    also_covers: list[str] = []  # other modules whose switches it holds
    switch: list[Switch]
    is_users: bool = False

    @model_validator(mode="after")
    def _has_module(self) -> Self:
        if not self.module and any(each.code or each.versions for each in self.switch):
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


def known_switches(files: Iterable[SwitchFile], regression: Regression) -> Iterator[Candidate]:
    for file in files:
        for switch in file.switch:
            needed = not (switch.needs and regression.ran) or switch.needs.search(regression.ran)
            if needed and _suits(switch, file, regression.bad):
                yield from _candidate(switch, file, regression)


def _suits(switch: Switch, file: SwitchFile, side: Library) -> bool:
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


def _candidate(switch: Switch, file: SwitchFile, regression: Regression) -> Iterator[Candidate]:
    sign = switch.suggested_by
    suggested = bool(sign.search(regression.suspicious)) if sign else file.is_users
    named = (cause for f, cause in regression.causes if sign and sign.search(f"{f.path}:{f.name}"))
    fix = Fix(
        kind="setting" if switch.code else "variable",
        title=switch.title,
        side_effects=switch.side_effects,
        reference=switch.source,
        broad=switch.broad,
        confirms=[] if switch.broad else [*dict.fromkeys(named)],
    )
    on_good = _suits(switch, file, regression.good)
    if switch.code:
        found = setting(fix, file.module, switch.code.strip(), regression.code, suggested)
        yield replace(found, suits_good_side=on_good)
        return
    present = os.environ | regression.bad.record.variables
    variables = {name: _merged(name, value, present) for name, value in switch.variables.items()}
    version = _version(file, regression.bad) or Version("0")
    series = f"{version.major}.{version.minor}"
    packages = tuple(line.replace("{series}", series) for line in switch.packages)
    if packages or any(present.get(name) != value for name, value in variables.items()):
        fix.apply = shell_lines(variables, packages, private=file.is_users)
        fix.where = "before Python starts"
        yield Candidate(fix, suggested, variables, additions=packages, suits_good_side=on_good)


def _merged(name: str, value: str, present: dict[str, str]) -> str:
    """Returns the value to which a switch sets an environment variable.

    If the variable's name ends in `_FLAGS`, the new flag is added to the present flags.
    """
    earlier = present.get(name, "") if name.endswith("_FLAGS") else ""
    return earlier if value in earlier.split() else f"{earlier} {value}".strip()
