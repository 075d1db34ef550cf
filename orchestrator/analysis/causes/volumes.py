"""Passes the time of extra calls up to the functions that decided to make them.

Only own times are moved, so nothing is counted twice however the functions recurse. Total times
serve as weights: they tell whose calls to a shared wrapper were the costly ones.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.analysis.causes.pairing import Costs, Link, Node, PairedGraph

_DOWNWARD_SWEEPS = 2
_UPWARD_SWEEPS = 25
_NEGLIGIBLE = 1e-5  # of the case's time


@dataclass
class Volumes:
    """Seconds that one side spends in calls that the other does not make."""

    own: dict[Node, float] = field(default_factory=dict)  # the part of each function's own time
    # By link: what its caller chose to add, and what it added as it was itself called more.
    chosen: dict[Link, float] = field(default_factory=lambda: defaultdict(float))
    inherited: dict[Link, float] = field(default_factory=lambda: defaultdict(float))

    def through(self, link: Link) -> float:
        return self.chosen.get(link, 0.0) + self.inherited.get(link, 0.0)


def trace_volumes(graph: PairedGraph, side: int) -> Volumes:
    tracer = _Tracer(graph, side)
    for node in graph.nodes * _DOWNWARD_SWEEPS:
        tracer.price(node)
    tracer.carry_up()
    return tracer.volumes


def _clamp(value: float, most: float = 1.0) -> float:
    return max(0.0, min(value, most))


class _Tracer:
    def __init__(self, graph: PairedGraph, side: int) -> None:
        self.graph, self.side = graph, side
        self.volumes = Volumes()
        # For each link with extra calls: their total time, the part of them that follows from
        # extra calls to the caller, and the part that is not offset by calls that were dropped.
        self.time: dict[Link, float] = {}
        self.follows: dict[Link, float] = {}
        self.lasting: dict[Link, float] = {}
        for node in graph.nodes:
            for link in node.callees:
                if link.callee is not node and self.extra(link.costs):
                    self.time[link] = self.at_average_price(link.costs)

    def extra(self, costs: Costs) -> float:
        """The fraction of this side's calls that the other side does not make."""
        here, there = costs[self.side].calls, costs[1 - self.side].calls
        return 1 - there / here if here > there else 0.0

    def growth(self, costs: Costs) -> float:
        return max(0.0, costs[self.side].total - costs[1 - self.side].total)

    def at_average_price(self, costs: Costs) -> float:
        return min(self.extra(costs) * costs[self.side].total, self.growth(costs))

    def price(self, node: Node) -> None:
        """Shares what the function's extra calls cost among its own time and its callees."""
        arriving = [link for link in node.callers if link in self.time]
        leaving = [link for link in node.callees if link in self.time]
        if not (arriving or leaving):
            return
        here, there = node.costs[self.side], node.costs[1 - self.side]
        gained = sum(self.extra(link.costs) * link.costs[self.side].calls for link in arriving)
        # Calls that merely came by another route are not extra.
        net = _clamp((here.calls - there.calls) / gained) if gained else 0.0
        arrived = sum(self.time[link] for link in arriving)
        budget = net * arrived
        extra = min(self.extra(node.costs), self._extra_from_outside(node)) if net else 0.0
        own_growth = max(0.0, here.own - there.own)
        own = min(extra * here.own, own_growth, budget if there.calls else own_growth)
        for link in leaving:
            self.time[link] = self.at_average_price(link.costs)
            self.follows[link] = _clamp(extra / self.extra(link.costs))
        budget -= own + sum(self.time[link] * self.follows[link] for link in leaving)
        # The extra calls may take other branches than the usual ones...
        others = sum(self.time[link] * (1 - self.follows[link]) for link in leaving)
        if budget > 0 and others:
            for link in leaving:
                self.follows[link] += (1 - self.follows[link]) * _clamp(budget / others)
        budget -= others
        # ...and may be dearer than they are.
        room = own_growth - own + sum(self.growth(k.costs) - self.time[k] for k in leaving)
        if budget > 0 and room > 0:
            own += (own_growth - own) * _clamp(budget / room)
            for link in leaving:
                self.time[link] += (self.growth(link.costs) - self.time[link]) * _clamp(
                    budget / room
                )
        self.volumes.own[node] = own
        self._weigh(node, arriving, leaving)

    def _extra_from_outside(self, node: Node) -> float:
        """Deeper recursion is the function's own doing."""
        here, there = (
            sum(link.costs[side].calls for link in node.callers if link.caller is not node)
            for side in (self.side, 1 - self.side)
        )
        return 1 - there / here if here > there else 0.0

    def _weigh(self, node: Node, arriving: list[Link], leaving: list[Link]) -> None:
        arrived = sum(self.time[link] for link in arriving)
        left = sum(self.time[link] for link in leaving)
        above = sum(self.time[k] * self.lasting.get(k, 1) for k in arriving) / (arrived or 1)
        here = _clamp(self.growth(node.costs) / left) if left else 0.0
        for link in leaving:
            self.lasting[link] = self.follows[link] * above + (1 - self.follows[link]) * here

    def carry_up(self) -> None:
        carried = defaultdict(float, self.volumes.own)
        negligible = _NEGLIGIBLE * self.graph.root.costs[self.side].total
        weights = {node: self._shares(node) for node in self.graph.nodes}
        for sweep in range(_UPWARD_SWEEPS):
            for node in reversed(self.graph.nodes):
                if carried[node] <= (negligible if sweep else 0):
                    continue
                seconds, carried[node] = carried[node], 0.0
                for link, share in weights[node]:
                    # What still circles in recursion at the end stays with the recursion.
                    follows = self.follows[link] if sweep < _UPWARD_SWEEPS - 1 else 0.0
                    self.volumes.chosen[link] += seconds * share * (1 - follows)
                    self.volumes.inherited[link] += seconds * share * follows
                    carried[link.caller] += seconds * share * follows

    def _shares(self, node: Node) -> list[tuple[Link, float]]:
        weights = [
            (link, self.time[link] * (self.lasting[link] + 0.01) + 1e-18)
            for link in node.callers
            if link in self.time
        ]
        whole = sum(weight for _, weight in weights)
        return [(link, weight / whole) for link, weight in weights]
