"""The hunks in which two versions of a file differ."""

import difflib
from collections.abc import Collection, Iterable
from typing import NamedTuple

_Opcode = tuple[str, int, int, int, int]


class DiffHunk(NamedTuple):
    """Changed lines that lie close together, with their context, as `difflib` groups them."""

    opcodes: tuple[_Opcode, ...]

    @property
    def old_lines(self) -> set[int]:
        """Returns the indexes of the lines that it takes out."""
        return {n for tag, a, b, _, _ in self.opcodes if tag != "equal" for n in range(a, b)}

    @property
    def new_lines(self) -> set[int]:
        """Returns the indexes of the lines that it puts in, or else of the one before its gap."""
        changed = ((c, d) for tag, _, _, c, d in self.opcodes if tag != "equal")
        return {n for c, d in changed for n in (range(c, d) or [c - 1])}

    def touches(self, old_lines: set[int], new_lines: set[int]) -> bool:
        return bool(self.old_lines & old_lines or self.new_lines & new_lines)


class FileDiff:
    def __init__(self, old: bytes, new: bytes) -> None:
        self._old, self._new = old.splitlines(), new.splitlines()
        groups = difflib.SequenceMatcher(None, self._old, self._new).get_grouped_opcodes()
        self.hunks = [DiffHunk(tuple(group)) for group in groups]

    def applied(self, hunks: Collection[DiffHunk]) -> bytes:
        """Returns the old version with only these hunks applied."""
        rows = list(self._old)
        for hunk in reversed([each for each in self.hunks if each in hunks]):
            (_, a, _, c, _), (_, _, b, _, d) = hunk.opcodes[0], hunk.opcodes[-1]
            rows[a:b] = self._new[c:d]
        return b"".join(row + b"\n" for row in rows)

    def unified(self, path: str, hunks: Iterable[DiffHunk], backwards: bool = False) -> str:
        """Returns these hunks as a unified diff, which leads from new to old if `backwards`."""
        before, after = (self._new, self._old) if backwards else (self._old, self._new)
        rows = []
        for hunk in hunks:
            codes = [
                (t, c, d, a, b) if backwards else (t, a, b, c, d) for t, a, b, c, d in hunk.opcodes
            ]
            (_, a, _, c, _), (_, _, b, _, d) = codes[0], codes[-1]
            rows.append(f"@@ -{a + 1},{b - a} +{c + 1},{d - c} @@".encode())
            for tag, a, b, c, d in codes:
                rows += [] if tag == "equal" else [b"-" + row for row in before[a:b]]
                rows += [(b" " if tag == "equal" else b"+") + row for row in after[c:d]]
        body = "".join(f"{row.decode(errors='replace')}\n" for row in rows)
        return body and f"--- a/{path}\n+++ b/{path}\n{body}"
