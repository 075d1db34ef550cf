"""What a rule finds, and what `advise` reports."""

from dataclasses import dataclass, field

from orchestrator.advice.values import Call
from orchestrator.model.records import Record


class CodeLine(Record):
    """A place in the source. `line` counts from the top of the file, or of the cell if any."""

    path: str
    line: int
    cell: int | None = None

    @property
    def where(self) -> str:
        cell = "" if self.cell is None else f"cell {self.cell}:"
        return f"{self.path}:{cell}{self.line}"


class ChainStep(CodeLine):
    """One source line in the chain of calls that leads from a loop to a slow line."""

    text: str


@dataclass(frozen=True)
class Hit:
    """A rule's complaint about one call, with the fix that it suggests."""

    call: Call
    message: str
    fix: str
    chain: list[ChainStep] = field(default_factory=list)


class Finding(CodeLine):
    rule: str
    message: str
    fix: str = ""
    chain: list[ChainStep] = []
    # The built-in case that measures the fix.
    case: str = ""


class Unparsed(Record):
    """A file or a notebook's cell that was not checked, because reading or parsing it failed."""

    path: str
    reason: str


class Advice(Record):
    findings: list[Finding]
    unparsed: list[Unparsed]
    files: int
    lines: int
