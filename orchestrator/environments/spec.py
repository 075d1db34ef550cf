"""An environment, fully planned and not yet built."""

import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Literal

EnvironmentOrigin = Literal["named", "requirements", "existing"]
# Long enough for the companion packages of a release to appear, too short for the next one's.
GRACE = timedelta(days=30)


def today() -> date:
    """In UTC, like an index's upload dates."""
    return datetime.now(UTC).date()


def this_platform() -> str:
    return f"{sys.platform}-{platform.machine().lower()}"


@dataclass(frozen=True)
class Lock:
    """Exact versions, and what they were resolved from. None means that it does not matter."""

    text: str
    requirements: tuple[str, ...]
    as_of: date | None = None
    python: str | None = None  # "3.7"
    platform: str | None = None


@dataclass(frozen=True)
class IndexOptions:
    """Where a requirements file says that its packages are. URLs may hold credentials."""

    index: str | None = field(default=None, repr=False)
    extra_indexes: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    trusted_hosts: tuple[str, ...] = ()
    no_index: bool = False
    prereleases: bool = False


@dataclass(frozen=True)
class Spec:
    """Copy it with `dataclasses.replace`: a lock that no longer fits the copy is not used."""

    name: str
    origin: EnvironmentOrigin = "requirements"
    requirements: tuple[str, ...] = ()
    python: str = ""  # "3.7", "3.7.16", "conda-forge:3.7" or an interpreter's path
    as_of: date | None = None  # None when the index has no dates
    variables: Mapping[str, str] = field(default_factory=dict)
    date_is_default: bool = False  # GRACE after the newest pin, and open to change if that fails
    constraints: tuple[str, ...] = ()
    additions: tuple[str, ...] = ()  # `--with`: resolved afterwards, so they change nothing else
    preferred: tuple[str, ...] = ()  # versions of the additions that every side tries first
    lock: Lock | None = None
    frozen: bool = False  # copied from a real environment, which may hold conflicts and oddities
    index_options: IndexOptions = IndexOptions()
    existing: Path | None = None  # the interpreter of an existing environment
