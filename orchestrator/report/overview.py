"""What the page and the Markdown both pick out of the findings."""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from orchestrator.analysis.findings import Comparison, Findings, Remedy
from orchestrator.analysis.memory import Memory
from orchestrator.model.case import Case
from orchestrator.model.run import Manifest


@dataclass(frozen=True)
class RemedyRow:
    """One spelling, and what it gains in each environment."""

    case: Case
    reference: Case
    by_env: dict[str, Remedy]


def is_regression(comparison: Comparison) -> bool:
    return (
        comparison.is_slowdown
        or comparison.has_slower_imports
        or comparison.memory.verdict == "more"
        or comparison.output.verdict == "differs"
    )


def is_notable(comparison: Comparison) -> bool:
    return (
        is_regression(comparison)
        or comparison.parting is not None
        or comparison.time.verdict in ("faster", "failed")
        or comparison.memory.verdict == "less"
    )


def memory_growth(memory: Memory) -> tuple[float, str]:
    """The figure that carries a memory verdict, and which one it is."""
    peak = (memory.peak_delta_mb or 0.0, "at peak")
    retained = (memory.retained_delta_mb or 0.0, "retained")
    if memory.leak:
        return retained
    return min(peak, retained) if memory.verdict == "less" else max(peak, retained)


def worst_regressions(findings: Findings, most: int) -> list[Comparison]:
    """Each case once, in the environment where it is worst."""
    by_case: dict[str, Comparison] = {}
    slowdowns = [c for c in findings.comparisons if c.is_slowdown]
    others = [c for c in findings.comparisons if is_regression(c) and not c.is_slowdown]
    others.sort(key=lambda c: (c.memory.leak, memory_growth(c.memory)), reverse=True)
    for comparison in slowdowns + others:
        by_case.setdefault(comparison.case.name, comparison)
    return list(by_case.values())[:most]


def remedy_rows(findings: Findings) -> list[RemedyRow]:
    by_case: dict[str, list[Remedy]] = defaultdict(list)
    for remedy in findings.remedies:
        by_case[remedy.case.name].append(remedy)
    return [
        RemedyRow(remedies[0].case, remedies[0].reference, {r.env: r for r in remedies})
        for remedies in by_case.values()
    ]


def repeat_command(manifest: Manifest) -> str:
    return shlex.join(manifest.command)
