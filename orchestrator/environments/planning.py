"""Chooses each side's name, its Python, and the date as of which its dependencies resolve.

The sides are kept as alike as possible, except in what is being compared. Notices tell the user
about the choices.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.environments import (
    conda,
    dependency_files,
    named,
    packages,
    provenance,
    pythons,
    versions,
)
from orchestrator.environments.folders import local_projects
from orchestrator.environments.naming import in_version_order, names_for
from orchestrator.environments.pythons import CONDA_FORGE, minor_of
from orchestrator.environments.reading import read_side
from orchestrator.environments.requirements import SideRequest, exact_version, pin_key
from orchestrator.environments.revisions import Checkouts, newest_commit
from orchestrator.environments.spec import (
    Lock,
    Pin,
    Spec,
    known_pythons,
    read_lock,
    released,
    this_platform,
    today,
    write_lock,
)
from orchestrator.environments.unread_files import check_all_is_read
from orchestrator.environments.variables import checked_variables
from orchestrator.environments.versions import Wanted, applies
from orchestrator.errors import InputError
from orchestrator.model.environment import EnvironmentOptions, EnvironmentRecord
from orchestrator.model.records import Notice
from orchestrator.model.variant import WORKTREE

# It takes about this long until most packages have wheels for a new Python.
_RIPE = timedelta(days=365)
_UNSEEDED_PYTHON = Version("3.12")  # the first whose virtualenvs have no setuptools
_SEED = "setuptools<80"  # as in those, it has pkg_resources


@dataclass(frozen=True)
class Plan:
    specs: list[Spec]  # the baseline first
    notices: list[Notice]


@dataclass
class _Open:
    """A side whose Python and date are still to be decided, with the choices that it has."""

    side: SideRequest
    pythons: dict[str, str]  # those that it allows: "3.7" -> "3.7", or "3.7.4" if that matters
    wanted: list[Wanted] = field(default_factory=list)

    @property
    def day(self) -> date | None:
        return self.side.as_of or versions.default_date(self.wanted, self.side.committed).day


def plan(texts: Sequence[str], options: EnvironmentOptions, needed: Sequence[str] = ()) -> Plan:
    """Turns the user's ENV arguments, or else the default environments, into specs to build.

    Each package in `needed` is added to any side that lacks it.
    """
    # By path, so that a folder called `tf2.3` does not take a default's place.
    defaults = [str(named.path_of(name)) for name in named.default_names()]
    checkouts = Checkouts()
    sides = [read_side(text, options, checkouts, "pytest" in needed) for text in texts or defaults]
    for side in [] if texts else sides:
        side.origin = "named"
        if unavailable := named.unavailable_defaults():
            side.notify(
                f"There are no wheels of {' and '.join(unavailable)} for {this_platform()}, "
                f"so the comparison is of {' and '.join(named.default_names())}.",
                "All the default environments run on x86-64 Linux.",
            )
    if any(side.checkout for side in sides):
        check_all_is_read(sides)
        for side in sides:
            side.checkout = checkout = side.checkout or checkouts.of(WORKTREE)
            own = [*side.own_packages.values(), dependency_files.project_of(checkout)]
            side.checkout = replace(checkout, projects=tuple(sorted(set(filter(None, own)))))
        committed = newest_commit([side.checkout for side in sides if side.checkout])
        for side in sides:
            side.committed = committed if side.searched or side.files_read else None
        return plan_sides(sides, needed)
    planned = plan_sides(sides, needed)
    own_project = _own_project(planned.specs)
    return replace(planned, specs=[replace(s, own_project=own_project) for s in planned.specs])


def _own_project(specs: Sequence[Spec]) -> Path | None:
    """Returns the project around the current folder, if every side installs it from there."""
    each = [set(local_projects(spec).values()) for spec in specs]
    shared, current = set.intersection(*each), Path.cwd().resolve()
    return next((folder for folder in (current, *current.parents) if folder in shared), None)


def plan_sides(sides: list[SideRequest], needed: Sequence[str] = ()) -> Plan:
    reasons = _settle_all([_open(side) for side in sides])
    for side in sides:
        held = {*side.versions, *(each.name for each in (*side.requirements, *side.additions))}
        lacking = (Requirement(each) for each in (*needed, *_seeded(side)))
        side.additions += [each for each in lacking if each.name not in held]
    sides = in_version_order(sides)
    additions = {str(each): each for side in sides for each in side.additions}.values()
    shared = [_share(each, [s for s in sides if each in s.additions]) for each in additions]
    specs, dates = [], []
    for side, name in zip(sides, names_for(sides), strict=True):
        reason = reasons.get(id(side))
        specs.append(_spec(side, name, [pin for pin in shared if pin]))
        if reason is not None:
            dates.append(f"{side.as_of} for {name}" + (f" ({reason})" if reason else ""))
    notices = [notice for side in sides for notice in side.notices]
    if dates:
        remedy = "The date can change a verdict; --as-of DATE or --as-of today sets it."
        message = f"Dependencies resolve as of {'; '.join(dates)}."
        notices.append(Notice(message=message, remedy=remedy, warns=False))
    if len({side.minor for side in sides}) > 1 and any(s.versions for s in sides):
        each = ", ".join(f"{s.name} on {side.minor}" for side, s in zip(sides, specs, strict=True))
        message = f"The sides run on different Pythons ({each}), so a ratio between two of them "
        notices.append(Notice(message=f"{message}includes the interpreter's share."))
    return Plan(specs, list({str(notice): notice for notice in notices}.values()))


def _seeded(side: SideRequest) -> list[str]:
    """Returns what a revision with a setup.py may rely on, since `python -m venv` installed it."""
    has_setup = side.searched and (side.searched / "setup.py").is_file()
    is_seeded = has_setup and not side.locked and Version(side.minor) < _UNSEEDED_PYTHON
    return [_SEED] if is_seeded else []


def spec_from_record(record: EnvironmentRecord, supplied: Sequence[Pin] = ()) -> Spec:
    """Returns a spec that rebuilds an environment from its stored description.

    The spec has the environment's public packages, and the private ones in `supplied`. The
    description may come from a stranger, so only the packages' versions are taken from it.
    """
    if not re.fullmatch(r"3\.\d{1,2}(\.\d{1,3})?", record.python):
        raise InputError(
            f"The run does not say which Python {record.name} had, so it cannot be built again.",
            f"It failed to build for the reporter: {record.failure}" if record.failure else "",
        )
    pins = [*provenance.divided(record)[0], *supplied]
    source = CONDA_FORGE if record.python_build.startswith("conda-forge") else ""
    python = pythons.read_python(source + record.python, Path.cwd())
    asked = {*map(packages.name_in, record.requirements)}
    requirements = tuple(str(pin) for pin in pins if pin.name in asked)
    return Spec(
        name=record.name,
        origin="named" if record.origin == "named" else "requirements",
        requirements=requirements,
        python=python if pythons.find(python) else source + minor_of(python),
        as_of=record.as_of,
        variables=checked_variables(record.variables, record.name),
        lock=Lock(write_lock(pins), requirements, record.as_of),
        frozen=record.origin == "existing",
    )


def _open(side: SideRequest) -> _Open:
    if side.existing:
        facts = pythons.describe(side.existing)
        side.python = str(pythons.interpreter_of(side.existing, facts).executable)
        side.versions = packages.versions(packages.installed(facts.path))
    elif side.conda:
        conda.settle(side)
    choices = [versions.pythons_for(side, minor) for minor in known_pythons()]
    if side.python and (given := _version_of(side.python)):
        choices = [versions.pythons_for(side, given) if given == minor_of(given) else [given]]
    allowed = [p for each in choices for p in [p for p in each if versions.allows(side, p)][:1]]
    if not allowed and not side.conda:
        fitting = [each for each in known_pythons() if versions.allows(side, each)]
        where = f"Python {given}" if side.python else "any Python from 3.6"
        raise InputError(
            f"{side.name or 'The environment'} is not for {where} on {this_platform()}.",
            f"Choose one of {', '.join(fitting)}."
            if fitting
            else "Check its markers and its Python.",
        )
    allowed, lock, wanted = allowed or choices[0][:1], side.lock, []
    asked = (tuple(map(str, side.requirements)), side.as_of, minor_of(allowed[0]))
    if lock and (lock.requirements, lock.as_of, lock.python) == asked:
        side.versions = {pin.name: pin.version for pin in read_lock(lock.text)}
    else:
        wanted = versions.look_up(side, allowed)
    return _Open(side, {minor_of(python): python for python in allowed}, wanted)


def _version_of(python: str) -> str:
    if pythons.is_path(python):
        return pythons.interpreter_of(Path(python)).version
    return python.removeprefix(CONDA_FORGE)


def _settle_all(opens: list[_Open]) -> dict[int, str | None]:
    """Chooses each side's Python and resolution date, with one Python for as many as possible.

    Returns the reason for each side's date, keyed by `id(side)`.
    """
    sides = [each.side for each in opens]
    existing = {minor_of(_version_of(s.python)): s.python for s in sides[::-1] if s.existing}
    reasons = {
        id(each.side): _settle(each, existing.get(each.side.python, each.side.python))
        for each in opens
        if each.side.python
    }
    while waiting := [(each, _suitable(each)) for each in opens if not each.side.python]:
        minor = _best_python(opens, waiting)
        # The very binary that another side already has, since builds differ in speed.
        python = next((s.python for s in sides if s.minor == minor and not s.conda), minor)
        for each, suitable in waiting:
            if minor in suitable:
                fits = versions.allows(each.side, _version_of(python))
                reasons[id(each.side)] = _settle(each, python if fits else minor)
    return reasons


def _suitable(each: _Open) -> list[str]:
    """Returns the Pythons on which a side installs with the fewest packages built from source."""
    day, sources = each.day, {}
    for minor, python in each.pythons.items():
        needed = [wanted for wanted in each.wanted if python in wanted.pythons]
        if all(wanted.installs_on(minor, day) for wanted in needed):
            sources[minor] = sum(minor not in r.wheels for w in needed for r in w.by(day)[-1:])
    if not sources:
        fits = {str(w): [p for p in known_pythons() if w.installs_on(p, day)] for w in each.wanted}
        fits[each.side.name or "the file"] = list(each.pythons)
        narrowest = sorted(fits, key=lambda name: len(fits[name]))[:3]
        said = "; ".join(f"{name} is for {', '.join(fits[name])}" for name in narrowest)
        raise InputError(f"No Python suits all of these: {said}.", "Change one of the versions.")
    return [minor for minor, count in sources.items() if count == min(sources.values())]


def _best_python(opens: list[_Open], waiting: list[tuple[_Open, list[str]]]) -> str:
    def rank(minor: str) -> tuple[tuple[bool, int, bool], bool, int]:
        settled = [each for each in opens if each.side.minor == minor]
        users = settled + [each for each, suitable in waiting if minor in suitable]
        ripe = released(minor) + _RIPE <= min(each.day or today() for each in users)
        # Every ratio is against the baseline, so sharing with it counts most.
        reach = any(each is opens[0] for each in users), len(users), bool(settled)
        return reach, ripe, Version(minor).minor * (1 if ripe else -1)

    ranks = {minor: rank(minor) for minor in {m for _, suitable in waiting for m in suitable}}
    first, *others = sorted(ranks, key=ranks.__getitem__, reverse=True)
    if ranks[first][0][2] or pythons.is_ours_to_choose(first):
        return first
    equals = [first, *(minor for minor in others if ranks[minor][0] == ranks[first][0])]
    return next(filter(pythons.find, equals), first)


def _settle(each: _Open, python: str) -> str | None:
    """Sets a side's Python, and the date as of which the side's dependencies resolve.

    Returns the reason for the date, or None if the date need not be shown to the user.
    """
    side = each.side
    side.minor = minor = minor_of(_version_of(python))
    version = each.pythons[minor]
    side.python = python.replace(minor, version) if _version_of(python) == minor else python
    each.wanted = [wanted for wanted in each.wanted if version in wanted.pythons]
    asked = tuple(map(str, side.requirements))
    side.requirements = _for_this_machine(side.requirements, version)
    side.additions = _for_this_machine(side.additions, version)
    if side.lock and side.lock.requirements == asked:
        side.lock = replace(side.lock, requirements=tuple(map(str, side.requirements)))
    side.versions |= {r.name: exact for r in side.requirements if (exact := exact_version(r))}
    if not each.wanted:
        return None
    given, default = side.as_of, versions.default_date(each.wanted, side.committed)
    side.as_of, reason = default.day and (given or default.day), "" if given else default.reason
    for wanted in (wanted for wanted in each.wanted if wanted.releases):
        release = wanted.by(side.as_of)[-1]
        side.versions[wanted.requirement.name] = release.version
        if minor in known_pythons():
            _check_wheel(side, wanted)
        came = exact_version(wanted.requirement) and release.wheels.get(minor)
        if came and side.as_of and came > side.as_of and not given:
            side.as_of, reason = came, f"when {wanted} got its Python {minor} wheel"
    if side.locked and not side.moved:
        return None
    if not given and side.as_of == default.day:
        side.released = default.released
    if not side.as_of:
        side.notify(
            "The package index gives no upload dates, so dependencies resolve as of today, and an "
            "old release may not work with them.",
            "Pin them in a requirements file, or use an index that has dates.",
        )
    return reason if side.as_of else None


def _check_wheel(side: SideRequest, wanted: Wanted) -> None:
    release, lacks = wanted.releases[-1], f"{wanted} has no wheel for Python {side.minor}"
    if not wanted.installs_on(side.minor, side.as_of):
        others = ", ".join(p for p in known_pythons() if wanted.installs_on(p, side.as_of))
        raise InputError(f"{lacks}.", f"Choose one of {others}, or leave the choice open.")
    if exact_version(wanted.requirement) and release.wheels and side.minor not in release.wheels:
        message = f"{lacks} and is built from source, which may change its speed."
        side.notify(message, f"It has wheels for {', '.join(release.pythons)}.")


def _for_this_machine(requirements: Sequence[Requirement], python: str) -> list[Requirement]:
    """Returns the requirements that apply to this machine and Python, without their markers."""
    kept = [each for each in requirements if applies(each, python)]
    for requirement in kept:
        requirement.marker = None
    return list({str(each): each for each in kept}.values())


def _share(addition: Requirement, sides: Sequence[SideRequest]) -> str | None:
    """Chooses one version of a `--with` package for all sides, and returns it as `name==version`.

    Returns None if no version suits every side, or if there is nothing to choose.
    """
    name = addition.name
    held = [side.versions[name] for side in sides if name in side.versions]
    if addition.url or len(held) == len(sides):
        return None
    if not (releases := versions.releases_for(addition, sides[0].index_options)):
        raise versions.unknown_package(name)
    if len(sides) == 1:
        return None
    source_only = not any(release.wheels for release in releases)
    common = [
        release
        for release in releases
        if release.version in addition.specifier and not (release.yanked or release.prerelease)
        if all(
            s.minor in (release.source_pythons if source_only else release.wheels) for s in sides
        )
    ]
    if not common:
        sides[0].notify(
            f"No one version of {name} has wheels for every side, so each gets its own."
        )
        return None
    # One from before an interpreter came out may well not run on it.
    earliest = max(min(s.as_of or today() for s in sides), *(released(s.minor) for s in sides))
    in_time = [release for release in common if (release.uploaded or date.min) <= earliest]
    already = [release for release in common if release.version in held]
    return f"{name}=={(already or in_time or common[:1])[-1].version}"


def _spec(side: SideRequest, name: str, preferred: list[str]) -> Spec:
    requirements, lock = tuple(map(str, side.requirements)), side.lock
    if side.locked or side.hashes:
        pins = [
            Pin(r.name, exact_version(r) or "", side.hashes.get(pin_key(r), ()), r.url or "")
            for r in side.requirements
            if pin_key(r)[1]
        ]
        if side.locked and side.moved:  # the rest keep their versions as far as they can
            moved = side.moved
            requirements = tuple(
                str(r) if r.url or r.name in moved else r.name for r in side.requirements
            )
        exact = side.locked and not side.moved
        lock = Lock(write_lock(pins), requirements if exact else (), side.as_of)
    added = {each.name for each in side.additions}
    return Spec(
        name=name,
        origin=side.origin,
        requirements=requirements,
        python=side.python,
        as_of=side.as_of,
        released=side.released,
        variables=side.variables,
        constraints=tuple(side.constraints),
        overrides=tuple(side.overrides),
        additions=tuple(map(str, side.additions)),
        preferred=tuple(pin for pin in preferred if pin.partition("==")[0] in added),
        lock=lock,
        frozen=side.frozen,
        index_options=side.index_options,
        existing=side.existing,
        conda=side.conda,
        checkout=side.checkout,
        apart=tuple(side.own_packages),
    )
