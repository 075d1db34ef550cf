"""The conditions of `--fail-on`. `--help` lists them, so nothing heavy is imported at the top."""

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from orchestrator.analysis.conclusion import Aspect, Conclusion
    from orchestrator.analysis.findings import Findings

Condition = Callable[["Findings"], bool]


def _in_any(test: Callable[["Conclusion"], bool]) -> Condition:
    """Returns the condition that some comparison's conclusion passes the test."""

    def holds(findings: "Findings") -> bool:
        from orchestrator.analysis.conclusion import conclusion_of

        return any(test(conclusion_of(comparison)) for comparison in findings.comparisons)

    return holds


def _worse(*aspects: "Aspect") -> Condition:
    """Returns the condition that one of the aspects got worse in some comparison."""
    return _in_any(lambda conclusion: conclusion.has(*aspects))


def _uses_more_memory(findings: "Findings") -> bool:
    return _worse("memory")(findings) or any(cost.mb > 0 for cost in findings.fixed_costs)


CONDITIONS: dict[str, Condition] = {
    "slower": _worse("step", "time", "statement"),
    "line": _worse("line", "statement"),
    "imports": _worse("imports"),
    "memory": _uses_more_memory,
    "output": _worse("output"),
    "inconclusive": _in_any(lambda conclusion: conclusion.is_inconclusive),
    "unsettled": _in_any(lambda conclusion: conclusion.time_word == "inconclusive"),
}
