"""The place in a script that a slowdown is pinned on: one of its lines, or else a statement."""

from dataclasses import dataclass

from orchestrator.analysis.findings import Comparison, RegionComparison
from orchestrator.analysis.verdicts import Timing
from orchestrator.report.formatting import format_estimate, format_place, format_ratio
from orchestrator.report.wording import sentence


@dataclass(frozen=True)
class Place:
    words: str  # "line 16 (in evaluate)"
    time: Timing
    source: str
    line: int | None  # the number of the first line of `source`
    bounded: bool = False  # its ratio is a lower bound
    is_new: bool = False  # the baseline's code lacks it, so it has no ratio worth giving

    @property
    def ratio(self) -> str:
        return "new" if self.is_new else "≥" * self.bounded + format_ratio(self.time)

    @property
    def estimate(self) -> str:
        if self.is_new:
            return "new"
        return f"at least {format_ratio(self.time)}" if self.bounded else format_estimate(self.time)


def worst_place(comparison: Comparison) -> Place | None:
    if line := comparison.lines.worst:
        at = line.location
        return Place(sentence(at), line.time, at.source.strip(), at.line, line.bounded, line.is_new)
    return _of_region(comparison.worst_region)


def quoted_place(comparison: Comparison) -> Place | None:
    """The one whose source is worth showing beside the finding."""
    if comparison.halt and (at := comparison.halt.location):
        return Place(sentence(at), comparison.time, at.source, at.line)
    imports = comparison.worst_import if comparison.has_slower_imports else None
    return worst_place(comparison) or _of_region(imports)


def _of_region(compared: RegionComparison | None) -> Place | None:
    if compared is None:
        return None
    region = compared.region
    line = None if region.is_exit else region.line or None
    return Place(format_place(region), compared.time, region.source, line)
