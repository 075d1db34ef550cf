"""Builds the explanation of a change from two profiles and the measured times."""

import math
import re
from collections.abc import Iterator

from orchestrator.analysis.causes import details
from orchestrator.analysis.causes.blame import Ledger, assign_blame
from orchestrator.analysis.causes.findings import (
    Cause,
    Counter,
    Doubt,
    Evidence,
    EvidenceKind,
    Explanation,
    Mention,
)
from orchestrator.analysis.causes.graph import Function, build_graph, postorder
from orchestrator.analysis.causes.matching import (
    BASELINE,
    ENV,
    Link,
    Node,
    PairedGraph,
    pair_graphs,
)
from orchestrator.analysis.causes.ranking import (
    MAJOR_SUSPECT_SHARE,
    MAJORITY_SHARE,
    Clue,
    Paths,
    Suspect,
    enclosing,
    rank_suspects,
)
from orchestrator.analysis.causes.start_methods import slower_start
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.profile import COLLECTOR, STATEMENT, Profile

# A slowdown that gains hide is reported from this much of the threshold, since its size is a guess.
_LEAST_HIDDEN_PER_THRESHOLD = 0.8
_LEAST_REST = 0.1  # of a profile; less is too little to serve as a clock
_LEAST_COUNTER_RATIO = 1.5  # a smaller ratio is not worth a sentence

# The evidence counts as weak past any of the next four limits. The profiles must show this share of
# the measured change, on a log scale.
_LEAST_REPRODUCED_SHARE = 0.3
_LEAST_FIRST_CAUSE_SHARE = 0.25  # of the change; with less, the change is scattered
_MOST_CAUSES_OVER_CHANGE = 2.0  # causes that add up to more are cancelled by gains elsewhere
_PROFILE_NOISE_RATIO = 1.15  # one profile's times vary by about this much

# One takes up to a second, and the probes, the terminal and the report all ask for it.
_explained: dict[tuple[object, ...], Explanation] = {}
_MOST_REMEMBERED = 256


def explain(
    baseline: Profile,
    env: Profile,
    timing: Timing,
    line: int | None = None,
    exit_line: int | None = None,
) -> Explanation:
    """Returns the likely causes of a measured change, from a profile of each side.

    The profiles are scaled to the times in `timing`, and causes are ranked only if its verdict is a
    change. `line` narrows a script to the statement that starts there, and `timing` must then be
    that statement's. `exit_line` is the line number that stands for the script's exit.
    """
    digests = (hash(each.model_dump_json()) for each in (baseline, env))
    key = (*digests, timing.model_dump_json(), line, exit_line)
    if key not in _explained:
        if len(_explained) >= _MOST_REMEMBERED:
            _explained.clear()
        _explained[key] = _explain(baseline, env, timing, line, exit_line)
    return _explained[key].model_copy()


def _explain(
    baseline: Profile, env: Profile, timing: Timing, line: int | None, exit_line: int | None
) -> Explanation:
    if line is not None and line not in _lines_kept_apart(baseline, env):
        return Explanation(line=line, exit_line=exit_line, doubts=["not_apart"])
    old, new = (build_graph(profile, line, exit_line) for profile in (baseline, env))
    counters = details.compare_counters(baseline, env, line)
    if not (old.seconds and new.seconds):
        return Explanation(doubts=["no_python"], counters=counters)
    profiled_ratio = new.seconds / old.seconds
    # The profiles say how the time divides; the paired rounds say how much there is.
    old_seconds = _positive(timing.baseline_seconds) or old.seconds
    ratio = _positive(timing.ratio) or profiled_ratio
    new_seconds = _positive(timing.seconds) or old_seconds * ratio
    old.scale(1, old_seconds / old.seconds)
    new.scale(1, new_seconds / new.seconds)
    graph = pair_graphs(old, new)
    change, native = new_seconds - old_seconds, sum(node.native_growth for node in graph.nodes)
    found = Explanation(
        script=any(function.name == STATEMENT for function in env.functions),
        line=line,
        exit_line=exit_line,
        profiled_share=min(
            s.profiled_share for p in (baseline, env) for s in p.sections if line in (None, s.line)
        ),
        pythons=(baseline.python, env.python),
        measured_ratio=new_seconds / old_seconds,
        profiled_ratio=profiled_ratio,
        python_change=change - native,
        native_change=native,
        functions=details.tabulate_functions(graph),
        counters=counters,
        flame=details.build_flame(graph),
    )
    slower = timing.verdict == "slower"
    if timing.changed and change * (1 if slower else -1) > 0:
        found.change = "slower" if slower else "faster"
        found.start_methods = slower_start(baseline, env) if slower else None
        found.mostly_native = native / change >= MAJORITY_SHARE
        _add_causes(found, graph, assign_blame(graph, ENV if slower else BASELINE, abs(change)))
    # Counts are exact, however unsure the times are.
    side = BASELINE if found.change == "faster" else ENV
    found.moved_counters, found.moved_counters_line = _moved_counters(baseline, env, graph, side)
    if found.change != "slower":
        found.hidden = _hidden_cause(graph, found.script, timing.threshold)
    return found


def _positive(value: float | None) -> float | None:
    return value if value is not None and 0 < value < math.inf else None


def _lines_kept_apart(baseline: Profile, env: Profile) -> set[int | None]:
    """Returns the line numbers of the statements that were profiled separately on both sides."""
    return {section.line for section in baseline.sections} & {s.line for s in env.sections}


def _add_causes(found: Explanation, graph: PairedGraph, ledger: Ledger) -> None:
    suspects, is_reproduced = rank_suspects(ledger), _is_reproduced(found)
    if not is_reproduced:
        # Scaling has then given every function the change. Calls, edits and shares are still facts.
        found.mostly_native = False
        suspects = [
            each
            for each in suspects
            if each.seconds >= _LEAST_FIRST_CAUSE_SHARE * ledger.change
            if not _rests_on_times(each)
            or _is_much_of(_ratio_by_share(each.node, graph), found.measured_ratio)
        ]
    found.causes = causes = _causes(suspects, graph, ledger, found.script)
    explained = sum(cause.share or 0.0 for cause in causes if cause.within is None)
    found.unexplained = max(0.0, round(1 - explained, 6))
    found.doubts = list(_doubts(found, ledger, suspects))
    if not is_reproduced:
        return
    found.mostly_drift = ledger.background / ledger.change >= MAJORITY_SHARE
    if (not causes or (causes[0].share or 0) < 0.5) and (node := enclosing(graph.root, ledger)):
        found.enclosing = _evidence("enclosing", node)
        found.enclosing.slower, found.enclosing.script = ledger.side == ENV, found.script


def _is_reproduced(found: Explanation) -> bool:
    return _is_much_of(found.profiled_ratio, found.measured_ratio)


def _is_much_of(shown: float, measured: float) -> bool:
    """Returns whether a ratio that the profiles show is enough of the one that was measured."""
    return math.log(shown) / math.log(measured) >= _LEAST_REPRODUCED_SHARE


def _ratio_by_share(node: Node, graph: PairedGraph) -> float:
    """Returns the whole's ratio that a function's share implies, if nothing else has changed.

    Unlike the profiles' own ratio, it does not depend on the machine's speed during each of them.
    """
    before, after = (
        max(_LEAST_REST, 1 - node.costs[side].total / graph.root.costs[side].total)
        for side in (BASELINE, ENV)
    )
    return before / after


def _rests_on_times(suspect: Suspect) -> bool:
    return suspect.main.link is None and not suspect.node.edited


def _hidden_cause(graph: PairedGraph, script: bool, threshold: float) -> Cause | None:
    """Returns the cause of a slowdown that speed-ups elsewhere in the case hide, or None.

    Only a cause that changed call counts prove is returned.
    """
    seconds = graph.root.costs[ENV].total
    least = _LEAST_HIDDEN_PER_THRESHOLD * threshold * seconds
    ledger = assign_blame(graph, ENV, least / MAJOR_SUSPECT_SHARE)  # so that it would be major
    suspect = next((s for s in rank_suspects(ledger) if s.main.link), None)
    if suspect is None or suspect.seconds < least:
        return None
    (cause,) = _causes([suspect], graph, ledger, script)
    cause.share = min(suspect.seconds / seconds, 1.0)
    return cause


def _causes(
    suspects: list[Suspect], graph: PairedGraph, ledger: Ledger, script: bool
) -> list[Cause]:
    paths = Paths(graph.root, ledger)
    # Where other functions moved the opposite way, the causes add up to more than the change.
    whole = max(ledger.change, sum(s.seconds for s in suspects if s.within is None))
    causes = []
    for suspect in suspects:
        node, clue = suspect.node, suspect.main
        above = clue.other if clue.kind in ("calls", "native", "part") else None
        if above and above.function.is_forwarder and not above.mentions(node):
            path = [*paths.to(above)[:-1], node]
        else:
            path = paths.to(node, above)
        named = [step for step in path[:-1] if not step.function.is_generic]
        caller = named[-1] if above and named else None
        shown = [caller, node] if caller and not suspect.within else [node]
        evidence = _classify(node, clue, caller)
        evidence.slower, evidence.script = ledger.side == ENV, script
        causes.append(
            Cause(
                **details.function_change(node).model_dump(),
                share=suspect.seconds / whole,
                evidence=evidence,
                path=[step.function.label for step in path],
                source_diff=details.diff_sources(shown),
                caller=caller.function.identifier if caller else None,
                within=suspect.within.node.function.identifier if suspect.within else None,
                adds_nodes=clue.kind == "calls" and _adds_nodes(node, ledger.side),
            )
        )
    return causes


def _adds_nodes(node: Node, side: int) -> bool:
    """Returns whether each call of a function can lead to a new node in a TensorFlow graph."""
    least = node.costs[side].calls - node.costs[1 - side].calls

    def called_more(caller: Node) -> Iterator[Node]:
        extra = ((k, k.costs[side].calls - k.costs[1 - side].calls) for k in caller.callees)
        return (link.callee for link, calls in extra if calls >= least > 0)

    return any(each.function.name == "_create_c_op" for each in postorder(node, called_more))


def _classify(node: Node, clue: Clue, caller: Node | None) -> Evidence:
    """Builds the `Evidence` for a suspected function, choosing its kind from the clue.

    `caller` is the function's nearest caller that is worth naming in the report.
    """
    if node.function.name == COLLECTOR:
        return _evidence("collector", node)
    if clue.kind == "part":
        return _evidence("part", node, clue.other)
    if clue.kind == "calls":
        return _changed_calls(node, clue, caller)
    if node.presence != "both":
        return _evidence("one_side", node)
    if clue.kind == "work" and clue.link:
        return _evidence("calls", node, clue.link.callee, clue.link)
    if clue.kind == "helper":
        return _evidence("helper", node, clue.other)
    if clue.kind == "native":
        return _evidence("native", node, caller)
    growth = node.costs[ENV].own - node.costs[BASELINE].own
    if growth and node.native_growth / growth > MAJORITY_SHARE:
        return _evidence("operators", node)
    if node.edited is False or node.function.name == STATEMENT:
        return _evidence("input", node)
    recurses = any(k.callee is node and k.costs[0].calls != k.costs[1].calls for k in node.callees)
    return _evidence("recursion" if recurses else "own_code", node)


def _changed_calls(node: Node, clue: Clue, caller: Node | None) -> Evidence:
    direct = clue.link if clue.link and clue.link.callee is node and clue.other is caller else None
    if caller is None or not (direct or len(node.callers) == 1):
        return _evidence("called_under", node, caller, direct)
    evidence = _evidence("called_by", node, caller, direct)
    if clue.displaced and clue.displaced.function.title != node.function.title:
        evidence.displaced = _mention(clue.displaced.function)
    is_special = node.function.plain_name.startswith("__") and node.presence == "new"
    evidence.is_implicit = is_special and caller.edited is False and not clue.displaced
    if direct and not direct.costs[BASELINE].calls and caller.old:
        # Only a plain call counts, since a method of that name may be another class's.
        call = rf"(?<![\w.])(?<!def ){re.escape(node.function.name)}\("
        evidence.unreached = re.search(call, caller.old.source) is not None
    return evidence


def _evidence(
    kind: EvidenceKind, node: Node, other: Node | None = None, link: Link | None = None
) -> Evidence:
    """Builds the evidence against a function. Calls are counted along `link`, if one is given."""
    own = kind in ("operators", "input", "recursion", "own_code")
    old, new = (
        (cost.own if own else cost.total) / (1 if kind == "collector" else cost.calls or 1)
        for cost in node.costs
    )
    counted = (link or node).costs
    return Evidence(
        kind=kind,
        function=_mention(node.function),
        other=_mention(other.function) if other else None,
        calls=(counted[BASELINE].calls, counted[ENV].calls),
        seconds=(old, new),
        same_source=node.edited is False,
        formerly=_former_name(link.callee if link else node),
    )


def _former_name(node: Node) -> str:
    old, new = node.old, node.new
    is_renamed = old and new and old.title != new.title and new.name != STATEMENT
    return old.title if old and is_renamed and node.edited is not False else ""


def _mention(function: Function) -> Mention:
    return Mention(
        title=function.title,
        path=function.path if function.place else "",
        line=function.line,
        is_native=function.is_native,
        is_statement=function.name == STATEMENT,
        is_coroutine=function.is_coroutine,
        is_wrapper=function.is_forwarder,
    )


def _moved_counters(
    baseline: Profile, env: Profile, graph: PairedGraph, side: int
) -> tuple[list[Counter], int | None]:
    """Returns the event counts, such as traces, that are clearly higher on `side`.

    The second value is the line of the statement in which they were counted, or None for the whole
    profile. In a script, the statements that slowed most are tried first, because the counts of the
    script's set-up would hide those of a loop.
    """

    def moved(line: int | None) -> list[Counter]:
        counters = details.compare_counters(baseline, env, line)
        if side == ENV:
            return [c for c in counters if c.count > _LEAST_COUNTER_RATIO * c.baseline]
        return [c for c in counters if c.baseline > _LEAST_COUNTER_RATIO * c.count]

    growth = {
        node.function.line: node.costs[side].total - node.costs[1 - side].total
        for node in graph.nodes
        if node.function.name == STATEMENT
    }
    kept_apart = _lines_kept_apart(baseline, env)
    for line in sorted(growth, key=lambda line: -growth[line]):
        if line in kept_apart and growth[line] > max(growth.values()) / 4 and moved(line):
            return moved(line), line
    return [] if len(growth) == 1 else moved(None), None


def _doubts(found: Explanation, ledger: Ledger, suspects: list[Suspect]) -> Iterator[Doubt]:
    """Yields each reason for which the ranked causes should be shown as weak evidence."""
    if not _is_reproduced(found):
        yield "not_reproduced"
    if not suspects:
        yield "no_suspect"
        return
    first = suspects[0]
    if first.seconds < _LEAST_FIRST_CAUSE_SHARE * ledger.change:
        yield "scattered"
    # Where the profiles overstate the change, scaling them makes all the rest seem to have gained.
    overstated = max(1.0, math.log(found.profiled_ratio) / math.log(found.measured_ratio))
    if (
        sum(s.seconds for s in suspects if s.within is None)
        > _MOST_CAUSES_OVER_CHANGE * overstated * ledger.change
    ):
        yield "cancelling"
    faster_total = first.node.costs[1 - ledger.side].total
    if _rests_on_times(first) and first.seconds < (_PROFILE_NOISE_RATIO - 1) * faster_total:
        yield "times_alone"
