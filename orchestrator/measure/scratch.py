"""The temporary folder of a run."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.environments.cache import delete
from orchestrator.store.files import writing

PREFIX = "verdiff-run-"
_IN_USE = "in-use.lock"


def remove_tree(path: Path) -> None:
    """What a workload left and cannot be deleted is no reason to lose its measurement."""
    with suppress(OSError):
        delete(path)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    base = Path(tempfile.gettempdir()).resolve()
    for marker in base.glob(f"{PREFIX}*/{_IN_USE}"):
        # A killed run cannot clear up after itself.
        with suppress(Timeout, OSError), FileLock(marker, blocking=False):
            if marker.stat().st_uid == os.getuid():
                remove_tree(marker.parent)
    with writing(base):
        folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=base))
    try:
        with FileLock(folder / _IN_USE):
            yield folder
    finally:
        remove_tree(folder)
