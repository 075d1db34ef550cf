"""The temporary folder of a run."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.files import remove_tree, writing

PREFIX = "verdiff-run-"
_IN_USE = "in-use.lock"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Yields a new temporary folder, and removes those that killed runs have left."""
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
