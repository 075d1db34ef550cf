"""How much of a ratio is owed to the sides' interpreters. It is an estimate, and moves no verdict.

The part of the baseline's time that is Python code is taken to change as the reference loads did,
and the rest not at all.
"""

from statistics import geometric_mean, median

from orchestrator.analysis.causes.graph import build_graph
from orchestrator.analysis.findings import InterpreterEffect
from orchestrator.model.profile import Profile
from orchestrator.model.run import Manifest


def interpreter_effect(manifest: Manifest, env: str, machine: str) -> InterpreterEffect | None:
    """On pure Python. Returns None if that machine did not time it."""
    for each in manifest.interpreters:
        if (each.env, each.machine) == (env, machine) and each.loads:
            loads = [median(ratios) for ratios in each.loads.values()]
            return InterpreterEffect(pure=geometric_mean(loads), spread=(min(loads), max(loads)))
    return None


def python_share(profile: Profile) -> float | None:
    """The part of the time that the interpreter itself takes, and no library's native code."""
    graph = build_graph(profile)
    native = sum(
        cost.own if function.is_native else function.beyond_bytecode(cost.calls, cost.own)
        for function, cost in graph.costs.items()
    )
    return 1 - native / graph.seconds if graph.seconds > 0 else None
