"""The conditions of `--fail-on`. `--help` lists them, so nothing heavy is imported here."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.analysis.findings import Comparison, Findings

Condition = Callable[["Findings"], bool]


def _in_any(test: Callable[["Comparison"], bool]) -> Condition:
    return lambda findings: any(map(test, findings.comparisons))


def _is_slower(comparison: "Comparison") -> bool:
    """A line within a statement has a condition of its own."""
    in_part = comparison.worst_region is not None or comparison.has_slower_steps
    return comparison.time.verdict == "slower" or in_part


def _is_unsettled(comparison: "Comparison") -> bool:
    time = comparison.time
    return time.verdict == "inconclusive" and not time.not_slower and time.obstacle != "too_short"


def _uses_more_memory(findings: "Findings") -> bool:
    in_a_case = any(comparison.memory.verdict == "more" for comparison in findings.comparisons)
    return in_a_case or any(cost.mb > 0 for cost in findings.fixed_costs)


CONDITIONS: dict[str, Condition] = {
    "slower": _in_any(_is_slower),
    "line": _in_any(lambda comparison: comparison.has_slower_line),
    "imports": _in_any(lambda comparison: comparison.has_slower_imports),
    "memory": _uses_more_memory,
    "output": _in_any(lambda comparison: comparison.output.verdict == "differs"),
    "inconclusive": _in_any(lambda comparison: comparison.time.verdict == "inconclusive"),
    "unsettled": _in_any(_is_unsettled),
}
