"""Lists the definitions that differ between two versions of a package, and undoes some of them."""

import ast
import copy
import difflib
import importlib.util
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from orchestrator.changes.package_files import Files
from orchestrator.sources.text import declared_utf8
from orchestrator.sources.top_level import parse

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_IMPORTS = (ast.Import, ast.ImportFrom)


class Edit(NamedTuple):
    """A function, method, constant or import that differs. Without a `name`, it is a whole file."""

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
        self._good, self._bad = good, bad
        self.files = [Edit(path) for path in sorted(bad) if good.get(path, bad[path]) != bad[path]]

    @property
    def all_files(self) -> list[Edit]:
        """Returns the files that differ, with those that only one version has."""
        only_one = sorted(self._good.keys() ^ self._bad.keys())
        return [*self.files, *map(Edit, only_one)]

    @cached_property
    def edits(self) -> list[Edit]:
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
                    found.append(Edit(path, name))
        return found

    def is_function(self, edit: Edit) -> bool:
        return any(isinstance(node, _FUNCTIONS) for node in self._nodes(edit))

    def is_added(self, edit: Edit) -> bool:
        return edit.name not in self._modules[edit.path][0].bindings

    def undone(self, edits: Sequence[Edit]) -> Files:
        """Returns the bad files with these edits undone, and with all that the old code needs."""
        named = [edit for edit in edits if edit.name]
        files = {**self._good, **self._bad, **self._applied([*named, *self._needed_by(named)])}
        return files | {edit.path: self._good[edit.path] for edit in edits if not edit.name}

    def hunks(self, edits: Sequence[Edit], backwards: bool = False) -> str:
        """Returns the hunks of the real diff that hold these edits, or the helpers that went.

        The diff leads from good to bad, unless `backwards`.
        """
        by_path: dict[str, list[str]] = defaultdict(list)
        for edit in (*edits, *self._needed_by([each for each in edits if each.name])):
            by_path[edit.path].append(edit.name)
        return "".join(self._diff(path, names, backwards) for path, names in by_path.items())

    def label(self, edit: Edit) -> str:
        """Returns an edit as `path:name`, where the name of an import says that it is one."""
        if not edit.name:
            return edit.path
        is_import = isinstance(self._nodes(edit)[0], _IMPORTS)
        return f"{edit.path}:{'import ' if is_import else ''}{edit.name}"

    def _diff(self, path: str, names: Sequence[str], backwards: bool) -> str:
        order = slice(None, None, -1 if backwards else 1)
        texts = [side.get(path, b"").splitlines() for side in (self._good, self._bad)][order]
        wanted = [_line_indexes(each, names) for each in self._modules.get(path, ())][order]
        return _hunks(path, texts, wanted if all(names) else [])

    @cached_property
    def _modules(self) -> dict[str, tuple[_Module, _Module]]:
        paths = (edit.path for edit in self.files if edit.path.endswith(".py"))
        pairs = ((path, _read(self._good[path]), _read(self._bad[path])) for path in paths)
        return {path: (old, new) for path, old, new in pairs if old and new}

    @cached_property
    def _gone(self) -> dict[str, list[Edit]]:
        """Returns what only the good version defines, by its unqualified name."""
        gone = defaultdict(list)
        for path, (old, new) in self._modules.items():
            for name in old.bindings:
                owner, _, own = name.rpartition(".")
                if name not in new.bindings and (not owner or owner in new.bindings):
                    gone[own].append(Edit(path, name))
        return gone

    def _nodes(self, edit: Edit) -> list[ast.stmt]:
        old, new = self._modules[edit.path]
        return old.bindings.get(edit.name) or new.bindings[edit.name]

    def _needed_by(self, edits: Sequence[Edit]) -> list[Edit]:
        """Returns the vanished definitions that the old code of these edits may refer to."""
        needed = list(edits)
        for edit in needed:
            for node in self._modules[edit.path][0].bindings.get(edit.name, ()):
                for word, is_own_global in _references(node):
                    for each in self._gone.get(word, ()):
                        is_import = isinstance(self._nodes(each)[0], _IMPORTS)
                        is_meant = each == (edit.path, word) if is_own_global else not is_import
                        if is_meant and each not in needed:
                            needed.append(each)
        return needed[len(edits) :]

    def _applied(self, edits: Iterable[Edit]) -> dict[str, bytes]:
        by_path = defaultdict(list)
        for edit in edits:
            by_path[edit.path].append(edit.name)
        return {path: _with_old(*self._modules[path], names) for path, names in by_path.items()}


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


def _hunks(path: str, texts: Sequence[list[bytes]], wanted: Sequence[set[int]]) -> str:
    """Returns a unified diff of two texts, or only the hunks that change any `wanted` lines."""
    (old, new), rows = texts, []
    for group in difflib.SequenceMatcher(None, old, new).get_grouped_opcodes():
        spans = [(range(a, b), range(c, d)) for tag, a, b, c, d in group if tag != "equal"]
        touched = (
            lines.intersection(span)
            for pair in spans
            for lines, span in zip(wanted, pair, strict=False)
        )
        if wanted and not any(touched):
            continue
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        header = (
            f"@@ -{old_start + 1},{old_end - old_start} +{new_start + 1},{new_end - new_start} @@"
        )
        rows.append(header.encode())
        for tag, a, b, c, d in group:
            rows += [] if tag == "equal" else [b"-" + row for row in old[a:b]]
            rows += [(b" " if tag == "equal" else b"+") + row for row in new[c:d]]
    body = "".join(f"{row.decode(errors='replace')}\n" for row in rows)
    return body and f"--- a/{path}\n+++ b/{path}\n{body}"
