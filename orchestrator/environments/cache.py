"""verdiff's cache of environments and downloads: listing, locking and removing its entries.

Any file in the cache may be missing or damaged.
"""

import contextlib
import hashlib
import json
import os
import re
import threading
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from orchestrator.environments.failures import InstallError
from orchestrator.environments.packages import site_folders
from orchestrator.environments.spec import today
from orchestrator.environments.variables import bytecode_folder, executable_in
from orchestrator.files import delete, replacing
from orchestrator.locations import cache_folder
from orchestrator.model.records import Notice, Record
from orchestrator.redaction.credentials import without_credentials

Stored = TypeVar("Stored", bound=Record)
_KEY = "[0-9a-f]{16}"  # what `key_of` gives
_SMALL_FILES = rf"{_KEY}|(.*-)?{_KEY}\.json|chosen-.*\.json|.*\.build\.log"
_leases: dict[Path, FileLock] = {}
_leases_guard = threading.Lock()


class Answer(Record):
    """The cached output of a tool that resolves dependencies or exports a lock file."""

    text: str
    notices: list[Notice] = []
    needs_pip: bool = False
    day: date | None = None  # set if another day may give another answer


class Receipt(Record):
    """The record of a finished build. It is written last, so an interrupted build has none."""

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


def environments_folder() -> Path:
    return cache_folder().resolve() / "environments"


def downloads_folder() -> Path:
    """Returns the folder that holds the installers' downloads.

    uv's usual cache folder is not used. An environment's files are hard links to the downloads, so
    pruning frees disk space only if verdiff may delete the downloads too.
    """
    return cache_folder() / "downloads"


def wheels_folder() -> Path:
    """Returns the folder of wheels that verdiff made from local projects or installed packages."""
    return downloads_folder().resolve() / "wheels-made-here"


def interpreters_folder() -> Path:
    return cache_folder() / "interpreters"


def key_of(*content: object) -> str:
    return hashlib.sha256(json.dumps(content, default=str).encode()).hexdigest()[:16]


def load(path: Path, model: type[Stored]) -> Stored | None:
    try:
        return model.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return None


def remember(path: Path, value: Record) -> None:
    """Writes an object to the cache. A failure is ignored, since it can be computed again."""
    with contextlib.suppress(OSError), replacing(path) as draft:
        draft.write_text(value.model_dump_json(), encoding="utf-8")


def answer_path(key: str) -> Path:
    return cache_folder() / "locks" / f"answer-{key}.json"


def answer(key: str, ask: Callable[[], Answer]) -> Answer:
    """Returns a resolver's cached output for `key`, or calls `ask` to get the output.

    `ask` is called if nothing is cached, or if the cached output was valid only on an earlier day.
    If `ask` fails because of a problem with the machine, such as no network, the outdated output is
    returned with a notice.
    """
    path = answer_path(key)
    stored = load(path, Answer)
    if stored and stored.day in (None, today()):
        return stored
    try:
        found = ask()
    except InstallError as error:
        if not (stored and error.is_the_machines):
            raise
        message = f"Cannot resolve again ({error.cause}) Using versions of {stored.day}."
        stored.notices.append(Notice(message=message))
        return stored
    if without_credentials(found.text) == found.text:
        remember(path, found)
    return found


@contextlib.contextmanager
def exclusively(folder: Path, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Locks a folder against other processes and threads for the duration of the `with` block.

    The operating system releases the lock if this process is killed.
    """
    lock = _lock_of(folder)
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def downloading() -> Iterator[None]:
    """Holds a shared lock that keeps the downloads from being pruned during a build."""
    path = _users(downloads_folder()) / uuid.uuid4().hex
    lock = FileLock(path)
    with contextlib.suppress(OSError), exclusively(downloads_folder()):
        path.parent.mkdir(exist_ok=True)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
        with contextlib.suppress(OSError):
            path.unlink(missing_ok=True)


def entries() -> list[Entry]:
    found = []
    for folder in environments_folder().glob("*"):
        with contextlib.suppress(FileNotFoundError):
            if re.fullmatch(_KEY, folder.name) and folder.is_dir():
                used = datetime.fromtimestamp(folder.stat().st_mtime, UTC)
                found.append(Entry(folder, load(folder / "receipt.json", Receipt), used))
    return sorted(found, key=lambda entry: entry.last_used, reverse=True)


def seal(folder: Path, receipt: Receipt) -> None:
    receipt.files = _files(folder)
    with replacing(folder / "receipt.json") as draft:
        draft.write_text(receipt.model_dump_json(), encoding="utf-8")


def intact(folder: Path) -> Receipt | None:
    """Returns a built environment's receipt, or None if it is unfinished or damaged.

    It is damaged if a file has gone or changed size, or a package has been added.
    """
    receipt = load(folder / "receipt.json", Receipt)
    if not receipt or receipt.location != folder or not executable_in(folder).exists():
        return None
    files = _files(folder)
    added = (name for name in files.keys() - receipt.files.keys() if name.endswith("METADATA"))
    return receipt if receipt.files.items() <= files.items() and not any(added) else None


def lease(folder: Path) -> None:
    """Marks an environment as in use until this process ends.

    The caller holds the folder's lock.
    """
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
    """Deletes a cached environment, unless a process is building or using it.

    Returns whether the environment was deleted.
    """
    try:
        with _lock_of(folder).acquire(timeout=0):
            if in_use(folder):
                return False
            (folder / "receipt.json").unlink(missing_ok=True)
            delete(folder)
            delete(_users(folder))
    except Timeout:
        return False
    return True


def prune(chosen: Callable[[Entry], bool], everything: bool) -> tuple[list[Entry], list[Entry]]:
    """Removes the chosen and the unfinished environments, and the downloads that nothing uses.

    Returns the environments that were removed, and those that were kept because they are in use.
    """
    removed: list[Entry] = []
    used: list[Entry] = []
    for entry in entries():
        if not entry.receipt or chosen(entry):
            (removed if discard(entry.folder) else used).append(entry)
    with exclusively(downloads_folder()):
        if in_use(downloads_folder()):
            return removed, used
        # What the remaining environments need, they hold through hard links.
        unneeded = _ours(downloads_folder(), r"uv|pip|conda|tools|virtualenv-[\d.]+-\w+-\d+")
        unneeded.append(wheels_folder())
        remaining = [entry.receipt.interpreter for entry in entries() if entry.receipt]
        for folder in _ours(interpreters_folder(), r"(conda-forge-)?3(\.\d+)+"):
            if everything and not any(path.is_relative_to(folder.resolve()) for path in remaining):
                unneeded.append(folder)
        if everything and not remaining:
            unneeded.append(bytecode_folder())
            for name in ("index", "locks", "logs", "pythons"):
                unneeded += _ours(cache_folder() / name, _SMALL_FILES)
        for path in unneeded:
            delete(path)
    return removed, used


def total_size() -> int:
    return size_of(
        environments_folder(), downloads_folder(), interpreters_folder(), bytecode_folder()
    )


def size_of(*folders: Path) -> int:
    """Returns the bytes that the folders hold, counting a file once however many links it has."""
    sizes = {}
    for top in folders:
        for folder, _, files in os.walk(top):
            for name in files:
                with contextlib.suppress(OSError):
                    status = os.lstat(os.path.join(folder, name))
                    sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())


def _ours(folder: Path, pattern: str) -> list[Path]:
    """Returns the entries of a cache folder whose names show that verdiff made them.

    VERDIFF_CACHE_DIR may name a folder that has a `downloads` of its own.
    """
    return [path for path in folder.glob("*") if re.fullmatch(pattern, path.name)]


def _lock_of(folder: Path) -> FileLock:
    folder.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(folder.with_name(f"{folder.name}.lock"))


def _users(folder: Path) -> Path:
    return folder.with_suffix(".users")


def _files(prefix: Path) -> dict[str, int]:
    sizes = {}
    start = len(str(prefix)) + 1
    pending = [str(site) for site in site_folders(prefix)]
    with contextlib.suppress(OSError):
        sizes = {path.name: path.stat().st_size for path in prefix.glob("pyvenv.cfg")}
        while pending:
            with os.scandir(pending.pop()) as listing:
                for entry in listing:
                    if not entry.is_dir(follow_symlinks=False):
                        sizes[entry.path[start:]] = entry.stat(follow_symlinks=False).st_size
                    # Half of TensorFlow's files are C++ headers.
                    elif entry.name not in ("__pycache__", "include"):
                        pending.append(entry.path)
    return sizes
