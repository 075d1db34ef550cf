"""Finds the differences between two environments, and plans hybrids of the two.

A hybrid is the good environment with some of the differences taken from the bad one.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.environments import index, packages, pythons, wheels
from orchestrator.environments.provenance import Whereabouts, whereabouts_of
from orchestrator.environments.pythons import minor_of
from orchestrator.environments.spec import Lock, Pin, Spec, pins_of, write_lock
from orchestrator.experiments.narrowing import GOOD, Hybrid
from orchestrator.measure.variants import planned_variant
from orchestrator.model.environment import Environment, EnvironmentRecord
from orchestrator.model.run import Settings
from orchestrator.model.search import CODE, PYTHON, VARIABLE
from orchestrator.model.variant import Variant

_MOST_NAMED = 2  # differences in a hybrid's name


@dataclass(frozen=True)
class End:
    spec: Spec
    record: EnvironmentRecord
    pins: Mapping[str, Pin]
    requires: Mapping[str, list[Requirement]]  # those that apply on its Python
    whereabouts: Whereabouts

    def identity(self, name: str) -> tuple[str, str] | None:
        """Returns a package's version and content digest, or None if this side lacks it."""
        provenance = self.record.private.get(name)
        contents = provenance.contents if provenance else ""
        return (self.record.packages[name], contents) if name in self.pins else None

    def value(self, name: str) -> str | None:
        if name == PYTHON:
            return f"{self.record.python} ({self.record.python_build})"
        if name == CODE:
            return self.spec.checkout.label if self.spec.checkout else None
        if name.startswith(VARIABLE):
            return self.record.variables.get(name.removeprefix(VARIABLE))
        version = self.record.packages.get(name)
        return f"{version} (from a file)" if any((self.identity(name) or ())[1:]) else version

    def meets(self, requirement: Requirement) -> bool:
        version = self.record.packages.get(canonicalize_name(requirement.name))
        try:
            return version is not None and requirement.specifier.contains(Version(version), True)
        except InvalidVersion:
            return True


def end_of(spec: Spec, environment: Environment, other: Environment) -> End:
    record = environment.record
    pins = {pin.name: pin for pin in pins_of(record.packages)}
    whereabouts = whereabouts_of(spec, record, environment.executable, other.record)
    pins |= {name: Pin(name, url=url) for name, url in whereabouts.urls.items()}
    found = packages.installed(pythons.describe(environment.executable).path)
    requires = {name: packages.requirements_of(each, record.python) for name, each in found.items()}
    return End(spec, record, pins, requires, whereabouts)


def is_package(name: str) -> bool:
    return name not in (PYTHON, CODE) and not name.startswith(VARIABLE)


def differences(good: End, bad: End) -> list[str]:
    variables = good.record.variables.keys() | bad.record.variables.keys()
    names = [VARIABLE + name for name in sorted(variables)]
    names = [name for name in names if good.value(name) != bad.value(name)]
    if good.record.python_id != bad.record.python_id:
        names.append(PYTHON)
    if good.value(CODE) != bad.value(CODE):
        names.append(CODE)
    every = sorted((good.pins.keys() | bad.pins.keys()) - {PYTHON})
    return names + [name for name in every if good.identity(name) != bad.identity(name)]


def needs(good: End, bad: End, names: Iterable[str]) -> dict[str, set[str]]:
    """Returns which differences between two environments depend on each other.

    It maps each difference to the others that must be taken from the bad side together with it,
    such as a package's newer dependencies.
    """
    names = set(names)
    found: dict[str, set[str]] = defaultdict(set)
    for name in names:
        for dependency in _unmet_across(bad, good, name) & names:
            found[name].add(dependency)
        for dependency in _unmet_across(good, bad, name) & names:
            found[dependency].add(name)
    # Two distributions that hold the same files can only replace each other.
    for gone in names & (good.pins.keys() - bad.pins.keys()):
        modules = set(good.record.modules.get(gone, ()))
        for come in names & (bad.pins.keys() - good.pins.keys()):
            if modules & set(bad.record.modules.get(come, ())):
                found[gone].add(come)
                found[come].add(gone)
    if PYTHON in names and minor_of(good.record.python) != minor_of(bad.record.python):
        found[PYTHON] |= _without_wheel(good, names, minor_of(bad.record.python))
        for name in _without_wheel(bad, names, minor_of(good.record.python)):
            found[name].add(PYTHON)
    return found


def _unmet_across(own: End, other: End, name: str) -> set[str]:
    """Returns the dependencies of package `name` that are satisfied in `own` but not in `other`."""
    required = own.requires.get(name, ())
    return {canonicalize_name(r.name) for r in required if own.meets(r) and not other.meets(r)}


def _without_wheel(end: End, names: set[str], python: str) -> set[str]:
    def lacks(name: str) -> bool:
        if url := end.pins[name].url:
            file = f"{wheels.tag_of(url)}.whl" if wheels.is_installed(url) else index.file_name(url)
            return file.endswith(".whl") and index.wheel_rank(file, python) is None
        releases = index.releases(name, end.whereabouts.options(end.spec.index_options))
        own = (each for each in releases if each.version == end.record.packages[name])
        return any(python not in (each.pythons or each.source_pythons) for each in own)

    held = sorted(names & end.pins.keys())
    with ThreadPoolExecutor(8) as pool:
        return {name for name, lacking in zip(held, pool.map(lacks, held), strict=True) if lacking}


def imported(records: Iterable[EnvironmentRecord]) -> set[str]:
    """Returns the packages that the workload imported on either side.

    A package without Python modules counts too, since it may be a native library.
    """
    return {
        name
        for record in records
        for name, modules in record.modules.items()
        if not modules or not record.imported.keys().isdisjoint(modules)
    }


class Hybrids:
    def __init__(
        self, good: End, bad: End, suspects: list[str], used: set[str], settings: Settings
    ) -> None:
        """Prepares to mix the two environments.

        `used` are the packages that the workload imports.
        """
        self._good, self._bad = good, bad
        self._suspects = suspects
        self._all = differences(good, bad)
        self._used = used
        self._settings = settings
        # What an existing environment holds need not be what the index has under that version, so
        # hybrids are judged against a copy of it that is made in the same way as they are.
        foreign = any(end.spec.existing or end.spec.conda for end in (good, bad))
        self._copied = foreign and not _needs_no_build(self._all)

    def variant(self, hybrid: Hybrid) -> Variant[Spec]:
        """Returns the good side's variant with the differences in `hybrid` taken from the bad side.

        If only environment variables or the user's code are taken, the variant usually runs in the
        good environment itself.
        """
        good, bad = self._good, self._bad
        if not self._copied and hybrid in (GOOD, frozenset(self._all)):
            return planned_variant((bad if hybrid else good).spec, self._settings)
        keys = sorted(good.record.variables.keys() | bad.record.variables.keys())
        values = {key: self._side(VARIABLE + key, hybrid).value(VARIABLE + key) for key in keys}
        variables = {key: value for key, value in values.items() if value is not None}
        spec = good.spec if _needs_no_build(hybrid) and not self._copied else self._spec(hybrid)
        checkout = self._side(CODE, hybrid).spec.checkout
        side = replace(spec, name=self._name(hybrid), variables=variables, checkout=checkout)
        return replace(planned_variant(side, self._settings), environment=spec)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Sorts the differences between the environments, with the likeliest cause first."""
        chosen = set(names)
        return [name for name in dict.fromkeys(self._suspects + self._all) if name in chosen]

    def _spec(self, hybrid: Hybrid) -> Spec:
        good, bad = self._good, self._bad
        pins = self._pins(hybrid)
        requirements = tuple(sorted(map(str, pins)))
        # Only the build tools of old source packages depend on it.
        as_of = max(filter(None, (good.spec.as_of, bad.spec.as_of)), default=None)
        own = {name for name in good.pins if self._package_side(name, hybrid) is good}
        kept = good.whereabouts.without(good.pins.keys() - own)
        options = (kept | bad.whereabouts.without(own)).options(good.spec.index_options)
        return Spec(
            name=self._name(hybrid),
            requirements=requirements,
            python=self._side(PYTHON, hybrid).spec.python,
            as_of=as_of,
            lock=Lock(write_lock(pins), requirements, as_of),
            frozen=self._copied and not options.find_links,
            index_options=options,
        )

    def _side(self, name: str, hybrid: Hybrid) -> End:
        return self._bad if name in hybrid else self._good

    def _package_side(self, name: str, hybrid: Hybrid) -> End:
        """Returns the side, good or bad, from which a mixed environment takes a package.

        A package that is not suspected of the regression comes from the same side as the
        interpreter.
        """
        return self._side(name if name in hybrid or name in self._suspects else PYTHON, hybrid)

    def _pins(self, hybrid: Hybrid) -> list[Pin]:
        names = self._good.pins.keys() | self._bad.pins.keys()
        sides = {name: self._package_side(name, hybrid) for name in names}
        pins = {name: side.pins[name] for name, side in sides.items() if name in side.pins}
        if not self._copied:
            return list(pins.values())
        requires = {name: sides[name].requires.get(name, []) for name in pins}
        return [pins[name] for name in _with_dependencies(self._used | hybrid, requires)]

    def _name(self, hybrid: Hybrid) -> str:
        words = [self._word(name) for name in self.in_order(hybrid)]
        rest = [f"{len(words) - _MOST_NAMED}-more"] if len(words) > _MOST_NAMED else []
        name = "+".join([self._good.spec.name, *(words[:_MOST_NAMED] or ["copy"]), *rest])
        return f"{name}+hybrid" if name == self._bad.spec.name else name

    def _word(self, name: str) -> str:
        if not is_package(name):
            own = {PYTHON: "other-python", CODE: "other-code"}
            return own.get(name, name.removeprefix(VARIABLE))
        version = self._bad.record.packages.get(name)
        return f"{name}-{version}" if version else f"no-{name}"


def on_another_python(end: End, used: set[str], python: str) -> Spec:
    """Returns the plan of an environment with the same packages on another patch of its Python."""
    spec = end.spec
    if not (spec.existing or spec.conda):
        return replace(spec, python=python)
    requires = {name: end.requires.get(name, []) for name in end.pins}
    pins = [end.pins[name] for name in _with_dependencies(used, requires)]
    requirements = tuple(sorted(map(str, pins)))
    return replace(
        spec,
        origin="requirements",
        requirements=requirements,
        additions=(),
        python=python,
        lock=Lock(write_lock(pins), requirements, spec.as_of),
        frozen=True,
        index_options=end.whereabouts.options(spec.index_options),
        existing=None,
        conda=None,
    )


def _with_dependencies(
    names: Iterable[str], requires: Mapping[str, list[Requirement]]
) -> list[str]:
    """Returns those of the packages in `requires` that are named, or that a named one needs.

    Someone's own environment holds much that the workload has no use for.
    """
    kept: list[str] = []
    waiting = list(names)
    while waiting:
        if (name := waiting.pop()) in requires and name not in kept:
            kept.append(name)
            waiting += [canonicalize_name(each.name) for each in requires[name]]
    return kept


def _needs_no_build(names: Iterable[str]) -> bool:
    return all(name == CODE or name.startswith(VARIABLE) for name in names)
