"""What the page and the Markdown both pick out of the findings."""

import shlex
from collections import defaultdict
from dataclasses import dataclass

from orchestrator.analysis.findings import Comparison, Findings, Remedy
from orchestrator.results.manifest import Case, Manifest


@dataclass(frozen=True)
class RemedyRow:
    """One spelling, and what it gains in each environment."""

    case: Case
    reference: Case
    by_env: dict[str, Remedy]


def is_regression(comparison: Comparison) -> bool:
    return (
        comparison.is_slowdown
        or comparison.memory.verdict == "more"
        or comparison.output.verdict == "differs"
    )


def is_notable(comparison: Comparison) -> bool:
    return (
        is_regression(comparison)
        or comparison.time.verdict in ("faster", "failed")
        or comparison.memory.verdict == "less"
    )


def worst_regressions(findings: Findings, most: int) -> list[Comparison]:
    """Each case once, in the environment where it is worst."""
    by_case: dict[str, Comparison] = {}
    for comparison in filter(is_regression, findings.comparisons):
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
