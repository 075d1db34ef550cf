"""Reads a Jupyter or Colab notebook as one plain Python module.

nbformat reads every format, but is shown only the cells' code: notebooks that Colab and other
editors write often break its schema in ways that do not matter here.
"""

import re
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.model.records import Notice, Record
from orchestrator.sources.magics import PlainCell, plain_cell
from orchestrator.sources.text import plain_lines, read_unicode

# Saved outputs make up nearly all of a large notebook.
_MOST_NOTEBOOK_BYTES = 256 * 2**20

_RESAVE = "Open it in Jupyter or Colab and save it again as .ipynb."
_INSTALLS = re.compile(r"\b(pip3?|conda|mamba)\b.*\b(un)?install\b|%tensorflow_version")
_BINDS_DISPLAY = re.compile(r"\b(import\b.*|def\s+)\bdisplay\b|\bdisplay\s*=|display import \*")
_DISPLAY_CALL = re.compile(r"^(\s*)display\(")


class Cell(Record):
    """A code cell that is not empty.

    `number` is its position in the notebook, from 1, counting text cells and empty ones too. It is
    not the execution count in `In [7]`, which changes with every run. `line` and `end_line` are its
    first and last line in `Notebook.source`, from 1.
    """

    number: int
    line: int
    end_line: int


class Notebook(Record):
    source: str
    cells: list[Cell]
    notices: list[Notice]

    def cell_at(self, line: int) -> Cell | None:
        return next((cell for cell in self.cells if cell.line <= line <= cell.end_line), None)


def read_notebook(path: Path) -> Notebook:
    """Reads a notebook's code cells in order. Every line of a cell is one line of `source`."""
    plain = {
        number: plain_cell(text)
        for number, cell in enumerate(_stored_cells(path), start=1)
        if (text := _code(cell, number, path)).strip()
    }
    # The one future import that changes anything on Python 3; it must come first.
    if any("annotations" in cell.futures for cell in plain.values()):
        next(iter(plain.values())).lines.insert(0, "from __future__ import annotations")
    lines: list[str] = []
    cells = []
    for number, cell in plain.items():
        cells.append(Cell(number=number, line=len(lines) + 1, end_line=len(lines + cell.lines)))
        lines += [*cell.lines, ""]
    if not any(_BINDS_DISPLAY.search(line) for line in lines):
        # A builtin in IPython only.
        lines = [_DISPLAY_CALL.sub(r"\1print(", line) for line in lines]
    return Notebook(source="\n".join(lines), cells=cells, notices=_notices(path, plain))


def _stored_cells(path: Path) -> list[Any]:
    import nbformat  # slow, and most commands read no notebook

    text = read_unicode(path, _MOST_NOTEBOOK_BYTES)
    try:
        stored = nbformat.reader.reads(text, strict=False, object_hook=_within_schema)
        _require_python(stored, path)
        return list(nbformat.convert(stored, 4).cells)
    except (nbformat.reader.NotJSONError, RecursionError) as error:
        raise InputError(
            f"{path} is not a notebook: its JSON does not parse ({error.__cause__ or error}).",
            f"A saved web page or a cut-off download looks like this. {_RESAVE}",
        ) from error
    except (nbformat.ValidationError, AttributeError, TypeError, ValueError) as error:
        message = f"{path} is JSON but not a notebook: it has no list of cells."
        raise InputError(message, _RESAVE) from error


def _within_schema(entry: dict[str, Any]) -> dict[str, Any]:
    """Reduces a notebook's top-level JSON object to the keys that nbformat needs.

    Any other JSON object is returned unchanged. The keys that are present decide the format's
    version, whatever version the notebook declares.
    """
    metadata = entry["metadata"] if isinstance(entry.get("metadata"), dict) else {}
    if isinstance(cells := entry.get("cells"), list):
        return {"nbformat": 4, "metadata": metadata, "cells": list(map(_bare_cell, cells))}
    if isinstance(sheets := entry.get("worksheets"), list):
        return {"nbformat": 3, "metadata": metadata, "worksheets": sheets}
    return entry


def _bare_cell(cell: object) -> dict[str, Any]:
    """Returns a cell with only its type and code.

    nbformat 3 calls a code cell's text `input` and nbformat 4 `source`, so both are set.
    """
    given = cell if isinstance(cell, dict) else {}
    kind = str(given.get("cell_type", "")).strip().lower()
    text = given.get("source") or given.get("input") or ""
    is_text = isinstance(text, str | list) and all(isinstance(part, str) for part in text)
    texts = dict.fromkeys(("source", "input"), text if is_text else None) if kind == "code" else {}
    return {"cell_type": kind, "metadata": {}, "outputs": [], **texts}


def _require_python(document: object, path: Path) -> None:
    match document:
        case {"metadata": {"kernelspec": {"language": str(language)}}} | {
            "metadata": {"language_info": {"name": str(language)}}
        } if language and "python" not in language.lower():
            raise InputError(
                f"{path} is a notebook in {language}.", "Only Python notebooks can be read."
            )


def _code(cell: Any, number: int, path: Path) -> str:
    if not cell.cell_type:
        raise InputError(f"Cell {number} of {path} has no cell_type.", _RESAVE)
    if (text := cell.source if cell.cell_type == "code" else "") is None:
        raise InputError(f"The source of cell {number} of {path} is not text.", _RESAVE)
    # JSON can hold half of a surrogate pair, which no file can.
    return plain_lines(text.encode(errors="replace").decode()).rstrip("\n")


def _notices(path: Path, cells: dict[int, PlainCell]) -> list[Notice]:
    notices = []
    for number, cell in cells.items():
        where = f"{path.name}, cell {number}"
        if cell.left_out:
            listed = ", ".join(f"`{line}`" for line in cell.left_out)
            remedy = (
                "A notebook never changes an environment: choose versions with -e, "
                "and add packages with --with."
                if any(_INSTALLS.search(line) for line in cell.left_out)
                else "If later cells need its effect, do that beforehand or write it in Python."
            )
            message = f"{where}: left out {listed}."
            notices.append(Notice(message=message, remedy=remedy, quotes_source=True))
        if "timeit" in cell.wrappers:
            notices.append(
                Notice(
                    message=f"{where}: the code under timeit runs once per execution.",
                    remedy="Put it in a loop if once is too short to time.",
                )
            )
    return notices
