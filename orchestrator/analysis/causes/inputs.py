"""Unchanged code that works harder was given more to do. This finds out by whom."""

from collections import defaultdict

from orchestrator.analysis.causes.blame import Ledger
from orchestrator.analysis.causes.functions import Function
from orchestrator.analysis.causes.pairing import Link, Node

_LEVELS = 2  # of unchanged callers to look past; further up, an edit is likely a coincidence
_ENOUGH = 0.7  # of the extra time
_ALONE = 0.85
_NEGLIGIBLE = 0.05


def find_providers(node: Node, ledger: Ledger) -> dict[Node, float]:
    """The callers that changed what it is given, with their parts; none if that is not clear."""
    if node.edited is not False:
        return {}
    providers = _providers(node, ledger, _LEVELS)
    providers.pop(node, None)
    found = sum(providers.values())
    return {caller: part / found for caller, part in providers.items()} if found > _ENOUGH else {}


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
        if seconds <= _NEGLIGIBLE * whole:
            continue
        caller, part = link.caller, seconds / whole
        if _call_was_edited(link):
            providers[caller] += part
            continue
        above = _providers(caller, ledger, levels - 1) if levels > 1 and not caller.edited else {}
        # Slower for one of its callers and not for the others: the difference is that caller's.
        alone = part > _ALONE and len(usual) > 1 and _spares_others(link, usual, ledger.side)
        if not above and alone and not caller.is_passage and caller.function.origin != "user":
            above = {caller: 1.0}
        for provider, inner in above.items():
            providers[provider] += part * inner
    return providers


def _ratio(link: Link, side: int) -> float:
    here, there = link.costs[side], link.costs[1 - side]
    return here.total / here.calls / max(there.total / there.calls, 1e-12)


def _slowing(link: Link, side: int) -> float:
    """Seconds by which the calls that both sides make take longer."""
    there = link.costs[1 - side]
    common = min(link.costs[side].calls, there.calls)
    return max(0.0, _ratio(link, side) - 1) * there.total / there.calls * common


def _spares_others(slowed: Link, usual: list[Link], side: int) -> bool:
    ratio = _ratio(slowed, side)
    limit = max(ratio**0.5, ratio / 3)
    return all(_ratio(link, side) < limit for link in usual if link is not slowed)


def _call_was_edited(link: Link) -> bool:
    old, new = link.caller.old, link.caller.new
    if not (old and new and link.caller.edited) or link.caller.is_passage:
        return False
    before, after = (_arguments(side, link.callee.function.plain_name) for side in (old, new))
    return bool(before and after) and before != after


def _arguments(caller: Function, name: str) -> set[str]:
    """What follows each call of `name`, up to the end of the line."""
    lines = ("".join(line.partition("#")[0].split()) for line in caller.source.splitlines())
    return {line.partition(f"{name}(")[2] for line in lines if f"{name}(" in line}
