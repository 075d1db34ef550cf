"""The built environments in the cache: which are whole, which are in use, and their removal."""

import contextlib
import os
import re
import threading
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.environments import cache
from orchestrator.environments.installing import executable_in
from orchestrator.environments.packages import site_folders
from orchestrator.files import delete
from orchestrator.locations import cache_folder
from orchestrator.model.records import Record


class Receipt(Record):
    """Written last, so an environment without one was interrupted."""

    name: str
    python: str
    interpreter: Path
    location: Path  # a virtualenv cannot be moved
    packages: dict[str, str]
    modules: dict[str, list[str]]
    files: dict[str, int] = {}  # path -> size, to notice damage


@dataclass(frozen=True)
class Entry:
    folder: Path
    receipt: Receipt | None
    last_used: datetime


_leases: dict[Path, FileLock] = {}
_leases_guard = threading.Lock()


def environments_folder() -> Path:
    return cache_folder().resolve() / "environments"


def entries() -> list[Entry]:
    found = []
    for folder in environments_folder().glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if re.fullmatch(cache.KEY, folder.name) and folder.is_dir():
                used = datetime.fromtimestamp(folder.stat().st_mtime, UTC)
                found.append(Entry(folder, cache.load(folder / "receipt.json", Receipt), used))
    return sorted(found, key=lambda entry: entry.last_used, reverse=True)


def seal(folder: Path, receipt: Receipt) -> None:
    receipt.files = _files(folder)
    cache.save(folder / "receipt.json", receipt)


def was_sealed(folder: Path) -> bool:
    return os.path.exists(folder / "receipt.json")


def intact(folder: Path) -> Receipt | None:
    """Its receipt, if no file has gone or changed size and no package has been added."""
    receipt = cache.load(folder / "receipt.json", Receipt)
    if not receipt or receipt.location != folder or not executable_in(folder).exists():
        return None
    files = _files(folder)
    added = (name for name in files.keys() - receipt.files.keys() if name.endswith("METADATA"))
    return receipt if receipt.files.items() <= files.items() and not any(added) else None


def lease(folder: Path) -> None:
    """Marks it as in use until this process ends. Call it while holding the folder's lock."""
    with _leases_guard, contextlib.suppress(OSError):
        os.utime(folder)
        if folder not in _leases or not os.path.exists(_leases[folder].lock_file):
            if not in_use(folder):
                delete(_users(folder))  # the marks of processes that have ended
            _users(folder).mkdir(exist_ok=True)
            lock = FileLock(_users(folder) / uuid.uuid4().hex, thread_local=False)
            lock.acquire()
            _leases[folder] = lock


def release(folder: Path) -> None:
    with _leases_guard:
        if lock := _leases.pop(folder, None):
            lock.release()


def in_use(folder: Path) -> bool:
    for path in _users(folder).glob("*"):
        try:
            with FileLock(path, timeout=0):
                pass
        except Timeout:
            return True
        except OSError:
            continue
    return False


def discard(folder: Path) -> bool:
    """Deletes it, unless some process is building or using it."""
    try:
        with cache.lock_of(folder).acquire(timeout=0):
            if in_use(folder):
                return False
            (folder / "receipt.json").unlink(missing_ok=True)
            delete(folder)
            delete(_users(folder))
    except Timeout:
        return False
    return True


def _users(folder: Path) -> Path:
    return folder.with_suffix(".users")


def _files(prefix: Path) -> dict[str, int]:
    sizes = {}
    start = len(str(prefix)) + 1
    pending = [str(site) for site in site_folders(prefix)]
    with contextlib.suppress(OSError):
        sizes["pyvenv.cfg"] = (prefix / "pyvenv.cfg").stat().st_size
        while pending:
            with os.scandir(pending.pop()) as listing:
                for entry in listing:
                    if not entry.is_dir(follow_symlinks=False):
                        sizes[entry.path[start:]] = entry.stat(follow_symlinks=False).st_size
                    # Half of TensorFlow's files are C++ headers.
                    elif entry.name not in ("__pycache__", "include"):
                        pending.append(entry.path)
    return sizes
