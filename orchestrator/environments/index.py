"""A package's releases, as the user's indexes have them for this platform."""

import functools
import time
from collections.abc import Callable, Iterable
from datetime import date
from typing import TYPE_CHECKING

from packaging import tags
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.environments import cache
from orchestrator.environments.index_settings import index_settings
from orchestrator.environments.pythons import known_pythons
from orchestrator.environments.spec import IndexOptions, this_platform
from orchestrator.errors import BuildError
from orchestrator.locations import cache_folder
from orchestrator.model.records import Record

if TYPE_CHECKING:
    from orchestrator.environments.listings import File

_FRESH_SECONDS = 3600


class Release(Record):
    version: str
    uploaded: date | None = None  # of its first file; a private index may not say
    yanked: bool = False
    wheels: dict[str, date | None] = {}  # Python ("3.7") -> when its wheel for this platform came
    source_pythons: list[str] = []  # those that may build it from source; none without an sdist

    @property
    def pythons(self) -> list[str]:
        """Those that have a wheel for this platform, oldest first."""
        return sorted(self.wheels, key=Version)

    @property
    def prerelease(self) -> bool:
        return Version(self.version).is_prerelease


class _Answer(Record):
    asked: float
    releases: list[Release]


def releases(
    package: str,
    options: IndexOptions | None = None,
    suffices: Callable[[list[Release]], bool] | None = None,
) -> list[Release]:
    """In version order; empty for an unknown package. Offline, the last answer is used.

    `suffices` says whether a stored answer will do, whatever its age.
    """
    package = canonicalize_name(package)
    settings = index_settings(options).for_package(package)
    places = [settings.indexes, settings.find_links]
    places += [] if settings.is_pooled else [(settings.strategy,)]
    key = cache.key_of(*places, this_platform(), known_pythons())
    path = cache_folder() / "index" / f"{package}-{key}.json"
    stored = cache.load(path, _Answer)
    if stored:
        remote = any(not index.startswith("file:") for index in settings.indexes)
        fresh = remote and 0 <= time.time() - stored.asked < _FRESH_SECONDS
        if suffices(stored.releases) if suffices else fresh:
            return stored.releases

    from orchestrator.environments.listings import list_files  # httpx is slow to import

    try:
        found = _gather(package, list_files(package, settings, patience=4 if stored else 30))
    except BuildError:
        if stored:
            return stored.releases
        raise
    if found:
        cache.remember(path, _Answer(asked=time.time(), releases=found))
    return found


def wheel_pythons(wheel_tags: Iterable[tags.Tag]) -> list[str]:
    """The Pythons that can install such a wheel on this platform."""
    offered = set(wheel_tags)
    return [python for python in known_pythons() if not offered.isdisjoint(_accepted(python))]


def _gather(package: str, files: "Iterable[File]") -> list[Release]:
    by_version: dict[Version, list[tuple[File, list[str] | None]]] = {}
    for file in files:
        try:
            if file.name.endswith(".whl"):
                name, version, _, wheel_tags = parse_wheel_filename(file.name)
                pythons = wheel_pythons(wheel_tags)
            else:
                (name, version), pythons = parse_sdist_filename(file.name), None
        except ValueError:
            continue  # eggs, installers and versions from before the standard
        if name == package:
            by_version.setdefault(version, []).append((file, pythons))
    return [_release(version, by_version[version]) for version in sorted(by_version)]


def _release(version: Version, files: "list[tuple[File, list[str] | None]]") -> Release:
    release = Release(
        version=str(version),
        uploaded=min((file.uploaded for file, _ in files if file.uploaded), default=None),
        yanked=all(file.yanked for file, _ in files if file.uploaded)
        and any(file.yanked for file, _ in files),
    )
    for file, pythons in sorted(files, key=lambda entry: entry[0].uploaded or date.max):
        allowed = _allowed(file.requires_python)
        if pythons is None:
            release.source_pythons = release.source_pythons or list(allowed)
        for python in pythons or ():
            if python in allowed:
                release.wheels.setdefault(python, file.uploaded)
    return release


@functools.cache
def _allowed(requires_python: str) -> tuple[str, ...]:
    try:
        specifier = SpecifierSet(requires_python)
    except InvalidSpecifier:
        return known_pythons()
    return tuple(
        python
        for python in known_pythons()
        if f"{python}.0" in specifier or f"{python}.99" in specifier
    )


@functools.cache
def _accepted(python: str) -> frozenset[tags.Tag]:
    version = Version(python).release
    interpreter = f"cp{version[0]}{version[1]}"
    abi = interpreter + ("m" if version < (3, 8) else "")
    platforms = list(tags.platform_tags())
    return frozenset(
        (
            *tags.cpython_tags(version, [abi], platforms),
            *tags.compatible_tags(version, interpreter, platforms),
        )
    )
