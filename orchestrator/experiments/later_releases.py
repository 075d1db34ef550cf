"""Proposes later releases of the packages that hold the slow code, and of Python, as fixes."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from packaging.version import Version

from orchestrator.environments.conda import newest_python
from orchestrator.environments.failures import InstallError
from orchestrator.environments.pythons import CONDA_FORGE, minor_of
from orchestrator.environments.spec import GRACE, Layer, Spec
from orchestrator.errors import InputError
from orchestrator.experiments.hybrids import end_of, imported, on_another_python
from orchestrator.experiments.releases import PackageRelease, ReleaseLine, ReleasePoint, line_name
from orchestrator.experiments.request import BisectOptions
from orchestrator.experiments.trial import Experiment, VariantPair
from orchestrator.fixes.candidate import LIKELY, POSSIBLE, SURE, Candidate, Lead, shell_lines
from orchestrator.fixes.packages import BUILDING, installing, rebuilding
from orchestrator.fixes.regression import Regression
from orchestrator.model.environment import Environment
from orchestrator.model.fix import CURE, Fix

_MOST_PACKAGES = 3
_FIRST_KERAS_OF_ITS_OWN = 3  # an earlier one belongs to one release of TensorFlow
_OF_A_CALLEE = 0.05  # a package that the slow code only calls
_FOR_ANOTHER_PYTHON = 2.0  # added to the price, since all is built anew
_FADING = 0.75  # of the chance, with each release that still has the regression
_MEGABYTES_PER_EXECUTION = 400  # that are installed in the time of one


class LaterReleases:
    """Looks for the nearest later release that cures a regression, package by package."""

    def __init__(
        self,
        experiment: Experiment,
        ends: VariantPair,
        built: tuple[Environment, Environment],
        regression: Regression,
    ) -> None:
        self._experiment, self._built, self._regression = experiment, built, regression
        self._specs = ends[0].environment, ends[1].environment
        self._walks: dict[Candidate, _Walk] = {}  # by the candidate that each waits for

    def leads(self) -> Iterator[Lead]:
        good, bad = (each.record for each in self._built)
        before = {line_name(name): version for name, version in good.packages.items()}
        names = [
            name
            for name in self._regression.slow_packages
            if before.get(line_name(name), bad.packages[name]) != bad.packages[name]
        ]
        if Version(bad.packages.get("keras", "0")).major >= _FIRST_KERAS_OF_ITS_OWN:
            # What TensorFlow does, it does as Keras asks, and Keras is far the smaller.
            names.sort(key=lambda name: name != "keras")
        regression = self._regression
        named = {regression.bad.distribution_of(each.package) for each in regression.suspects[:2]}
        for position, name in enumerate(names[:_MOST_PACKAGES]):
            chance = LIKELY if not position else POSSIBLE if name in named else _OF_A_CALLEE
            price = 1 + BUILDING + regression.bad.megabytes_of(name) / _MEGABYTES_PER_EXECUTION
            yield Lead(chance, price, partial(self._begin, name, chance, price))
        if good.python != bad.python:
            chance = POSSIBLE / 2 if names else LIKELY
            yield Lead(chance, 1 + _FOR_ANOTHER_PYTHON, partial(self._later_python, chance))

    def after(self, screened: Candidate) -> Iterator[Candidate]:
        """Yields the release to try next, if a screened candidate was one that leads on."""
        if walk := self._walks.pop(screened, None):
            walk.learn(screened.fix)
            yield from self._next(walk)

    def _begin(self, name: str, chance: float, price: float) -> Iterator[Candidate]:
        comparison = self._experiment.request.comparison
        with suppress(InputError):  # no index may be asked for its releases
            line = ReleaseLine(comparison, self._specs, self._built, BisectOptions(name), False)
            line.learn_imports(self._experiment.imports_of_the_workload())
            yield from self._next(_Walk(line, chance, price))

    def _next(self, walk: "_Walk") -> Iterator[Candidate]:
        while release := walk.next_release():
            if found := self._upgrade(walk.line, release):
                is_narrowing = walk.has_seen_a_cure
                price = walk.price + (_FOR_ANOTHER_PYTHON if found.spec else 0)
                found = replace(found, chance=SURE if is_narrowing else walk.chance, price=price)
                self._walks[found] = walk
                yield found
                return
            walk.learn(Fix(kind="package", title=""))

    def _upgrade(self, line: ReleaseLine, release: PackageRelease) -> Candidate | None:
        title, bad = f"Upgrade {line.package} to {release.version}", self._built[1].record
        if minor_of(bad.python) not in release.pythons:
            # Beside a mere dependency, the other Python would be the likelier cause of a gain.
            if line_name(line.package) != line_name(self._regression.slow_packages[0]):
                return None
            point = line.at(release)
            return moving_to(point, point.spec, title, bad.python) if point.spec else None
        day, own = release.release.uploaded, self._specs[1].as_of
        as_of = max(day + GRACE, own) if day and own else None
        return installing(Layer((line.requirement_for(release),), as_of), title)

    def _later_python(self, chance: float) -> Iterator[Candidate]:
        good, bad = self._built
        with suppress(InstallError):
            version = newest_python(minor_of(bad.record.python))
            if Version(version) > Version(bad.record.python):
                used = imported([self._regression.good.record, self._regression.bad.record])
                end = end_of(self._specs[1], bad, good)
                spec = on_another_python(end, used, CONDA_FORGE + version)
                effects = "It was measured with conda-forge's build."
                fix = Fix(
                    kind="package", title=f"Upgrade Python to {version}", side_effects=effects
                )
                yield replace(rebuilding(spec, fix), chance=chance, price=1 + _FOR_ANOTHER_PYTHON)


def moving_to(point: ReleasePoint, spec: Spec, title: str, python: str) -> Candidate:
    """Returns a fix that is a release with the dependencies of its day. `python` is the user's."""
    is_other = point.python and point.python != minor_of(python)
    fix = Fix(kind="package", title=title, apply=shell_lines({}, [point.requirement]))
    if is_other:
        fix.title += f", on Python {point.python}"
        fix.where = f"in a new environment with Python {point.python}"
    return rebuilding(spec, fix)


class _Walk:
    """A search through the last releases of a package's later series.

    Most regressions are mended soon, so it moves on in steps that double, and then halves. A
    release that cannot run the workload is taken to be newer than all that can.
    """

    def __init__(self, line: ReleaseLine, chance: float, price: float) -> None:
        self.line, self.chance, self.price = line, chance, price
        self.has_seen_a_cure = False
        self._series = line.later_series()
        self._low, self._high, self._stride = -1, len(self._series), 1

    @property
    def _at(self) -> int:
        if self._high == len(self._series):
            return min(self._low + self._stride, self._high - 1)
        return (self._low + self._high) // 2

    def next_release(self) -> PackageRelease | None:
        return self._series[self._at] if self._high - self._low > 1 else None

    def learn(self, screened: Fix) -> None:
        is_cure = screened.outcome == "unconfirmed" and (screened.recovered or 0.0) >= CURE
        self.has_seen_a_cure |= is_cure
        self.chance *= _FADING
        if is_cure or screened.outcome not in ("no_gain", "unconfirmed"):
            self._high = self._at
        else:
            self._low, self._stride = self._at, 2 * self._stride
