"""The statements of a script, or the cells of a notebook, that get a time of their own."""

import sys
import warnings
from dataclasses import dataclass

from orchestrator.errors import InputError
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.rig import Rig
from orchestrator.measure.wire import Message
from orchestrator.measure.workloads import WorkloadFile
from orchestrator.results.manifest import Statement
from orchestrator.worker.statements import outline

MAX_STATEMENTS = 5000

_EXIT = "# at exit: threads, exit handlers and child processes"


@dataclass(frozen=True)
class Outline:
    statements: list[Statement]  # the last stands for the exit: threads, handlers, child processes
    indexes: list[int]  # for each of the worker's cuts, the statement that it belongs to


def outline_of(rig: Rig, file: WorkloadFile) -> Outline:
    lines = file.source.split("\n")
    positions: dict[tuple[int, bool], int] = {}
    statements: list[Statement] = []
    indexes = []
    for cut in _cuts(rig, file):
        cell = next((c for c in file.cells if c.line <= cut["line"] <= c.end_line), None)
        identity = (cell.line if cell else cut["line"], cut["is_import"])
        if identity not in positions:
            positions[identity] = len(statements)
            statements.append(Statement(**cut, cell=cell.number if cell else None))
        statement = statements[positions[identity]]
        statement.end_line = max(statement.end_line, cut["end_line"])
        indexes.append(positions[identity])
    if all(statement.is_import for statement in statements):
        raise InputError(
            f"{file.path} has nothing to time: it holds no statement but imports.",
            "To time an import, write `def timeraw_import(): return 'import tensorflow'`.",
        )
    if len(statements) > MAX_STATEMENTS:
        raise InputError(
            f"{file.path} has more than {MAX_STATEMENTS:,} top-level statements.",
            "Move some into a function.",
        )
    for statement in statements:
        statement.source = "\n".join(lines[statement.line - 1 : statement.end_line])
    end = len(file.source.rstrip("\n").split("\n")) + 1
    statements.append(Statement(line=end, end_line=end, source=_EXIT))
    return Outline(statements, indexes)


def _cuts(rig: Rig, file: WorkloadFile) -> list[Message]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return outline(file.source)
    except (SyntaxError, ValueError, RecursionError) as error:
        # The environments' Python may know syntax that ours does not.
        task = {"task": "outline", "source": file.source}
        with rig.crew(
            ParentKey(rig.cpus), {("", env): task for env in rig.environments}, 60
        ) as crew:
            replies = crew.replies()
        if len(replies) == len(rig.environments):
            return list(next(iter(replies.values()))["cuts"])
        line = getattr(error, "lineno", None) or 1
        cell = next((c for c in file.cells if c.line <= line <= c.end_line), None)
        place = f"cell {cell.number}, line {line - cell.line + 1}" if cell else f"line {line}"
        version = ".".join(map(str, sys.version_info[:2]))
        raise InputError(
            f"{file.path}, {place}: {getattr(error, 'msg', error)}.",
            f"It parses neither on Python {version} nor in every environment. "
            "Fix that line, or pass --kind if the file is not a script.",
        ) from error
