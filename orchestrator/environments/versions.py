"""Looks up a side's requirements in the package index.

That gives the releases that satisfy them, the Pythons that those releases support, and the default
date as of which dependencies resolve.
"""

import contextlib
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion, Version

from orchestrator.environments import index, named
from orchestrator.environments.index import Release
from orchestrator.environments.packages import is_tensorflow
from orchestrator.environments.requirements import SideRequest, exact_version
from orchestrator.environments.spec import (
    GRACE,
    IndexOptions,
    known_pythons,
    markers_for,
    this_platform,
    today,
)
from orchestrator.errors import InputError, did_you_mean

# A list this long was saved, not typed: what no index has is the user's own, not a slip.
_WHOLE_FREEZE = 10
# TensorFlow under the name that it has on one platform.
_PORTS = ("tensorflow-macos", "tensorflow-intel", "tensorflow-cpu-aws", "tensorflow-aarch64")
# An index cannot be searched, so a mistyped name is compared with these.
_COMMON = (
    "tensorflow tensorflow-cpu tensorflow-gpu tf-nightly tf-nightly-cpu tf-keras keras numpy "
    "scipy pandas protobuf h5py matplotlib scikit-learn pillow tensorboard torch jax"
)


@dataclass(frozen=True)
class Wanted:
    requirement: Requirement
    releases: list[Release]  # that could meet it on this platform, oldest first
    pythons: list[str]  # where its marker holds

    def __str__(self) -> str:
        return f"{self.requirement.name}{self.requirement.specifier}"

    def by(self, day: date | None) -> list[Release]:
        in_time = [r for r in self.releases if (r.uploaded or date.min) <= (day or date.max)]
        return in_time or self.releases

    def installs_on(self, minor: str, day: date | None) -> bool:
        return not self.releases or any(each.installs_on(minor) for each in self.by(day))


def applies(requirement: Requirement, python: str) -> bool:
    return not requirement.marker or requirement.marker.evaluate(markers_for(python))


def pythons_for(side: SideRequest, minor: str) -> list[str]:
    """Returns the Python versions to try within a minor version such as 3.9, best first.

    The minor version itself is first, and means its latest patch release. After it come the patch
    releases near any that the side's Python range or markers mention.
    """
    markers = {str(each.marker) for each in side.requirements if each.marker}
    patches = re.findall(rf"\b{re.escape(minor)}\.(\d+)", f"{side.allowed} {markers}")
    near = sorted({0, *(max(0, int(patch) - step) for patch in patches for step in (0, 1))})
    return [minor, *(f"{minor}.{patch}" for patch in reversed(near))]


def allows(side: SideRequest, python: str) -> bool:
    """Returns whether a side's Python range and its requirements' markers allow this Python.

    The markers matter because `poetry export` states its Python range only as a marker on every
    line.
    """
    for_it = not side.requirements or any(applies(each, python) for each in side.requirements)
    return for_it and markers_for(python)["python_full_version"] in side.allowed


def look_up(side: SideRequest, pythons: list[str]) -> list[Wanted]:
    """Asks the package index for the usable releases of each of a side's requirements.

    It narrows a requirement such as `==2.12.*` to one release. It also removes from the list
    `pythons` any version for which a requirement cannot be met.
    """
    needed = [(r, on) for r in side.requirements if (on := [p for p in pythons if applies(r, p)])]
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda pair: releases_for(pair[0], side.index_options), needed))
    found, whole = [], len(needed) >= _WHOLE_FREEZE
    for (requirement, on), releases in zip(needed, answers, strict=True):
        try:
            usable = (
                releases if requirement.url else _usable(side, requirement, releases, on, whole)
            )
        except InputError:
            if set(on) >= set(pythons):
                raise
            pythons[:] = [python for python in pythons if python not in on]
        else:
            found += [] if usable is None else [Wanted(requirement, usable, on)]
    return found


def releases_for(requirement: Requirement, options: IndexOptions) -> list[Release]:
    version = exact_version(requirement)
    if not requirement.url:
        # `==2.16` may mean a series that has grown, but a release that we know of stays as it is.
        def has_it(releases: list[Release]) -> bool:
            return any(requirement.specifier.contains(r.version, True) for r in releases[::-1])

        return index.releases(requirement.name, options, has_it if version else None)
    name = index.file_name(requirement.url)
    if not version or not name.endswith(".whl"):
        return []
    (release,) = index.releases_in([index.File(name)])
    if not release.wheels:
        raise InputError(f"{name} is not for {this_platform()}.", "Give a wheel for this machine.")
    if is_tensorflow(requirement.name):  # someone's own build is as old as its number's release
        public = Requirement(f"tensorflow=={Version(version).base_version}")
        for each in _within(public.specifier, releases_for(public, options)):
            release.uploaded = each.uploaded
    return [release]


class DefaultDate(NamedTuple):
    """The date as of which dependencies resolve unless the user gives one, with its reason."""

    day: date | None  # None if the index has no dates
    reason: str
    released: date | None = None  # the day of the release that it follows, if it follows one


def default_date(wanted: list[Wanted], committed: date | None = None) -> DefaultDate:
    """Returns the default date as of which dependencies resolve.

    The date is 30 days after the newest pinned release, or today. Without an exact pin, old code
    gets the releases of the day when it was `committed`.
    """
    from_index = [each for each in wanted if not each.requirement.url]
    if from_index and not any(r.uploaded for each in from_index for r in each.releases):
        return DefaultDate(None, "")
    pinned = [each for each in wanted if exact_version(each.requirement) and each.releases]
    capped = [each for each in wanted if re.search("<|~=", str(each.requirement.specifier))]
    anchors = [(each, release) for each in pinned or capped for release in each.releases[-1:]]
    # An unpinned requirement must have had some release by then.
    firsts = [
        (each, min(each.releases, key=lambda r: r.uploaded or date.max))
        for each in wanted
        if each.releases
    ]
    as_of, reason = today(), "today"
    released: date | None
    if any(release.uploaded for _, release in anchors):
        released, name = max(
            (r.uploaded, f"{w.requirement.name} {r.version}")
            for w, r in (*anchors, *firsts)
            if r.uploaded
        )
        if released + GRACE < today():
            as_of, reason = released + GRACE, f"{GRACE.days} days after {name}"
    else:
        newest = (release.uploaded for each in wanted for release in each.releases[-1:])
        released = max(filter(None, newest), default=None)
    if committed and not pinned and committed + GRACE < as_of:
        day = max([committed, *(release.uploaded or date.min for _, release in firsts)])
        reason = "the newest commit" if day == committed else "when all that it asks for existed"
        return DefaultDate(day, reason)
    return DefaultDate(as_of, reason, released)


def unknown_package(package: str) -> InputError:
    choices = {*_COMMON.split(), *named.names(), *os.listdir()} - {package}
    return InputError(
        f"The package index has no {package}, nor is it a path or a named environment.",
        did_you_mean(package, choices) or "Check the spelling, and pip's or uv's index settings.",
    )


def _within(specifier: SpecifierSet, releases: list[Release]) -> list[Release]:
    return [each for each in releases if specifier.contains(each.version, prereleases=True)]


def _usable(
    side: SideRequest,
    requirement: Requirement,
    releases: list[Release],
    pythons: list[str],
    whole: bool,
) -> list[Release] | None:
    """Returns the releases that can satisfy a requirement on this platform.

    It returns None if the requirement comes from a `pip freeze` and is dropped because it cannot be
    installed.
    """
    name, version = requirement.name, exact_version(requirement)
    matching = _within(requirement.specifier, releases)
    series = SpecifierSet(f"=={version}.*" if re.fullmatch(r"\d+(\.\d+)?", version or "") else "<0")
    if not matching and not side.locked and (matching := _within(series, releases)):
        requirement.specifier, version = series, None  # there is no 2.16.0
    if not version:
        matching = [each for each in matching if not each.yanked]
        if not (side.index_options.prereleases or requirement.specifier.prereleases):
            matching = [each for each in matching if not each.prerelease] or matching
    if usable := [each for each in matching if each.wheels or each.source_pythons]:
        return _narrow(side, requirement, usable, pythons)
    others = [r for r in side.requirements if is_tensorflow(r.name) and r.name not in _PORTS]
    if side.frozen and name in _PORTS and not others:
        side.notify(f"{side.name}: {requirement} is for another platform; tensorflow stands in.")
        requirement.name = "tensorflow"
        releases = releases_for(requirement, side.index_options)
        return _usable(side, requirement, releases, pythons, whole)
    if side.frozen and (name in _PORTS or (not is_tensorflow(name) and (matching or whole))):
        reason = "is for another platform" if matching else "is not in the package index"
        side.notify(f"{side.name}: {requirement} {reason}, and is left out.")
        side.requirements.remove(requirement)
        return None
    if not releases:
        raise unknown_package(name)
    cause = f"{requirement} has no wheel for {this_platform()} and Python 3.6 or later."
    raise InputError(
        cause if matching else f"There is no release {requirement}.",
        _instead(requirement, releases, side.index_options),
    )


def _narrow(
    side: SideRequest, requirement: Requirement, releases: list[Release], pythons: list[str]
) -> list[Release]:
    if (limit := side.as_of) and not side.locked:
        first = min(each.uploaded or date.min for each in releases)
        if not (releases := [each for each in releases if (each.uploaded or date.min) <= limit]):
            raise InputError(
                f"{requirement} was released on {first}, so it cannot resolve as of {limit}.",
                "Give a later date, or give each side its own with as-of=DATE.",
            )
    nightly = is_tensorflow(requirement.name) and all(each.prerelease for each in releases)
    if exact_version(requirement):
        if releases[-1].yanked:
            side.notify(f"{requirement} was yanked by its authors.")
    elif nightly or re.search(r"==[^,]*\*", str(requirement.specifier)):
        minors = {markers_for(python)["python_version"] for python in pythons} & {*known_pythons()}
        releases = ([each for each in releases if minors & each.wheels.keys()] or releases)[-1:]
        side.notify(f"{requirement} is taken as {releases[0].version}, the newest that fits.")
        requirement.specifier = SpecifierSet(f"=={releases[0].version}")
    return releases


def _instead(requirement: Requirement, releases: list[Release], options: IndexOptions) -> str:
    name, specifier = requirement.name, requirement.specifier
    twins = ["tf-nightly"] if "nightly" in name else ["tensorflow", *_PORTS]
    for twin in twins if is_tensorflow(name) else ():
        if any(each.wheels for each in _within(specifier, index.releases(twin, options))):
            return f"Use {twin}{specifier}: here that release exists only under this name."
    usable = [each for each in releases if each.wheels or each.source_pythons]
    versions = [
        each.version for each in [r for r in usable if not (r.prerelease or r.yanked)] or usable
    ]
    below = len(versions)
    with contextlib.suppress(InvalidVersion, StopIteration):
        typed = Version(next(iter(specifier)).version.removesuffix(".*"))
        below = sum(Version(each) < typed for each in versions)
    nearest = " or ".join(f"{name}=={each}" for each in versions[max(0, below - 1) : below + 1])
    return f"Did you mean {nearest}?" if nearest else "No release has one."
