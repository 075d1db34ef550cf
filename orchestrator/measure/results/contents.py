"""Splits the content of a file into columns, which can be compared by value.

Nothing here runs code that a file holds: pickles are not read, also not within an array.
"""

import csv
import hashlib
import io
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from orchestrator.analysis.new_warnings import warning_in
from orchestrator.analysis.printed import NUMBER, is_reading
from orchestrator.analysis.printed_lines import read_lines
from orchestrator.analysis.substance import Substance
from orchestrator.analysis.tolerance import Precision, precision_of
from orchestrator.measure.results.incidental import Incidental
from orchestrator.measure.results.stores import Arrays
from orchestrator.model.written import PartRole

_CELLS_FOR_PRECISION = 200
_MOST_KEYS = 64  # an object with more is a table of keys and values
_LONGEST_UNRELATED_LIST = 8  # as in [loss, accuracy]
_MOST_KINDS_OF_LINE = 64
_LONGEST_LABEL = 60
_MISSING = frozenset({"", "NA", "N/A", "<NA>", "None", "null", "NULL"})
_NUMBER = re.compile(f"({NUMBER})")
_CELL = re.compile(rf"(?i)\s*(?:{NUMBER}|[-+]?infinity)\s*")
_READING = re.compile(
    r"(?i)(?<![a-z])(?:(?:run|wall|cpu|date)?time(?:s|stamp|ings?)?|elapsed|duration|took|latency"
    r"|sec(?:ond)?s?|[mun]s|throughput|speed|rss|mem|memory|pid)(?![a-z])|_s\W*$"
)
_VERSION = re.compile(r"(?i)(?<![a-z])versions?(?![a-z])")
_LIBRARY_KEYS = frozenset({"class_name", "keras_version", "transformers_version", "nbformat"})


@dataclass(frozen=True)
class Column:
    """Numbers or texts that belong together in a file: a column, an array or a lone value."""

    label: str
    values: NDArray[Any] | list[str]
    precision: Precision | None = None  # of numbers that were read from text
    role: PartRole = "result"
    key: str = ""  # by which it is found on the other side, if not by its label


class Contents:
    """Reads the formats that can be compared by value. Each method raises ValueError on another."""

    def __init__(self, incidental: Incidental, substance: Substance) -> None:
        self._incidental, self._substance = incidental, substance

    def array(self, data: bytes, label: str = "") -> Iterator[Column]:
        """Yields the content of a `.npy` file."""
        yield from self._of_array(np.lib.format.read_array(io.BytesIO(data)), label)

    def store(self, arrays: Arrays) -> Iterator[Column]:
        """Yields the content of a file that holds named arrays or columns."""
        for label, values in arrays:
            if _VERSION.search(label):
                continue
            if isinstance(values, list):
                yield self._texts(label, values)
            else:
                yield from self._of_array(values, label)

    def _of_array(self, array: NDArray[Any], label: str) -> Iterator[Column]:
        if array.dtype.names:
            for name in array.dtype.names:
                yield from self._of_array(array[name], f"{label}[{name!r}]")
        elif array.dtype.kind == "c":
            yield from self._of_array(np.stack([array.real, array.imag], axis=-1), label)
        elif array.dtype.kind in "mM":  # the unit is the library's affair
            yield Column(label, array.astype(f"{array.dtype.kind}8[us]").astype("int64"))
        elif array.dtype.kind in "SU":
            yield self._texts(label, array.astype(str).ravel().tolist())
        elif array.dtype.kind in "biuf":
            yield Column(label, array, role=self._role(label, array))
        else:
            raise ValueError(array.dtype)

    def table(self, text: str, delimiter: str) -> Iterator[Column]:
        """Yields the columns of a CSV file, by their names if it has a header."""
        rows = [row for row in csv.reader(io.StringIO(text), delimiter=delimiter) if row]
        if len(set(map(len, rows))) != 1:
            raise ValueError("it is no table")
        yield Column("[rows]", np.array(len(rows)), role="size")
        has_numbers = any(
            _CELL.fullmatch(cell) for row in rows[1:_CELLS_FOR_PRECISION] for cell in row
        )
        has_header = has_numbers and not any(map(_CELL.fullmatch, rows[0]))
        is_numbered = rows[0][-2:] == [str(n) for n in range(len(rows[0]) - (not rows[0][0]))][-2:]
        has_header |= len(rows) > 1 < len(rows[0]) and is_numbered  # as pandas names columns
        names = rows.pop(0) if has_header else [""] * len(rows[0])
        is_named = len(set(names)) == len(names) and has_header
        for number, cells in enumerate(zip(*rows, strict=True)):
            name = names[number] if is_named else ""
            label = f"[{name[:_LONGEST_LABEL]!r}]" if name else f"[column {number + 1}]"
            if not _VERSION.search(name):
                yield self._cells(label, cells)

    def json(self, text: str) -> Iterator[Column]:
        """Yields the values of a JSON file, or of one with a JSON value on each line."""
        try:
            value = json.loads(text)
        except json.JSONDecodeError:
            value = [json.loads(line) for line in text.splitlines() if line.strip()]
        if isinstance(value, dict) and _LIBRARY_KEYS & value.keys():
            raise ValueError("each version of a library lays out its configuration differently")
        yield from self._of_json(value, "")

    def _of_json(self, value: Any, label: str) -> Iterator[Column]:
        if isinstance(value, dict) and len(value) > _MOST_KEYS:
            keys = sorted(value)
            yield self._texts(f"{label}.keys()", keys)
            yield from self._of_json([value[key] for key in keys], f"{label}.values()")
        elif isinstance(value, dict):
            for key in sorted(key for key in value if not _VERSION.search(key)):
                yield from self._of_json(value[key], f"{label}[{key[:_LONGEST_LABEL]!r}]")
        elif not isinstance(value, list):
            yield self._scalars(label, [value])
        elif value and all(isinstance(item, dict) for item in value):
            keys = list(dict.fromkeys(key for item in value for key in item))
            if len(keys) > _MOST_KEYS:
                yield from self._of_json([sorted(item.items()) for item in value], label)
            else:
                columns = {key: [item.get(key) for item in value] for key in keys}
                yield from self._of_json(columns, f"{label}[:]")
        elif len(value) <= _LONGEST_UNRELATED_LIST and not label.count("[:]"):
            yield Column(f"{label}.length", np.array(len(value)), role="size")
            for index, item in enumerate(value):
                yield from self._of_json(item, f"{label}[{index}]")
        else:
            yield from self._of_long_list(value, label)

    def _of_long_list(self, items: list[Any], label: str) -> Iterator[Column]:
        """Yields the numbers of a list, however deeply they are nested, and all the rest."""
        if not any(isinstance(item, list | tuple | dict) for item in items):
            yield self._scalars(label, items)
            return
        pieces = _NUMBER.split(self._incidental.text(json.dumps(items, sort_keys=True)))
        yield Column(f"{label}.structure", pieces[::2], role="status")
        yield self._cells(f"{label}.flat", pieces[1::2])

    def _scalars(self, label: str, values: Sequence[Any]) -> Column:
        return self._cells(label, [str(value) for value in values])

    def text(self, text: str) -> Iterator[Column]:
        """Yields the words and the numbers of each kind of line in a text.

        Lines are of one kind if they differ only in their numbers. Past a number of kinds, lines
        are told apart only by how many numbers they have.
        """
        kinds: dict[str, list[tuple[int, str, list[str]]]] = defaultdict(list)
        metrics: dict[str, list[str]] = defaultdict(list)
        order = []
        for number, line in enumerate(read_lines(self._incidental.text(text)), start=1):
            for name, value in line.bar[-1].metrics.items() if line.bar else ():
                metrics[name] += [value] if line.bar[-1].is_last else []
            if line.plain and not warning_in(line.plain):
                pieces = _NUMBER.split(line.plain)
                kind = "".join("#".join(pieces[::2]).split())
                if kind not in kinds and len(kinds) >= _MOST_KINDS_OF_LINE:
                    kind = str(len(pieces))
                kinds[kind].append((number, line.plain, pieces))
                order.append(kind)
        for kind, lines in kinds.items():
            yield from self._of_lines(hashlib.sha256(kind.encode()).hexdigest()[:12], lines)
        for name, values in metrics.items():
            column = self._cells(f"[{name!r}]", values)
            yield Column(column.label, column.values, column.precision, "loose")
        places = {kind: str(place) for place, kind in enumerate(kinds)}
        yield Column(
            "[the order of lines]", ["\n".join(map(places.__getitem__, order))], None, "status"
        )

    def _of_lines(self, key: str, lines: list[tuple[int, str, list[str]]]) -> Iterator[Column]:
        first, example, pieces = lines[0]
        place = f"line {first}" if len(lines) == 1 else f"lines like line {first}"
        has_substance = self._substance.is_in(example)
        words = ["".join("#".join(each[::2]).split()) for _, _, each in lines]
        role: PartRole = "result" if has_substance and len(pieces) == 1 else "status"
        yield Column(f"[{place}]", words, role=role, key=key)
        for at in range(1, len(pieces), 2):
            label = f"[{place}, number {at // 2 + 1}]" if len(pieces) > 3 else f"[{place}]"
            column = self._cells(label, [each[at] for _, _, each in lines])
            role = column.role if has_substance or column.role == "reading" else "status"
            if is_reading("".join(pieces[max(0, at - 3) : at]), "".join(pieces[at + 1 : at + 3])):
                role = "reading"
            yield Column(label, column.values, column.precision, role, f"{key}-{at}")

    def _cells(self, label: str, cells: Sequence[str]) -> Column:
        """Returns some cells as numbers if they all are numbers or missing, and else as text."""
        filled = ["nan" if cell in _MISSING else cell for cell in cells]
        spread = itertools.islice(filled, 0, None, len(filled) // _CELLS_FOR_PRECISION + 1)
        try:
            values = np.array(list(map(float, filled)))
            precision = precision_of(spread)
            if precision.dtype == "int":
                try:
                    values = np.array(list(map(int, filled)), dtype="int64")
                except ValueError:  # a cell that the precision was not taken from
                    precision = Precision("float64")
        except (ValueError, OverflowError):
            return self._texts(label, cells)
        values = values.reshape(()) if len(cells) == 1 else values
        return Column(label, values, precision, self._role(label, values))

    def _texts(self, label: str, cells: Sequence[str]) -> Column:
        texts = self._incidental.text("\0".join(cells)).split("\0")
        is_status = len(set(texts)) == 1 and not self._substance.is_in(texts[0])
        role: PartRole = "reading" if _READING.search(label) else "result"
        return Column(label, texts, role="status" if is_status else role)

    def _role(self, label: str, values: NDArray[Any]) -> PartRole:
        if not values.size:
            return "status"
        is_now = self._incidental.is_now(float(values.flat[0]))
        return "reading" if is_now or _READING.search(label) else "result"
