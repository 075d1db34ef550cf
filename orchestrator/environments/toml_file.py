"""An environment's TOML file, and the lock beside it."""

import re
import tomllib
from datetime import date
from pathlib import Path

from orchestrator.environments.cache import key_of
from orchestrator.environments.locks import read_lock, write_lock
from orchestrator.environments.pythons import read_python
from orchestrator.environments.request import EnvironmentRequest, read_date
from orchestrator.environments.requirements import plain, read_requirement
from orchestrator.environments.spec import Lock, this_platform
from orchestrator.environments.variables import checked_variables
from orchestrator.environments.words import split_words
from orchestrator.errors import InputError, did_you_mean
from orchestrator.model.records import Notice
from orchestrator.sources.text import read_text

KEYS = ("name", "python", "requirements", "as_of", "variables")
_HEADER = re.compile(r"^# python=(\S+) platform=(\S+) as-of=(\S+) source=(\w+)$", re.MULTILINE)


def read_toml_file(path: Path, locked: bool = True) -> EnvironmentRequest:
    text = read_text(path)
    try:
        request = _request(_table(text), path)
    except InputError as error:
        raise InputError(f"{path}: {error.cause}", error.remedy) from None
    if locked and lock_path(path).is_file():
        _attach_lock(request, path)
    return request


def lock_path(toml: Path) -> Path:
    return toml.with_suffix(".lock")


def lock_header(request: EnvironmentRequest, python: str, as_of: date | None) -> str:
    """Says what the lock was made from, so that a stale one is noticed."""
    return (
        "# Written by `verdiff envs lock`.\n"
        f"# python={python} platform={this_platform()} as-of={as_of} source={_source(request)}\n"
    )


def _source(request: EnvironmentRequest) -> str:
    return key_of(sorted(map(str, request.requirements)), request.python)


def _attach_lock(request: EnvironmentRequest, toml: Path) -> None:
    text = read_text(lock_path(toml))
    header = _HEADER.search(text)
    if not header:
        return  # another tool's file
    python, platform, day, source = header.groups()
    as_of = None if day == "None" else read_date(day)
    if source != _source(request) or request.as_of not in (None, as_of):
        request.notices.append(
            Notice(
                message=f"{toml.name} has changed since it was locked, so its lock is not used.",
                remedy=f"Run `verdiff envs lock {toml.name}`.",
            )
        )
        return
    request.python, request.as_of = request.python or python, as_of
    requirements = tuple(map(str, request.requirements))
    request.lock = Lock(write_lock(read_lock(text)), requirements, as_of, python, platform)


def _table(text: str) -> dict[str, object]:
    # Numbers stay as they were written: `python = 3.10` is not 3.1.
    try:
        try:
            table = tomllib.loads(text, parse_float=str)
        except tomllib.TOMLDecodeError:
            table = tomllib.loads(plain(text), parse_float=str)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f"This is not valid TOML: {error}.",
            'Text needs quotes, as in requirements = ["numpy==1.17.0"].',
        ) from None
    if table.keys() & {"project", "build-system", "tool"}:
        raise InputError(
            "This describes a project, not an environment.",
            "Give the project's virtualenv, or its `pip freeze`.",
        )
    known: dict[str, object] = {}
    for typed, value in table.items():
        key = typed.strip().lower().replace("-", "_")
        if key not in KEYS:
            raise InputError(
                f"{typed!r} is not a key of an environment.",
                f"{did_you_mean(key, KEYS)} The keys are {', '.join(KEYS)}.".strip(),
            )
        if key in known:
            raise InputError(f"{key} is given twice.", "Remove one.")
        known[key] = value
    return known


def _request(table: dict[str, object], path: Path) -> EnvironmentRequest:
    lines = table.get("requirements")
    if isinstance(lines, str):
        lines = split_words(lines)
    if not lines or not isinstance(lines, list):
        raise InputError(
            "`requirements` must list at least one package.",
            'Write it as requirements = ["numpy==1.17.0"], above [variables].',
        )
    variables = table.get("variables", {})
    if not isinstance(variables, dict):
        raise InputError("`variables` must be a table.", 'Under [variables], write NAME = "value".')
    if misplaced := variables.keys() & KEYS:
        raise InputError(f"`{min(misplaced)}` is under [variables].", "Move it above that line.")
    python, as_of = (_text(key, table.get(key, "")).strip() for key in ("python", "as_of"))
    return EnvironmentRequest(
        name=_text("name", table.get("name", "")).strip() or path.stem,
        path=path,
        requirements=[
            read_requirement(plain(_text("requirements", line)), path.parent) for line in lines
        ],
        python=read_python(python, path.parent) if python else None,
        as_of=read_date(as_of) if as_of else None,
        variables=checked_variables(
            {name: _text(name, value) for name, value in variables.items()}, "[variables]"
        ),
    )


def _text(key: str, value: object) -> str:
    if isinstance(value, bool):
        return str(int(value))  # the one spelling that every library takes
    if isinstance(value, dict | list):
        raise InputError(
            f"`{key}` holds a list or table where text belongs.", "Write it in quotes."
        )
    return str(value)
