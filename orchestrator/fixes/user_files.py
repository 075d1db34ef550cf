"""Parses and edits the user's source files, and knows which functions their calls reached."""

import io
import os
import shutil
import tokenize
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import libcst as cst
from libcst.metadata import CodeRange, MetadataWrapper, PositionProvider

from orchestrator.errors import InputError
from orchestrator.fixes import syntax
from orchestrator.fixes.patches import Patch, PatchedFile
from orchestrator.fixes.syntax import Edit
from orchestrator.model.calls import Calls, CallTarget, FileCalls
from orchestrator.sources.text import read_source

CallNode = cst.Call | cst.Decorator

_UNUSABLE = (SyntaxError, ValueError, RecursionError, cst.ParserSyntaxError, cst.CSTValidationError)


class UserFile:
    def __init__(self, name: str, data: bytes, seen: FileCalls) -> None:
        """Parses one of the user's files.

        It raises one of the errors in `_UNUSABLE` if the file cannot be written back unchanged.
        """
        self.name, self.data, self._seen = name, data, seen
        _compile(data)
        self.module = cst.parse_module(data)
        if self.module.bytes != data or b"\r" in data.replace(b"\r\n", b""):
            raise ValueError(f"{name} cannot be edited without changing other lines")

    @cached_property
    def callees(self) -> dict[CallNode, CallTarget]:
        """Maps each call or decorator in the file to the functions that it was seen to reach.

        A call is included only if it ran and always reached the same functions. A call in
        `f"{call()=}"` is left out, since its source text is part of the string.
        """
        try:
            with warnings.catch_warnings(action="ignore"):
                sites = syntax.numbered_sites(self.module)
        except _UNUSABLE:
            return {}
        if len(sites) != self._seen.count:  # the file has changed since
            return {}
        found = ((sites[number], seen) for number, seen in sorted(self._seen.sites.items()))
        return {site: seen[0] for site, seen in found if len(seen) == 1 and not self._is_text(site)}

    @cached_property
    def nodes(self) -> list[cst.CSTNode]:
        return [*syntax.walk(self.module)]

    @cached_property
    def names(self) -> set[str]:
        return syntax.names_in(self.module)

    def edited(self, edits: Sequence[Edit]) -> bytes:
        """Returns the file's bytes with the edits made.

        It raises one of `_UNUSABLE` if the result does not compile or has lost a comment.
        """
        entered = {node for edit in edits for node in self.around(edit.node)}
        data = syntax.applied(self.module, edits, entered).bytes
        _compile(data)
        if _comments(self.data) - _comments(data):
            raise ValueError(f"{self.name} would lose a comment")
        return data

    def lines_of(self, node: cst.CSTNode) -> range:
        place = self._positions[node]
        return range(place.start.line, place.end.line + 1)

    def around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """Yields the nodes that enclose the given node, innermost first."""
        while node in self._parents:
            yield (node := self._parents[node])

    def _is_text(self, site: CallNode) -> bool:
        fields = (n for n in self.around(site) if isinstance(n, cst.FormattedStringExpression))
        return any(each.equal for each in fields)

    @cached_property
    def _positions(self) -> Mapping[cst.CSTNode, CodeRange]:
        return MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)

    @cached_property
    def _parents(self) -> Mapping[cst.CSTNode, cst.CSTNode]:
        return {child: node for node in self.nodes for child in node.children}


class UserFiles:
    def __init__(self, home: Path, stored: Mapping[str, str], watch: Callable[[], Calls]) -> None:
        """Prepares to edit the workload's files. `stored` holds the run's redacted copies of them.

        `watch` runs the workload once to see what its calls reach. That takes time, so it is called
        only when an edit is being considered.
        """
        self.home, self._stored, self._watch = home, stored, watch
        # A notebook's code is stored under a name that no file has.
        self.names = [name for name in stored if (home / name).is_file()]
        self._files: dict[str, UserFile | None] = {}

    @cached_property
    def texts(self) -> dict[str, str]:
        """Returns the text of each file that can be read."""
        texts = {}
        for name in self.names:
            with suppress(InputError):
                texts[name] = read_source(self.home / name)
        return texts

    @cached_property
    def seen(self) -> Calls:
        return self._watch() if self.names else Calls()

    def file(self, name: str) -> UserFile | None:
        """Returns the user's file of this name, or None if it did not run or cannot be edited."""
        if name not in self._files:
            self._files[name] = None
            if name in self.names and name in self.seen.files:
                with suppress(OSError, *_UNUSABLE):
                    data = (self.home / name).read_bytes()
                    self._files[name] = UserFile(name, data, self.seen.files[name])
        return self._files[name]

    def calls_to(
        self, is_wanted: Callable[[CallTarget], bool]
    ) -> Iterator[tuple[UserFile, cst.Call, CallTarget]]:
        for name, seen in self.seen.files.items():
            has_any = any(is_wanted(each) for found in seen.sites.values() for each in found)
            if has_any and (file := self.file(name)):
                for call, callee in file.callees.items():
                    if isinstance(call, cst.Call) and is_wanted(callee):
                        yield file, call, callee

    def patch(self, edits: Sequence[Edit]) -> Patch | None:
        """Returns the patch that makes the edits, or None if there is no edit.

        It is also None if a file would not compile or would lose a comment.
        """
        files = []
        for name in sorted({edit.file for edit in edits}):
            file = self.file(name)
            assert file, "an edit is made from a file's own tree"
            try:
                data = file.edited([edit for edit in edits if edit.file == name])
            except _UNUSABLE:
                return None
            is_linked = (self.home / name).resolve() != self.home.resolve() / name
            encoding, stored = file.module.encoding, self._stored[name]
            files.append(PatchedFile(name, file.data, data, encoding, stored, is_linked))
        return Patch(tuple(edits), tuple(files)) if files else None

    def write_tree(self, patch: Patch, tree: Path) -> None:
        """Writes a patched copy of the user's code to `tree`, with links to the files beside it."""
        edited = {Path(each.name): each.new for each in patch.files}
        own = set(map(Path, self.names))
        folders = {folder for path in own for folder in path.parents}
        for folder in sorted(folders):
            (tree / folder).mkdir(parents=True, exist_ok=True)
            for entry in (folder / name for name in os.listdir(self.home / folder)):
                if entry in own:
                    data = edited.get(entry) or (self.home / entry).read_bytes()
                    (tree / entry).write_bytes(data)
                    shutil.copymode(self.home / entry, tree / entry)
                elif entry not in folders and entry.name != "__pycache__":
                    (tree / entry).symlink_to(self.home / entry)


def _comments(data: bytes) -> Counter[str]:
    tokens = tokenize.tokenize(io.BytesIO(data).readline)
    return Counter(each.string for each in tokens if each.type == tokenize.COMMENT)


def _compile(data: bytes) -> None:
    with warnings.catch_warnings(action="ignore"):
        compile(data, "", "exec", dont_inherit=True)
