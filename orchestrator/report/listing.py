"""Prepares source code for the HTML page: highlights it, and divides it into statements."""

import itertools
import re
from dataclasses import dataclass
from functools import lru_cache

from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters.html import HtmlFormatter
from pygments.lexers.python import PythonLexer

from orchestrator.analysis.findings import Comparison, RegionComparison
from orchestrator.report.formatting import shortened
from orchestrator.report.marks import CODE, END, PLACE, plain

_MOST_HIGHLIGHTED = 100_000  # characters; past it, plain text is shown at once
_LONGEST_LINE = 400
_MOST_ROWS = 300
_LINES_SHOWN, _LINES_SHOWN_IF_FLAGGED = 12, 60
_MOST_DIFF_LINES = 120
_CODE = re.compile(f"`([^`\n]{{1,200}})`|([{CODE}{PLACE}])([^{CODE}{PLACE}{END}]*){END}")


@dataclass(frozen=True)
class StatementRow:
    compared: RegionComparison
    lines: list[tuple[int, Markup]]
    lines_left_out: int


@lru_cache(maxsize=8)
def highlighted_lines(source: str) -> list[Markup]:
    lines = [shortened(line, _LONGEST_LINE) for line in source.rstrip("\n").split("\n")]
    if len(source) > _MOST_HIGHLIGHTED:
        return [escape(line) for line in lines]
    marked = highlight(source, PythonLexer(stripnl=False), HtmlFormatter(nowrap=True)).split("\n")
    return [
        Markup(html) if len(line) <= _LONGEST_LINE else escape(line)
        for line, html in zip(lines, marked, strict=False)
    ]


def statement_rows(comparison: Comparison) -> list[StatementRow]:
    """Returns a row for each compared statement, with its highlighted source lines.

    A row includes the lines just above the statement, such as comments or a `with`.
    """
    source = comparison.case.source
    lines = highlighted_lines(source) if source else []
    rows, shown_to = [], 0
    for compared in sorted(comparison.regions, key=lambda s: s.region.line):
        statement = compared.region
        last = min(statement.end_line, len(lines))
        first = max(1, min(shown_to + 1, statement.line), statement.line - 4)
        while first < min(statement.line, last) and not lines[first - 1].strip():
            first += 1
        shown_to = max(shown_to, last)
        most = _LINES_SHOWN_IF_FLAGGED if _flagged(compared) else _LINES_SHOWN
        numbers = range(first, last + 1) if statement.line else range(0)
        shown = [(number, lines[number - 1]) for number in numbers[:most]]
        rows.append(StatementRow(compared, shown, len(numbers) - len(shown)))
    if len(rows) > _MOST_ROWS:
        by_weight = sorted(rows, key=lambda r: (_flagged(r.compared), r.compared.time.seconds or 0))
        rows = sorted(by_weight[-_MOST_ROWS:], key=lambda row: row.compared.region.line)
    return rows


def with_code(text: str) -> Markup:
    """Returns the text as HTML, with parts that are marked or between backticks shown as code."""
    pieces, done = [], 0
    for match in _CODE.finditer(text):
        quoted, mark, marked = match.groups()
        style = '<span class="place">{}</span>' if mark == PLACE else "<code>{}</code>"
        pieces += [plain(text[done : match.start()]), Markup(style).format(plain(quoted or marked))]
        done = match.end()
    return Markup().join([*pieces, plain(text[done:])])


def diff_lines(diff: str) -> list[tuple[str, str]]:
    """Returns the first lines of a unified diff, each with its kind."""
    kinds = {"+": "added", "-": "removed", "@": "hunk"}
    lines = diff.rstrip("\n").split("\n")
    headers = {
        index + offset
        for index, (line, following) in enumerate(itertools.pairwise(lines))
        if line.startswith("--- ") and following.startswith("+++ ")
        for offset in (0, 1)
    }
    shown = [
        ("hunk" if index in headers else kinds.get(line[:1], ""), line[:_LONGEST_LINE])
        for index, line in enumerate(lines[:_MOST_DIFF_LINES])
    ]
    if len(lines) > len(shown):
        shown.append(("hunk", f"… {len(lines) - len(shown):,} more lines"))
    return shown


def _flagged(compared: RegionComparison) -> bool:
    return compared.headlined or compared.memory.verdict == "more"
