"""Builds the page's listing of the user's source around the lines that were compared."""

from dataclasses import dataclass

from markupsafe import Markup

from orchestrator.analysis.lines.findings import LineComparison, Lines
from orchestrator.report.listing import highlighted_lines

_CONTEXT = 2  # lines above and below


@dataclass(frozen=True)
class SourceRow:
    number: int
    html: Markup | None  # None if the source is withheld
    compared: LineComparison | None
    after_gap: bool


def source_rows(lines: Lines, most: int) -> dict[str, list[SourceRow]]:
    """Returns, by file, the source rows to show around the lines that changed most.

    `most` limits the number of those lines. The file with the worst line comes first.
    """
    shown = sorted(
        lines.listed,
        key=lambda e: (not (e.headlined or e.unproved or e.memory), -abs(e.time.lost)),
    )[:most]
    files = dict.fromkeys(each.location.file for each in shown)
    return {
        file: _rows(lines.sources.get(file), [e for e in shown if e.location.file == file])
        for file in files
    }


def _rows(source: str | None, shown: list[LineComparison]) -> list[SourceRow]:
    text = dict(enumerate(highlighted_lines(source), start=1)) if source else {}
    compared = {each.location.line: each for each in reversed(shown)}
    near = {line + step for line in compared for step in range(-_CONTEXT, _CONTEXT + 1)}
    numbers = sorted(compared.keys() | (near & text.keys()))
    return [
        SourceRow(number, text.get(number), compared.get(number), number - previous > 1)
        for previous, number in zip([numbers[0], *numbers], numbers, strict=False)
    ]
