"""Proposes candidate fixes that change the versions of installed packages."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement

from orchestrator.environments.packages import name_in
from orchestrator.environments.provenance import Whereabouts, whereabouts_of
from orchestrator.environments.spec import Spec, pins_of
from orchestrator.fixes.candidate import Candidate, shell_lines
from orchestrator.fixes.regression import Regression
from orchestrator.model.fix import Fix

_MOST_DEPENDENCIES = 2


def on_the_slow_path(regression: Regression) -> list[str]:
    """Returns the packages that hold the slow code, the likeliest cause first."""
    owners = (regression.bad.distribution_of(each.package) for each in regression.slow_path)
    return list(dict.fromkeys(filter(None, owners)))


def moved_dependencies(regression: Regression, bad: Spec, main: str) -> Iterator[Candidate]:
    """Yields candidate fixes that each upgrade or roll back one package that holds slow code.

    The package `main` is left out.
    """
    unlisted = _whereabouts(regression, bad).urls  # no index is known to have their releases
    names = [name for name in on_the_slow_path(regression) if name not in (main, *unlisted)]
    for name in names[:_MOST_DEPENDENCIES]:
        before, now = (side.record.packages.get(name) for side in (regression.good, regression.bad))
        yield with_packages(regression, bad, [f"{name}>{now}"], f"Upgrade {name}")
        if before and before != now:
            found = with_packages(
                regression, bad, [f"{name}=={before}"], f"Go back to {name} {before}"
            )
            found.fix.undoes = True
            yield found


def with_packages(
    regression: Regression, bad: Spec, requirements: Sequence[str], title: str
) -> Candidate:
    """Returns a fix that installs `requirements` on the bad side and keeps every other version.

    If they do not fit those versions, its environment fails to build.
    """
    record, moved = regression.bad.record, set(map(name_in, requirements))
    held = [str(pin) for pin in pins_of(record.packages) if pin.name not in moved]
    # A side that hangs has not said what it imported.
    imported = record.imported or regression.good.record.imported
    used = {name for name, modules in record.modules.items() if imported.keys() & set(modules)}
    # Someone's own environment holds much that the workload has no use for.
    asked = used if bad.existing or bad.conda else set(map(name_in, record.requirements))
    given = map(Requirement, (*bad.requirements, *bad.additions))
    extras = [f"{each.name}[{','.join(sorted(each.extras))}]" for each in given if each.extras]
    spec = Spec(
        name=bad.name,
        requirements=(*(line for line in held if name_in(line) in asked), *extras, *requirements),
        python=bad.python,
        constraints=tuple(held),
        variables=bad.variables,
        index_options=bad.index_options,
    )
    whereabouts = _whereabouts(regression, bad)
    whereabouts = whereabouts.without(moved & whereabouts.urls.keys())
    return release(whereabouts.applied_to(spec), title, requirements)


def _whereabouts(regression: Regression, bad: Spec) -> Whereabouts:
    own = regression.bad
    return whereabouts_of(bad, own.record, own.executable, regression.good.record)


def release(spec: Spec, title: str, requirements: Sequence[str], effects: str = "") -> Candidate:
    lines = shell_lines({}, requirements)
    fix = Fix(kind="package", title=title, apply=lines, side_effects=effects)
    return Candidate(fix, spec=replace(spec, name="package"), suits_good_side=False)
