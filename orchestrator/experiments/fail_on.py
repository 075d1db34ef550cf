"""The conditions of `--fail-on`.

`--help` imports this module to list them, so slow imports are made only inside functions.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.analysis.conclusion import Aspect, Conclusion
    from orchestrator.analysis.findings import Findings

Condition = Callable[["Findings"], bool]


def _in_any(test: Callable[["Conclusion"], bool]) -> Condition:
    """Returns a `--fail-on` condition that holds if `test` accepts any comparison's conclusion."""

    def holds(findings: "Findings") -> bool:
        from orchestrator.analysis.conclusion import conclusion_of

        return any(test(conclusion_of(comparison)) for comparison in findings.comparisons)

    return holds


def _worse(*aspects: "Aspect") -> Condition:
    """Returns a `--fail-on` condition that holds if any of `aspects` got worse in any case."""
    return _in_any(lambda conclusion: conclusion.has(*aspects))


def _uses_more_memory(findings: "Findings") -> bool:
    return _worse("memory")(findings) or any(cost.mb > 0 for cost in findings.fixed_costs)


CONDITIONS: dict[str, Condition] = {
    "slower": _worse("device", "step", "time", "statement", "whole"),
    "line": _worse("line", "statement"),
    "imports": _worse("imports"),
    "memory": _uses_more_memory,
    "output": _worse("output"),
    "inconclusive": _in_any(lambda conclusion: conclusion.is_inconclusive),
    "unsettled": _in_any(lambda conclusion: conclusion.is_unsettled),
}
