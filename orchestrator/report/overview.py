"""What the renderings pick out of the findings."""

import re

from pydantic import JsonValue
from pydantic_core import to_jsonable_python

from orchestrator.analysis.causes.findings import Cause, Explanation
from orchestrator.analysis.findings import Comparison, Findings, Remedy
from orchestrator.model.records import Record
from orchestrator.report.wording import as_json
from orchestrator.report.wording.headline import memory_growth

# The findings of these have their own keys in `summary.json`, and their own templates.
_PROBES_WITH_A_PLACE = ("profile", "line_profile", "growth", "ops", "symbols", "values")


def is_notable(comparison: Comparison) -> bool:
    return (
        comparison.is_regression
        or comparison.parting is not None
        or comparison.time.verdict in ("faster", "failed")
        or comparison.memory.verdict == "less"
    )


def worst_regressions(findings: Findings, most: int) -> list[Comparison]:
    """Each case once, in the environment where it is worst."""
    by_case: dict[str, Comparison] = {}
    halts = [c for c in findings.comparisons if c.newly_halts]
    changed = [c for c in findings.comparisons if c.output.verdict == "differs"]
    slowdowns = [c for c in findings.comparisons if c.is_slowdown]
    others = [c for c in findings.comparisons if c.is_regression]
    others.sort(key=lambda c: (c.memory.leak, memory_growth(c.memory)), reverse=True)
    for comparison in [*halts, *changed, *slowdowns, *others]:
        by_case.setdefault(comparison.case.name, comparison)
    return list(by_case.values())[:most]


def blamed_modules(findings: Findings) -> set[str]:
    """The top-level modules in which the first causes of the worst slowdowns lie."""
    explained = (c.explanation for c in worst_regressions(findings, most=3) if c.is_slowdown)
    causes = (cause for found in explained if found for cause in found.causes[:1])
    return {re.split("[/.:]", cause.function)[0] for cause in causes}


def remedy_rows(findings: Findings) -> list[dict[str, Remedy]]:
    """For each spelling, what it gains by environment."""
    by_case: dict[str, dict[str, Remedy]] = {}
    for remedy in findings.remedies:
        by_case.setdefault(remedy.case.name, {})[remedy.env] = remedy
    return list(by_case.values())


def other_findings(comparison: Comparison) -> dict[str, JsonValue]:
    """What any further probe found, by its name, as plain data."""
    return {
        name: as_json(found) if isinstance(found, Record) else to_jsonable_python(found)
        for name, found in comparison.probes.items()
        if name not in _PROBES_WITH_A_PLACE
    }


def listed_causes(explanation: Explanation, most: int) -> tuple[list[Cause], float]:
    """The first few, each part right below its whole, and the share of those left out."""
    first, rest = explanation.causes[:most], explanation.causes[most:]
    names = [cause.function for cause in first]
    first.sort(key=lambda cause: names.index(cause.within or cause.function))
    return first, sum(cause.share or 0.0 for cause in rest if cause.within is None)
