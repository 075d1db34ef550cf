"""Writing files so that an interruption or a full disk leaves the old or the new, never half."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.errors import VerdiffError


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into an error that names it."""
    try:
        yield
    except OSError as error:
        raise VerdiffError(
            f"Cannot write {path}: {error.strerror}.",
            "Free some space or choose another --out. --resume continues a run that was begun.",
        ) from error


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def file_name(name: str) -> str:
    """A short name that is safe on any file system, and different for different names."""
    plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("._")[:80]
    if plain == name and name.islower():
        return plain
    return f"{plain}-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:8]}"
