"""Writes and deletes files safely.

After an interruption or a full disk, a file has its old content or its new, never a part.
"""

import hashlib
import os
import re
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.errors import VerdiffError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path to write, which replaces `path` unless the block fails."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # Several processes may write one file of the cache at once.
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write a run's `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise VerdiffError(
            f"Cannot write {path}: {error.strerror}.",
            "Free some space or choose another --out. --resume continues a run that was begun.",
        ) from error


def write_atomically(path: Path, content: str | bytes) -> None:
    with writing(path), replacing(path) as draft:
        draft.write_bytes(encoded(content))


def encoded(content: str | bytes) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def file_name(name: str) -> str:
    """Returns a short file name that is safe on any file system, and unique to `name`."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._")[:80]
    if plain == name and name.islower():
        return plain
    return f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def delete(path: Path) -> None:
    """Deletes a folder, a file or a link, even if it is read-only. A missing path is no error."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    shutil.rmtree(path, ignore_errors=True)
    if path.exists():
        path.chmod(stat.S_IRWXU)
        for folder, folders, files in os.walk(path):
            for entry in (Path(folder, name) for name in (*folders, *files)):
                if not entry.is_symlink():
                    entry.chmod(stat.S_IRWXU)
        shutil.rmtree(path)


def remove_tree(path: Path) -> None:
    """Deletes a path as far as possible, and ignores any failure.

    A file that a workload left and that cannot be deleted is no reason to lose its measurement.
    """
    with suppress(OSError):
        delete(path)
