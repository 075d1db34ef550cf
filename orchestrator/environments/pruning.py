"""Frees the disk: environments, and the downloads and interpreters that only they needed."""

import contextlib
import os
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
from orchestrator.locations import cache_folder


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
            cache.delete(downloads_folder())
            if everything:
                _delete_the_rest()
    return Pruned(removed, in_use, max(0, before - cache_size()))


def cache_size() -> int:
    return cache.size_of(
        store.environments_folder(), downloads_folder(), fetched_folder(), bytecode_folder()
    )


def forget_downloads(packages: Mapping[str, str], damaged: bool = False) -> None:
    """Drops these releases' unpacked wheels, unless another environment shares their files.

    `uv cache clean` would drop every version of a package, and wait for other builds.
    """
    with cache.exclusively(downloads_folder()):
        if not damaged and store.in_use(downloads_folder()):
            return
        for metadata in list(downloads_folder().glob("uv/archive-v*/*/*.dist-info/METADATA")):
            name, _, version = metadata.parent.stem.rpartition("-")
            if packages.get(canonicalize_name(name)) == version and (
                damaged or os.stat(metadata).st_nlink == 1
            ):
                cache.delete(metadata.parents[1])


def _delete_the_rest() -> None:
    """Only folders that we made, since VERDIFF_CACHE_DIR may name one that holds other things."""
    remaining = [entry.receipt.interpreter for entry in store.entries() if entry.receipt]
    for folder in filter(Path.is_dir, fetched_folder().glob("*")):
        if not any(path.is_relative_to(folder.resolve()) for path in remaining):
            cache.delete(folder)
    cache.delete(bytecode_folder())
    if not remaining:
        for name in ("index", "locks", "logs", "pythons"):
            for ours in ("*.json", "*/*.json", "*.build.log"):
                for path in (cache_folder() / name).glob(ours):
                    path.unlink(missing_ok=True)
