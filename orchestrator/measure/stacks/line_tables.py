"""A code object's table of lines, in the formats of CPython's `lnotab_notes.txt` (to 3.10) and
`locations.md` (from 3.11)."""

import itertools
import re
from collections.abc import Iterator

_ENTRY = re.compile(rb"[\x80-\xff][\x00-\x7f]*")


def line_at(table: bytes, first_line: int, offset: int, version: tuple[int, int]) -> int:
    """Returns the source line of the instruction at `offset` bytes into a code object.

    An instruction without a line gets that of the one before it.
    """
    steps = _locations(table) if version >= (3, 11) else _pairs(table, version)
    line, end = first_line, 0
    for length, delta in steps:
        line, end = line + delta, end + length
        if offset < end:
            break
    return line


def _pairs(table: bytes, version: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """Decodes a line table of Python 3.10 or earlier into pairs of numbers.

    Each pair is a length of bytecode in bytes, and the change in the line number.
    """
    lengths, deltas = table[::2], memoryview(table).cast("b")[1::2].tolist()
    if version >= (3, 10):
        return zip(lengths, (0 if delta == -128 else delta for delta in deltas), strict=False)
    return itertools.zip_longest(lengths, [0, *deltas], fillvalue=0)


def _locations(table: bytes) -> Iterator[tuple[int, int]]:
    for match in _ENTRY.finditer(table):
        entry = match[0]
        form, length = entry[0] >> 3 & 15, 2 * ((entry[0] & 7) + 1)
        if form in (13, 14):
            yield length, _signed(entry[1:])
        else:
            yield length, form - 10 if 10 <= form <= 12 else 0


def _signed(data: bytes) -> int:
    value = 0
    for position, byte in enumerate(data):
        value |= (byte & 63) << 6 * position
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
