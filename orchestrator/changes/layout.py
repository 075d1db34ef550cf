"""Works out where a repository keeps the files that its wheel installs."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

_MOST_NAMESAKES = 20  # a name that is more common, such as `__init__.py`, says little


class SourceLayout(NamedTuple):
    """A folder of the repository, and the folder within site-packages that its files go to.

    Each ends in a slash, unless it is the top folder.
    """

    source: str
    installed: str

    def installed_path(self, path: str) -> str | None:
        is_inside = path.startswith(self.source)
        return self.installed + path.removeprefix(self.source) if is_inside else None

    def as_installed(self, path: str, data: bytes) -> bytes:
        """Returns a file with its imports changed, if the build moves it to another package.

        Keras's wheels had its `keras/` as `keras/src/` before the repository did.
        """
        if not (self.source and self.installed and path.endswith(".py")):
            return data
        old = self.source.split("/")[-2].encode()
        new = self.installed.rstrip("/").replace("/", ".").encode()
        data = re.sub(rb"(?m)^(\s*from )%b\b" % re.escape(old), rb"\1" + new, data)
        return re.sub(rb"(?m)^(\s*import )(%b)$" % re.escape(old), rb"\1%b as \2" % new, data)


def find_layout(repository: Iterable[str], installed: Collection[str]) -> SourceLayout | None:
    """Returns the layout under which most of a commit's modules are those that are installed."""
    by_name = defaultdict(list)
    for path in installed:
        if path.endswith(".py"):
            by_name[path.rpartition("/")[2]].append(path.split("/"))
    votes = Counter[SourceLayout]()
    for parts in (path.split("/") for path in repository):
        namesakes = by_name.get(parts[-1], [])
        for theirs in namesakes if len(namesakes) <= _MOST_NAMESAKES else ():
            shared = 1
            while (
                shared < min(len(parts), len(theirs)) and parts[-shared - 1] == theirs[-shared - 1]
            ):
                shared += 1
            source, target = ("".join(f"{p}/" for p in each[:-shared]) for each in (parts, theirs))
            votes[SourceLayout(source, target)] += shared
    return max(votes, key=votes.__getitem__, default=None)
