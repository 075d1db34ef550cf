"""Frees the disk: environments, and the downloads and interpreters that only they needed."""

import contextlib
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from packaging.utils import canonicalize_name

from orchestrator.environments import cache, store
from orchestrator.environments.interpreters import fetched_folder
from orchestrator.environments.tools import downloads_folder
from orchestrator.environments.variables import bytecode_folder
from orchestrator.files import delete
from orchestrator.locations import cache_folder

_SMALL_FILES = rf"{cache.KEY}|(.*-)?{cache.KEY}\.json|chosen-.*\.json|.*\.build\.log"


@dataclass(frozen=True)
class Pruned:
    removed: list[store.Entry]
    in_use: list[store.Entry]
    freed_bytes: int


@contextlib.contextmanager
def downloading() -> Iterator[None]:
    """Keeps the downloads from being pruned. Any number of builds may do so at once."""
    path = downloads_folder().with_suffix(".users") / uuid.uuid4().hex
    lock = FileLock(path)
    with contextlib.suppress(OSError), cache.exclusively(downloads_folder()):
        path.parent.mkdir(exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)


def prune(chosen: Callable[[store.Entry], bool], everything: bool = False) -> Pruned:
    """Removes the chosen environments and those that were interrupted, unless they are in use."""
    before = cache_size()
    removed: list[store.Entry] = []
    in_use: list[store.Entry] = []
    for entry in store.entries():
        if not entry.receipt or chosen(entry):
            (removed if store.discard(entry.folder) else in_use).append(entry)
    with cache.exclusively(downloads_folder()):
        if not store.in_use(downloads_folder()):
            # What the remaining environments need, they hold through hard links.
            for folder in _matching(downloads_folder(), r"uv|pip|conda|virtualenv-[\d.]+-\w+-\d+"):
                delete(folder)
            if everything:
                _delete_the_rest()
    return Pruned(removed, in_use, max(0, before - cache_size()))


def cache_size() -> int:
    return cache.size_of(
        store.environments_folder(), downloads_folder(), fetched_folder(), bytecode_folder()
    )


def forget_unused_downloads() -> None:
    """Drops the wheels of releases that no environment has, unless a build is under way."""
    with cache.exclusively(downloads_folder()):
        if store.in_use(downloads_folder()):
            return
        receipts = [entry.receipt for entry in store.entries() if entry.receipt]
        needed = {release for receipt in receipts for release in receipt.packages.items()}
        _forget_wheels(lambda release: release not in needed)


def forget_downloads(packages: Mapping[str, str]) -> None:
    with cache.exclusively(downloads_folder()):
        _forget_wheels(lambda release: release in packages.items())


def _forget_wheels(chosen: Callable[[tuple[str, str]], bool]) -> None:
    """By hand: `uv cache clean` drops every version of a package, and waits for other builds."""
    for info in list(downloads_folder().glob("uv/archive-v*/*/*.dist-info")):
        name, _, version = info.stem.rpartition("-")
        if chosen((canonicalize_name(name), version)):
            delete(info.parent)
    # uv trusts its note that a local wheel is unpacked, and fails when the copy has gone.
    for link in list(downloads_folder().glob("uv/wheels-v*/**/*")):
        if link.is_symlink() and not link.exists():
            for suffix in ("", ".rev", ".http"):
                link.with_name(link.name + suffix).unlink(missing_ok=True)


def _delete_the_rest() -> None:
    remaining = [entry.receipt.interpreter for entry in store.entries() if entry.receipt]
    for folder in _matching(fetched_folder(), r"(conda-forge-)?3(\.\d+)+"):
        if not any(path.is_relative_to(folder.resolve()) for path in remaining):
            delete(folder)
    if not remaining:
        delete(bytecode_folder())
        for name in ("index", "locks", "logs", "pythons"):
            for path in _matching(cache_folder() / name, _SMALL_FILES):
                delete(path)


def _matching(folder: Path, pattern: str) -> list[Path]:
    """Only what we made: VERDIFF_CACHE_DIR may name a folder with a `downloads` of its own."""
    return [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]
