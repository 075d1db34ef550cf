"""A point of a bisection: one release on one Python."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal

from packaging.requirements import Requirement
from packaging.version import Version

from orchestrator.environments.spec import Spec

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
