"""Reads from a comparison's findings where in a library to look first."""

import re
from collections.abc import Iterator
from operator import attrgetter

from orchestrator.analysis.causes.findings import Cause, Explanation
from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.makers import functions_that_made
from orchestrator.analysis.native import telling_symbols
from orchestrator.changes.undoing import CodePart
from orchestrator.model.search import SearchMetric


def is_native(comparison: Comparison, metric: SearchMetric) -> bool:
    """Returns whether a regression lies in native code, and not in what Python asks of that.

    A new op, more traces and larger graphs are Python's doing, though native code takes the time.
    """
    if metric == "memory":
        return bool(comparison.memory.new_leak and comparison.memory.new_leak.is_native)
    explanation = comparison.explanation if metric == "time" else None
    has_new_op = any(each.is_new for each in comparison.probes.get("ops", [])[:1])
    if explanation is None or has_new_op or explanation.moved_counters:
        return False
    return explanation.mostly_native


def named_functions(comparison: Comparison) -> Iterator[CodePart]:
    """Yields the library functions that the comparison's own findings point to, likeliest first."""
    if comparison.halt and comparison.halt.halt:
        frames = reversed(comparison.halt.halt.stack)
        yield from (CodePart(each.file, each.function) for each in frames if not each.is_users)
    grown = (op for op in comparison.probes.get("ops", []) if op.is_new or op.peak_mb)
    for maker in (op.maker for op in grown if op.maker):
        yield from (CodePart(each.file, each.function) for each in functions_that_made(maker))
    explanation = (comparison.of_imports or comparison).explanation
    for seen in (cause.evidence for cause in _main_causes(explanation)):
        # Where a function is called more, the change is in its caller.
        for each in filter(
            None, [seen.function, seen.other][:: -1 if seen.kind == "called_by" else 1]
        ):
            if each.path and seen.calls[0] != seen.calls[1]:
                yield CodePart(each.path, each.title)


def _main_causes(explanation: Explanation | None) -> list[Cause]:
    return explanation.causes[:2] if explanation and explanation.change == "slower" else []


def native_words(comparison: Comparison) -> Iterator[str]:
    """Yields the names under which the slow native code may stand in its source, best first."""
    ops = sorted(comparison.probes.get("ops", []), key=attrgetter("lost"), reverse=True)
    yield from (op.maker.made_as if op.maker else op.name.rpartition(" ")[2] for op in ops[:2])
    explanation = comparison.explanation
    symbols = telling_symbols(
        comparison.probes.get("symbols", []), explanation.lost if explanation else 0
    )
    mentions = (
        m for c in _main_causes(explanation) for m in (c.evidence.other, c.evidence.function)
    )
    names = [
        *(each.name for each in symbols),
        *(each.title for each in mentions if each and each.is_native),
    ]
    for name in names:
        yield from sorted(
            re.findall(r"[A-Za-z_]\w{4,}", name.removeprefix("[unnamed code in ")),
            key=len,
            reverse=True,
        )
