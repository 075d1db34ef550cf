"""Names a line for a slowdown, when that line's own verdict is not settled."""

from collections.abc import Sequence

from orchestrator.analysis.findings import Comparison
from orchestrator.analysis.lines.compare import MOST_COMPARED_LINES
from orchestrator.analysis.lines.findings import LineComparison

_LEAST_OVER_PROVED = 2.0  # times the loss of a proved line, for an unproved one to go before it


def mark_unproved(comparison: Comparison) -> None:
    """Marks the line that lost the most, in the body and in the imports, if it is unproved.

    Nothing is marked in a part that neither is slower nor clearly looks so.
    """
    lines, statement, steps = comparison.lines, comparison.worst_region, comparison.steps
    in_steps = steps and (steps.is_slowdown or steps.starts_slower)
    is_likely = comparison.measured.looks_clearly_slower and not comparison.measured.may_be_chance
    if comparison.time.worse or in_steps or is_likely:
        _mark(_outside_cleared_regions(comparison), comparison.measured.lost, comparison)
    elif statement:
        within = [each for each in lines.ranked if statement.index in each.regions]
        _mark(within, statement.time.lost, comparison)
    if comparison.has_slower_imports and comparison.imports:
        _mark(lines.imports, comparison.imports.lost, comparison)


def _outside_cleared_regions(comparison: Comparison) -> list[LineComparison]:
    """Returns the lines that may hold a loss, if a region is proved to hold one and others none."""
    regions = comparison.regions if comparison.worst_region else []
    cleared = {each.index for each in regions if each.time.not_slower}
    return [each for each in comparison.lines.ranked if not cleared.issuperset(each.regions)]


def _mark(ranked: Sequence[LineComparison], loss: float, comparison: Comparison) -> None:
    top = next((each for each in ranked if each.time.verdict in ("slower", "inconclusive")), None)
    if top is None or top.time.worse or _is_a_proved_statement(top, comparison):
        return
    proved = max((each.time.lost for each in ranked if each.time.worse), default=0.0)
    # With less than an even share, it is only noise, and the loss is on no sampled line.
    top.unproved = top.time.lost > max(_LEAST_OVER_PROVED * proved, loss / MOST_COMPARED_LINES)


def _is_a_proved_statement(line: LineComparison, comparison: Comparison) -> bool:
    proved = (each.region.line for each in comparison.regions if each.time.worse)
    return line.location.in_workload and not line.callers and line.location.line in proved
