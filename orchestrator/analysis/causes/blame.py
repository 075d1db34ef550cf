"""Splits a change in time among functions, so that the parts add up to it.

In this module, positive seconds are in the direction of the change. So for a speed-up they are
seconds saved. A function's own time is its self time. A link is the calls from one function to
another. Extra calls are those that one side makes and the other does not.
"""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass, field

from orchestrator.analysis.causes.matching import Costs, Link, Node, PairedGraph

# A witness is a function with the same code and calls on both sides. It takes this many to tell how
# the speed of everything else moved.
_FEWEST_WITNESSES = 8
_LEAST_WITNESS_SHARE = 0.002  # of the case's time; cheaper functions are mostly profiler overhead
_MOST_WITNESSES = 40  # the costliest are used, since their times are the most precise
# A difference in own time must exceed this many. It is above 2 because many functions are tested.
_LEAST_STANDARD_ERRORS = 2.5

_DOWNWARD_SWEEPS = 2  # passes over the graph; more than one is needed only for cycles
_UPWARD_SWEEPS = 25
_LEAST_CARRIED_SHARE = 1e-4  # of the case's time; less is not carried round a cycle again
_LEAST_TRACKED_SHARE = 0.002  # of the case's time; less is not followed back out of a wrapper
_WEIGHT_OF_A_SIGN = 20.0  # each sign that ties a way into a wrapper to a way out multiplies by this


@dataclass
class Volumes:
    """The seconds that one side spends in calls that the other side does not make."""

    own: dict[Node, float] = field(default_factory=dict)  # the part of each function's own time
    # By link: the seconds in extra calls that its caller chose to make, and in those that it made
    # only because it was itself called more often.
    chosen: dict[Link, float] = field(default_factory=lambda: defaultdict(float))
    inherited: dict[Link, float] = field(default_factory=lambda: defaultdict(float))

    def through(self, link: Link) -> float:
        return self.chosen.get(link, 0.0) + self.inherited.get(link, 0.0)


@dataclass
class Blame:
    """The seconds of a change that are attributed to one function.

    They are divided into its self time, changes in the number of calls that it makes, and changes
    in the time of generic functions that it calls, such as builtins.
    """

    own: float = 0.0  # its own code, call for call
    calls: dict[Link, float] = field(default_factory=lambda: defaultdict(float))  # more or fewer
    # Generic functions below it that take longer, call for call.
    helpers: dict[Node, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def seconds(self) -> float:
        return self.own + sum(self.calls.values()) + sum(self.helpers.values())


@dataclass
class Ledger:
    """The attribution of one change in time to all the functions of a paired call graph."""

    side: int  # the slower one
    change: float  # seconds, above zero
    blames: dict[Node, Blame]
    volumes: Volumes  # of the slower side
    background: float  # seconds that go with a drift common to unchanged functions

    def growth(self, item: Node | Link) -> float:
        """Returns how much more cumulative time a function or link takes on the slower side."""
        return item.costs[self.side].total - item.costs[1 - self.side].total


def assign_blame(graph: PairedGraph, side: int, change: float) -> Ledger:
    """Attributes the extra time of the slower `side` to functions, and returns the ledger.

    Time in extra calls goes to the function that decided to make them. The rest of a change in a
    function's self time stays with that function, after subtracting noise and the change that
    unchanged functions have in common. `change` is the seconds to be explained, against which a
    function's blame is judged large or small.
    """
    added, dropped = _trace_volumes(graph, side), _trace_volumes(graph, 1 - side)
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
    """Returns a difference in a function's self time, shrunk towards 0 to allow for noise.

    The method is positive-part James-Stein. A difference within `_LEAST_STANDARD_ERRORS` standard
    errors becomes 0.
    """
    sides = zip((node.old, node.new), node.costs, strict=True)
    noise = _LEAST_STANDARD_ERRORS * math.hypot(
        *(side.error * cost.own for side, cost in sides if side)
    )
    return seconds * (1 - (noise / seconds) ** 2) if abs(seconds) > noise else 0.0


def _common_drift(graph: PairedGraph, side: int) -> float:
    """Returns the median ratio of the two sides' self times, over the unchanged functions.

    Such a common change is due to the interpreter or the machine. Returns 1 if there are too few
    unchanged functions.
    """
    floor = _LEAST_WITNESS_SHARE * graph.root.costs[1 - side].total
    witnesses = [
        node
        for node in graph.nodes
        if node.costs[1 - side].own > floor and not node.edited and _same_calls(node)
    ]
    if len(witnesses) < _FEWEST_WITNESSES:
        return 1.0
    witnesses.sort(key=lambda node: -node.costs[1 - side].own)
    return statistics.median(
        node.costs[side].own / node.costs[1 - side].own for node in witnesses[:_MOST_WITNESSES]
    )


def _same_calls(node: Node) -> bool:
    return abs(node.costs[0].calls - node.costs[1].calls) <= 0.02 * node.costs[0].calls


def _trace_volumes(graph: PairedGraph, side: int) -> Volumes:
    """Attributes the time of one side's extra calls to the functions that decided to make them.

    Extra calls are those that the other side does not make. Only self time is moved between
    functions, so nothing is counted twice, even with recursion. Cumulative times serve as weights:
    they show which caller of a shared wrapper made the costly calls.
    """
    tracer = _Tracer(graph, side)
    for node in graph.nodes * _DOWNWARD_SWEEPS:
        tracer.price(node)
    tracer.carry_up()
    return tracer.volumes


def _clamp(value: float) -> float:
    return max(0.0, min(value, 1.0))


class _Tracer:
    """Finds which functions are responsible for the calls that only one side makes.

    It first estimates the time of those extra calls, from the root of the call graph down. It then
    moves that time up to the callers that decided to make the calls.
    """

    def __init__(self, graph: PairedGraph, side: int) -> None:
        self.graph, self.side = graph, side
        self.volumes = Volumes()
        # For each link with extra calls: their total time, the part of them that follows from
        # extra calls to the caller, and the part that is not offset by calls that were dropped.
        self.time: dict[Link, float] = {}
        self.follows: dict[Link, float] = {}
        self.lasting: dict[Link, float] = {}
        self.shares: dict[tuple[Node, Link | None], list[tuple[Link, float]]] = {}
        for node in graph.nodes:
            for link in node.callees:
                if link.callee is not node and self.extra(link.costs):
                    self.time[link] = self.at_average_price(link.costs)

    def extra(self, costs: Costs) -> float:
        """Returns the fraction of this side's calls that the other side does not make."""
        here, there = costs[self.side].calls, costs[1 - self.side].calls
        return 1 - there / here if here > there else 0.0

    def growth(self, costs: Costs) -> float:
        return max(0.0, costs[self.side].total - costs[1 - self.side].total)

    def at_average_price(self, costs: Costs) -> float:
        """Returns the seconds that this side's extra calls would take at the mean time per call.

        The result is capped at the measured increase in cumulative time.
        """
        return min(self.extra(costs) * costs[self.side].total, self.growth(costs))

    def price(self, node: Node) -> None:
        """Divides the time of extra calls to a function between itself and its callees."""
        arriving = [link for link in node.callers if link in self.time]
        leaving = [link for link in node.callees if link in self.time]
        if not (arriving or leaving):
            return
        here, there = node.costs[self.side], node.costs[1 - self.side]
        gains = {link: self.extra(link.costs) * link.costs[self.side].calls for link in arriving}
        gained = sum(gains.values())
        # Calls that merely came by another route are not extra.
        net = _clamp((here.calls - there.calls) / gained) if gained else 0.0
        budget = self._not_rerouted(gains, gained - (here.calls - there.calls)) if net else 0.0
        extra = min(self.extra(node.costs), self._extra_from_outside(node)) if net else 0.0
        own_growth = max(0.0, here.own - there.own)
        own = min(extra * here.own, own_growth, budget if there.calls else own_growth)
        for link in leaving:
            self.time[link] = self.at_average_price(link.costs)
            self.follows[link] = 0.0
        usual = [link for link in leaving if not self._is_written_in(link)]
        for link in usual:
            self.follows[link] = _clamp(extra / self.extra(link.costs))
        budget -= own + sum(self.time[link] for link in leaving)
        # The extra calls may take other branches than the usual ones...
        others = sum(self.time[link] * (1 - self.follows[link]) for link in usual)
        if budget + others > 0 and others:
            for link in usual:
                self.follows[link] += (1 - self.follows[link]) * _clamp(budget / others + 1)
        # ...and may be dearer than they are.
        room = own_growth - own + sum(self.growth(k.costs) - self.time[k] for k in leaving)
        if budget > 0 and room > 0:
            used = _clamp(budget / room)
            own += (own_growth - own) * used
            for link in leaving:
                self.time[link] += (self.growth(link.costs) - self.time[link]) * used
        self.volumes.own[node] = own
        self._weigh(node, arriving, leaving)

    def _not_rerouted(self, gains: dict[Link, float], rerouted: float) -> float:
        """Returns the time of the extra calls to a function, less those that changed their route.

        The calls that its old callers no longer make are taken to come from new callers first, as
        when one is moved into a helper. It may be the outermost of many, and hold all the time.
        """
        rerouted, seconds = max(0.0, rerouted), 0.0
        for is_new in (True, False):
            group = [k for k in gains if (not k.costs[1 - self.side].calls) == is_new]
            if gained := sum(gains[link] for link in group):
                seconds += _clamp(1 - rerouted / gained) * sum(self.time[link] for link in group)
                rerouted = max(0.0, rerouted - gained)
        return seconds

    def _is_written_in(self, link: Link) -> bool:
        """Returns whether the caller is the user's, and only this side's source has the call.

        Its time is then that edit's doing, however often the caller is called. In a library's
        release, functions are rewritten all along the path, and such a call singles out none.
        """
        caller, callee = link.caller, link.callee.function
        here, there = ((caller.old, caller.new)[side] for side in (self.side, 1 - self.side))
        is_named = here and there and here.mentions(callee) and not there.mentions(callee)
        is_users_edit = caller.function.origin == "user" and caller.edited
        return bool(is_named and is_users_edit and not link.costs[1 - self.side].calls)

    def _extra_from_outside(self, node: Node) -> float:
        """Returns the fraction of the calls to a function that the other side does not make.

        The function's calls to itself are left out, since it is itself responsible for deeper
        recursion.
        """
        here, there = (
            sum(link.costs[side].calls for link in node.callers if link.caller is not node)
            for side in (self.side, 1 - self.side)
        )
        return 1 - there / here if here > there else 0.0

    def _weigh(self, node: Node, arriving: list[Link], leaving: list[Link]) -> None:
        """Records what share of a function's extra calls to each callee is a net increase in time.

        The remaining share is offset by other calls that this side no longer makes.
        """
        arrived = sum(self.time[link] for link in arriving)
        left = sum(self.time[link] for link in leaving)
        above = sum(self.time[k] * self.lasting.get(k, 1) for k in arriving) / (arrived or 1)
        here = _clamp(self.growth(node.costs) / left) if left else 0.0
        for link in leaving:
            self.lasting[link] = self.follows[link] * above + (1 - self.follows[link]) * here

    def carry_up(self) -> None:
        """Moves the self time of extra calls up the graph, to the callers that added the calls."""
        # Time that enters a wrapper keeps the link by which it came, to find its way out again.
        carried: dict[Node, dict[Link | None, float]] = defaultdict(lambda: defaultdict(float))
        for node, seconds in self.volumes.own.items():
            carried[node][None] = seconds
        whole = self.graph.root.costs[self.side].total
        for sweep in range(_UPWARD_SWEEPS):
            for node in reversed(self.graph.nodes):
                if sum(carried[node].values()) <= (_LEAST_CARRIED_SHARE * whole if sweep else 0):
                    continue
                for origin, seconds in carried.pop(node).items():
                    for link, share in self._shares(node, origin):
                        # What still circles in recursion at the end stays with the recursion.
                        follows = self.follows[link] if sweep < _UPWARD_SWEEPS - 1 else 0.0
                        onward = seconds * share * follows
                        self.volumes.chosen[link] += seconds * share - onward
                        self.volumes.inherited[link] += onward
                        tracked = link.caller.is_passage and onward > _LEAST_TRACKED_SHARE * whole
                        entry = origin if node.is_passage else link
                        carried[link.caller][entry if tracked else None] += onward

    def _shares(self, node: Node, origin: Link | None) -> list[tuple[Link, float]]:
        """Divides the time of the extra calls to a function among its callers.

        Returns a (link, share) pair for each caller that makes extra calls. The shares add up to 1.
        """
        if (node, origin) not in self.shares:
            weights = [
                (link, (self.time[link] + 1e-18) * (self.lasting[link] + 0.01))
                for link in node.callers
                if link in self.time
            ]
            if origin and len(weights) > 1:
                weights = [(link, w * self._affinity(link, origin)) for link, w in weights]
            whole = sum(weight for _, weight in weights)
            self.shares[node, origin] = [(link, weight / whole) for link, weight in weights]
        return self.shares[node, origin]

    def _affinity(self, entry: Link, exit_: Link) -> float:
        """Returns a weight for how likely calls that enter a wrapper by `entry` leave by `exit_`.

        The weight rises if both links gained the same number of calls, and if the source of the
        wrapper's caller names the wrapper's callee.
        """
        if entry.caller is exit_.callee:
            return 1.0  # it trivially names itself, and its time would go round for ever
        gained, passed_on = (self.extra(k.costs) * k.costs[self.side].calls for k in (entry, exit_))
        same_count = math.isclose(gained, passed_on, rel_tol=0.01)
        return _WEIGHT_OF_A_SIGN ** (same_count + entry.caller.mentions(exit_.callee))
