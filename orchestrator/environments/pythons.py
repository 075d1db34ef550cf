"""Python's versions, and the ways in which a user may ask for one."""

import os
import re
from datetime import date, timedelta
from pathlib import Path

from orchestrator.environments.spec import today
from orchestrator.errors import InputError

CONDA_FORGE = "conda-forge:"
OLDEST_MINOR = 6
_VERSION = re.compile(r"(conda-forge:)?(?:c?python-?|py)?(\d)\.?(\d+)(?:(\.\d+)|\.\*)?", re.I)


def known_pythons() -> tuple[str, ...]:
    """Every one that the worker runs on, oldest first."""
    candidates = (f"3.{minor}" for minor in range(OLDEST_MINOR, today().year - 2010))
    return tuple(python for python in candidates if released(python) <= today())


def released(python: str) -> date:
    """Since 3.8 there is one every October (PEP 602)."""
    early = {"3.6": date(2016, 12, 23), "3.7": date(2018, 6, 27)}
    return early.get(python) or date(2011 + int(python.split(".")[1]), 10, 31)


def is_settled(python: str, on: date) -> bool:
    """It takes about a year until most packages have wheels for a new Python."""
    return released(python) + timedelta(days=365) <= on


def is_path(request: str) -> bool:
    return os.path.isabs(request)


def minor_of(version: str) -> str:
    return ".".join(version.removeprefix(CONDA_FORGE).split(".")[:2])


def read_python(text: str, folder: Path) -> str:
    """A version, "conda-forge:" and a version, or the absolute path of an interpreter."""
    text = text.strip()
    if match := _VERSION.fullmatch(text):
        source, major, minor, patch = match.groups("")
        if major != "3" or not OLDEST_MINOR <= int(minor) <= int(known_pythons()[-1][2:]) + 1:
            raise InputError(
                f"Python {text} is not supported.",
                f"Choose one from {known_pythons()[0]} to {known_pythons()[-1]}.",
            )
        return f"{source.lower()}{major}.{int(minor)}{patch}"
    if text and (executable := interpreter_at(folder / os.path.expanduser(text))):
        return str(executable)
    raise InputError(
        f"{text!r} is neither a Python version nor the path of an interpreter.",
        "Give a version such as 3.11, or a path such as /usr/bin/python3.11.",
    )


def interpreter_at(path: Path) -> Path | None:
    """The interpreter that a path stands for. Links stay, since they make a virtualenv."""
    path = Path(os.path.abspath(path))
    if os.path.isfile(path):
        if path.name == "pyvenv.cfg" or path.stem.lower() == "activate":
            return interpreter_at(path.parent)
        named_so = re.fullmatch(r"(python|pypy)[\d.]*[a-z]{0,2}(\.exe)?", path.name, re.I)
        return path if named_so and os.access(path, os.X_OK) else None
    for name in ("bin/python", "bin/python3", "Scripts/python.exe", "python.exe", "python"):
        if os.path.isfile(path / name) and os.access(path / name, os.X_OK):
            return path / name
    return None
