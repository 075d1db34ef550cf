"""What the user asked for on one side, before anything is decided."""

import re
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement

from orchestrator.environments.spec import EnvironmentOrigin, IndexOptions, Lock, today
from orchestrator.errors import InputError
from orchestrator.model.records import Notice


@dataclass
class EnvironmentRequest:
    origin: EnvironmentOrigin = "requirements"
    name: str = ""  # empty when it is to be made from the requirements
    path: Path | None = None  # of the file or the environment, to tell equal names apart
    requirements: list[Requirement] = field(default_factory=list)
    additions: list[Requirement] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    python: str | None = None
    as_of: date | None = None
    variables: dict[str, str] = field(default_factory=dict)
    lock: Lock | None = None
    frozen: bool = False
    index_options: IndexOptions = field(default_factory=IndexOptions)
    existing: Path | None = None
    notices: list[Notice] = field(default_factory=list)


def read_date(text: str) -> date:
    """Only with the year first: 01/02/2024 could be either of two days."""
    text = text.strip()
    if text.lower() in ("today", "now", "latest"):
        return today()
    match = re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[T ]\d.*)?", text)
    try:
        if match:
            return min(date(*(int(part) for part in match.groups() if part)), today())
    except ValueError:
        pass
    raise InputError(f"{text!r} is not a date.", "Write it as 2024-04-05, or `today`.")
