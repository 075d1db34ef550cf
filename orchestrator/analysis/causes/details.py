"""Builds what is shown beside the causes: function table, counters, flame graph and diffs."""

import difflib
import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.analysis.causes.findings import Counter, FlameNode, FunctionChange
from orchestrator.analysis.causes.graph import Function
from orchestrator.analysis.causes.matching import BASELINE, ENV, Node, PairedGraph
from orchestrator.model.profile import BRANCHES, CASE, Profile

_MOST_CHANGED_ROWS = 35  # of the function table
_COSTLIEST_ROWS = 5  # listed even if they did not change, since that is news too
_GENERIC_FUNCTION_WEIGHT = 0.15  # ranks helpers low, since they name no file to open
_RANKING_SECONDS_PER_CALL = 1e-7  # what one call more or less counts for, besides its time

_MOST_FLAME_FRAMES = 300
_MOST_FLAME_DEPTH = 60  # readers of nested JSON have recursion limits
NARROWEST_FRAME_SHARE = 0.004  # of a flame graph's width; a narrower frame cannot be read

_Entry = tuple[float, int, FlameNode, FlameNode, tuple[Node, ...]]

_DIFF_CONTEXT_LINES = 3
_MOST_DIFF_LINES = 120  # for one function

_Lines = list[tuple[int, str]]


def tabulate_functions(graph: PairedGraph) -> list[FunctionChange]:
    """Returns the rows of the function table: those that changed most, and the costliest."""
    nodes = [node for node in graph.nodes if node.function.name not in (CASE, *BRANCHES)]
    changed = sorted(nodes, key=_interest, reverse=True)[:_MOST_CHANGED_ROWS]
    costliest = sorted(nodes, key=lambda node: node.costs[ENV].own, reverse=True)[:_COSTLIEST_ROWS]
    # Methods of one name in one file go side by side, so that neither is taken for the other.
    groups: dict[object, list[Node]] = {}
    for node in dict.fromkeys(changed + costliest):
        special = node.function.plain_name.startswith(("__", "<"))
        groups.setdefault(node if special else node.function.identifier, []).append(node)
    return [function_change(node) for group in groups.values() for node in group]


def function_change(node: Node) -> FunctionChange:
    """Returns a function's calls and times on both sides, as a row of the function table."""
    old, new = node.costs
    return FunctionChange(
        function=node.function.identifier,
        qualified_name=node.function.title,
        line=None if node.function.is_exit else node.function.line or None,
        presence=node.presence,
        baseline_calls=round(old.calls, 6),
        calls=round(new.calls, 6),
        baseline_own=old.own,
        own=new.own,
        baseline_total=old.total,
        total=new.total,
    )


def _interest(node: Node) -> float:
    """Returns the score, in seconds, by which the function table ranks a function's change."""
    old, new = node.costs
    calls = abs(new.calls - old.calls)
    # Total time counts as far as the calls changed, or every ancestor of a change would lead.
    recalled = calls / (max(new.calls, old.calls) or 1) * abs(new.total - old.total)
    plumbing = node.function.is_generic and not node.function.is_native
    seconds = max(abs(new.own - old.own), recalled) + calls * _RANKING_SECONDS_PER_CALL
    return seconds * (_GENERIC_FUNCTION_WEIGHT if plumbing else 1)


def compare_counters(baseline: Profile, env: Profile, line: int | None = None) -> list[Counter]:
    """Returns both sides' counts of events, such as traces, for one call of the case.

    If `line` is given, only the script's statement that starts there is counted.
    """
    old, new = _per_call(baseline, line), _per_call(env, line)
    return [Counter(name=name, baseline=old[name], count=new[name]) for name in {**old, **new}]


def _per_call(profile: Profile, line: int | None) -> dict[str, float]:
    counts: dict[str, float] = defaultdict(float)
    for section in profile.sections:
        if line in (None, section.line):
            for name, count in section.counters.items():
                counts[name] += count / max(profile.calls, 1)
    return counts


def build_flame(graph: PairedGraph) -> FlameNode:
    """Infers a flame graph of both sides from the call graph, adding the widest frames first.
    cProfile records no stacks, so each frame's time is divided among its callees in the shares that
    they have over the whole profile.
    """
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
            if width > NARROWEST_FRAME_SHARE * max(old.total, new.total):
                name, presence = link.callee.function.label, link.callee.presence
                child = FlameNode(name=name, baseline=baseline, seconds=seconds, presence=presence)
                heapq.heappush(heap, (-width, next(ticket), frame, child, (*stack, link.callee)))

    offer_children(root, (graph.root,))
    for _ in range(_MOST_FLAME_FRAMES):
        if not heap:
            break
        _, _, parent, frame, stack = heapq.heappop(heap)
        parent.children.append(frame)
        if len(stack) < _MOST_FLAME_DEPTH:
            offer_children(frame, stack)
    return root


def diff_sources(nodes: list[Node]) -> str | None:
    """Returns a unified diff of these functions' source, with the line numbers of their files.

    Returns None if nothing changed, or if the source was not stored.
    """
    diffs = [_diff(node) for node in dict.fromkeys(nodes)]
    return "".join(diffs) or None


def _diff(node: Node) -> str:
    if node.edited is False or any(side and not side.source for side in (node.old, node.new)):
        return ""
    # A function that ran on one side only may exist on both, so it is shown as run, not as added.
    header = [
        f"{mark} {prefix}/{side.path}" if side else f"{mark} (not called)"
        for mark, prefix, side in (("---", "a", node.old), ("+++", "b", node.new))
    ]
    lines = list(_hunks(_numbered(node.old), _numbered(node.new), node.function.title))
    if len(lines) > _MOST_DIFF_LINES:
        lines[_MOST_DIFF_LINES:] = [f"@@ {len(lines) - _MOST_DIFF_LINES} more lines @@"]
    return "\n".join(header + lines) + "\n" if lines else ""


def _numbered(function: Function | None) -> _Lines:
    return [
        (first + offset, line)
        for first, text in (function.parts if function else ())
        for offset, line in enumerate(text.removesuffix("\n").split("\n"))
    ]


def _hunks(old: _Lines, new: _Lines, title: str) -> Iterator[str]:
    # Indentation is ignored, since a move between projects or classes often changes it.
    old_text, new_text = ([line.strip() for _, line in side] for side in (old, new))
    matcher = difflib.SequenceMatcher(None, old_text, new_text, autojunk=False)
    for group in matcher.get_grouped_opcodes(_DIFF_CONTEXT_LINES):
        before, after = old[group[0][1] : group[-1][2]], new[group[0][3] : group[-1][4]]
        yield f"@@ -{_span(before)} +{_span(after)} @@ {title}"
        for tag, old_start, old_end, new_start, new_end in group:
            if tag != "equal":
                yield from (f"-{line}" for _, line in old[old_start:old_end])
            mark = " " if tag == "equal" else "+"
            yield from (mark + line for _, line in new[new_start:new_end])


def _span(lines: _Lines) -> str:
    return f"{lines[0][0] if lines else 0},{len(lines)}"
