"""The commits between two releases of a package, each as the files that its wheel would hold."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from orchestrator.changes.layout import SourceLayout, find_layout
from orchestrator.changes.package_files import Files, is_portable
from orchestrator.changes.repository import Repository
from orchestrator.errors import InputError

_NATIVE_SOURCE = re.compile(r".*\.(?:[ch](?:c|h|pp|xx)?|cuh?|pyx|px[di]|rs|f|f90|td)(?:\.\w+)?")
_TEST = re.compile(r"(?:^|/)tests?/|_test\.\w+$")
MOST_SHORTLISTED = 10
_MOST_CUT_LINES = 3  # more are a change that the release lacks, and not its build's doing


class ReleaseFiles(NamedTuple):
    version: str
    files: Files


class Commits:
    """The history of one package, from its `old` release to its `new` one."""

    def __init__(
        self, repository: Repository, package: str, old: ReleaseFiles, new: ReleaseFiles
    ) -> None:
        self.repository = repository
        self._installed = {*old.files, *new.files}
        self._tops = {path.partition("/")[0] for path in self._installed}
        self._unshipped: set[str] = set()
        self._cut_lines: dict[str, set[bytes]] = {}  # that the build takes out of a file
        self.old, self.new = (self._commit_of(package, each) for each in (old, new))
        self._paths: list[str] = []
        # What each release's build has added to its commit, or has written otherwise.
        self._built: list[Files] = []
        ends = [(self.new, new, self._sources(self.new)), (self.old, old, self._sources(self.old))]
        for commit, release, sources in ends:
            own = release.files.items()
            self._built.append({p: data for p, data in own if _is_built(data, sources.get(p))})
            for path in (p for p, data in own if sources.get(p, data) != data):
                before, after = (set(each[path].splitlines()) for each in (sources, release.files))
                if after < before and len(before - after) <= _MOST_CUT_LINES:
                    self._cut_lines.setdefault(path, set()).update(before - after)
            self._unshipped |= sources.keys() - self._installed
            if layout := find_layout(repository.tree(commit), self._installed):
                folders = [layout.source] if layout.installed else self._tops
                self._paths += [f"{'' if layout.installed else layout.source}{f}" for f in folders]

    def first_parents(self, old: str, new: str) -> list[str]:
        return self.repository.first_parents(old, new, self._paths)

    def parents(self, commit: str) -> list[str]:
        return self.repository.parents(commit)

    def versions_of(self, commit: str) -> Iterator[Files]:
        """Yields a commit's files with what one release's build added, and then with the other's.

        Generated modules may name things that only some of the commits have. Once the second was
        needed, it comes first.
        """
        sources = dict(self._sources(commit))
        for path in self._cut_lines.keys() & sources.keys():
            rows = sources[path].splitlines(keepends=True)
            sources[path] = b"".join(
                r for r in rows if r.rstrip(b"\r\n") not in self._cut_lines[path]
            )
        if sources:
            yield {**sources, **self._built[0]}
        if sources and self._built[0] != self._built[1]:
            self._built.reverse()
            yield {**sources, **self._built[0]}

    def shortlist(self, words: Sequence[str]) -> list[str]:
        """Returns a few commits that change native source files in which one of `words` occurs.

        The first word that gives a short list decides.
        """
        repository, tree = self.repository, self.repository.tree(self.new)
        changed = repository.changed_paths(self.old, self.new)
        paths = [p for p in changed if _NATIVE_SOURCE.fullmatch(p) and not _TEST.search(p)]
        texts = repository.blobs([tree[path] for path in paths if path in tree])
        for word in words:
            pattern = re.compile(rb"\b%b" % re.escape(word.encode()))
            holding = [p for p in paths if pattern.search(texts.get(tree.get(p, ""), b""))]
            found = repository.changing(self.old, self.new, holding)
            if 0 < len(found) <= MOST_SHORTLISTED:
                return found
        return []

    def _commit_of(self, package: str, release: ReleaseFiles) -> str:
        commit = self.repository.release(*release)
        if commit is None or not self._sources(commit):
            if self.repository.is_shallow():
                raise InputError(
                    "The clone is shallow.", "Run `git fetch --unshallow --tags` in it."
                )
            raise InputError(
                f"The repository has no tag for {package} {release.version}, nor a commit with "
                "its files.",
                f"Check that it is {package}'s, and fetch its tags and its whole history.",
            )
        return commit

    def _sources(self, commit: str) -> Files:
        tree = self.repository.tree(commit)
        layout = find_layout(tree, self._installed) or SourceLayout("", "")
        placed = ((layout.installed_path(path), blob) for path, blob in tree.items())
        wanted = {
            path: blob
            for path, blob in placed
            if path and is_portable(path) and path not in self._unshipped
            if path.partition("/")[0] in self._tops
        }
        blobs = self.repository.blobs(wanted.values())
        return {p: layout.as_installed(p, blobs[b]) for p, b in wanted.items() if b in blobs}


def _is_built(installed: bytes, source: bytes | None) -> bool:
    """Returns whether a release's file is not in its commit, or has little in common with it."""
    if source is None or source == installed:
        return source is None
    ours, theirs = set(installed.splitlines()), set(source.splitlines())
    return 2 * len(ours & theirs) < len(ours | theirs)
