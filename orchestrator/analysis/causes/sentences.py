"""The words for a cause, and the paragraph that opens a case."""

import re
from dataclasses import dataclass

from orchestrator.analysis.causes.functions import Function
from orchestrator.analysis.causes.model import Cause, Counter
from orchestrator.analysis.causes.native_split import native_growth
from orchestrator.analysis.causes.pairing import BASELINE, ENV, Costs, Node
from orchestrator.analysis.causes.ranking import Evidence, Suspect
from orchestrator.model.profile import COLLECTOR, STATEMENT

_COUNTER_CHANGE = 1.5  # a smaller ratio is not worth a sentence
_MOSTLY = 0.6


@dataclass(frozen=True)
class Wording:
    slower: bool
    script: bool

    @property
    def change(self) -> str:
        return "slowdown" if self.slower else "speed-up"

    @property
    def per_call(self) -> str:
        return "" if self.script else " per call of the case"

    def cause(self, suspect: Suspect, caller: Node | None) -> str:
        """`caller` is the nearest function above it that is worth naming."""
        node, evidence = suspect.node, suspect.main
        if node.function.name == COLLECTOR:
            old, new = (_duration(cost.total) for cost in node.costs)
            return f"Long garbage collections take {new}{self.per_call}, against {old}."
        if evidence.kind == "part" and evidence.other:
            same_calls = _number(node.costs[BASELINE].calls) == _number(node.costs[ENV].calls)
            how = f"which {_takes(node, 'total')}" if same_calls else self._called(node.costs)
            verb = "adds" if self.slower else "saves"
            return (
                f"Much of what {evidence.other.function.title} {verb} is in {_named(node)}, {how}."
            )
        if evidence.kind == "calls":
            return self._changed_calls(node, evidence, caller)
        if node.presence != "both":
            return f"{_named(node)} is {self._called(node.costs)}."
        if evidence.kind == "work" and evidence.link:
            callee = evidence.link.callee.function.title
            same = " Its source is unchanged, so look at its input." if node.edited is False else ""
            return f"{_named(node)} {self._calls(callee, evidence.link.costs)}.{same}"
        if evidence.kind == "helper" and evidence.other:
            helper = "native " * evidence.other.function.is_native + evidence.other.function.title
            return f"{_named(node)} {_takes(node, 'total')}; the difference is in {helper}."
        if evidence.kind == "native":
            kind = "Native " if node.function.is_native else ""
            where = f", called from {_named(caller)}," if caller else ""
            return f"{kind}{node.function.title}{where} {_takes(node, 'total')}."
        return _own_work(node)

    def _changed_calls(self, node: Node, evidence: Evidence, caller: Node | None) -> str:
        direct = evidence.link and evidence.link.callee is node and evidence.other is caller
        costs = evidence.link.costs if evidence.link and direct else node.costs
        if caller is None or not (direct or len(node.callers) == 1):
            where = f", chiefly under {_named(caller)}" if caller else ""
            return f"{_named(node)} is {self._called(costs)}{where}."
        sentence = f"{_named(caller)} {self._calls(_named(node, caller), costs)}"
        if evidence.displaced and evidence.displaced.function.title != node.function.title:
            instead = "and no longer" if self.slower else "but now calls"
            return f"{sentence}, {instead} {evidence.displaced.function.title}."
        if direct and not costs[BASELINE].calls and _has_call(caller.old, node):
            return f"{sentence}; the old source has that call too, but did not reach it."
        return f"{sentence}."

    def _calls(self, callee: str, costs: Costs) -> str:
        old, new = costs[BASELINE].calls, costs[ENV].calls
        if not old:
            return f"now calls {callee}, {_times(new)}{self.per_call}"
        if not new:
            return f"no longer calls {callee}, which it did {_times(old)}{self.per_call}"
        return f"now calls {callee} {_times(new)}{self.per_call} instead of {_number(old)}"

    def _called(self, costs: Costs) -> str:
        old, new = costs[BASELINE].calls, costs[ENV].calls
        if not old:
            return f"newly called, {_times(new)}{self.per_call}"
        if not new:
            return f"no longer called (before: {_times(old)}{self.per_call})"
        return f"called {_times(new)}{self.per_call} instead of {_number(old)}"

    def leading(self, causes: list[Cause]) -> list[str]:
        first, *others = [cause for cause in causes if cause.within is None]
        sentences = [
            first.sentence,
            f"That is an estimated {_percent(first.share or 0)} of the {self.change}.",
        ]
        sentences += [cause.sentence for cause in causes if cause.within == first.function][:1]
        if others and (others[0].share or 0) >= 0.2:
            sentences.append(f"Next, at {_percent(others[0].share or 0)}: {others[0].sentence}")
        return sentences

    def counters(self, counters: list[Counter], line: int | None) -> list[str]:
        """Those that moved the way the time did."""
        moved = []
        for counter in counters:
            fewer, more = (counter.baseline, counter.count)[:: 1 if self.slower else -1]
            if more > _COUNTER_CHANGE * fewer:
                moved.append(counter)
        if not moved:
            return []
        counts = ", ".join(f"{c.name} {_number(c.baseline)} → {_number(c.count)}" for c in moved)
        where = f" on line {line}" if line else self.per_call
        if self.slower and any("traces" in counter.name for counter in moved):
            return [f"There is more tracing (retracing){where}: {counts}."]
        return [f"TensorFlow builds {'more' if self.slower else 'less'}{where}: {counts}."]

    def region(self, node: Node) -> str:
        return (
            f"Most of the {self.change} lies under {_named(node)}, which {_takes(node, 'total')}."
        )

    def background(self, share: float, old_python: str, new_python: str) -> list[str]:
        if share < _MOSTLY:
            return []
        alike = (
            f"Functions that did not change are all {'slower' if self.slower else 'faster'} alike"
        )
        if old_python == new_python:
            return [f"{alike}, which points to the interpreter's build or to contention."]
        return [f"{alike}, which points to the interpreter: Python {old_python} → {new_python}."]

    def native(self, share: float) -> list[str]:
        if share < _MOSTLY:
            return []
        return [f"Most of the {self.change} is in native code, which cProfile cannot see into."]


def _has_call(caller: Function | None, callee: Node) -> bool:
    """Only of a plain function: a method of that name may be another class's."""
    call = rf"(?<![\w.])(?<!def ){re.escape(callee.function.name)}\("
    return caller is not None and re.search(call, caller.source) is not None


def _own_work(node: Node) -> str:
    sentence = f"{_named(node)} {_takes(node, 'own')}"
    growth = node.costs[ENV].own - node.costs[BASELINE].own
    unseen = "operators or native calls that cProfile does not list"
    if growth and native_growth(node) / growth > _MOSTLY:
        return f"{sentence}, in {unseen}."
    if node.edited is False or node.function.name == STATEMENT:
        return f"{sentence}. Its source is unchanged: look at its input, and at {unseen}."
    if any(
        link.callee is node and link.costs[0].calls != link.costs[1].calls for link in node.callees
    ):
        old, new = (_number(cost.calls) for cost in node.costs)
        return f"{_named(node)} recurses differently: {new} calls instead of {old}."
    return f"{sentence}, in its own code."


def _takes(node: Node, time: str) -> str:
    old, new = (_duration(getattr(cost, time) / (cost.calls or 1)) for cost in node.costs)
    each = "" if node.function.name == STATEMENT else " a call"
    return f"takes {new}{each} instead of {old}"


def _named(node: Node, beside: Node | None = None) -> str:
    """With its place, unless that of a function `beside` it in the same file was just given."""
    function = node.function
    if not function.place or (
        beside and beside.function.place and beside.function.path == function.path
    ):
        return function.title
    return f"{function.title} ({function.place})"


def _number(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def _times(count: float) -> str:
    return {"1": "once", "2": "twice"}.get(_number(count), f"{_number(count)} times")


def _percent(share: float) -> str:
    return f"{share:.0%}"


def _duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{_number(seconds / size)} {unit}"
    return f"{seconds * 1e9:.0f} ns"
