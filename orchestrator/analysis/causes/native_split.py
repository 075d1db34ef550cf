"""How much of the change is in native code."""

from orchestrator.analysis.causes.functions import Function
from orchestrator.analysis.causes.graphs import Cost
from orchestrator.analysis.causes.pairing import Node, PairedGraph


def native_change(graph: PairedGraph) -> float:
    """Seconds per call of the case, environment less baseline."""
    return sum(native_growth(node) for node in graph.nodes)


def native_growth(node: Node) -> float:
    if _runs_the_same_bytecode(node):
        return node.costs[1].own - node.costs[0].own
    return _native_seconds(node.new, node.costs[1]) - _native_seconds(node.old, node.costs[0])


def _runs_the_same_bytecode(node: Node) -> bool:
    """The user's own code, on one Python, making the same calls: only its operators can differ."""
    if not (node.old and node.new and node.new.origin == "user") or node.edited:
        return False
    counts = [node.costs, *(link.costs for link in node.callees)]
    return node.old.python == node.new.python and all(a.calls == b.calls for a, b in counts)


def _native_seconds(function: Function | None, cost: Cost) -> float:
    if function is None:
        return 0.0
    return cost.own if function.is_native else function.beyond_bytecode(cost.calls, cost.own)
