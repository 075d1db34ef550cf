"""Turns blame into a short list of suspects: functions that a maintainer would open."""

from collections import defaultdict
from dataclasses import dataclass, field
from sys import stdlib_module_names
from typing import Literal

from orchestrator.analysis.causes.blame import Blame, Ledger
from orchestrator.analysis.causes.inputs import find_providers
from orchestrator.analysis.causes.pairing import Link, Node
from orchestrator.model.profile import STATEMENT

_MOST_SUSPECTS = 8
_SMALLEST_SHARE = 0.03  # of the change
_MAJOR_SHARE = 0.2
_TRACE_SHARE = 0.002  # below this, blame is not worth following
_STANDS_OUT = 0.2  # of what the caller answers for
_DOMINATES = 0.4
_CALL_SECONDS = 3e-7
_DEEPEST = 12  # generic functions and wrappers to look through

# calls: `other` calls it more. work: its own code takes longer, or it calls `other` more.
# helper: the unchanged `other` takes longer for it. native: it takes longer when `other` calls it.
# part: it is where much of the time of `other`, an earlier suspect, goes.
Kind = Literal["calls", "work", "helper", "native", "part"]


@dataclass
class Evidence:
    kind: Kind
    seconds: float
    other: Node | None = None
    link: Link | None = None  # the calls whose number changed
    displaced: Node | None = None  # what the caller no longer calls, now that it calls this


@dataclass
class Suspect:
    node: Node
    evidence: list[Evidence] = field(default_factory=list)
    within: "Suspect | None" = None

    @property
    def seconds(self) -> float:
        return sum(item.seconds for item in self.evidence)

    @property
    def main(self) -> Evidence:
        return max(self.evidence, key=lambda item: item.seconds)


def rank_suspects(ledger: Ledger) -> list[Suspect]:
    ranker = _Ranker(ledger)
    for node, blame in list(ledger.blames.items()):
        if node.function.is_generic:
            ranker.settle_generic(node, blame)
    for node, blame in list(ledger.blames.items()):
        if not node.function.is_generic:
            ranker.settle(node, blame)
    ranked = sorted(ranker.suspects.values(), key=lambda suspect: -suspect.seconds)
    whole = max(ledger.change, sum(suspect.seconds for suspect in ranked[:_MOST_SUSPECTS]))
    kept = [s for s in ranked if s.seconds >= _SMALLEST_SHARE * whole][:_MOST_SUSPECTS]
    major = [s for s in kept if s is kept[0] or s.seconds >= _MAJOR_SHARE * whole]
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
        self.trace = _TRACE_SHARE * ledger.change
        self.suspects: dict[Node, Suspect] = {}

    def accuse(self, node: Node, evidence: Evidence) -> None:
        self.suspects.setdefault(node, Suspect(node)).evidence.append(evidence)

    def settle_generic(self, node: Node, blame: Blame) -> None:
        """Its blame goes to the function that it now calls, or else to those that it works for."""
        rest = blame.seconds
        if rest > self.trace:
            rest -= self._accuse_callees(node, blame)
        if abs(rest) > self.trace:
            for host, share in self._hosts(node, 1 if rest > 0 else -1).items():
                self.ledger.blames[host].helpers[node] += rest * share

    def settle(self, node: Node, blame: Blame) -> None:
        rest = blame.seconds
        if rest <= self.trace:
            return
        rest -= self._accuse_callees(node, blame)
        for helper, seconds in list(blame.helpers.items()):
            if min(seconds, rest) > self.trace and _answers_for_itself(helper, node):
                self.accuse(helper, Evidence("native", min(seconds, rest), node))
                rest -= min(seconds, rest)
                del blame.helpers[helper]
        if rest > self.trace:
            # The largest item stands for the rest.
            items = [Evidence("work", blame.own)]
            items += [Evidence("work", s, link.callee, link) for link, s in blame.calls.items()]
            items += [Evidence("helper", s, helper) for helper, s in blame.helpers.items()]
            main = max(items, key=lambda item: item.seconds)
            busiest = max(items, key=lambda item: item.seconds if item.link else 0.0)
            if busiest.link and busiest.seconds > _STANDS_OUT * rest:
                main = busiest  # a count is better evidence than a time
            providers = find_providers(node, self.ledger)
            for provider, part in providers.items():
                self.accuse(provider, Evidence("helper", rest * part, node))
            if not providers:
                self.accuse(node, Evidence(main.kind, rest, main.other, main.link))

    def _accuse_callees(self, node: Node, blame: Blame) -> float:
        """Names the callees whose extra calls stand out, and gives the seconds that they take."""
        net = blame.seconds
        gross = max(blame.own, 0) + sum(s for s in blame.calls.values() if s > 0)
        enough = min(_STANDS_OUT * gross, _MAJOR_SHARE / 2 * self.ledger.change)
        named: list[tuple[Node, Link, float]] = []
        for link, seconds in blame.calls.items():
            if seconds <= self.trace or seconds < enough:
                continue
            # Unchanged code that makes more of its usual calls is a loop that runs longer.
            usual = link.costs[1 - self.ledger.side].calls > 0
            target = self._target(link)
            looping = usual and not node.edited and not node.is_passage
            if target and target is not node and not (looping and target.presence == "both"):
                named.append((target, link, seconds))
        named = [
            (target, link, s + self._cost_of_calling(link, blame)) for target, link, s in named
        ]
        whole = sum(seconds for _, _, seconds in named)
        taken = min(whole, net)
        dropped = [link for link in blame.calls if not link.costs[self.ledger.side].calls]
        rival = min(dropped, key=lambda link: blame.calls[link], default=None)
        replaced = rival and len(named) == 1 and -blame.calls[rival] > _STANDS_OUT * whole
        displaced = rival.callee if rival and replaced and not rival.callee.is_passage else None
        for target, link, seconds in named:
            self.accuse(target, Evidence("calls", taken * seconds / whole, node, link, displaced))
            del blame.calls[link]
        blame.own += whole - taken  # the dropped calls that offset them are now accounted for
        return taken

    def _cost_of_calling(self, link: Link, blame: Blame) -> float:
        """Takes from the caller's own blame what its loop and the calls themselves could cost."""
        extra = link.costs[self.ledger.side].calls - link.costs[1 - self.ledger.side].calls
        seconds = max(0.0, min(blame.own, extra * _CALL_SECONDS))
        blame.own -= seconds
        return seconds

    def _target(self, link: Link) -> Node | None:
        """The function that these calls are meant for, behind any wrappers."""
        if not link.callee.is_passage:
            return link.callee
        reached = self._beyond({link.callee: 1.0})
        named = {node: part for node, part in reached.items() if link.caller.mentions(node)}
        for candidates, least in ((named, 0.05), (reached, 0.5)):
            best = max(candidates, key=lambda node: candidates[node], default=None)
            if best and candidates[best] >= least:
                return best
        return None if link.callee.function.is_generic else link.callee

    def _beyond(self, front: dict[Node, float]) -> dict[Node, float]:
        """Follows extra calls down to the first functions that are neither generic nor wrappers."""
        volumes = self.ledger.volumes
        reached: dict[Node, float] = defaultdict(float)
        for _ in range(_DEEPEST):
            below: dict[Node, float] = defaultdict(float)
            for node, part in front.items():
                flows = [(link, volumes.inherited.get(link, 0.0)) for link in node.callees]
                whole = volumes.own.get(node, 0.0) + sum(flow for _, flow in flows)
                for link, flow in flows:
                    if flow > 0 and part * flow > 0.005 * whole:
                        (below if link.callee.is_passage else reached)[link.callee] += (
                            part * flow / whole
                        )
            front = below
        return reached

    def _hosts(self, node: Node, sign: int) -> dict[Node, float]:
        """The nearest callers that are not generic, by how much longer their usual calls take."""
        hosts: dict[Node, float] = defaultdict(float)
        front = {node: 1.0}
        seen: set[Node] = set()
        for _ in range(_DEEPEST):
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

    def largest_part(self, suspect: Suspect) -> Suspect | None:
        """The callee in which most of a suspect's extra time is spent, if there is one."""
        main = suspect.main
        if main.kind == "calls":
            parts = self._beyond({suspect.node: 1.0})
        elif main.link and not main.link.callee.is_passage:
            parts = {main.link.callee: self.ledger.volumes.through(main.link) / suspect.seconds}
        elif main.kind == "helper" and main.other and not main.other.is_passage:
            parts = {main.other: main.seconds / suspect.seconds}
        else:
            return None
        best = max(parts, key=lambda node: parts[node], default=None)
        if best is None or parts[best] < _DOMINATES:
            return None
        seconds = min(parts[best], 1.0) * suspect.seconds
        if seconds < _MAJOR_SHARE * self.ledger.change:
            return None
        return Suspect(best, [Evidence("part", seconds, suspect.node)], within=suspect)


def _answers_for_itself(helper: Node, host: Node) -> bool:
    """If the caller did not change, the change is in the native library, or in Python itself."""
    if host.edited:
        return False
    function = helper.function
    if function.origin == "native" and function.path.partition(".")[0] not in stdlib_module_names:
        return True
    return host.function.name == STATEMENT and function.origin in ("native", "stdlib")
