"""The functions whose time and call count changed most."""

from orchestrator.analysis.causes.model import FunctionChange
from orchestrator.analysis.causes.pairing import ENV, Node, PairedGraph
from orchestrator.model.profile import CASE, THREADS

_MOST_CHANGED = 35
_COSTLIEST = 5  # listed even if they did not change, since that is news too
_PLUMBING_WEIGHT = 0.15
_CALL_WORTH = 1e-7  # seconds that one call more or less counts for, besides its time


def tabulate_functions(graph: PairedGraph) -> list[FunctionChange]:
    nodes = [node for node in graph.nodes if node.function.name not in (CASE, THREADS)]
    changed = sorted(nodes, key=_interest, reverse=True)[:_MOST_CHANGED]
    costliest = sorted(nodes, key=lambda node: node.costs[ENV].own, reverse=True)[:_COSTLIEST]
    # Methods of one name in one file go side by side, so that neither is taken for the other.
    groups: dict[object, list[Node]] = {}
    for node in dict.fromkeys(changed + costliest):
        special = node.function.plain_name.startswith(("__", "<"))
        groups.setdefault(node if special else node.function.identifier, []).append(node)
    return [node.change() for group in groups.values() for node in group]


def _interest(node: Node) -> float:
    old, new = node.costs
    calls = abs(new.calls - old.calls)
    # Total time counts as far as the calls changed, or every ancestor of a change would lead.
    recalled = calls / (max(new.calls, old.calls) or 1) * abs(new.total - old.total)
    plumbing = node.function.is_generic and not node.function.is_native
    seconds = max(abs(new.own - old.own), recalled) + calls * _CALL_WORTH
    return seconds * (_PLUMBING_WEIGHT if plumbing else 1)
