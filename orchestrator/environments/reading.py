"""Reads an ENV: a path, else a name from `envs/`, else requirements; each may have settings."""

import os
import re
from pathlib import Path

from orchestrator.environments import named
from orchestrator.environments.pythons import interpreter_at, read_python
from orchestrator.environments.request import EnvironmentRequest, read_date
from orchestrator.environments.requirements import (
    ARCHIVES,
    is_location,
    is_project,
    missing,
    plain,
    read_requirement,
)
from orchestrator.environments.requirements_file import read_requirements_file
from orchestrator.environments.spec import this_platform
from orchestrator.environments.toml_file import read_toml_file
from orchestrator.environments.variables import checked_variables, is_environment, prefix_of
from orchestrator.environments.words import is_setting, split_words, unquote
from orchestrator.errors import InputError, did_you_mean
from orchestrator.model.environment import EnvironmentOptions
from orchestrator.model.records import Notice
from orchestrator.redaction.credentials import without_credentials

_FILE_SUFFIXES = (".txt", ".toml", ".in", ".lock", ".yml", ".yaml")
_SETTINGS = ("python", "as-of", "name")


def read_request(text: str, options: EnvironmentOptions) -> EnvironmentRequest:
    """A setting in the ENV wins over an option, and an option over a file."""
    request, words = _head(text.strip())
    if request.existing and (options.python or options.as_of):
        message = f"--python and --as-of do not apply to {request.name}, which exists already."
        request.notices.append(Notice(message=message))
    elif not request.existing:
        if options.python:
            request.python = read_python(options.python, Path.cwd())
        if options.as_of:
            request.as_of = read_date(options.as_of)
    for word in words:
        if is_setting(word):
            _apply_setting(request, word)
        else:
            _add_requirement(request, word)
    if not (request.requirements or request.existing):
        raise InputError(
            f"The environment {without_credentials(text)!r} names no package.",
            f"Give a path, a name ({', '.join(named.names())}) or requirements (numpy==1.17.0).",
        )
    for packages in options.with_packages:
        words = [packages] if os.path.isfile(packages) else split_words(plain(packages))
        request.additions += [read_requirement(word, Path.cwd()) for word in words]
    return request


def _head(text: str) -> tuple[EnvironmentRequest, list[str]]:
    """What the ENV starts with, and the words after it. A path may hold spaces unquoted."""
    for end in [len(text), *(gap.start() for gap in reversed([*re.finditer(r"\s+", text)]))]:
        if request := _at_path(unquote(text[:end])):
            return request, split_words(plain(text[end:]))
    words = split_words(plain(text))
    for position, word in enumerate(words):
        if not is_setting(word):
            if request := _at_path(word) or _named(word):
                return request, words[:position] + words[position + 1 :]
            break
    return EnvironmentRequest(), words


def _at_path(text: str) -> EnvironmentRequest | None:
    path = Path(os.path.abspath(os.path.expanduser(text)))
    if not text or not os.path.exists(path):
        return None
    if executable := interpreter_at(path):
        prefix = prefix_of(executable)
        return EnvironmentRequest(
            origin="existing", name=prefix.name, path=prefix, existing=executable
        )
    if path.is_dir():
        return _in_folder(text, path)
    if path.name.lower().endswith(ARCHIVES):
        return EnvironmentRequest(requirements=[read_requirement(str(path), Path.cwd())])
    suffix = path.suffix.lower()
    if suffix in (".yml", ".yaml"):
        raise InputError(
            f"{text} looks like a conda file, which is not read.",
            "Create the environment with conda and give its folder.",
        )
    if suffix in (".py", ".ipynb"):
        raise InputError(f"{text} is a workload, not an environment.", "Give it without -e.")
    return read_toml_file(path) if suffix == ".toml" else read_requirements_file(path)


def _in_folder(text: str, path: Path) -> EnvironmentRequest | None:
    """A folder that merely shares a package's name, such as `numpy`, does not hide it."""
    if is_environment(path):
        raise InputError(
            f"The environment {text} has no working Python.",
            "Its interpreter was moved or removed; make the environment again.",
        )
    if not is_location(text):
        return None
    if is_project(path):
        return EnvironmentRequest(requirements=[read_requirement(str(path), Path.cwd())])
    inside = [name for name in (".venv", "venv", "env") if interpreter_at(path / name)]
    raise InputError(
        f"The folder {text} is not a Python environment.",
        f"Did you mean {os.path.join(text, inside[0])}?"
        if inside
        else "Give the folder of a virtualenv or conda environment, or an interpreter.",
    )


def _named(word: str) -> EnvironmentRequest | None:
    known = named.names()
    if path := named.path_of(word):
        if not named.has_wheels(path.stem):
            raise InputError(
                f"{path.stem} has no wheels for {this_platform()}.",
                f"These have: {', '.join(filter(named.has_wheels, known))}.",
            )
        request = read_toml_file(path)
        request.origin = "named"
        return request
    if "://" not in word and "@" not in word and word.lower().endswith(_FILE_SUFFIXES):
        raise missing(Path(word).absolute())
    if near := re.fullmatch(r"(?:tf|tensorflow)[-_]?(\d+(?:\.\d+)*)", word, re.IGNORECASE):
        raise InputError(
            f"There is no environment named {word}; the names are {', '.join(known)}.",
            f"{did_you_mean(f'tf{near[1]}', known)} Any release can be given as a requirement: "
            f"tensorflow-cpu=={near[1]}".strip(),
        )
    return None


def _add_requirement(request: EnvironmentRequest, word: str) -> None:
    if re.fullmatch(r"v?\d+(\.[\d*]+)+", word):
        package = request.requirements[-1].name if request.requirements else "tensorflow-cpu"
        raise InputError(f"{word} is a version, not a package.", f"Did you mean {package}=={word}?")
    requirement = read_requirement(word, Path.cwd())
    if request.existing:
        request.additions.append(requirement)
        return
    if request.path:  # "tf2.3 numpy==1.17.0" is that file with this version instead
        request.requirements = [r for r in request.requirements if r.name != requirement.name]
        request.origin = "requirements"
    request.requirements.append(requirement)


def _apply_setting(request: EnvironmentRequest, word: str) -> None:
    typed, equals, value = word.partition("=")
    key = typed.lower().lstrip("-").replace("_", "-")
    if key.startswith("env:"):
        if not equals:
            raise InputError(f"{word} has no value.", f"Write {word}=VALUE.")
        request.variables |= checked_variables({typed[4:]: unquote(value)}, "env:")
        return
    value = unquote(value.removeprefix("="))
    if key not in _SETTINGS:
        raise InputError(f"{typed}= is not a setting of an environment.", _instead(typed, value))
    if key == "name":
        request.name = value
    elif request.existing:
        raise InputError(
            f"{key}= cannot apply to {request.name}, which exists already and is never changed.",
            "Save its `pip freeze` to a file and give that instead.",
        )
    elif key == "python":
        request.python = read_python(value, Path.cwd())
    else:
        request.as_of = read_date(value)


def _instead(typed: str, value: str) -> str:
    if nearest := did_you_mean(f"{typed}=", [f"{key}=" for key in _SETTINGS]):
        return nearest
    if typed.isupper():
        return f"Did you mean env:{typed}=…?"
    if re.fullmatch(r"\d[\w.*]*", value):
        return f"Did you mean {typed}=={value}?"
    return "The settings are python=, as-of=, name= and env:NAME=."
