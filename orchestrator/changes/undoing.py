"""Lists the definitions that differ between two versions of a package, and undoes some of them."""

import ast
import copy
import importlib.util
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import methodcaller
from typing import NamedTuple

from orchestrator.changes.hunks import DiffHunk, FileDiff
from orchestrator.changes.package_files import Files
from orchestrator.redaction.redactor import Redactor
from orchestrator.redaction.scanning import in_source
from orchestrator.sources.text import declared_utf8
from orchestrator.sources.top_level import parse

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_MOST_DIFF_LINES = 600
_IMPORTS = (ast.Import, ast.ImportFrom)


class CodePart(NamedTuple):
    """A function, method, constant or import. Without a `name`, it is a whole file."""

    path: str
    name: str = ""  # qualified


@dataclass
class _Module:
    """A file's lines, and the statements that bind each name in it or in its classes."""

    lines: list[str]
    tree: ast.Module
    bindings: dict[str, list[ast.stmt]] = field(default_factory=lambda: defaultdict(list))

    def text(self, node: ast.stmt, column: int) -> list[str]:
        """Returns a statement's lines, indented to begin at `column`."""
        rows, shift = self.lines[_start(node) : node.end_lineno], column - node.col_offset
        if shift >= 0:
            return [" " * shift + row for row in rows]
        return [row.removeprefix(" " * -shift) for row in rows]


class Difference:
    """How the `bad` files of a package differ from the `good` ones."""

    def __init__(self, good: Files, bad: Files) -> None:
        self.good, self.bad = good, bad
        self.files = [
            CodePart(path) for path in sorted(bad) if good.get(path, bad[path]) != bad[path]
        ]

    @cached_property
    def edits(self) -> list[CodePart]:
        """Returns the definitions that were changed, and the methods that came or went.

        Anything else that came does nothing unless changed code uses it. Anything else that went is
        brought back with the old code that uses it.
        """
        found = []
        for path, (old, new) in self._modules.items():
            for name in dict.fromkeys([*new.bindings, *old.bindings]):
                before, after = old.bindings.get(name, []), new.bindings.get(name, [])
                if any(isinstance(node, ast.ClassDef) for node in (*before, *after)):
                    continue
                owner = name.rpartition(".")[0]
                is_member = owner in old.bindings and owner in new.bindings
                if ((before and after) or is_member) and _code(before, name) != _code(after, name):
                    found.append(CodePart(path, name))
        return found

    def is_function(self, edit: CodePart) -> bool:
        return any(isinstance(node, _FUNCTIONS) for node in self._nodes(edit))

    def is_import(self, edit: CodePart) -> bool:
        return isinstance(self._nodes(edit)[0], _IMPORTS)

    def is_added(self, edit: CodePart) -> bool:
        return edit.name not in self._modules[edit.path][0].bindings

    def whole_diff(self, backwards: bool = False) -> str:
        """Returns how all the modules differ, from good to bad unless `backwards`."""
        only_one = sorted(self.good.keys() ^ self.bad.keys())
        paths = (*(edit.path for edit in self.files), *only_one)
        return self.quoted({path: lambda hunk: True for path in paths}, backwards)

    def quoted(self, chosen: Mapping[str, Callable[[DiffHunk], object]], backwards: bool) -> str:
        """Returns the chosen hunks of each module as a unified diff that is fit to be published.

        The package may be the user's own. So its data files are left out, and so are its secrets.
        """
        parts, known = [], []
        for path in (each for each in chosen if each.endswith(".py")):
            old, new = (side.get(path, b"") for side in (self.good, self.bad))
            diff = FileDiff(old, new)
            parts += diff.unified(path, filter(chosen[path], diff.hunks), backwards).splitlines()
            known += [s for each in (old, new) for s in in_source(each.decode(errors="replace"))]
            if parts[_MOST_DIFF_LINES:]:
                parts[_MOST_DIFF_LINES:] = ["@@ the rest is left out @@"]
                break
        return Redactor(known=known).text("".join(f"{row}\n" for row in parts))

    def lines_of(self, edits: Iterable[CodePart], path: str) -> tuple[set[int], set[int]]:
        """Returns the indexes of these edits' lines in a file's good and its bad version."""
        names = [edit.name for edit in edits if edit.path == path]
        if not names:
            return set(), set()
        if not all(names):
            old, new = (set(range(-1, s[path].count(b"\n") + 1)) for s in (self.good, self.bad))
        else:
            old, new = (_line_indexes(module, names) for module in self._modules[path])
        return old, new

    def label(self, edit: CodePart) -> str:
        """Returns an edit as `path:name`, where the name of an import says that it is one."""
        if not edit.name:
            return edit.path
        return f"{edit.path}:{'import ' if self.is_import(edit) else ''}{edit.name}"

    @cached_property
    def _modules(self) -> dict[str, tuple[_Module, _Module]]:
        paths = (edit.path for edit in self.files if edit.path.endswith(".py"))
        pairs = ((path, _read(self.good[path]), _read(self.bad[path])) for path in paths)
        return {path: (old, new) for path, old, new in pairs if old and new}

    @cached_property
    def _gone(self) -> dict[str, list[CodePart]]:
        """Returns what only the good version defines, by its unqualified name."""
        gone = defaultdict(list)
        for path, (old, new) in self._modules.items():
            for name in old.bindings:
                owner, _, own = name.rpartition(".")
                if name not in new.bindings and (not owner or owner in new.bindings):
                    gone[own].append(CodePart(path, name))
        return gone

    def _nodes(self, edit: CodePart) -> list[ast.stmt]:
        old, new = self._modules[edit.path]
        return old.bindings.get(edit.name) or new.bindings[edit.name]

    def needed_by(self, edits: Sequence[CodePart]) -> list[CodePart]:
        """Returns the vanished definitions that the old code of these edits may refer to."""
        needed = list(edits)
        for edit in needed:
            for node in self._modules[edit.path][0].bindings.get(edit.name, ()):
                for word, is_own_global in _references(node):
                    for each in self._gone.get(word, ()):
                        is_import = self.is_import(each)
                        is_meant = each == (edit.path, word) if is_own_global else not is_import
                        if is_meant and each not in needed:
                            needed.append(each)
        return needed[len(edits) :]

    def old_statements(self, edit: CodePart) -> list[ast.stmt]:
        """Returns the statements that bind an edit's name, and no other, in the good version."""
        nodes = self._modules[edit.path][0].bindings.get(edit.name, [])
        return [_only(each, edit.name) if isinstance(each, _IMPORTS) else each for each in nodes]

    def with_old(self, edits: Iterable[CodePart]) -> dict[str, bytes]:
        """Returns the files that these edits lie in, with the edits undone."""
        by_path = defaultdict(list)
        for edit in edits:
            by_path[edit.path].append(edit.name)
        return {
            path: _with_old(*self._modules[path], names) if all(names) else self.good[path]
            for path, names in by_path.items()
        }


class Undone:
    """The bad version of a package with some edits undone, and with all that the old code needs."""

    def __init__(self, difference: Difference, edits: Sequence[CodePart]) -> None:
        self._difference, self._edits = difference, edits
        self._helpers = difference.needed_by([edit for edit in edits if edit.name])
        self._undone = difference.with_old([*edits, *self._helpers])

    @cached_property
    def hunks(self) -> list[tuple[str, DiffHunk]]:
        """Returns the hunks that the edits consist of, each with its file."""
        found = []
        for path, diff in self._diffs.items():
            _, lines = self._difference.lines_of(self._edits, path)
            found += [(path, hunk) for hunk in diff.hunks if hunk.new_lines & lines]
        return found

    def files(self, hunks: Collection[tuple[str, DiffHunk]] | None = None) -> Files:
        """Returns the package's files, in which all of `self.hunks` are undone, or only `hunks`."""
        files = {**self._difference.good, **self._difference.bad, **self._undone}
        kept = [] if hunks is None else [each for each in self.hunks if each not in hunks]
        for path in {path for path, _ in kept}:
            files[path] = self._diffs[path].applied([hunk for at, hunk in kept if at == path])
        return files

    def diff(self, hunks: Collection[tuple[str, DiffHunk]], backwards: bool = False) -> str:
        """Returns the part of the real diff that holds these hunks, and the helpers that went."""
        chosen: dict[str, Callable[[DiffHunk], object]] = {}
        helpers = [each for each in self._helpers if not self._difference.is_import(each)]
        for path in self._undone:
            old, new = self._difference.lines_of([*self._edits, *helpers], path)
            if len(hunks) < len(self.hunks):
                old, _ = self._difference.lines_of(helpers, path)
                new = {line for at, hunk in hunks if at == path for line in hunk.new_lines}
            chosen[path] = methodcaller("touches", old, new)
        return self._difference.quoted(chosen, backwards)

    @cached_property
    def _diffs(self) -> dict[str, FileDiff]:
        paths = dict.fromkeys(edit.path for edit in self._edits)
        return {path: FileDiff(self._undone[path], self._difference.bad[path]) for path in paths}


def _with_old(old: _Module, new: _Module, names: Sequence[str]) -> bytes:
    """Returns the text of `new` in which each of these names is bound as it was in `old`."""
    removed: set[int] = set()
    added: dict[int, list[str]] = defaultdict(list)  # before the line of that index
    written: set[ast.stmt] = set()
    for name in sorted(
        names, key=lambda name: min(map(_start, old.bindings.get(name, ())), default=0)
    ):
        before, after = old.bindings.get(name, []), new.bindings.get(name, [])
        at, column = (
            (after[-1].end_lineno or 0, after[-1].col_offset) if after else _place(old, new, name)
        )
        for node in after:
            if not isinstance(node, _IMPORTS):  # which may bind other names too
                removed.update(range(_start(node), node.end_lineno or 0))
                if node is not after[-1] or not before:
                    added[_start(node)].append(" " * node.col_offset + "pass\n")
        for node in before:
            if isinstance(node, _IMPORTS):
                added[at].append(" " * column + ast.unparse(_only(node, name)) + "\n")
            elif node not in written:
                added[at] += old.text(node, column)
                written.add(node)
    rows = []
    for index, row in enumerate([*new.lines, ""]):
        rows += added.get(index, [])
        rows += [] if index in removed else [row]
    return declared_utf8("".join(rows)).encode()


def _place(old: _Module, new: _Module, name: str) -> tuple[int, int]:
    """Returns the line index and the column at which a vanished definition belongs in `new`.

    That is before the first statement that followed it, or else at the end of its class or module.
    """
    owner = name.rpartition(".")[0]
    body = getattr(new.bindings[owner][-1], "body", new.tree.body) if owner else new.tree.body
    line = old.bindings[name][0].lineno
    later = (n for n, nodes in old.bindings.items() if nodes[0].lineno > line)
    followers = [node for n in later for node in new.bindings.get(n, ()) if node in body]
    if not body:
        return len(new.lines), 0
    return min(map(_start, followers), default=body[-1].end_lineno or 0), body[0].col_offset


def _read(data: bytes) -> _Module | None:
    try:
        text = importlib.util.decode_source(data)
    except (SyntaxError, UnicodeError):
        return None
    if (tree := parse(text)) is None:
        return None
    module = _Module(re.findall(r".*\n", text.removesuffix("\n") + "\n"), tree)
    for name, node in _bindings(tree.body, ""):
        module.bindings[name].append(node)
    module.bindings = dict(module.bindings)
    return module


def _bindings(body: Sequence[ast.stmt], prefix: str) -> Iterator[tuple[str, ast.stmt]]:
    """Yields each name that a block binds, with the statement that does it.

    A conditional block counts as one statement, since its branches only make sense together.
    """
    for node in body:
        for name in dict.fromkeys(_names(node)):
            yield prefix + name, node
        if isinstance(node, ast.ClassDef):
            yield from _bindings(node.body, f"{prefix}{node.name}.")


def _names(node: ast.AST) -> Iterator[str]:
    if isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        yield node.name
    elif isinstance(node, _IMPORTS):
        if getattr(node, "module", "") != "__future__":
            yield from (_bound_by(alias) for alias in node.names if alias.name != "*")
    elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        yield node.id
    elif not isinstance(node, ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _only(node: ast.Import | ast.ImportFrom, name: str) -> ast.stmt:
    """Returns an import statement without the other names that it binds."""
    single = copy.copy(node)
    single.names = [each for each in node.names if _bound_by(each) == name.rpartition(".")[2]]
    return single


def _code(nodes: Sequence[ast.stmt], name: str) -> list[str]:
    """Returns statements in a form that leaves out their layout, comments and docstrings."""

    def bare(node: ast.stmt) -> ast.stmt:
        if isinstance(node, _IMPORTS):
            return _only(node, name)
        if isinstance(node, _FUNCTIONS) and ast.get_docstring(node) is not None:
            node = copy.copy(node)
            node.body = node.body[1:]
        return node

    return [ast.dump(bare(node)) for node in nodes]


def _references(node: ast.stmt) -> Iterator[tuple[str, bool]]:
    """Yields each word that a statement uses, and whether it names a global of its own module."""
    for part in ast.walk(node):
        if isinstance(part, ast.Name):
            yield part.id, True
        elif isinstance(part, ast.Attribute):
            yield part.attr, False
        elif isinstance(part, ast.ImportFrom):
            yield from ((alias.name, False) for alias in part.names)


def _start(node: ast.stmt) -> int:
    """Returns the index of a statement's first line, which may be a decorator's."""
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1


def _line_indexes(module: _Module, names: Sequence[str]) -> set[int]:
    nodes = (node for name in names for node in module.bindings.get(name, ()))
    return {index for node in nodes for index in range(_start(node), node.end_lineno or 0)}
