"""Chooses what a bisection searches: the package, its releases, and the Python for each."""

import ast
import itertools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.changes.repository import night_of
from orchestrator.environments import index
from orchestrator.environments.index import Release
from orchestrator.environments.packages import is_tensorflow
from orchestrator.environments.planning import plan_sides
from orchestrator.environments.provenance import whereabouts_of
from orchestrator.environments.pythons import minor_of
from orchestrator.environments.reading import read_side
from orchestrator.environments.requirements import SideRequest
from orchestrator.environments.settings import settings_for
from orchestrator.environments.spec import IndexOptions, Layer, Spec
from orchestrator.errors import InputError, did_you_mean
from orchestrator.experiments.request import BisectOptions, Request
from orchestrator.model.environment import Environment
from orchestrator.redaction.package_names import described
from orchestrator.redaction.well_known import is_well_known

_TENSORFLOW = "tensorflow"
# Only names that are known: anyone may register NAME-nightly.
_PURE_NIGHTLIES = {"keras": "keras-nightly", "tf-keras": "tf-keras-nightly"}
# Most regressions come with a new series, so those gaps are tried before patch releases.
_SERIES_WEIGHT = 8.0
_LONGEST_LIST = 5  # of requirements; more is a `pip freeze`, which suits only its own release


class SeveralPackagesError(InputError):
    """Raised when the two ends do not say which package's releases are to be searched."""


@dataclass(frozen=True)
class PackageRelease:
    distribution: str
    release: Release

    @property
    def version(self) -> Version:
        return Version(self.release.version)

    @property
    def pythons(self) -> list[str]:
        """Returns the Python versions on which this release can be installed.

        Building from source would change its speed, so that counts only if it has no wheel at all.
        """
        return self.release.pythons or self.release.source_pythons


class _Stop(NamedTuple):
    candidate: PackageRelease
    python: str  # "3.7"


@dataclass(frozen=True)
class ReleasePoint:
    """One environment that a bisection may measure: a release of the package on one Python."""

    version: str
    python: str  # "3.7"
    interpreter: str  # as in a Spec
    spec: Spec | None  # None if it is known that it cannot be built
    label: str = ""  # the version, and what tells it from others of that version
    problem: str = ""
    requirement: str = ""  # that installs it


class ReleaseLine:
    """The sequence of releases that a bisection may try, from the good environment to the bad one.

    A release in between is set up like the good environment, with the dependency versions of its
    own release date. The good or the bad environment may be set up differently from that. Then its
    release is in the sequence twice, once in each setup. This keeps the neighbouring release from
    being blamed for an environment variable, a pinned dependency or different code.
    """

    def __init__(
        self,
        comparison: Request,
        specs: tuple[Spec, Spec],
        built: tuple[Environment, Environment],
        options: BisectOptions,
        is_named: bool,
    ) -> None:
        """Chooses the package to bisect, and finds where its releases come from.

        `is_named` says that the user named the package, and so vouches for its name.
        """
        records = built[0].record, built[1].record
        self._specs, self._records, self._options = specs, records, options
        asked = [Requirement(line).name for spec in specs for line in spec.requirements]
        packages = [record.packages for record in records]
        self.package = choose_package(packages[0], packages[1], asked, options.package)
        own = [_distribution_in(each, self.package) or "" for each in packages]
        self.versions = [
            Version(Version(each[name]).public) for each, name in zip(packages, own, strict=True)
        ]
        self.fixed = self.versions[0] > self.versions[1]
        if options.fixed and not self.fixed:
            raise InputError(
                f"With --fixed, --bad is the older release, but it has {self.package} "
                f"{self.versions[1]} and --good has {self.versions[0]}.",
                "Swap the two, or leave out --fixed to find the first bad release.",
            )
        dates = {read_side(text, comparison.options).as_of for text in comparison.environments}
        self._as_of = dates.pop() if len(dates) == 1 else None
        good, bad = (
            whereabouts_of(specs[side], records[side], built[side].executable, records[1 - side])
            for side in (0, 1)
        )
        # What either end had by name is asked for by name, and there.
        ends = zip(own, (good, bad), strict=True)
        self._whereabouts = (bad | good).without(own)
        self._whereabouts.indexes.update({n: end.indexes[n] for n, end in ends if n in end.indexes})
        self._indexes = self._whereabouts.options(specs[0].index_options)
        if own[0] in good.urls and own[1] in bad.urls:
            self._check_public(own[0], is_named)
        gpu = comparison.settings.device == "gpu"
        self._candidates = _all_candidates(own, options, self._indexes, gpu)
        if not self._candidates:
            raise InputError(
                f"The package index has no releases of {self.package}.",
                "Point pip's or uv's index or find-links setting at where they are.",
            )
        self._pythons = [minor_of(record.python) for record in records]
        self._imported: list[str] = []

    def _check_public(self, name: str, is_named: bool) -> None:
        """Raises an error if asking the public index for a package could reveal a private name."""
        if is_well_known(name) or not settings_for(self._indexes).may_publish(name):
            return
        marks = [mark for each in self._records if (mark := each.private.get(name))]
        is_open = all(each.may_be_public for each in marks)
        if is_open and is_named:
            return
        raise InputError(
            f"The ends have {described(name, str(self.versions[0]), marks[0])}, so the public "
            "index is not asked for its releases.",
            f"If it is the index's {name}, say so with `verdiff bisect --package {name}`."
            if is_open
            else f"Give the ends as {name}==VERSION, with an index or find-links that has them.",
        )

    def learn_imports(self, sources: Iterable[str]) -> None:
        """Records which other packages the workload's source code imports.

        The good or bad side may be a complete environment, such as a `pip freeze`. Of its packages,
        only the imported ones are installed with the releases in between.
        """
        modules = {module for source in sources for module in _imports(source)}
        self._imported = sorted(
            {
                name
                for spec, record in zip(self._specs, self._records, strict=True)
                for name, provided in record.modules.items()
                if _is_whole(spec) and modules & set(provided) and line_name(name) != self.package
            }
        )

    def points(self) -> list[ReleasePoint]:
        low, high = sorted(self.versions)
        chosen = [
            each
            for each in self._candidates
            if each.version in self.versions
            or (low < each.version < high and is_wanted(each, self._options))
        ]
        stops = route(chosen[::-1] if self.fixed else chosen, *self._pythons)
        for final in stops[-1:]:
            if final.candidate.version == self.versions[1] and final.python != self._pythons[1]:
                stops.append(_Stop(final.candidate, self._pythons[1]))
        inner = [self._point(stop) for stop in stops]
        good, bad = self._end(0), self._end(1)
        inner = [
            point
            for point in inner
            if not (_is_same(point, good) or _is_same(point, bad))
            and (point.spec or point.version not in (good.version, bad.version))
        ]
        return with_labels([good, *inner, bad])

    def latest(self) -> ReleasePoint | None:
        """Returns the package's latest release, or None if one of the sides is at least as new.

        The release is planned on the good side's Python if it has a wheel for that, and otherwise
        on the bad side's.
        """
        newer = [
            each
            for each in self._candidates
            if each.version > max(self.versions)
            and each.pythons
            and is_wanted(each, replace(self._options, yanked=False))
        ]
        if not newer:
            return None
        python = next((each for each in self._pythons if each in newer[-1].pythons), "")
        point = self._point(_Stop(newer[-1], python))
        clashes = point.spec and point.spec.name == self._specs[0].name
        return _renamed(point, point.version, "+latest" if clashes else "")

    def newest_nightly(self, latest: ReleasePoint | None) -> ReleasePoint | None:
        """Returns the package's newest nightly, or None if none is newer than every release.

        That of a pure-Python package is put over `latest`, or else over the bad side.
        """
        name, last = _PURE_NIGHTLIES.get(self.package), self._candidates[-1]
        if name:
            found = [PackageRelease(name, each) for each in index.releases(name, self._indexes)]
        elif self.package == _TENSORFLOW:
            options = replace(self._options, nightly=True)
            found = _all_candidates([last.distribution], options, self._indexes, gpu=False)
        else:
            return None
        nights = {night: e for e in found if e.pythons and (night := night_of(e.release.version))}
        if not nights or max(nights) < (last.release.uploaded or max(nights)):
            return None
        newest, base = nights[max(nights)], latest or self._end(1)
        if not name:
            python = next((each for each in self._pythons if each in newest.pythons), "")
            return self._point(_Stop(newest, python))
        layer = Layer((f"{name}=={newest.version}",))
        spec = base.spec and replace(base.spec, name=name, layer=layer)
        return replace(base, version=str(newest.version), spec=spec)

    @property
    def indexes(self) -> IndexOptions:
        return self._indexes

    def between(self) -> list[PackageRelease]:
        """Returns the releases between the two ends that have a wheel for the bad one's Python.

        They run from the good end to the bad.
        """
        low, high = sorted(self.versions)
        inside = (each for each in self._candidates if low < each.version < high)
        wanted = [e for e in inside if is_wanted(e, self._options) and self._has_wheel(e)]
        return wanted[::-1] if self.fixed else wanted

    def nightlies(self, good: str, bad: str) -> list[PackageRelease]:
        """Returns the nightlies of a pure-Python package between two releases, from good to bad.

        They are chosen by date, since Keras numbers a nightly after the release before it.
        """
        days = {str(each.version): each.release.uploaded for each in self._candidates}
        first, last = days.get(good), days.get(bad)
        if not (first and last and (name := _PURE_NIGHTLIES.get(self.package))):
            return []
        found = [PackageRelease(name, each) for each in index.releases(name, self._indexes)]
        nights = {night: each for each in found if (night := night_of(each.release.version))}
        inside = (night for night in nights if min(first, last) < night <= max(first, last))
        in_order = (nights[night] for night in sorted(inside, reverse=self.fixed))
        return list(filter(self._has_wheel, in_order))

    def _has_wheel(self, candidate: PackageRelease) -> bool:
        return self._pythons[1] in candidate.release.pythons

    def later_series(self) -> list[PackageRelease]:
        """Returns the last release of each minor series newer than the bad side's, oldest first."""
        wanted = replace(self._options, yanked=False)
        later = (each for each in self._candidates if each.version > self.versions[1])
        usable = (each for each in later if each.pythons and is_wanted(each, wanted))
        return list({each.version.release[:2]: each for each in usable}.values())

    def at(self, release: PackageRelease) -> ReleasePoint:
        """Plans a release with the bad side's extras, and its Python if that is supported."""
        python = self._pythons[1]
        return self._point(_Stop(release, python if python in release.pythons else ""), side=1)

    def requirement_for(self, release: PackageRelease) -> str:
        """Returns what installs a release with the bad side's extras."""
        return f"{release.distribution}{_extras(self.package, self._specs[1])}=={release.version}"

    def _end(self, side: int) -> ReleasePoint:
        spec = self._specs[side]
        same = self._records[0].python_id == self._records[side].python_id
        interpreter = self._specs[0].python if same else spec.python
        version = str(self.versions[side])
        name = _distribution_in(self._records[side].packages, self.package)
        pin = f"{name}{_extras(self.package, spec)}=={version}"
        return ReleasePoint(version, self._pythons[side], interpreter, spec, requirement=pin)

    def _point(self, stop: _Stop, side: int = 0) -> ReleasePoint:
        """Plans a release, with the extras that the good (0) or the bad (1) side asks of it."""
        candidate, version = stop.candidate, str(stop.candidate.version)
        ends = (self._end(0), self._end(1))
        interpreter = next((e.interpreter for e in ends if e.python == stop.python), stop.python)
        point = ReleasePoint(version, stop.python, interpreter, None)
        if stop.python and stop.python not in candidate.pythons:
            return replace(point, problem=f"It has no wheel for Python {stop.python} here.")
        try:
            spec = self._spec(candidate, interpreter, _extras(self.package, self._specs[side]))
        except InputError as error:
            return replace(point, problem=error.cause)
        python = stop.python or minor_of(spec.python)
        return ReleasePoint(version, python, spec.python, spec, requirement=spec.requirements[0])

    def _spec(self, candidate: PackageRelease, interpreter: str, extras: str) -> Spec:
        good, bad = self._specs
        shared, loose = self._other_requirements()
        requirements = (f"{candidate.distribution}{extras}=={candidate.version}", *shared)
        uploaded = candidate.release.uploaded
        in_time = not (self._as_of and uploaded and uploaded > self._as_of)
        asked = SideRequest(
            requirements=[Requirement(line) for line in requirements],
            python=interpreter,
            as_of=self._as_of if in_time else None,
            index_options=self._indexes,
        )
        (side,) = plan_sides([asked]).specs
        added = {_name(line): line for line in (*loose, *bad.additions, *good.additions)}
        ours, theirs = (record.packages for record in self._records)
        alike = [f"{n}=={ours[n]}" for n in added if n in ours and ours[n] == theirs.get(n)]
        prefix = "tf" if self.package == _TENSORFLOW else f"{self.package}-"
        spec = Spec(
            name=f"{prefix}{candidate.version}",
            requirements=requirements,
            python=side.python,
            as_of=side.as_of,
            released=side.released,
            variables=good.variables,
            constraints=tuple(
                line
                for line in good.constraints
                if line in bad.constraints and line_name(_name(line)) != self.package
            ),
            additions=tuple(line for n, line in added.items() if line_name(n) != self.package),
            preferred=tuple(alike),
            index_options=good.index_options,
            checkout=good.checkout,
            own_project=good.own_project,
        )
        return self._whereabouts.applied_to(spec)

    def _other_requirements(self) -> tuple[list[str], list[str]]:
        """Returns two lists of what to install besides the package that is being bisected.

        The first holds the requirements that the good and the bad side state identically. The
        second holds the names and extras of the remaining packages, without versions.
        """
        good, bad = (
            [
                line
                for line in (() if _is_whole(spec) else spec.requirements)
                if line_name(_name(line)) != self.package
            ]
            for spec in self._specs
        )
        shared = [line for line in good if line in bad]
        loose = {_name(line) for line in (*good, *bad) if line not in shared}
        names = sorted(loose.union(self._imported))
        return shared, [name + _extras(line_name(name), *self._specs) for name in names]


def _is_whole(spec: Spec) -> bool:
    return (
        bool(spec.existing or spec.conda or spec.frozen) or len(spec.requirements) > _LONGEST_LIST
    )


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _extras(package: str, *specs: Spec) -> str:
    """Returns the extras that the specs ask of a package, such as "[and-cuda]", or nothing."""
    asked = (Requirement(line) for spec in specs for line in (*spec.requirements, *spec.additions))
    extras = {extra for each in asked if line_name(each.name) == package for extra in each.extras}
    return f"[{','.join(sorted(extras))}]" if extras else ""


def _imports(source: str) -> set[str]:
    modules = set()
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.add(node.module.partition(".")[0])
    return modules


def weights(points: list[ReleasePoint]) -> list[float]:
    series = [Version(point.version).release[:2] for point in points]
    return [1.0 if a == b else _SERIES_WEIGHT for a, b in itertools.pairwise(series)]


def borders(points: list[ReleasePoint]) -> list[int]:
    """Returns each index i at which `points[i]` and `points[i + 1]` use different interpreters."""
    pairs = enumerate(itertools.pairwise(points))
    return [gap for gap, (first, second) in pairs if first.interpreter != second.interpreter]


def _is_same(point: ReleasePoint, end: ReleasePoint) -> bool:
    def setup(spec: Spec) -> object:
        lists = (spec.requirements, spec.additions, spec.constraints)
        return [{str(Requirement(line)).lower() for line in each} for each in lists], spec.as_of

    ours, theirs = point.spec, end.spec
    return bool(
        ours
        and theirs
        and not theirs.existing
        and (point.version, point.interpreter) == (end.version, end.interpreter)
        and ours.checkout == theirs.checkout
        and (setup(ours), ours.variables) == (setup(theirs), theirs.variables)
    )


def with_labels(points: list[ReleasePoint]) -> list[ReleasePoint]:
    labelled: list[ReleasePoint] = []
    taken = {point.spec.name for point in (points[0], points[-1]) if point.spec}
    for position, point in enumerate(points):
        twins = [other for other in points if other.version == point.version and other is not point]
        is_end = position in (0, len(points) - 1)
        details = []
        if any(twin.python != point.python for twin in twins):
            details.append(f"Python {point.python}")
        if is_end and any(twin.python == point.python for twin in twins):
            details.append("as given")
        label = f"{point.version} ({', '.join(details)})" if details else point.version
        suffix = f"+py{point.python}" if details and not is_end else ""
        if point.spec and not is_end and point.spec.name + suffix in taken:
            suffix += "+plain"
        labelled.append(_renamed(point, label, suffix))
    return labelled


def _renamed(point: ReleasePoint, label: str, suffix: str) -> ReleasePoint:
    spec = point.spec and replace(point.spec, name=point.spec.name + suffix)
    return replace(point, label=label, spec=spec)


def line_name(distribution: str) -> str:
    """Returns a package's canonical name, with one name for all of TensorFlow's distributions."""
    return _TENSORFLOW if is_tensorflow(distribution) else canonicalize_name(distribution)


def _distribution_in(packages: Mapping[str, str], package: str) -> str | None:
    return min((name for name in packages if line_name(name) == package), key=len, default=None)


def choose_package(
    good: Mapping[str, str], bad: Mapping[str, str], asked: Sequence[str], named: str | None
) -> str:
    """Returns the package to bisect, or raises an error if the choice is not clear.

    That is the one that the user `named`, else TensorFlow if it differs, else the only differing
    package that was `asked` for, else the only one that differs.
    """
    ours, theirs = _versions(good), _versions(bad)
    differing = sorted(name for name in ours.keys() & theirs.keys() if ours[name] != theirs[name])
    blame = "`verdiff blame` finds which of the other differences matters."
    if named:
        if line_name(named) in differing:
            return line_name(named)
        others = f"These do: {', '.join(differing)}." if differing else blame
        raise InputError(
            f"--good and --bad do not hold two different releases of {named}.",
            did_you_mean(named, differing) or others,
        )
    if not differing:
        raise InputError("--good and --bad hold the same release of every package.", blame)
    chosen = [name for name in differing if name in map(line_name, asked)] or differing
    if _TENSORFLOW in differing or len(chosen) == 1:
        return _TENSORFLOW if _TENSORFLOW in differing else chosen[0]
    raise SeveralPackagesError(
        f"--good and --bad differ in {', '.join(chosen[:12])}{', …' if len(chosen) > 12 else ''}.",
        "Name one with --package.",
    )


def _versions(packages: Mapping[str, str]) -> dict[str, Version]:
    found = {}
    for name in sorted(packages, key=len, reverse=True):
        with suppress(InvalidVersion):
            found[line_name(name)] = Version(Version(packages[name]).public)
    return found


def _all_candidates(
    distributions: Sequence[str], options: BisectOptions, indexes: IndexOptions, gpu: bool
) -> list[PackageRelease]:
    """Returns a package's releases in version order.

    A package may be published under several names, such as `tensorflow` and `tensorflow-cpu`. Each
    release comes from the first name that has it for this platform.
    """
    names = list(distributions)
    if is_tensorflow(names[0]):
        names = _tensorflow_distributions(names, options.nightly, gpu)
    found: dict[Version, PackageRelease] = {}
    for name in names:
        for release in index.releases(name, indexes):
            candidate = PackageRelease(name, release)
            known = found.get(candidate.version)
            if known is None or (candidate.pythons and not known.pythons):
                found[candidate.version] = candidate
    return [found[version] for version in sorted(found)]


def _tensorflow_distributions(own: list[str], nightly: bool, gpu: bool) -> list[str]:
    """Returns the package names, such as `tensorflow-cpu`, to search for TensorFlow, best first."""
    cpu_only = not gpu and any(name.endswith("-cpu") for name in own)
    names = [*own, _TENSORFLOW]
    if not gpu:
        names.insert(0 if cpu_only else len(names), "tensorflow-cpu")
    if nightly:
        names += ["tf-nightly-cpu", "tf-nightly"] if cpu_only else ["tf-nightly"]
    return list(dict.fromkeys(names))


def is_wanted(candidate: PackageRelease, options: BisectOptions) -> bool:
    if candidate.release.yanked and not options.yanked:
        return False
    if candidate.version.is_devrelease:
        return options.nightly
    return options.pre or not candidate.version.is_prerelease


def route(candidates: Sequence[PackageRelease], first: str, last: str) -> list[_Stop]:
    """Chooses a Python version for each release, starting with `first` and moving toward `last`.

    The Python changes only when no later release has a wheel for it. At such a change, one release
    is listed twice, once on each Python, if a release supports both.
    """
    stops: list[_Stop] = []
    python = first
    for position, candidate in enumerate(candidates):
        ahead = candidates[position:]
        if candidate.pythons and not any(python in each.pythons for each in ahead):
            before = next((s.candidate for s in reversed(stops) if s.candidate.pythons), None)
            both = [each for each in candidate.pythons if before and each in before.pythons]
            python = _furthest(both or candidate.pythons, ahead, last)
            if before and both:
                at = max(i for i, stop in enumerate(stops) if stop.candidate is before)
                stops.insert(at + 1, _Stop(before, python))
        stops.append(_Stop(candidate, python))
    return stops


def _furthest(pythons: Sequence[str], ahead: Sequence[PackageRelease], last: str) -> str:
    def reach(python: str) -> int:
        return max(position for position, each in enumerate(ahead) if python in each.pythons)

    return max(pythons, key=lambda python: (python == last, reach(python), Version(python)))
