"""Chooses the few functions to name as causes, from the seconds attributed to every function.

These suspects are the functions whose source a maintainer would want to open.
"""

import heapq
import itertools
from collections import defaultdict
from dataclasses import dataclass, field
from sys import stdlib_module_names
from typing import Literal

from orchestrator.analysis.causes.blame import Blame, Ledger
from orchestrator.analysis.causes.graph import Function
from orchestrator.analysis.causes.matching import Link, Node
from orchestrator.model.profile import BRANCHES, STATEMENT

MAJORITY_SHARE = 0.6  # of a change; more than half, since shares are estimates

_MOST_SUSPECTS = 8
_LEAST_SUSPECT_SHARE = 0.03  # of the change; a smaller suspect is not listed
MAJOR_SUSPECT_SHARE = 0.2  # of the change; a major suspect also has its largest part named
_LEAST_FOLLOWED_SHARE = 0.002  # of the change; less blame is not worth following
_LEAST_CALLEE_SHARE = 0.2  # of a caller's blame, for the calls to one callee to be named
_LEAST_PART_SHARE = 0.4  # of a suspect's time, for one callee to be named as its part
_MOST_SECONDS_TO_CALL = 3e-7  # what one more call may add to its caller's own time
_MOST_PASSAGE_DEPTH = 12  # generic functions and wrappers to look through

# calls: `other` calls it more. work: its own code takes longer, or it calls `other` more.
# helper: the unchanged `other` takes longer for it. native: it takes longer when `other` calls it.
# part: it is where much of the time of `other`, an earlier suspect, goes.
_ClueKind = Literal["calls", "work", "helper", "native", "part"]

# A provider is a caller that gives an unchanged function more to do. This many levels of callers
# are searched; further up, an edit is likely a coincidence.
_MOST_PROVIDER_LEVELS = 2
_LEAST_PROVIDED_SHARE = 0.7  # of the extra time, for providers to be blamed in the function's place
_LEAST_SOLE_PROVIDER_SHARE = 0.85  # of the extra time, for a caller to be blamed without an edit
_LEAST_PROVIDER_SHARE = 0.05  # of the extra time; a caller with less is not looked at


@dataclass
class Clue:
    """One reason to suspect a function, with the seconds of the change that it accounts for."""

    kind: _ClueKind
    seconds: float
    other: Node | None = None
    link: Link | None = None  # the calls whose number changed
    displaced: Node | None = None  # what the caller no longer calls, now that it calls this


@dataclass
class Suspect:
    """A function that may be a cause. `within` is the suspect whose time includes this one's."""

    node: Node
    clues: list[Clue] = field(default_factory=list)
    within: "Suspect | None" = None

    @property
    def seconds(self) -> float:
        return sum(item.seconds for item in self.clues)

    @property
    def main(self) -> Clue:
        return max(self.clues, key=lambda item: item.seconds)


def rank_suspects(ledger: Ledger) -> list[Suspect]:
    """Returns the functions to name as causes, from the blame in a ledger.

    The major suspects come first, then the callees that hold most of their time, then the minor
    ones. Each group is ordered by seconds.
    """
    ranker = _Ranker(ledger)
    for node, blame in list(ledger.blames.items()):
        if node.function.is_generic:
            ranker.settle_generic(node, blame)
    for node, blame in list(ledger.blames.items()):
        if not node.function.is_generic:
            ranker.settle(node, blame)
    ranked = sorted(ranker.suspects.values(), key=lambda suspect: -suspect.seconds)
    whole = max(ledger.change, sum(suspect.seconds for suspect in ranked[:_MOST_SUSPECTS]))
    kept = [s for s in ranked if s.seconds >= _LEAST_SUSPECT_SHARE * whole][:_MOST_SUSPECTS]
    major = [s for s in kept if s is kept[0] or s.seconds >= MAJOR_SUSPECT_SHARE * whole]
    named = {suspect.node for suspect in kept}
    parts = {
        part.node: part
        for suspect in reversed(major)
        if (part := ranker.largest_part(suspect)) and part.node not in named
    }
    return major + sorted(parts.values(), key=lambda part: -part.seconds) + kept[len(major) :]


class _Ranker:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.trace = _LEAST_FOLLOWED_SHARE * ledger.change
        self.suspects: dict[Node, Suspect] = {}

    def accuse(self, node: Node, clue: Clue) -> None:
        self.suspects.setdefault(node, Suspect(node)).clues.append(clue)

    def settle_generic(self, node: Node, blame: Blame) -> None:
        """Reassigns the seconds attributed to a generic function, such as a builtin.

        They go to the callees that the function now calls more often, and the rest to its callers.
        """
        rest = blame.seconds
        if rest > self.trace:
            rest -= self._accuse_callees(node, blame)
        if abs(rest) > self.trace:
            for host, share in self._hosts(node, 1 if rest > 0 else -1).items():
                self.ledger.blames[host].helpers[node] += rest * share

    def settle(self, node: Node, blame: Blame) -> None:
        """Records whom to suspect for the seconds attributed to a function.

        The suspects may be its callees, its callers or the function itself.
        """
        rest = blame.seconds
        if rest <= self.trace:
            return
        rest -= self._accuse_callees(node, blame)
        for helper, seconds in list(blame.helpers.items()):
            if min(seconds, rest) > self.trace and _answers_for_itself(helper, node):
                self.accuse(helper, Clue("native", min(seconds, rest), node))
                rest -= min(seconds, rest)
                del blame.helpers[helper]
        if rest > self.trace:
            # The largest item stands for the rest.
            items = [Clue("work", blame.own)]
            items += [Clue("work", s, link.callee, link) for link, s in blame.calls.items()]
            items += [Clue("helper", s, helper) for helper, s in blame.helpers.items()]
            main = max(items, key=lambda item: item.seconds)
            busiest = max(items, key=lambda item: item.seconds if item.link else 0.0)
            if busiest.link and busiest.seconds > _LEAST_CALLEE_SHARE * rest:
                main = busiest  # a count is better evidence than a time
            providers = _find_providers(node, self.ledger)
            for provider, part in providers.items():
                self.accuse(provider, Clue("helper", rest * part, node))
            if not providers:
                self.accuse(node, Clue(main.kind, rest, main.other, main.link))

    def _accuse_callees(self, node: Node, blame: Blame) -> float:
        """Marks as suspects the callees whose extra calls are a large part of a function's blame.

        Returns the seconds that were moved from the function to those callees.
        """
        net = blame.seconds
        gross = max(blame.own, 0) + sum(s for s in blame.calls.values() if s > 0)
        enough = min(_LEAST_CALLEE_SHARE * gross, MAJOR_SUSPECT_SHARE / 2 * self.ledger.change)
        named: list[tuple[Node, Link, float]] = []
        for link, seconds in blame.calls.items():
            if seconds <= self.trace or seconds < enough:
                continue
            # Unchanged code that makes more of its usual calls is a loop that runs longer.
            usual = link.costs[1 - self.ledger.side].calls > 0
            target = self._target(link)
            looping = usual and not node.edited and not node.is_passage
            if target and target is not node and not (looping and target.presence == "both"):
                named.append((target, link, seconds + self._cost_of_calling(link, blame)))
        whole = sum(seconds for _, _, seconds in named)
        taken = min(whole, net)
        dropped = [link for link in blame.calls if not link.costs[self.ledger.side].calls]
        rival = min(dropped, key=lambda link: blame.calls[link], default=None)
        replaced = rival and len(named) == 1 and -blame.calls[rival] > _LEAST_CALLEE_SHARE * whole
        displaced = rival.callee if rival and replaced and not rival.callee.is_passage else None
        for target, link, seconds in named:
            self.accuse(target, Clue("calls", taken * seconds / whole, node, link, displaced))
            del blame.calls[link]
        blame.own += whole - taken  # the dropped calls that offset them are now accounted for
        return taken

    def _cost_of_calling(self, link: Link, blame: Blame) -> float:
        """Subtracts the overhead of making a link's extra calls from the caller's blame.

        Returns the seconds that were removed.
        """
        extra = link.costs[self.ledger.side].calls - link.costs[1 - self.ledger.side].calls
        seconds = max(0.0, min(blame.own, extra * _MOST_SECONDS_TO_CALL))
        blame.own -= seconds
        return seconds

    def _target(self, link: Link) -> Node | None:
        """Returns the function that a link's calls are meant for, behind any wrappers, or None."""
        if not link.callee.is_passage:
            return link.callee
        reached = self._beyond(link.callee)
        named = {node: part for node, part in reached.items() if link.caller.mentions(node)}
        for candidates, least in ((named, 0.05), (reached, 0.5)):
            best = max(candidates, key=lambda node: candidates[node], default=None)
            if best and candidates[best] >= least:
                return best
        return None if link.callee.function.is_generic else link.callee

    def _beyond(self, start: Node) -> dict[Node, float]:
        """Follows extra calls down from `start`, through generic functions and wrappers.

        Returns the first functions that the calls reach which are neither, each with its share of
        the time.
        """
        volumes, front = self.ledger.volumes, {start: 1.0}
        reached: dict[Node, float] = defaultdict(float)
        for _ in range(_MOST_PASSAGE_DEPTH):
            below: dict[Node, float] = defaultdict(float)
            for node, part in front.items():
                flows = [(link, volumes.inherited.get(link, 0.0)) for link in node.callees]
                whole = volumes.own.get(node, 0.0) + sum(flow for _, flow in flows)
                for link, flow in flows:
                    if flow > 0 and part * flow > 0.005 * whole:
                        found = below if link.callee.is_passage else reached
                        found[link.callee] += part * flow / whole
            front = below
        return reached

    def _hosts(self, node: Node, sign: int) -> dict[Node, float]:
        """Returns a function's nearest callers that are not generic, each with a share of blame.

        A caller's share is in proportion to how much longer the calls that both sides make now
        take. If `sign` is -1, it is in proportion to how much shorter they are.
        """
        hosts: dict[Node, float] = defaultdict(float)
        front = {node: 1.0}
        seen: set[Node] = set()
        for _ in range(_MOST_PASSAGE_DEPTH):
            above: dict[Node, float] = defaultdict(float)
            seen.update(front)
            for callee, part in front.items():
                links = [
                    link
                    for link in callee.callers
                    if link.caller not in seen or not link.caller.function.is_generic
                ]
                weights = [
                    max(sign * (self.ledger.growth(k) - self.ledger.volumes.through(k)), 1e-18)
                    for k in links
                ]
                whole = sum(weights)
                for link, weight in zip(links, weights, strict=True):
                    if part * weight > 0.01 * whole:
                        generic = link.caller.function.is_generic
                        (above if generic else hosts)[link.caller] += part * weight / whole
            front = above
        return hosts

    def _in_standard_library(self, suspect: Suspect) -> dict[Node, float]:
        """Returns the share of a suspect's time in each standard function that it calls itself."""
        links = (link for link in suspect.node.callees if link.callee.function.origin == "stdlib")
        return {k.callee: self.ledger.volumes.through(k) / suspect.seconds for k in links}

    def largest_part(self, suspect: Suspect) -> Suspect | None:
        """Returns the callee that holds a large part of a suspect's extra time, or None."""
        main = suspect.main
        if main.kind == "calls":
            parts = self._beyond(suspect.node)
            if max(parts.values(), default=0.0) < _LEAST_PART_SHARE:
                parts = self._in_standard_library(suspect)
        elif main.link and not main.link.callee.is_passage:
            parts = {main.link.callee: self.ledger.volumes.through(main.link) / suspect.seconds}
        elif main.kind == "helper" and main.other and not main.other.is_passage:
            parts = {main.other: main.seconds / suspect.seconds}
        else:
            return None
        best = max(parts, key=lambda node: parts[node], default=None)
        if best is None or parts[best] < _LEAST_PART_SHARE:
            return None
        seconds = min(parts[best], 1.0) * suspect.seconds
        if seconds < MAJOR_SUSPECT_SHARE * self.ledger.change:
            return None
        return Suspect(best, [Clue("part", seconds, suspect.node)], within=suspect)


def _answers_for_itself(helper: Node, host: Node) -> bool:
    """Returns whether a slower generic function is to be blamed rather than its caller, `host`.

    The function is blamed only if `host` was not edited. It must also belong to a native library,
    or be a part of Python that a script's statement calls directly.
    """
    if host.edited:
        return False
    function = helper.function
    if function.origin == "native" and function.path.partition(".")[0] not in stdlib_module_names:
        return True
    return host.function.name == STATEMENT and function.origin in ("native", "stdlib")


def _find_providers(node: Node, ledger: Ledger) -> dict[Node, float]:
    """Returns the callers that make an unchanged function slower by giving it more work.

    Each caller is mapped to its share of the extra time. The result is empty unless the function is
    known to be unchanged and those callers account for most of its extra time.
    """
    if node.edited is not False:
        return {}
    providers = _providers(node, ledger, _MOST_PROVIDER_LEVELS)
    providers.pop(node, None)
    found = sum(providers.values())
    return (
        {caller: part / found for caller, part in providers.items()}
        if found > _LEAST_PROVIDED_SHARE
        else {}
    )


def _providers(node: Node, ledger: Ledger, levels: int) -> dict[Node, float]:
    usual = [
        link
        for link in node.callers
        if link.caller is not node and link.costs[0].calls and link.costs[1].calls
    ]
    slowing = {link: _slowing(link, ledger.side) for link in usual}
    whole = sum(slowing.values())
    providers: dict[Node, float] = defaultdict(float)
    for link, seconds in slowing.items():
        if seconds <= _LEAST_PROVIDER_SHARE * whole:
            continue
        caller, part = link.caller, seconds / whole
        if _call_was_edited(link):
            providers[caller] += part
            continue
        above = _providers(caller, ledger, levels - 1) if levels > 1 and not caller.edited else {}
        # Slower for one of its callers and not for the others: the difference is that caller's.
        alone = (
            part > _LEAST_SOLE_PROVIDER_SHARE
            and len(usual) > 1
            and _spares_others(link, usual, ledger.side)
        )
        if not above and alone and not caller.is_passage and caller.function.origin != "user":
            above = {caller: 1.0}
        for provider, inner in above.items():
            providers[provider] += part * inner
    return providers


def _ratio(link: Link, side: int) -> float:
    """Returns the time per call along a link on `side`, divided by that on the other side."""
    here, there = link.costs[side], link.costs[1 - side]
    return here.total / here.calls / max(there.total / there.calls, 1e-12)


def _slowing(link: Link, side: int) -> float:
    """Returns how many more seconds a link's calls take on `side`, counting no extra calls."""
    there = link.costs[1 - side]
    common = min(link.costs[side].calls, there.calls)
    return max(0.0, _ratio(link, side) - 1) * there.total / there.calls * common


def _spares_others(slowed: Link, usual: list[Link], side: int) -> bool:
    """Returns whether a function slowed far less for its other callers than along `slowed`."""
    ratio = _ratio(slowed, side)
    limit = max(ratio**0.5, ratio / 3)
    return all(_ratio(link, side) < limit for link in usual if link is not slowed)


def _call_was_edited(link: Link) -> bool:
    """Returns whether the caller's source passes other arguments to the callee than it did."""
    old, new = link.caller.old, link.caller.new
    if not (old and new and link.caller.edited) or link.caller.is_passage:
        return False
    before, after = (_arguments(side, link.callee.function.plain_name) for side in (old, new))
    return bool(before and after) and before != after


def _arguments(caller: Function, name: str) -> set[str]:
    """Returns the text that follows each call of `name` in a function, to the end of its line."""
    lines = ("".join(line.partition("#")[0].split()) for line in caller.source.splitlines())
    return {line.partition(f"{name}(")[2] for line in lines if f"{name}(" in line}


class Paths:
    """Finds the likeliest call path to each function, since cProfile records no stacks.

    Each call along a path has gained some time. The chosen path is the one whose smallest gain is
    largest.
    """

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
        """Returns the path from the user's code down to a function, without wrappers.

        If `caller` is given, the path reaches the function through that caller.
        """
        path = [node, caller] if caller else [node]
        while (parent := self._parents.get(path[-1])) is not None:
            path.append(parent)
        between = [
            step
            for step in reversed(path[1:])
            if step.function.name in BRANCHES
            or not step.is_passage
            or (step is caller and not step.function.is_generic)
        ]
        return [*between, node]


def enclosing(root: Node, ledger: Ledger) -> Node | None:
    """Returns the deepest library function under which most of a change lies, or None."""
    node, deepest, seen = root, None, {root}
    while links := [link for link in node.callees if link.callee not in seen]:
        link = max(links, key=ledger.growth)
        # A function that was replaced has all its time as growth, but saves its forerunner's.
        if min(ledger.growth(link), ledger.growth(link.callee)) < MAJORITY_SHARE * ledger.change:
            break
        node = link.callee
        seen.add(node)
        if node.presence == "both" and node.function.origin == "library" and not node.is_passage:
            deepest = node
    return deepest
