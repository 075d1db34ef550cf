"""`Spec`, the plan of an environment that is not yet built, and the format of lock files."""

import platform
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.errors import InputError
from orchestrator.model.variant import Checkout

EnvironmentOrigin = Literal["named", "requirements", "existing"]
# Long enough for the companion packages of a release to appear, too short for the next one's.
GRACE = timedelta(days=30)
MAX_PACKAGES = 5000
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_VERSION = r"[0-9][A-Za-z0-9.!+_-]*"
_HASH = r"--hash=(sha(?:256|384|512):[0-9a-f]{64,128})"
_ARCHIVE = re.compile(r"\.(whl|zip|tar|tgz|tbz|txz|tlz|gz|bz2|xz|lz|lzma|zst|egg)$", re.I)


def today() -> date:
    """Returns today's date in UTC, the zone of an index's upload dates."""
    return datetime.now(UTC).date()


def limiting(as_of: date | None) -> date | None:
    """Returns the cut-off date for releases if it is in the past, and otherwise None.

    A date of today or later excludes no release.
    """
    return as_of if as_of and as_of < today() else None


def this_platform() -> str:
    return f"{sys.platform}-{platform.machine().lower()}"


def known_pythons() -> tuple[str, ...]:
    """Returns every Python minor version that the worker runs on, oldest first."""
    candidates = (f"3.{minor}" for minor in range(6, today().year - 2010))
    return tuple(python for python in candidates if released(python) <= today())


def released(python: str) -> date:
    """Returns about when a Python minor version came out: since 3.8, each October (PEP 602)."""
    early = {"3.6": date(2016, 12, 23), "3.7": date(2018, 6, 27)}
    return early.get(python) or date(2011 + int(python.split(".")[1]), 10, 31)


def markers_for(python: str) -> dict[str, str]:
    """Returns the values of the environment markers (PEP 508) that depend on the Python version.

    A minor version counts as its last patch release, which is the one that is fetched.
    """
    major, minor, patch = f"{python}.99".split(".")[:3]
    full = f"{major}.{minor}.{patch}"
    names = ("python_full_version", "implementation_version")
    return {"python_version": f"{major}.{minor}"} | dict.fromkeys(names, full)


@dataclass(frozen=True)
class Lock:
    """A set of exact package versions, with the request for which they were resolved.

    The request consists of the requirements, date, Python and platform. A `python` or `platform` of
    None matches anything.
    """

    text: str
    requirements: tuple[str, ...]
    as_of: date | None = None
    python: str | None = None  # "3.7"
    platform: str | None = None


@dataclass(frozen=True)
class IndexOptions:
    """The indexes and links from which a file says to take its packages.

    URLs may hold passwords.
    """

    index: str | None = field(default=None, repr=False)
    extra_indexes: tuple[str, ...] = field(default=(), repr=False)
    find_links: tuple[str, ...] = field(default=(), repr=False)
    trusted_hosts: tuple[str, ...] = ()
    no_index: bool = False
    prereleases: bool = False
    sources: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # a package, its index
    project: Path | None = field(default=None, repr=False)  # whose uv settings apply, if not ours


@dataclass(frozen=True)
class Conda:
    channels: tuple[str, ...] = field(repr=False)
    packages: tuple[str, ...]  # once solved, each is `name=version=build`


@dataclass(frozen=True)
class Layer:
    """Packages that go in front of a built environment's own, as if pip had put them there."""

    requirements: tuple[str, ...]
    as_of: date | None = None  # for the dependencies that have to move with them


@dataclass(frozen=True)
class Spec:
    """The plan of an environment, with every choice made, ready to be built.

    Make a changed copy with `dataclasses.replace`. If the lock does not match the copy, the
    requirements are resolved again. As long as the date is unchanged, the lock's other versions are
    kept, so that one package's version can be changed alone.
    """

    name: str
    origin: EnvironmentOrigin = "requirements"
    requirements: tuple[str, ...] = ()
    python: str = ""  # "3.7", "3.7.16", "conda-forge:3.7" or an interpreter's path
    as_of: date | None = None  # None when the index has no dates
    variables: Mapping[str, str] = field(default_factory=dict)
    # The day of the release that the date follows by default. If the date fails, an earlier may do.
    released: date | None = None
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    additions: tuple[str, ...] = ()  # `--with`: resolved afterwards, so they change nothing else
    preferred: tuple[str, ...] = ()  # versions of the additions that every side tries first
    # `name @ URL` for packages that no index may be asked for, should anything need them.
    located: tuple[str, ...] = field(default=(), repr=False)
    lock: Lock | None = None
    frozen: bool = False  # copied from a real environment, which may hold conflicts and oddities
    index_options: IndexOptions = IndexOptions()
    existing: Path | None = None  # the interpreter of an existing environment
    conda: Conda | None = field(default=None, repr=False)  # then `requirements` are for pip
    checkout: Checkout | None = field(default=None, repr=False)  # of its code; no part of a build
    # The project that the user works in, if every side installs it. It is no part of a build.
    own_project: Path | None = field(default=None, repr=False)
    apart: tuple[str, ...] = ()  # the checkout's own packages, which are resolved and left out
    layer: Layer | None = None


@dataclass(frozen=True)
class Pin:
    name: str
    version: str = ""
    hashes: tuple[str, ...] = ()
    url: str = ""  # instead of a version; never published

    def __str__(self) -> str:
        return f"{self.name} @ {self.url}" if self.url else f"{self.name}=={self.version}"


def is_plain(name: str, version: str) -> bool:
    """Returns whether `name==version` cannot be mistaken for a file name or an option."""
    return bool(
        re.fullmatch(_NAME, name)
        and re.fullmatch(_VERSION, version)
        and not _ARCHIVE.search(version)
    )


def read_lock(text: str, allow_urls: bool = False) -> list[Pin]:
    """Parses a lock file into pinned packages.

    Any line that is not a pin or a comment is refused, since a lock may come from a stranger.
    """
    pins = []
    for line in text.replace("\r\n", "\n").replace("\\\n", " ").split("\n"):
        words = line.split()
        if not words or words[0].startswith("#"):
            continue
        hashes = [found[1] for word in words if (found := re.fullmatch(_HASH, word))]
        head = words[: len(words) - len(hashes)]
        name, _, version = " ".join(head).partition("==")
        if is_plain(name, version):
            pins.append(Pin(canonicalize_name(name), version, tuple(hashes)))
        elif allow_urls and head[1:2] == ["@"]:
            pins.append(Pin(canonicalize_name(head[0]), "", tuple(hashes), " ".join(head[2:])))
        else:
            raise InputError(
                f"The lock has a line that is not `name==version`: {line.strip()[:80]!r}.",
                "A lock may hold names, versions and hashes, but no options, URLs or paths.",
            )
    if len(pins) > MAX_PACKAGES:
        raise InputError(f"The lock has more than {MAX_PACKAGES} packages, which is the limit.")
    return pins


def write_lock(pins: Iterable[Pin]) -> str:
    return "".join(
        " \\\n    ".join([str(pin), *(f"--hash={digest}" for digest in sorted(pin.hashes))]) + "\n"
        for pin in sorted(pins, key=lambda pin: pin.name)
    )


def urls_in(lines: Iterable[str]) -> dict[str, str]:
    """Maps each package that is required as `name @ URL` to its URL. A later line wins."""
    found = (Requirement(line) for line in lines if "@" in line)
    return {canonicalize_name(each.name): each.url for each in found if each.url}


def pins_of(versions: Mapping[str, str]) -> list[Pin]:
    """Returns a pin for each package, except one whose name or version is not valid on an index."""
    return [Pin(name, version) for name, version in versions.items() if is_plain(name, version)]
