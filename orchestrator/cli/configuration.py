"""Defaults from `[tool.verdiff]` in the nearest pyproject.toml."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

from orchestrator.environments.reading import split_words
from orchestrator.environments.requirements import is_location
from orchestrator.errors import InputError, did_you_mean
from orchestrator.options import OPTIONS
from orchestrator.sources.text import read_loosely, read_toml

_OPTIONS = {option.key: option for option in OPTIONS}
_OTHER_LISTS = ("workloads", "environments", "fail-on")
_KEYS = (*_OTHER_LISTS, *_OPTIONS)


def configured_defaults(start: Path) -> dict[str, Any]:
    """Returns the defaults in the nearest pyproject.toml, keyed by the options' parameter names.

    Relative paths in the file are taken from the file's folder.
    """
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next(filter(os.path.isfile, candidates), None)
    if path is None:
        return {}
    defaults = {}
    for written, value in _table(path).items():
        key = written.lower().replace("_", "-")
        if key not in _KEYS:
            raise InputError(
                f"{path}: [tool.verdiff] has no key {written!r}.",
                did_you_mean(key, _KEYS) or f"Its keys are {', '.join(sorted(_KEYS))}.",
            )
        name = _OPTIONS[key].field if key in _OPTIONS else key.replace("-", "_")
        defaults[name] = _value(path, key, value)
    return defaults


def _table(path: Path) -> dict[str, Any]:
    if "verdiff" not in read_loosely(path).lower():  # then its faults are not our concern
        return {}
    try:
        # As text, or `python = 3.10` would become 3.1.
        tools = tomllib.loads(read_toml(path), parse_float=str).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Fix that line.") from error
    named = tools.items() if isinstance(tools, dict) else []
    table: object = next((table for name, table in named if name.lower() == "verdiff"), {})
    if not isinstance(table, dict):
        raise InputError(f"{path}: tool.verdiff is not a table.", "Write it as [tool.verdiff].")
    return table


def _value(path: Path, key: str, value: object) -> object:
    if key in _OTHER_LISTS or _OPTIONS[key].multiple:
        items = [value] if isinstance(value, str) else value
        if isinstance(items, list) and all(isinstance(item, str) for item in items):
            return [_located(path.parent, key, item) for item in items]
        expected = "a list of strings"
    elif _OPTIONS[key].is_switch:
        if isinstance(value, bool):
            return value
        expected = "true or false"
    elif isinstance(value, bool | list | dict):
        expected = "a single number or string"
    else:
        return _located(path.parent, key, str(value))
    raise InputError(f"{path}: [tool.verdiff] {key} is {value!r}.", f"Make it {expected}.")


def _located(folder: Path, key: str, item: str) -> str:
    """Returns a value with the paths in it, which start at `folder`, made to start here."""
    if key == "with":
        return _located_packages(folder, item)
    path = os.path.join(folder, os.path.expanduser(item))
    may_be_a_name = key in ("environments", "python")
    is_path = key in ("workloads", "inputs") or (may_be_a_name and os.path.exists(path))
    return os.path.relpath(path) if is_path else item


def _located_packages(folder: Path, packages: str) -> str:
    """Returns requirements with the way from here to `folder` put before each relative path."""
    if (way := os.path.relpath(folder)) == os.curdir:
        return packages
    for word in [packages] if os.path.isfile(folder / packages) else split_words(packages):
        # The path may follow `name @`, and may be followed by extras or a marker.
        path = re.sub(r"^[\w.-]+(\[.*\])?\s*@\s*|(\[[^\]]*\])?\s*(;.*)?$", "", word)
        if is_location(path) and not re.match(r"[~/]|[\w+]+:", path):
            whole = rf"""(?<![^\s@"']){re.escape(path)}(?![^\s,;["'])"""
            packages = re.sub(whole, rf"{way}/\g<0>", packages, count=1)
    return packages
