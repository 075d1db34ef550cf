"""How two environments differ, and which differences cannot be taken without which."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.environments import index, interpreters, packages
from orchestrator.environments.locks import Pin, pins_of
from orchestrator.environments.model import Environment, EnvironmentRecord
from orchestrator.environments.pythons import minor_of
from orchestrator.environments.requirements import package_of
from orchestrator.environments.spec import Spec

PYTHON = "python"
VARIABLE = "env:"  # before a variable's name, as in an ENV


@dataclass(frozen=True)
class End:
    spec: Spec
    record: EnvironmentRecord
    pins: Mapping[str, Pin]
    requires: Mapping[str, list[Requirement]]  # those that apply on its Python

    def value(self, name: str) -> str | None:
        if name == PYTHON:
            return f"{self.record.python} ({self.record.python_build})"
        if name.startswith(VARIABLE):
            return self.record.variables.get(name.removeprefix(VARIABLE))
        version = self.record.packages.get(name)
        return f"{version} (from a file)" if name in self.pins and self.pins[name].url else version

    def meets(self, requirement: Requirement) -> bool:
        version = self.record.packages.get(canonicalize_name(requirement.name))
        try:
            return version is not None and requirement.specifier.contains(Version(version), True)
        except InvalidVersion:
            return True


def end_of(spec: Spec, environment: Environment) -> End:
    record = environment.record
    pins = {pin.name: pin for pin in pins_of(record.packages)}
    for asked in map(Requirement, (*spec.requirements, *spec.additions)):
        if asked.url:
            pins[package_of(asked)] = Pin(package_of(asked), url=asked.url)
    found = packages.installed(interpreters.describe(environment.executable).path)
    requires = {name: _applying(each.requires or (), record.python) for name, each in found.items()}
    return End(spec, record, pins, requires)


def _applying(lines: Iterable[str], python: str) -> list[Requirement]:
    markers = {"extra": "", "python_version": minor_of(python), "python_full_version": python}
    kept = []
    for line in lines:
        with suppress(InvalidRequirement, InvalidVersion):
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate(markers):
                kept.append(requirement)
    return kept


def differences(good: End, bad: End) -> list[str]:
    variables = good.record.variables.keys() | bad.record.variables.keys()
    names = [VARIABLE + name for name in sorted(variables)]
    names = [name for name in names if good.value(name) != bad.value(name)]
    names += [PYTHON] * (good.record.python_id != bad.record.python_id)
    every = sorted((good.pins.keys() | bad.pins.keys()) - {PYTHON})
    return names + [name for name in every if good.pins.get(name) != bad.pins.get(name)]


def needs(good: End, bad: End, names: Iterable[str]) -> dict[str, set[str]]:
    """For each of these differences, those that must come with it from the bad side."""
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
    """The dependencies of a package that its own side meets and the other does not."""
    required = own.requires.get(name, ())
    return {canonicalize_name(r.name) for r in required if own.meets(r) and not other.meets(r)}


def _without_wheel(end: End, names: set[str], python: str) -> set[str]:
    def lacks(name: str) -> bool:
        release = next(
            (
                each
                for each in index.releases(name, end.spec.index_options)
                if each.version == end.record.packages[name]
            ),
            None,
        )
        return bool(release and python not in (release.pythons or release.source_pythons))

    held = sorted(names & end.pins.keys())
    with ThreadPoolExecutor(8) as pool:
        return {name for name, lacking in zip(held, pool.map(lacks, held), strict=True) if lacking}


def imported(records: Iterable[EnvironmentRecord]) -> set[str]:
    """The packages that the workload used on either side. One without modules may be a library."""
    return {
        name
        for record in records
        for name, modules in record.modules.items()
        if not modules or not record.imported.keys().isdisjoint(modules)
    }
