"""A call tree for a differential flame graph, inferred from cProfile's pairs of calls."""

import heapq
import itertools

from orchestrator.analysis.causes.model import FlameNode
from orchestrator.analysis.causes.pairing import BASELINE, ENV, Node, PairedGraph

_MOST_NODES = 300
_DEEPEST = 60  # readers of nested JSON have recursion limits
_NARROWEST = 0.004  # of the case's time

_Entry = tuple[float, int, FlameNode, FlameNode, tuple[Node, ...]]


def build_flame(graph: PairedGraph) -> FlameNode:
    """Grows the tree widest frame first. Callees divide a frame's time in their usual shares."""
    old, new = graph.root.costs
    root = FlameNode(name="all", baseline=old.total, seconds=new.total)
    heap: list[_Entry] = []
    ticket = itertools.count()

    def offer_children(frame: FlameNode, stack: tuple[Node, ...]) -> None:
        node = stack[-1]
        links = [link for link in node.callees if link.callee not in stack]
        old_share, new_share = (
            seconds / (max(node.costs[s].total, sum(k.costs[s].total for k in links)) or 1)
            for s, seconds in ((BASELINE, frame.baseline), (ENV, frame.seconds))
        )
        for link in links:
            baseline = old_share * link.costs[BASELINE].total
            seconds = new_share * link.costs[ENV].total
            width = max(baseline, seconds)
            if width > _NARROWEST * max(old.total, new.total):
                name = link.callee.function.label
                child = FlameNode(name=name, baseline=baseline, seconds=seconds)
                heapq.heappush(heap, (-width, next(ticket), frame, child, (*stack, link.callee)))

    offer_children(root, (graph.root,))
    for _ in range(_MOST_NODES):
        if not heap:
            break
        _, _, parent, frame, stack = heapq.heappop(heap)
        parent.children.append(frame)
        if len(stack) < _DEEPEST:
            offer_children(frame, stack)
    return root
