"""What a requirement means, going by the index: its release, its Pythons and its date."""

import difflib
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import InvalidVersion, Version

from orchestrator.environments import index, named
from orchestrator.environments.index import Release
from orchestrator.environments.packages import is_tensorflow
from orchestrator.environments.pythons import known_pythons
from orchestrator.environments.request import EnvironmentRequest
from orchestrator.environments.requirements import exact_version, file_name, package_of
from orchestrator.environments.spec import IndexOptions, this_platform
from orchestrator.errors import InputError, did_you_mean
from orchestrator.model.records import Notice

# A list this long was saved, not typed: a name that no index has is the user's own, not a slip.
_WHOLE_FREEZE = 10
_TWINS = {"tensorflow-cpu": "tensorflow", "tf-nightly-cpu": "tf-nightly"}
# An index cannot be searched, so a mistyped name is compared with these.
_COMMON = (
    "tensorflow tensorflow-cpu tensorflow-gpu tf-nightly tf-nightly-cpu tf-keras keras numpy "
    "scipy pandas protobuf h5py matplotlib scikit-learn pillow tensorboard torch jax"
)


@dataclass(frozen=True)
class Wanted:
    """A requirement, and the releases that could meet it on this platform, oldest first."""

    requirement: Requirement
    releases: list[Release]

    @property
    def pinned(self) -> bool:
        return bool(exact_version(self.requirement))

    @property
    def capped(self) -> bool:
        return any(clause.operator in ("<", "<=", "~=") for clause in self.requirement.specifier)


def look_up(request: EnvironmentRequest, python: str | None) -> list[Wanted]:
    """Turns `==2.12.*` into one release. Leaves out, with a notice, what is for another system."""
    requirements = [each for each in request.requirements if applies(each, python)]
    with ThreadPoolExecutor(8) as pool:
        answers = list(
            pool.map(lambda each: releases_for(each, request.index_options), requirements)
        )
    found = []
    whole_freeze = request.frozen and len(requirements) >= _WHOLE_FREEZE
    for requirement, releases in zip(requirements, answers, strict=True):
        if requirement.url:
            found.append(Wanted(requirement, releases))
            continue
        if not releases and whole_freeze and not is_tensorflow(requirement.name):
            _leave_out(request, requirement, "is not in the package index")
            continue
        matching = _matching(requirement, releases, request)
        usable = [each for each in matching if each.wheels or each.source_pythons]
        if usable:
            found.append(_narrow(requirement, usable, request, python))
        elif request.frozen and (_is_stub(requirement) or not is_tensorflow(requirement.name)):
            _leave_out(request, requirement, "is for another platform")
        else:
            raise InputError(
                f"{requirement} has no wheel for {this_platform()} and Python 3.6 or later.",
                _twin_remedy(requirement, request.index_options) or _nearest_usable(releases),
            )
    return found


def applies(requirement: Requirement, python: str | None) -> bool:
    """While the Python is open, one that is only for some Pythons has no say in choosing it."""
    marker = requirement.marker
    return not marker or all(
        marker.evaluate({"python_version": each, "python_full_version": f"{each}.99", "extra": ""})
        for each in ([python] if python else known_pythons())
    )


def releases_for(requirement: Requirement, options: IndexOptions) -> list[Release]:
    version = exact_version(requirement)
    if requirement.url:
        return _of_archive(requirement, version, options)

    def has_it(releases: list[Release]) -> bool:
        return any(requirement.specifier.contains(each.version, True) for each in releases)

    # `==2.16` may mean a series that has grown, but a release that we know of stays as it is.
    exact = version and version.count(".") != 1
    return index.releases(package_of(requirement), options, has_it if exact else None)


def unknown_package(package: str) -> InputError:
    choices = [*_COMMON.split(), *named.names(), *os.listdir()]
    return InputError(
        f"The package index has no {package}, nor is it a path or a named environment.",
        did_you_mean(package, set(choices) - {package})
        or "Check the spelling, and pip's or uv's index settings.",
    )


def _of_archive(
    requirement: Requirement, version: str | None, options: IndexOptions
) -> list[Release]:
    """A wheel of TensorFlow that someone built is as old as the release of the same number."""
    name = file_name(requirement.url or "")
    if not version or not name.endswith(".whl"):
        return []
    pythons = index.wheel_pythons(parse_wheel_filename(name)[3])
    if not pythons:
        raise InputError(f"{name} is not for {this_platform()}.", "Give a wheel for this machine.")
    release = Release(version=version, wheels=dict.fromkeys(pythons))
    if is_tensorflow(requirement.name):
        public = Requirement(f"tensorflow=={Version(version).base_version}")
        for each in releases_for(public, options):
            if public.specifier.contains(each.version):
                release.uploaded = each.uploaded
    return [release]


def _matching(
    requirement: Requirement, releases: list[Release], request: EnvironmentRequest
) -> list[Release]:
    if not releases:
        raise unknown_package(requirement.name)
    version = exact_version(requirement)
    matching = [each for each in releases if requirement.specifier.contains(each.version, True)]
    if not matching and version and version.count(".") < 2 and version.replace(".", "").isdigit():
        series = SpecifierSet(f"=={version}.*")  # there is no 2.16.0
        if matching := [each for each in releases if series.contains(each.version, True)]:
            requirement.specifier, version = series, None
    if not version:
        matching = [each for each in matching if not each.yanked]
        if not (request.index_options.prereleases or requirement.specifier.prereleases):
            matching = [each for each in matching if not each.prerelease] or matching
    if not matching:
        raise InputError(
            f"There is no release {requirement}.",
            _twin_remedy(requirement, request.index_options)
            or _nearest_version(requirement, releases),
        )
    return matching


def _narrow(
    requirement: Requirement,
    releases: list[Release],
    request: EnvironmentRequest,
    python: str | None,
) -> Wanted:
    if limit := request.as_of:
        first = min(each.uploaded or date.min for each in releases)
        releases = [each for each in releases if not each.uploaded or each.uploaded <= limit]
        if not releases:
            raise InputError(
                f"{requirement} was released on {first}, so it cannot resolve as of {limit}.",
                "Give a later date, or give each side its own with as-of=DATE.",
            )
    series = any(
        clause.version.endswith("*") and clause.operator == "==" for clause in requirement.specifier
    )
    nightly = is_tensorflow(requirement.name) and all(each.prerelease for each in releases)
    if not exact_version(requirement) and (series or nightly):
        with_wheel = [
            each for each in releases if (python in each.wheels if python else each.wheels)
        ]
        releases = (with_wheel or releases)[-1:]
        message = f"{requirement} is taken as {releases[0].version}, the newest that fits."
        request.notices.append(Notice(message=message))
        requirement.specifier = SpecifierSet(f"=={releases[0].version}")
    elif exact_version(requirement) and releases[-1].yanked:
        request.notices.append(Notice(message=f"{requirement} was yanked by its authors."))
    return Wanted(requirement, releases)


def _leave_out(request: EnvironmentRequest, requirement: Requirement, reason: str) -> None:
    request.requirements.remove(requirement)
    message = f"{request.name}: {requirement} {reason}, and is left out."
    request.notices.append(Notice(message=message))


def _is_stub(requirement: Requirement) -> bool:
    """On these platforms `tensorflow` only pulls in another package, which a freeze lists too."""
    return requirement.name in ("tensorflow-intel", "tensorflow-macos", "tensorflow-cpu-aws")


def _twin_remedy(requirement: Requirement, options: IndexOptions) -> str:
    if twin := _TWINS.get(requirement.name):
        specifier = requirement.specifier
        for release in index.releases(twin, options):
            if release.wheels and specifier.contains(release.version, True):
                return f"Use {twin}{specifier}: here that release exists only under this name."
    return ""


def _nearest_usable(releases: list[Release]) -> str:
    usable = [each.version for each in releases if each.wheels and not each.prerelease]
    return f"Releases from {usable[0]} to {usable[-1]} have one." if usable else "No release has."


def _nearest_version(requirement: Requirement, releases: list[Release]) -> str:
    versions = [each.version for each in releases if not each.prerelease and not each.yanked]
    versions = versions or [each.version for each in releases]
    typed = (
        next(iter(requirement.specifier)).version.removesuffix(".*")
        if requirement.specifier
        else ""
    )
    try:
        below = [each for each in versions if Version(each) < Version(typed)]
        nearest = [*below[-1:], *versions[len(below) :][:1]]
    except InvalidVersion:
        nearest = difflib.get_close_matches(typed, versions, n=1) or versions[-1:]
    return f"Did you mean {' or '.join(f'{requirement.name}=={each}' for each in nearest)}?"
