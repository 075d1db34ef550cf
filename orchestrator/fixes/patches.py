"""Shows a fix's changes to the user's files, as a diff and as lines to paste."""

import difflib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.fixes.syntax import Edit

_NO_LINE_END = "\n\\ No newline at end of file\n"


class Hunk(NamedTuple):
    """New `lines` that replace a file's lines from `start` up to `end`, counted from 0."""

    file: str
    start: int
    end: int
    lines: Sequence[str]

    @property
    def where(self) -> str:
        if self.start == self.end:
            place = f"after line {self.start}" if self.start else "at the top"
            return f"{place} of {self.file}"
        span = f"line {self.end}"
        if self.end - self.start > 1:
            span = f"lines {self.start + 1} to {self.end}"
        return f"{'in place of' if self.lines else 'delete'} {span} of {self.file}"


@dataclass(frozen=True)
class PatchedFile:
    name: str
    old: bytes
    new: bytes
    encoding: str
    stored: str  # the run's copy of `old`, from which secrets have been taken
    is_linked: bool  # it is reached through a symbolic link, which `git apply` refuses

    def hunks(self) -> Iterator[Hunk]:
        old, new = self._plain(self.old), self._plain(self.new)
        for tag, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new, False).get_opcodes():
            if tag != "equal":
                yield Hunk(self.name, i, i_end, new[j:j_end])

    def is_public(self, start: int, end: int) -> bool:
        """Returns whether the original lines from `start` to `end` are free of redacted secrets."""
        return set(self._plain(self.old)[start:end]) <= set(self.stored.split("\n"))

    def diff(self, context: int) -> str:
        """Returns the file's unified diff, with the file's line ends and byte-order mark unchanged.

        The diff is empty if the file is reached through a symbolic link or is not UTF-8, or if the
        diff would show a redacted secret.
        """
        if self.is_linked:
            return ""
        try:
            old, new = (re.findall(r".*\n|.+", each.decode()) for each in (self.old, self.new))
        except UnicodeError:
            return ""
        groups = difflib.SequenceMatcher(None, old, new).get_grouped_opcodes(context)
        if not all(self.is_public(group[0][1], group[-1][2]) for group in groups):
            return ""
        name = f"{self.name}\t" if " " in self.name else self.name  # a tab ends a name with spaces
        lines = difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", n=context)
        return "".join(line if line.endswith("\n") else line + _NO_LINE_END for line in lines)

    def _plain(self, data: bytes) -> list[str]:
        return data.decode(self.encoding).replace("\r\n", "\n").removesuffix("\n").split("\n")


@dataclass(frozen=True)
class Patch:
    """A fix's edits, with the bytes of each changed file before and after.

    What is measured, what is shown and what `fix.patch` holds all come from these bytes.
    """

    edits: tuple[Edit, ...]
    files: tuple[PatchedFile, ...]

    @property
    def only_adds(self) -> bool:
        return all(hunk.start == hunk.end for file in self.files for hunk in file.hunks())

    def diff(self) -> str:
        """Returns a diff for `git apply` or `patch -p1`. It is empty if it cannot be published."""
        for context in (3, 1):
            if all(diffs := [file.diff(context) for file in self.files]):
                return "".join(diffs)
        return ""

    def to_paste(self) -> tuple[str, str]:
        """Returns the lines that the user should paste, and a phrase that says where they go.

        If they go in several places, each part has a comment as its heading. The lines are empty if
        they would show a redacted secret.
        """
        hunks = [(file, hunk) for file in self.files for hunk in file.hunks()]
        first = hunks[0][1]
        if not all(file.is_public(hunk.start, hunk.end) for file, hunk in hunks):
            return "", first.where
        if len(hunks) == 1 and first.lines:
            return "\n".join(first.lines), first.where
        blocks = ("\n".join([f"# {hunk.where}", *hunk.lines]) for _, hunk in hunks)
        return "\n".join(blocks), "in your code, by the line numbers that it has now"
