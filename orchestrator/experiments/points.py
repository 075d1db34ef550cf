"""A point of a bisection: one release on one Python."""

import ast
import itertools
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.environments.pythons import minor_of
from orchestrator.environments.reading import read_request
from orchestrator.environments.request import Request
from orchestrator.environments.sharing import share_python
from orchestrator.environments.sides import side_for
from orchestrator.environments.spec import Spec
from orchestrator.errors import InputError
from orchestrator.experiments import releases
from orchestrator.experiments.releases import TENSORFLOW, Candidate, Stop, line_name
from orchestrator.experiments.request import Request as Comparison
from orchestrator.experiments.search_request import BisectOptions
from orchestrator.model.environment import EnvironmentRecord

# A point of a bisection: one release on one Python.

Gap = Literal["release", "python", "setup"]

# Most regressions come with a new series, so those gaps are tried before patch releases.
_SERIES_WEIGHT = 8.0


@dataclass(frozen=True)
class Point:
    version: str
    python: str  # "3.7"
    interpreter: str  # as in a Spec
    spec: Spec | None  # None if it is known that it cannot be built
    label: str = ""  # the version, and what tells it from others of that version
    problem: str = ""


def gap_between(first: Point, second: Point) -> Gap:
    if first.version != second.version:
        return "release"
    return "python" if first.interpreter != second.interpreter else "setup"


def weights(points: list[Point]) -> list[float]:
    series = [Version(point.version).release[:2] for point in points]
    return [1.0 if a == b else _SERIES_WEIGHT for a, b in itertools.pairwise(series)]


def borders(points: list[Point]) -> list[int]:
    """The gaps at which the interpreter changes."""
    pairs = enumerate(itertools.pairwise(points))
    return [gap for gap, (first, second) in pairs if first.interpreter != second.interpreter]


def is_same(point: Point, end: Point) -> bool:
    def setup(spec: Spec) -> object:
        lists = (spec.requirements, spec.additions, spec.constraints)
        return [{str(Requirement(line)).lower() for line in each} for each in lists], spec.as_of

    ours, theirs = point.spec, end.spec
    return bool(
        ours
        and theirs
        and not theirs.existing
        and (point.version, point.interpreter) == (end.version, end.interpreter)
        and (setup(ours), ours.variables) == (setup(theirs), theirs.variables)
    )


def with_labels(points: list[Point]) -> list[Point]:
    labelled: list[Point] = []
    taken = {point.spec.name for point in (points[0], points[-1]) if point.spec}
    for position, point in enumerate(points):
        twins = [other for other in points if other.version == point.version and other is not point]
        is_end = position in (0, len(points) - 1)
        details = [f"Python {point.python}"] * any(t.python != point.python for t in twins)
        details += ["as given"] * (is_end and any(t.python == point.python for t in twins))
        label = f"{point.version} ({', '.join(details)})" if details else point.version
        suffix = f"+py{point.python}" if details and not is_end else ""
        if point.spec and not is_end and point.spec.name + suffix in taken:
            suffix += "+plain"
        labelled.append(renamed(point, label, suffix))
    return labelled


def renamed(point: Point, label: str, suffix: str) -> Point:
    spec = point.spec and replace(point.spec, name=point.spec.name + suffix)
    return replace(point, label=label, spec=spec)


# The points that a bisection may try, from the good environment to the bad one.

_LONGEST_LIST = 5  # of requirements; more is a `pip freeze`, which suits only its own release


class Line:
    """A release in between is set up like the good end, with dependencies of its own day.

    An end that is set up otherwise is a point of its own beside its plain release, so that the
    neighbouring release is not blamed for a variable or a pinned dependency.
    """

    def __init__(
        self,
        comparison: Comparison,
        specs: tuple[Spec, Spec],
        records: tuple[EnvironmentRecord, EnvironmentRecord],
        options: BisectOptions,
    ) -> None:
        self._specs, self._records, self._options = specs, records, options
        asked = [Requirement(line).name for spec in specs for line in spec.requirements]
        packages = [record.packages for record in records]
        self.package = releases.choose_package(packages[0], packages[1], asked, options.package)
        own = [releases.distribution_in(each, self.package) or "" for each in packages]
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
        dates = {read_request(text, comparison.options).as_of for text in comparison.environments}
        self._as_of = dates.pop() if len(dates) == 1 else None
        self._indexes = specs[0].index_options
        gpu = comparison.settings.device == "gpu"
        self._candidates = releases.all_candidates(own, options, self._indexes, gpu)
        if not self._candidates:
            raise InputError(
                f"The package index has no releases of {self.package}.",
                "Point pip's or uv's index or find-links setting at where they are.",
            )
        self._pythons = [minor_of(record.python) for record in records]
        self._imported: list[str] = []

    def learn_imports(self, sources: Iterable[str]) -> None:
        """Of a whole environment, a release in between gets what the workload itself imports."""
        modules = {module for source in sources for module in _imports(source)}
        self._imported = sorted(
            {
                name
                for spec, record in zip(self._specs, self._records, strict=True)
                for name, provided in record.modules.items()
                if _is_whole(spec) and modules & set(provided) and line_name(name) != self.package
            }
        )

    def points(self) -> list[Point]:
        low, high = sorted(self.versions)
        chosen = [
            each
            for each in self._candidates
            if each.version in self.versions
            or (low < each.version < high and releases.is_wanted(each, self._options))
        ]
        stops = releases.route(chosen[::-1] if self.fixed else chosen, *self._pythons)
        final = stops[-1] if stops else None
        if (
            final
            and final.candidate.version == self.versions[1]
            and final.python != self._pythons[1]
        ):
            stops.append(Stop(final.candidate, self._pythons[1]))
        inner = [self._point(stop) for stop in stops]
        good, bad = self._end(0), self._end(1)
        inner = [
            point
            for point in inner
            if not (is_same(point, good) or is_same(point, bad))
            and (point.spec or point.version not in (good.version, bad.version))
        ]
        return with_labels([good, *inner, bad])

    def latest(self) -> Point | None:
        """None if one of the ends is the latest. On the good end's Python, if it has a wheel."""
        newer = [
            each
            for each in self._candidates
            if each.version > max(self.versions)
            and each.pythons
            and releases.is_wanted(each, replace(self._options, yanked=False))
        ]
        if not newer:
            return None
        python = next((each for each in self._pythons if each in newer[-1].pythons), "")
        point = self._point(Stop(newer[-1], python))
        clashes = point.spec and point.spec.name == self._specs[0].name
        return renamed(point, point.version, "+latest" if clashes else "")

    def _end(self, side: int) -> Point:
        spec = self._specs[side]
        same = self._records[0].python_id == self._records[side].python_id
        interpreter = self._specs[0].python if same else spec.python
        return Point(str(self.versions[side]), self._pythons[side], interpreter, spec)

    def _point(self, stop: Stop) -> Point:
        candidate, version = stop.candidate, str(stop.candidate.version)
        ends = (self._end(0), self._end(1))
        interpreter = next((e.interpreter for e in ends if e.python == stop.python), stop.python)
        point = Point(version, stop.python, interpreter, None)
        if stop.python and stop.python not in candidate.pythons:
            return replace(point, problem=f"It has no wheel for Python {stop.python} here.")
        try:
            spec = self._spec(candidate, interpreter)
        except InputError as error:
            return replace(point, problem=error.cause)
        return Point(version, stop.python or minor_of(spec.python), spec.python, spec)

    def _spec(self, candidate: Candidate, interpreter: str) -> Spec:
        good, bad = self._specs
        shared, loose = self._other_requirements()
        requirements = (f"{candidate.distribution}=={candidate.version}", *shared)
        uploaded = candidate.release.uploaded
        in_time = not (self._as_of and uploaded and uploaded > self._as_of)
        side = side_for(
            Request(
                requirements=[Requirement(line) for line in requirements],
                python=interpreter or None,
                as_of=self._as_of if in_time else None,
                index_options=self._indexes,
            )
        )
        share_python([side])
        added = {_name(line): line for line in (*loose, *bad.additions, *good.additions)}
        ours, theirs = (record.packages for record in self._records)
        alike = [f"{n}=={ours[n]}" for n in added if n in ours and ours[n] == theirs.get(n)]
        prefix = "tf" if self.package == TENSORFLOW else f"{self.package}-"
        return Spec(
            name=f"{prefix}{candidate.version}",
            requirements=requirements,
            python=side.python,
            as_of=side.as_of,
            date_is_default=side.date_is_default,
            variables=good.variables,
            constraints=tuple(
                line
                for line in good.constraints
                if line in bad.constraints and line_name(_name(line)) != self.package
            ),
            additions=tuple(line for n, line in added.items() if line_name(n) != self.package),
            preferred=tuple(alike),
            index_options=self._indexes,
        )

    def _other_requirements(self) -> tuple[list[str], list[str]]:
        """Those that both ends state alike, and the names of the rest."""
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
        return shared, sorted(loose.union(self._imported))


def _is_whole(spec: Spec) -> bool:
    return bool(spec.existing or spec.frozen) or len(spec.requirements) > _LONGEST_LIST


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)


def _imports(source: str) -> set[str]:
    modules = set()
    with suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.add(node.module.partition(".")[0])
    return modules
