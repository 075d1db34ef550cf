"""The two call graphs laid over each other."""

from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.analysis.causes.functions import Function
from orchestrator.analysis.causes.graphs import CallGraph, Cost, postorder
from orchestrator.analysis.causes.matching import match_functions
from orchestrator.analysis.causes.model import FunctionChange, Presence

BASELINE, ENV = 0, 1

Costs = tuple[Cost, Cost]  # in the baseline, and in the environment


@dataclass(eq=False)
class Node:
    old: Function | None
    new: Function | None
    function: Function  # the newer of the two
    costs: Costs
    callees: list["Link"] = field(default_factory=list, repr=False)
    callers: list["Link"] = field(default_factory=list, repr=False)

    @property
    def presence(self) -> Presence:
        return "new" if self.old is None else "vanished" if self.new is None else "both"

    @property
    def is_passage(self) -> bool:
        """Calls to it are meant for something behind it."""
        return self.function.is_generic or self.function.is_forwarder

    def mentions(self, other: "Node") -> bool:
        return any(side.mentions(other.function) for side in (self.old, self.new) if side)

    @cached_property
    def edited(self) -> bool | None:
        """Whether its code differs, if that can be told."""
        old, new = self.old, self.new
        if old is None or new is None:
            return None
        if old.source and new.source:
            return _code(old.source) != _code(new.source)
        if old.checksum and old.python == new.python:
            return old.checksum != new.checksum
        return None

    def change(self) -> FunctionChange:
        old, new = self.costs
        return FunctionChange(
            function=self.function.identifier,
            qualified_name=self.function.title,
            line=self.function.line or None,
            presence=self.presence,
            baseline_calls=round(old.calls, 6),
            calls=round(new.calls, 6),
            baseline_own=old.own,
            own=new.own,
            baseline_total=old.total,
            total=new.total,
        )


@dataclass(eq=False)
class Link:
    caller: Node
    callee: Node
    costs: Costs


@dataclass
class PairedGraph:
    root: Node
    nodes: list[Node]  # callers before callees, cycles apart


def pair_graphs(baseline: CallGraph, env: CallGraph) -> PairedGraph:
    matches = match_functions(baseline, env)
    olds = {new: old for old, new in matches.items()}
    nodes: dict[Function, Node] = {}
    for function, cost in env.costs.items():
        old = olds.get(function)
        nodes[function] = Node(
            old, function, function, (baseline.costs[old] if old else Cost(), cost)
        )
    for function, cost in baseline.costs.items():
        if function in matches:
            nodes[function] = nodes[matches[function]]
        else:
            nodes[function] = Node(function, None, function, (cost, Cost()))
    links: dict[tuple[Node, Node], list[Cost]] = {}
    for side, graph in ((BASELINE, baseline), (ENV, env)):
        for caller, callees in graph.callees.items():
            for callee, cost in callees.items():
                if caller in nodes and callee in nodes:
                    links.setdefault((nodes[caller], nodes[callee]), [Cost(), Cost()])[side] = cost
    for (above, below), (old_cost, new_cost) in links.items():
        link = Link(above, below, (old_cost, new_cost))
        above.callees.append(link)
        below.callers.append(link)
    root = nodes[env.root]
    reached = postorder(root, lambda node: (link.callee for link in node.callees))
    return PairedGraph(root, list(dict.fromkeys([*reversed(reached), *nodes.values()])))


def _code(source: str) -> str:
    lines = (line for line in source.splitlines() if not line.lstrip().startswith("#"))
    return "".join("".join(lines).split())
