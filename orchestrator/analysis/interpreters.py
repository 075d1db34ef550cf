"""Estimates how much of a ratio is due to the sides' Python interpreters. No verdict uses this.

The reference loads are small pure-Python benchmarks that are timed on both interpreters. The part
of the baseline's time that is Python code is assumed to change as those loads did, and the rest not
at all. Where only Python differs, nothing is estimated: all of the change is its own.
"""

from statistics import geometric_mean, median

from orchestrator.analysis.causes.graph import build_graph
from orchestrator.analysis.findings import InterpreterEffect
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.profile import Profile
from orchestrator.model.run import Manifest

# A virtualenv comes with these, in the versions that its Python bundles.
_INSTALLERS = ("pip", "setuptools", "wheel")


def only_python_differs(manifest: Manifest, env: str) -> bool:
    """Returns whether `env` has the baseline's packages, variables and code on another Python."""
    baseline = manifest.baseline
    other = next(record for record in manifest.environments if record.name == env)
    return baseline.python_id != other.python_id and _setup(baseline) == _setup(other)


def _setup(record: EnvironmentRecord) -> object:
    """Returns all that a side is made of, but for its interpreter and its unused installers."""
    unused = [
        n for n in _INSTALLERS if record.imported.keys().isdisjoint(record.modules.get(n, ()))
    ]
    packages = {name: version for name, version in record.packages.items() if name not in unused}
    builds = {n: each.contents for n, each in record.private.items() if each.contents}
    code = record.revision, record.own_files
    return packages, builds, record.variables, record.interventions, code


def interpreter_effect(manifest: Manifest, env: str, machine: str) -> InterpreterEffect | None:
    """Returns how the time of pure Python on `env`'s interpreter compares with the baseline's.

    The figure is the geometric mean of the median ratios of several pure-Python benchmarks. Those
    were timed against the first side, so under another baseline each is a quotient of two. Returns
    None if they were not timed on `machine`, if the sides share a Python, or if only it differs.
    """
    baseline = manifest.baseline
    other = next(record for record in manifest.environments if record.name == env)
    if other.python_id == baseline.python_id or only_python_differs(manifest, env):
        return None
    ours, theirs = (_against_first(manifest, side, machine) for side in (baseline, other))
    if ours is None or theirs is None:
        return None
    loads = [theirs.get(name, 1.0) / ours.get(name, 1.0) for name in {**ours, **theirs}]
    if not loads:
        return None
    return InterpreterEffect(pure=geometric_mean(loads), spread=(min(loads), max(loads)))


def _against_first(
    manifest: Manifest, side: EnvironmentRecord, machine: str
) -> dict[str, float] | None:
    """Returns each load's time on a side's interpreter over its time on the first side's.

    The result is empty if those are one interpreter, and None if the loads were not timed.
    """
    if side.python_id == manifest.environments[0].python_id:
        return {}
    for each in manifest.interpreters:
        if (each.env, each.machine) == (side.name, machine) and each.loads:
            return {name: median(ratios) for name, ratios in each.loads.items()}
    return None


def python_share(profile: Profile) -> float | None:
    """Returns the share of a profile's time that is spent in the interpreter, not in native code.

    Returns None for an empty profile.
    """
    graph = build_graph(profile)
    native = sum(
        cost.own if function.is_native else function.beyond_bytecode(cost.calls, cost.own)
        for function, cost in graph.costs.items()
    )
    return 1 - native / graph.seconds if graph.seconds > 0 else None
