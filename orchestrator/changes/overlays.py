"""Writes an overlay: a folder that holds a package with other files, to be first on `sys.path`.

Only the files that differ are written. All else is a link to the installed package, which is never
changed.
"""

import hashlib
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from orchestrator.changes.package_files import Files, InstalledPackage
from orchestrator.environments.failures import InstallError
from orchestrator.environments.tools import run, write_lines
from orchestrator.environments.variables import bytecode_folder, clean_variables
from orchestrator.files import writing
from orchestrator.model.environment import Environment

_Changes = Mapping[str, bytes | None]  # None takes a file away
_BYTECODE = "__pycache__"


def digest_of(package: InstalledPackage, files: Files) -> str:
    """Returns a key for an overlay's contents, or "" if they are those of the installed package."""
    changes = sorted(_changes(package, files).items())
    return hashlib.sha256(repr(changes).encode()).hexdigest()[:8] if changes else ""


def write_overlay(
    package: InstalledPackage, files: Files, environment: Environment, folder: Path
) -> Path:
    """Writes the package with `files` in place of its own, and returns the entry for `sys.path`.

    An earlier overlay in `folder` is replaced.
    """
    site, changes = folder / "site-packages", _changes(package, files)
    with writing(folder):
        if site.exists():
            shutil.rmtree(site)
        _write(package.site, site, changes, package.tops)
    variables = clean_variables(environment)
    # Bytecode that is kept in a folder of its own is not found through a link.
    wanted = files if "PYTHONPYCACHEPREFIX" in variables else changes.keys() & files.keys()
    listed = write_lines(folder / "modules", (site / n for n in wanted if n.endswith(".py")))
    with suppress(InstallError):  # a file that does not compile may never be imported
        run([environment.executable, "-m", "compileall", "-qq", "-i", listed], variables=variables)
    return site


def forget_bytecode(folder: Path) -> None:
    """Deletes what Python has compiled elsewhere of the overlays within a folder."""
    shutil.rmtree(bytecode_folder() / folder.relative_to(folder.anchor), ignore_errors=True)


def _changes(package: InstalledPackage, files: Files) -> _Changes:
    paths = package.files.keys() | files.keys()
    return {path: files.get(path) for path in paths if files.get(path) != package.files.get(path)}


def _write(original: Path, folder: Path, changes: _Changes, entries: Collection[str]) -> None:
    """Makes `folder`, with the changed files and with links to the other `entries`."""
    folder.mkdir(parents=True)
    below: dict[str, dict[str, bytes | None]] = defaultdict(dict)
    for path, data in changes.items():
        name, _, rest = path.partition("/")
        if rest:
            below[name][rest] = data
        elif data is not None:
            (folder / name).write_bytes(data)
            # Bytecode is checked by its source's time and size, and the path is used again.
            os.utime(folder / name, (0, 10**9 + zlib.crc32(data) % 10**8))
    for name, inner in below.items():
        _write(original / name, folder / name, inner, _names_in(original / name))
    for name in set(entries) - {*changes, *below, _BYTECODE}:
        (folder / name).symlink_to(original / name)
    compiled = [n for n in _names_in(original / _BYTECODE) if _source_of(n) in entries]
    if kept := [name for name in compiled if _source_of(name) not in changes]:
        (folder / _BYTECODE).mkdir()
        for name in kept:
            (folder / _BYTECODE / name).symlink_to(original / _BYTECODE / name)
    if not any(folder.iterdir()):
        folder.rmdir()  # it would be imported as a namespace package


def _source_of(bytecode: str) -> str:
    return f"{bytecode.partition('.')[0]}.py"


def _names_in(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []
