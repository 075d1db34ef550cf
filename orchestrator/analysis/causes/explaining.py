"""From two profiles and the measured times to an explanation."""

import math

from orchestrator.analysis.causes.blame import Ledger, assign_blame
from orchestrator.analysis.causes.counters import compare_counters
from orchestrator.analysis.causes.doubts import find_doubts
from orchestrator.analysis.causes.flames import build_flame
from orchestrator.analysis.causes.function_table import tabulate_functions
from orchestrator.analysis.causes.graphs import build_graph
from orchestrator.analysis.causes.model import Cause, Explanation
from orchestrator.analysis.causes.native_split import native_change
from orchestrator.analysis.causes.pairing import BASELINE, ENV, PairedGraph, pair_graphs
from orchestrator.analysis.causes.paths import Paths, enclosing
from orchestrator.analysis.causes.ranking import Suspect, rank_suspects
from orchestrator.analysis.causes.sentences import Wording
from orchestrator.analysis.causes.source_diffs import diff_sources
from orchestrator.analysis.verdicts import Timing
from orchestrator.model.profile import STATEMENT, Profile

_WORTH_A_MENTION = 0.04  # of the case's time


def explain(
    baseline: Profile, env: Profile, timing: Timing, line: int | None = None
) -> Explanation:
    """`line` narrows a script to the statement that starts there; `timing` is then that one's."""
    if line is not None and line not in _lines_kept_apart(baseline, env):
        sentence = f"Line {line} took too little time on one side to be profiled apart."
        return Explanation(sentence=sentence, weak=True)
    old, new = build_graph(baseline, line), build_graph(env, line)
    counters = compare_counters(baseline, env, line)
    if not (old.seconds and new.seconds):
        sentence = "The profiler saw no Python run, so it cannot say where the time went."
        return Explanation(sentence=sentence, weak=True, counters=counters)
    profiled_ratio = new.seconds / old.seconds
    # The profiles say how the time divides; the paired rounds say how much there is.
    old_seconds = _positive(timing.baseline_seconds) or old.seconds
    ratio = _positive(timing.ratio) or profiled_ratio
    new_seconds = _positive(timing.seconds) or old_seconds * ratio
    old.scale(1, old_seconds / old.seconds)
    new.scale(1, new_seconds / new.seconds)
    graph = pair_graphs(old, new)
    change, native = new_seconds - old_seconds, native_change(graph)
    explanation = Explanation(
        sentence="",
        python_change=change - native,
        native_change=native,
        functions=tabulate_functions(graph),
        counters=counters,
        flame=build_flame(graph),
    )
    script = any(function.name == STATEMENT for function in env.functions)
    slower = timing.verdict == "slower"
    if not timing.changed or change * (1 if slower else -1) <= 0:
        sentences = ["No change in time was established, so no cause is claimed."]
        # Counts are exact, however unsure the times are.
        sentences += _counter_sentences(baseline, env, graph, ENV, Wording(True, script))
        sentences += _added_calls(graph, script)
        return explanation.model_copy(update={"sentence": " ".join(sentences)})

    ledger = assign_blame(graph, ENV if slower else BASELINE, abs(change))
    suspects = rank_suspects(ledger)
    wording = Wording(slower, script)
    causes = _causes(suspects, graph, ledger, wording)
    sentences = wording.leading(causes) if causes else []
    if (not causes or (causes[0].share or 0) < 0.5) and (region := enclosing(graph.root, ledger)):
        sentences.append(wording.region(region))
    sentences += _counter_sentences(baseline, env, graph, ledger.side, wording)
    sentences += wording.native(native / change)
    sentences += wording.background(ledger.background / ledger.change, baseline.python, env.python)
    sentences += [] if slower else _added_calls(graph, script)
    doubts = find_doubts(ledger, suspects, new_seconds / old_seconds, profiled_ratio)
    if doubts:
        sentences.append(f"The evidence is weak: {'; '.join(doubts)}.")
    explained = sum(cause.share or 0.0 for cause in causes if cause.within is None)
    return explanation.model_copy(
        update={
            "sentence": " ".join(sentences),
            "weak": bool(doubts),
            "causes": causes,
            "unexplained": max(0.0, round(1 - explained, 6)),
        }
    )


def _positive(value: float | None) -> float | None:
    return value if value is not None and 0 < value < math.inf else None


def _lines_kept_apart(baseline: Profile, env: Profile) -> set[int | None]:
    return {section.line for section in baseline.sections} & {s.line for s in env.sections}


def _causes(
    suspects: list[Suspect], graph: PairedGraph, ledger: Ledger, wording: Wording
) -> list[Cause]:
    paths = Paths(graph.root, ledger)
    # Where other functions moved the opposite way, the causes add up to more than the change.
    whole = max(ledger.change, sum(s.seconds for s in suspects if s.within is None))
    causes = []
    for suspect in suspects:
        node, evidence = suspect.node, suspect.main
        above = evidence.other if evidence.kind in ("calls", "native", "part") else None
        if above and above.function.is_forwarder and not above.mentions(node):
            path = [*paths.to(above)[:-1], node]
        else:
            path = paths.to(node, above)
        named = [step for step in path[:-1] if not step.function.is_generic]
        caller = named[-1] if above and named else None
        shown = [caller, node] if caller and not suspect.within else [node]
        causes.append(
            Cause(
                **node.change().model_dump(),
                share=suspect.seconds / whole,
                sentence=wording.cause(suspect, caller),
                path=[step.function.label for step in path],
                source_diff=diff_sources(shown),
                caller=caller.function.identifier if caller else None,
                within=suspect.within.node.function.identifier if suspect.within else None,
            )
        )
    return causes


def _added_calls(graph: PairedGraph, script: bool) -> list[str]:
    """A regression that gains elsewhere hide is still worth a report, if counts prove it."""
    seconds = graph.root.costs[ENV].total
    ledger = assign_blame(graph, ENV, seconds * _WORTH_A_MENTION * 5)
    suspect = next((s for s in rank_suspects(ledger) if s.main.link), None)
    if suspect is None or suspect.seconds < _WORTH_A_MENTION * seconds:
        return []
    (cause,) = _causes([suspect], graph, ledger, Wording(True, script))
    part = min(suspect.seconds / seconds, 1.0)
    return [f"All the same, {cause.sentence} That is about {part:.0%} of the time now taken."]


def _counter_sentences(
    baseline: Profile, env: Profile, graph: PairedGraph, side: int, wording: Wording
) -> list[str]:
    """For a script, of the statements that changed most: its set-up would hide a loop's traces."""
    growth: dict[int | None, float] = {
        node.function.line: node.costs[side].total - node.costs[1 - side].total
        for node in graph.nodes
        if node.function.name == STATEMENT
    }
    kept_apart = _lines_kept_apart(baseline, env)
    for line in sorted(growth, key=lambda line: -growth[line]):
        if line in kept_apart and growth[line] > max(growth.values()) / 4:
            sentences = wording.counters(compare_counters(baseline, env, line), line)
            if sentences:
                return sentences
    return [] if len(growth) == 1 else wording.counters(compare_counters(baseline, env), None)
