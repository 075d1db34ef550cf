"""One side while it is being planned: the Pythons that suit it, and its date."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

from orchestrator.environments.existing import inspect
from orchestrator.environments.index import Release
from orchestrator.environments.interpreters import interpreter_of
from orchestrator.environments.locks import read_lock
from orchestrator.environments.pinning import Wanted, applies, look_up
from orchestrator.environments.pythons import is_path, known_pythons, minor_of
from orchestrator.environments.request import EnvironmentRequest
from orchestrator.environments.requirements import exact_version
from orchestrator.environments.spec import GRACE, today
from orchestrator.errors import InputError
from orchestrator.model.records import Notice


@dataclass
class PlannedEnvironment:
    request: EnvironmentRequest
    python: str = ""  # as in a Spec; empty until it is chosen
    minor: str = ""
    as_of: date | None = None
    date_reason: str = ""
    date_is_default: bool = False
    wanted: list[Wanted] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)  # as far as they are known yet

    def suitable_pythons(self) -> list[str]:
        """Those on which it can be installed with the fewest compromises."""
        scores = {
            python: sum(self._fit(each, python) for each in self.wanted)
            for python in known_pythons()
            if all(self._installable(each, python) for each in self.wanted)
        }
        if not scores:
            narrowest = sorted(self.wanted, key=lambda each: len(self._pythons(each)))[:3]
            raise InputError(
                "No Python suits all of these: "
                + "; ".join(
                    f"{each.requirement.name}{each.requirement.specifier} is for "
                    f"{', '.join(self._pythons(each))}"
                    for each in narrowest
                )
                + ".",
                "Change one of the versions.",
            )
        return [python for python, score in scores.items() if score == max(scores.values())]

    def settle_on(self, python: str, minor: str) -> None:
        self.python, self.minor = python, minor
        for each in self.wanted if minor in known_pythons() else ():
            shown = f"{each.requirement.name}{each.requirement.specifier}"
            if not self._installable(each, minor):
                raise InputError(
                    f"{shown} has no wheel for Python {minor}.",
                    f"Choose one of {', '.join(self._pythons(each))}, or leave the choice open.",
                )
            if not each.pinned:
                continue
            release = each.releases[-1]
            if release.wheels and minor not in release.wheels:
                self.request.notices.append(
                    Notice(
                        message=f"{shown} has no wheel for Python {minor} and is built from "
                        "source, which may change its speed.",
                        remedy=f"It has wheels for {', '.join(release.pythons)}.",
                    )
                )
            came = release.wheels.get(minor)
            if came and self.as_of and came > self.as_of and not self.request.as_of:
                self.as_of, self.date_reason = came, f"when {shown} got its Python {minor} wheel"
                self.date_is_default = False

    def available(self, wanted: Wanted) -> list[Release]:
        limit = self.as_of or date.max
        in_time = [each for each in wanted.releases if (each.uploaded or date.min) <= limit]
        return in_time or wanted.releases

    def _pythons(self, wanted: Wanted) -> list[str]:
        return [python for python in known_pythons() if self._installable(wanted, python)]

    def _installable(self, wanted: Wanted, python: str) -> bool:
        return not wanted.releases or any(
            python in each.wheels or python in each.source_pythons
            for each in self.available(wanted)
        )

    def _fit(self, wanted: Wanted, python: str) -> bool:
        """Whether the release that it would get has a wheel."""
        return any(python in each.wheels for each in self.available(wanted)[-1:])


def side_for(request: EnvironmentRequest) -> PlannedEnvironment:
    if request.existing:
        existing = inspect(request.existing)
        interpreter = existing.interpreter
        return PlannedEnvironment(
            request, str(interpreter.executable), interpreter.minor, versions=existing.versions
        )
    python = request.python or ""
    minor = interpreter_of(Path(python)).minor if is_path(python) else minor_of(python)
    side = PlannedEnvironment(request, as_of=request.as_of)
    lock = request.lock
    if lock and (lock.requirements, lock.as_of, lock.python) == (
        tuple(map(str, request.requirements)),
        request.as_of,
        minor,
    ):
        side.versions = {pin.name: pin.version for pin in read_lock(lock.text)}
    else:
        side.wanted = look_up(request, minor or None)
        _choose_date(side)
    for requirement in request.requirements:
        if applies(requirement, minor or None) and (version := exact_version(requirement)):
            side.versions[requirement.name] = version
    for each in side.wanted:
        if each.releases:
            side.versions[each.requirement.name] = side.available(each)[-1].version
    if python:
        side.settle_on(python, minor)
    return side


def _choose_date(side: PlannedEnvironment) -> None:
    from_index = [each for each in side.wanted if not each.requirement.url]
    if from_index and not any(release.uploaded for each in from_index for release in each.releases):
        side.as_of = None
        side.request.notices.append(
            Notice(
                message="The package index gives no upload dates, so dependencies resolve as of "
                "today, and an old release may not work with them.",
                remedy="Pin them in a requirements file, or use an index that has dates.",
            )
        )
        return
    if side.as_of:
        return
    anchors = [each for each in side.wanted if each.pinned and each.releases]
    anchors = anchors or [each for each in side.wanted if each.capped]
    dated = [(each.releases[-1], each) for each in anchors if each.releases[-1].uploaded]
    if not dated:
        side.as_of, side.date_reason = today(), "today"
        return
    # An unpinned requirement must have had some release by then.
    for each in side.wanted:
        known = [release for release in each.releases if release.uploaded]
        dated += [(release, each) for release in sorted(known, key=_uploaded)[:1]]
    release, newest = max(dated, key=lambda pair: _uploaded(pair[0]))
    side.as_of = min(_uploaded(release) + GRACE, today())
    side.date_is_default = side.as_of < today()
    side.date_reason = (
        "today"
        if side.as_of == today()
        else f"{GRACE.days} days after {newest.requirement.name} {release.version}"
    )


def _uploaded(release: Release) -> date:
    return release.uploaded or date.min
