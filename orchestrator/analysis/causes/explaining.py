"""From two profiles and the measured times to an explanation."""

from orchestrator.analysis.causes.blame import Ledger, assign_blame
from orchestrator.analysis.causes.counters import compare_counters
from orchestrator.analysis.causes.doubts import find_doubts
from orchestrator.analysis.causes.flames import build_flame
from orchestrator.analysis.causes.graphs import build_graph
from orchestrator.analysis.causes.model import Cause, Explanation, FunctionChange
from orchestrator.analysis.causes.native_split import native_change
from orchestrator.analysis.causes.pairing import BASELINE, ENV, Node, PairedGraph, pair_graphs
from orchestrator.analysis.causes.paths import Paths
from orchestrator.analysis.causes.ranking import Suspect, rank_suspects
from orchestrator.analysis.causes.sentences import Wording
from orchestrator.analysis.causes.source_diffs import diff_sources
from orchestrator.analysis.timing.model import Timing
from orchestrator.results.profiles import ROOTS, STATEMENT, Profile

_MOST_CHANGED = 35
_COSTLIEST = 5  # listed even if they did not change, since that is news too
_GENERIC_WEIGHT = 0.3


def explain(
    baseline: Profile, env: Profile, timing: Timing, line: int | None = None
) -> Explanation:
    """`line` narrows a script to the statement that starts there; `timing` is then that one's."""
    if line is not None and not all(
        any(section.line == line for section in profile.sections) for profile in (baseline, env)
    ):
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
    new_seconds = _positive(timing.seconds) or old_seconds * (
        _positive(timing.ratio) or profiled_ratio
    )
    old.scale(1, old_seconds / old.seconds)
    new.scale(1, new_seconds / new.seconds)
    graph = pair_graphs(old, new)
    native = native_change(graph)
    explanation = Explanation(
        sentence="No change in time was established, so no cause is claimed.",
        python_change=new_seconds - old_seconds - native,
        native_change=native,
        functions=_function_table(graph),
        counters=counters,
        flame=build_flame(graph),
    )
    slower = timing.verdict == "slower"
    if not timing.changed or (new_seconds - old_seconds) * (1 if slower else -1) <= 0:
        return explanation

    ledger = assign_blame(graph, ENV if slower else BASELINE)
    suspects = rank_suspects(ledger)
    wording = Wording(slower, script=any(function.name == STATEMENT for function in env.functions))
    causes = _causes(suspects, graph, ledger, wording)
    sentences = wording.leading(causes) if causes else []
    sentences += _counter_sentences(baseline, env, graph, ledger, wording)
    sentences += wording.native(native / (new_seconds - old_seconds))
    if ledger.background > ledger.change / 2:
        pythons = f" (Python {baseline.python} → {env.python})" * (baseline.python != env.python)
        sentences.append(f"Unchanged functions are all {timing.verdict} alike{pythons}.")
    doubts = find_doubts(ledger, suspects, new_seconds / old_seconds, profiled_ratio)
    if doubts:
        sentences.append(f"The evidence is weak: {'; '.join(doubts)}.")
    explained = sum(cause.share or 0.0 for cause in causes if cause.within is None)
    return explanation.model_copy(
        update={
            "sentence": " ".join(sentences),
            "weak": bool(doubts),
            "causes": causes,
            "unexplained": max(0.0, 1 - explained),
        }
    )


def _positive(value: float | None) -> float | None:
    return value if value is not None and 0 < value < float("inf") else None


def _function_table(graph: PairedGraph) -> list[FunctionChange]:
    def interest(node: Node) -> float:
        old, new = node.costs
        # Total time counts as far as the calls changed, or every ancestor of a change would lead.
        recalled = abs(new.calls - old.calls) / (max(new.calls, old.calls) or 1)
        seconds = max(abs(new.own - old.own), recalled * abs(new.total - old.total))
        plumbing = node.function.is_generic and not node.function.is_native
        return seconds * (_GENERIC_WEIGHT if plumbing else 1)

    nodes = [
        node
        for node in graph.nodes
        if node.function.name == STATEMENT or node.function.name not in ROOTS
    ]
    changed = sorted(nodes, key=interest, reverse=True)[:_MOST_CHANGED]
    costliest = sorted(nodes, key=lambda node: node.costs[ENV].own, reverse=True)[:_COSTLIEST]
    return [node.change() for node in dict.fromkeys(changed + costliest)]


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
        path = [*paths.to(above), node] if above else paths.to(node)
        path[:-1] = [step for step in path[:-1] if step is not graph.root]
        named = [step for step in path[:-1] if not step.function.is_generic]
        caller = named[-1] if above and named else None
        causes.append(
            Cause(
                **node.change().model_dump(),
                share=suspect.seconds / whole,
                sentence=wording.cause(suspect, caller),
                path=[step.function.label for step in path],
                source_diff=diff_sources(
                    [caller, node] if caller and not suspect.within else [node]
                ),
                caller=caller.function.identifier if caller else None,
                within=suspect.within.node.function.identifier if suspect.within else None,
            )
        )
    return causes


def _counter_sentences(
    baseline: Profile, env: Profile, graph: PairedGraph, ledger: Ledger, wording: Wording
) -> list[str]:
    """For a script, of the statements that changed most: its set-up would hide a loop's traces."""
    statements = [node for node in graph.nodes if node.function.name == STATEMENT]
    kept_apart = {s.line for s in baseline.sections} & {s.line for s in env.sections}
    for statement in sorted(statements, key=ledger.growth, reverse=True):
        line = statement.function.line
        if line in kept_apart and ledger.growth(statement) > ledger.change / 5:
            sentences = wording.counters(compare_counters(baseline, env, line), line)
            if sentences:
                return sentences
    if len(statements) == 1:
        return []
    return wording.counters(compare_counters(baseline, env), None)
