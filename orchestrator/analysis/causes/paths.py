"""The likeliest call path to each function. cProfile records pairs of calls, not stacks."""

import heapq
import itertools

from orchestrator.analysis.causes.blame import Ledger
from orchestrator.analysis.causes.pairing import Node
from orchestrator.model.profile import THREADS

_MOST = 0.6  # of the change


class Paths:
    """Of all the paths to a function, takes the one whose weakest link grew the most."""

    def __init__(self, root: Node, ledger: Ledger) -> None:
        self._parents: dict[Node, Node | None] = {}
        ticket = itertools.count()
        # Among equals the link that grew more wins, and then the one that was found first.
        heap: list[tuple[float, float, int, Node, Node | None]] = [(-1e300, 0, -1, root, None)]
        while heap:
            narrowest, _, _, node, parent = heapq.heappop(heap)
            if node in self._parents:
                continue
            self._parents[node] = parent
            for link in node.callees:
                cost = link.costs[ledger.side]
                if cost.calls and link.callee not in self._parents:
                    width = max(ledger.growth(link), 0.0) + cost.total / 1000
                    entry = (max(narrowest, -width), -width, next(ticket), link.callee, node)
                    heapq.heappush(heap, entry)

    def to(self, node: Node, caller: Node | None = None) -> list[Node]:
        """From the user's code down to the function, without the wrappers between them."""
        path = [node, caller] if caller else [node]
        while (parent := self._parents.get(path[-1])) is not None:
            path.append(parent)
        between = [
            step
            for step in reversed(path[1:])
            if step.function.name == THREADS
            or not step.is_passage
            or (step is caller and not step.function.is_generic)
        ]
        return [*between, node]


def enclosing(root: Node, ledger: Ledger) -> Node | None:
    """The deepest library function under which most of a scattered change lies."""
    node, deepest, seen = root, None, {root}
    while links := [link for link in node.callees if link.callee not in seen]:
        link = max(links, key=ledger.growth)
        # A function that was replaced has all its time as growth, but saves its forerunner's.
        if min(ledger.growth(link), ledger.growth(link.callee)) < _MOST * ledger.change:
            break
        node = link.callee
        seen.add(node)
        if node.presence == "both" and node.function.origin == "library" and not node.is_passage:
            deepest = node
    return deepest
