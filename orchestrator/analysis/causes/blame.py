"""Splits the change among functions, so that the parts add up to it.

Seconds here count towards the change: for a speed-up, they are seconds saved.
"""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.analysis.causes.pairing import Link, Node, PairedGraph
from orchestrator.analysis.causes.volumes import Volumes, trace_volumes

_WITNESSES = 8  # unchanged functions that it takes to tell how everything else moved
_WITNESS_SHARE = 0.002  # of the case's time; cheaper functions are mostly profiler overhead
_HEAVIEST_WITNESSES = 40
_ERRORS = 2.5  # standard errors that a difference must exceed; many functions get a chance to


@dataclass
class Blame:
    """What one function answers for."""

    own: float = 0.0  # its own code, call for call
    calls: dict[Link, float] = field(default_factory=lambda: defaultdict(float))  # more or fewer
    # Generic functions below it that take longer, call for call.
    helpers: dict[Node, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def seconds(self) -> float:
        return self.own + sum(self.calls.values()) + sum(self.helpers.values())


@dataclass
class Ledger:
    side: int  # the slower one
    change: float  # seconds, above zero
    blames: dict[Node, Blame]
    volumes: Volumes  # of the slower side
    background: float  # seconds that go with a drift common to unchanged functions

    def growth(self, item: Node | Link) -> float:
        return item.costs[self.side].total - item.costs[1 - self.side].total


def assign_blame(graph: PairedGraph, side: int, change: float) -> Ledger:
    """`change` is the seconds to be explained, against which blame is large or small."""
    added, dropped = trace_volumes(graph, side), trace_volumes(graph, 1 - side)
    drift = _common_drift(graph, side)
    blames: dict[Node, Blame] = defaultdict(Blame)
    background = 0.0
    for node in graph.nodes:
        here, there = node.costs[side].own, node.costs[1 - side].own
        rate = here - there - added.own.get(node, 0.0) + dropped.own.get(node, 0.0)
        # Drift can only excuse a change, never create one.
        expected = (there - dropped.own.get(node, 0.0)) * (drift - 1)
        excused = sorted((0.0, expected, rate))[1]
        background += excused
        blames[node].own = _beyond_noise(node, rate - excused)
    for volumes, sign in ((added, 1), (dropped, -1)):
        for link, seconds in volumes.chosen.items():
            blames[link.caller].calls[link] += sign * seconds
    return Ledger(side, change, blames, added, background)


def _beyond_noise(node: Node, seconds: float) -> float:
    """Shrinks a difference in time to nothing as it nears its own error (James and Stein)."""
    sides = zip((node.old, node.new), node.costs, strict=True)
    noise = _ERRORS * math.hypot(*(side.error * cost.own for side, cost in sides if side))
    return seconds * (1 - (noise / seconds) ** 2) if abs(seconds) > noise else 0.0


def _common_drift(graph: PairedGraph, side: int) -> float:
    """How much slower the typical unchanged function is: the interpreter, or the machine."""
    floor = _WITNESS_SHARE * graph.root.costs[1 - side].total
    witnesses = [
        node
        for node in graph.nodes
        if node.costs[1 - side].own > floor and not node.edited and _same_calls(node)
    ]
    if len(witnesses) < _WITNESSES:
        return 1.0
    witnesses.sort(key=lambda node: -node.costs[1 - side].own)
    return statistics.median(
        node.costs[side].own / node.costs[1 - side].own for node in witnesses[:_HEAVIEST_WITNESSES]
    )


def _same_calls(node: Node) -> bool:
    return abs(node.costs[0].calls - node.costs[1].calls) <= 0.02 * node.costs[0].calls
