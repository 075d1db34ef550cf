"""Proposes candidate fixes that change the versions of installed packages."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from orchestrator.environments.packages import is_tensorflow, name_in
from orchestrator.environments.spec import Layer, Spec
from orchestrator.fixes.candidate import Candidate, shell_lines
from orchestrator.fixes.regression import Regression
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.fix import Fix

BUILDING = 0.5  # what a small package adds to a candidate's price

_MOST_DEPENDENCIES = 2
_INSTALLS = re.compile(r"^pip install .*", re.MULTILINE)


def installing(layer: Layer, title: str) -> Candidate:
    """Returns a fix that installs packages on the bad side, and moves only what they force."""
    fix = Fix(kind="package", title=title, apply=shell_lines({}, layer.requirements))
    return Candidate(fix, price=1 + BUILDING, layer=layer, suits_good_side=False)


def rebuilding(spec: Spec, fix: Fix) -> Candidate:
    """Returns a fix that is measured in an environment of its own."""
    return Candidate(fix, spec=replace(spec, name="package"), suits_good_side=False)


def dependencies_put_back(regression: Regression, main: str) -> Iterator[Candidate]:
    """Yields fixes that each roll back one package that holds slow code, other than `main`."""
    good, bad = regression.good.record, regression.bad.record
    names = (name for name in regression.slow_packages if name != main and name not in good.private)
    moved = [n for n in names if good.packages.get(n, bad.packages[n]) != bad.packages[n]]
    for name in moved[:_MOST_DEPENDENCIES]:
        version = good.packages[name]
        found = installing(Layer((f"{name}=={version}",)), f"Go back to {name} {version}")
        found.fix.undoes = True
        yield found


def name_versions(candidate: Candidate, built: EnvironmentRecord, bad: EnvironmentRecord) -> None:
    """Makes a fix's command install exactly the versions that were measured.

    A fix in which a package is older than on the bad side is marked as undoing the upgrade.
    """
    if candidate.spec:
        used = (name for name, modules in bad.modules.items() if {*modules} & {*bad.imported})
        candidate.fix.undoes |= _has_older(used, built, bad)
    if not candidate.layer:
        return
    asked = {name_in(line): Requirement(line) for line in candidate.layer.requirements}
    moved = {n: v for n, v in built.packages.items() if bad.packages.get(n) != v or n in asked}
    pins = [_pin(name, moved, asked) for name in sorted(moved, key=lambda name: name not in asked)]
    # Otherwise pip would put `tensorflow` over a TensorFlow that has another name.
    has_other_name = any(map(is_tensorflow, bad.packages)) and "tensorflow" not in bad.packages
    needs_it = any(re.match(r"(tf|tensorflow)-", n) and not is_tensorflow(n) for n in moved)
    words = ["--no-deps", *pins] if has_other_name and needs_it else pins
    fix = candidate.fix
    fix.apply = _INSTALLS.sub(lambda _: shell_lines({}, words), fix.apply)
    fix.undoes |= _has_older(asked, built, bad)


def _has_older(names: Iterable[str], built: EnvironmentRecord, bad: EnvironmentRecord) -> bool:
    for name in built.packages.keys() & bad.packages.keys() & set(names):
        with suppress(InvalidVersion):
            if Version(built.packages[name]) < Version(bad.packages[name]):
                return True
    return False


def _pin(name: str, versions: Mapping[str, str], asked: Mapping[str, Requirement]) -> str:
    if name in asked and asked[name].url:
        return str(asked[name])
    extras = ",".join(sorted(asked[name].extras)) if name in asked else ""
    return f"{name}{extras and f'[{extras}]'}=={versions[name]}"
