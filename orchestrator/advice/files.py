"""Finds the scripts and notebooks under the paths that the user gives."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.errors import InputError, did_you_mean

_SUFFIXES = (".py", ".pyw", ".ipynb")
_NOT_THE_USERS = frozenset({"__pycache__", "__MACOSX", "site-packages", "node_modules"})


def source_files(paths: Iterable[Path]) -> list[Path]:
    """Each file once. A file that is named is read whatever its suffix."""
    files: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            siblings = os.listdir(path.parent) if path.parent.is_dir() else []
            remedy = did_you_mean(path.name, siblings) or "Give a script, a notebook or a folder."
            raise InputError(f"{path} does not exist.", remedy)
        for file in _walk(path) if path.is_dir() else [path]:
            files.setdefault(file.resolve(), file)
    return list(files.values())


def _walk(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(name for name in subfolders if _is_the_users(Path(folder, name)))
        for name in sorted(names):
            path = Path(folder, name)
            if name.lower().endswith(_SUFFIXES) and not name.startswith(".") and path.is_file():
                yield path


def _is_the_users(folder: Path) -> bool:
    return not (
        folder.name.startswith(".")
        or folder.name in _NOT_THE_USERS
        or os.path.exists(folder / "pyvenv.cfg")
        or os.path.exists(folder / "conda-meta")
    )
