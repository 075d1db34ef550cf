"""The cache's small files. Any of them may be missing, damaged or unwritable."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout
from pydantic import BaseModel

from orchestrator.files import replacing

KEY = "[0-9a-f]{16}"  # what `key_of` gives
Stored = TypeVar("Stored", bound=BaseModel)


def key_of(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]


def load(path: Path, model: type[Stored]) -> Stored | None:
    try:
        return model.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None


def save(path: Path, value: BaseModel) -> None:
    """Readers see all of it or none."""
    with replacing(path) as draft:
        draft.write_text(value.model_dump_json(), encoding="utf-8")


def remember(path: Path, value: BaseModel) -> None:
    """Saves what can be worked out again, if the disk allows."""
    with contextlib.suppress(OSError):
        save(path, value)


@contextlib.contextmanager
def exclusively(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keeps other processes and threads from a folder. The system frees it if we are killed."""
    lock = lock_of(folder)
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def lock_of(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f"{folder.name}.lock"))


def size_of(*folders: Path) -> int:
    """Bytes on disk, counting a file once however many hard links it has here."""
    sizes = {}
    for top in folders:
        for folder, _, files in os.walk(top):
            for name in files:
                with contextlib.suppress(OSError):
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())
