"""Tells whether a file belongs to the user, a library, the standard library or verdiff.

The orchestrator uses this too, so both ends of the socket give the same answer.
"""

import functools
import os
import re
from typing import FrozenSet, List, NamedTuple, Optional, Sequence

USER, LIBRARY, STANDARD, WORKER = "user", "library", "stdlib", "worker"

_PACKAGES = re.compile(r".*/(?:site|dist)-packages(?=/)")
_ANY_STANDARD_LIBRARY = re.compile(r".*/lib(?:64)?/python\d\.\d+t?(?=/)")
_OWN_STANDARD_LIBRARY = {
    os.path.dirname(os.__file__),
    os.path.dirname(os.path.realpath(os.__file__)),
}
WORKER_FOLDER = os.path.dirname(os.path.abspath(__file__))


class Home(NamedTuple):
    """The folder that a file belongs to, and who owns it: USER, LIBRARY, STANDARD or WORKER."""

    folder: str
    origin: str

    def name_of(self, path: str) -> str:
        return path[len(os.path.join(self.folder, "")) :]


def home_of(path: str, roots: Sequence[str] = ()) -> Optional[Home]:
    """Returns the innermost known folder that contains the file, with its owner, or None.

    `roots` are the folders of the user's code. The innermost folder decides because a virtualenv
    may lie in the user's folder, and the user's folder in a virtualenv.
    """
    homes: List[Home] = [Home(WORKER_FOLDER, WORKER)]
    homes += [Home(folder, LIBRARY) for folder in _PACKAGES.findall(path)]
    for folder in [*_OWN_STANDARD_LIBRARY, *_ANY_STANDARD_LIBRARY.findall(path)]:
        homes.append(Home(folder, STANDARD))
    homes += [Home(root, USER) for root in roots]  # last, so that they lose a tie
    holding = [home for home in homes if path.startswith(os.path.join(home.folder, ""))]
    return max(holding, key=lambda home: len(home.folder), default=None)


def origin_of(path: str, roots: Sequence[str] = ()) -> Optional[str]:
    """Returns a file's owner, such as USER or LIBRARY, or None if it is in no known folder."""
    home = home_of(path, roots)
    return home.origin if home else None


def users_file(path: str, roots: Sequence[str]) -> Optional[str]:
    """Returns a file's path relative to the first root that contains it.

    Returns None if the file is not the user's.
    """
    if origin_of(path, roots) != USER:
        return None
    first = next(root for root in roots if path.startswith(os.path.join(root, "")))
    return Home(first, USER).name_of(path)


def is_installed(path: str) -> bool:
    """Returns whether an installer put a file where it is, as `pip install --target` does."""
    folder = os.path.dirname(path)
    while folder != os.path.dirname(folder):
        if os.path.relpath(path, folder) in _installed_in(folder):
            return True
        folder = os.path.dirname(folder)
    return False


@functools.lru_cache(maxsize=None)
def _installed_in(folder: str) -> FrozenSet[str]:
    files: List[str] = []
    try:
        for name in os.listdir(folder):
            if name.endswith(".dist-info"):
                with open(os.path.join(folder, name, "RECORD"), errors="replace") as record:
                    files += [line.rsplit(",", 2)[0] for line in record]
    except OSError:
        pass  # what cannot be read is taken to be the user's
    return frozenset(files)
