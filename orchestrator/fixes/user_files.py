"""The user's files as a fix would change them: in a scratch tree, and as a patch."""

import ast
import difflib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.fixes.candidate import Change
from orchestrator.sources.text import declared_utf8, read_text
from orchestrator.sources.top_level import parse

_NO_LINE_END = "\n\\ No newline at end of file\n"


class UserFile:
    def __init__(self, name: str, text: str) -> None:
        self.name, self.text = name, text
        self.tree = parse(text) or ast.Module([], [])
        self.lines = text.split("\n")
        self._starts = [0, *itertools.accumulate(len(line) + 1 for line in self.lines)]

    def offset(self, line: int, column: int = 0) -> int:
        """`ast` counts a column in bytes."""
        if line > len(self.lines):
            return len(self.text)
        return self._starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        end = self.offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return self.offset(node.lineno, node.col_offset), end

    def segment(self, node: ast.expr | ast.stmt | ast.keyword) -> str:
        return self.text[slice(*self.span(node))]

    def replace(self, node: ast.expr | ast.stmt, text: str) -> Change:
        return Change(self.name, *self.span(node), text)

    def indent(self, line: int) -> str:
        return self.lines[line - 1][: -len(self.lines[line - 1].lstrip())]

    def insert_lines(self, before: int, lines: Iterable[str], indent: str = "") -> Change:
        at = self.offset(before)
        opening = "\n" * (at == len(self.text) and not self.text.endswith("\n"))
        return Change(self.name, at, at, opening + "".join(f"{indent}{x}\n" for x in lines))

    def calls(self) -> Iterator[ast.Call]:
        return (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))


class UserFiles:
    def __init__(self, home: Path, entry: str, stored: Mapping[str, str]) -> None:
        """`stored` has the files that the workload ran, as the run keeps them: redacted."""
        self.home, self.entry, self._stored = home, entry, stored
        self.files: dict[str, UserFile] = {}
        for name in stored:
            with suppress(InputError):  # a notebook, whose code is stored under another name
                self.files[name] = UserFile(name, read_text(home / name))

    def edited(self, changes: Sequence[Change]) -> dict[str, str]:
        texts: dict[str, str] = {}
        for file, start, end, text in sorted(changes, reverse=True):
            whole = texts.get(file, self.files[file].text)
            texts[file] = whole[:start] + text + whole[end:]
        return texts

    def write_tree(self, changes: Sequence[Change], tree: Path) -> None:
        """Copies of the code, among links to all that lies beside it."""
        edited = self.edited(changes)
        own = {Path(name) for name in self.files}
        folders = {folder for path in own for folder in path.parents}
        for folder in sorted(folders):
            (tree / folder).mkdir(parents=True, exist_ok=True)
            for entry in (folder / name for name in os.listdir(self.home / folder)):
                if entry.as_posix() in edited:
                    (tree / entry).write_text(
                        declared_utf8(edited[entry.as_posix()]), encoding="utf-8"
                    )
                elif entry in own:
                    (tree / entry).write_bytes((self.home / entry).read_bytes())
                elif entry not in folders and entry.name != "__pycache__":
                    (tree / entry).symlink_to(self.home / entry)

    def new_lines(self, changes: Sequence[Change]) -> str:
        """To paste. Empty if they would show what redaction takes out."""
        shown = []
        for name, text in self.edited(changes).items():
            old, new = self.files[name].lines, text.split("\n")
            for tag, i, i_end, j, j_end in _matcher(old, new).get_opcodes():
                if tag != "equal" and not self._is_public(name, old[i:i_end]):
                    return ""
                shown += new[j:j_end] if tag != "equal" else []
        margin = min((len(line) - len(line.lstrip()) for line in shown if line.strip()), default=0)
        return "\n".join(line[margin:] for line in shown)

    def patch(self, changes: Sequence[Change]) -> str:
        """For `git apply` or `patch -p1` in the workload's home. Empty if none can be published."""
        for context in (3, 1):
            diffs = [self._diff(*item, context) for item in sorted(self.edited(changes).items())]
            if all(diffs):
                return "".join(diffs)
        return ""

    def _diff(self, name: str, text: str, context: int) -> str:
        """Of the bytes on disk, with their line ends and byte-order mark."""
        try:
            raw = re.findall(r".*\n|.+", (self.home / name).read_bytes().decode())
        except (OSError, UnicodeError):
            return ""
        old = re.findall(r".*\n|.+", self.files[name].text)
        if [line.lstrip("\ufeff").replace("\r\n", "\n") for line in raw] != old:
            return ""
        ending, new, changed = "\r\n" if raw[0].endswith("\r\n") else "\n", [], []
        edited = re.findall(r".*\n|.+", text)
        for tag, i, i_end, j, j_end in _matcher(old, edited).get_opcodes():
            new += (
                raw[i:i_end]
                if tag == "equal"
                else [x.replace("\n", ending) for x in edited[j:j_end]]
            )
            changed += old[max(0, i - context) : i_end + context] if tag != "equal" else []
        if raw[0].startswith("\ufeff"):
            new = ["\ufeff" * (not number) + x.lstrip("\ufeff") for number, x in enumerate(new)]
        if not self._is_public(name, [line.removesuffix("\n") for line in changed]):
            return ""
        # A tab ends a name that has spaces.
        shown = name + "\t" * (" " in name)
        lines = difflib.unified_diff(raw, new, f"a/{shown}", f"b/{shown}", n=context)
        return "".join(line if line.endswith("\n") else line + _NO_LINE_END for line in lines)

    def _is_public(self, name: str, lines: Iterable[str]) -> bool:
        return set(lines) <= set(self._stored[name].split("\n"))


def _matcher(old: Sequence[str], new: Sequence[str]) -> "difflib.SequenceMatcher[str]":
    return difflib.SequenceMatcher(None, old, new, autojunk=False)
