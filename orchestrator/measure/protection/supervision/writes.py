"""Refuses the writes that neither a private view nor Landlock keeps from the user's files.

Landlock has to leave /dev/shm writable, since semaphores are made there. But people keep data
sets there too. So a workload may change only the entries that it made itself. Those are removed
when the workload ends. Where there is no Landlock, all other folders are guarded here as well.
"""

import errno
import os
import re
import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.files import remove_tree
from orchestrator.measure.protection.supervision.held_calls import (
    CallRule,
    HeldCall,
    Listener,
    has_bits,
)

SHARED_MEMORY = Path("/dev/shm")

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_EXCLUSIVE = os.O_CREAT | os.O_EXCL
_LONGEST_PATH = 4096
_AT_FDCWD = -100 & 0xFFFFFFFF
_OF_THE_KERNEL = (Path("/dev"), Path("/proc"))
_OWN_DESCRIPTOR = re.compile(r"/dev/(std(in|out|err)|fd/\d+)")

# The arguments that hold the paths which a call changes, each after that of its folder.
_PATHS: dict[str, Sequence[tuple[int | None, int]]] = {
    **dict.fromkeys(["open", "creat", "truncate", "mkdir", "rmdir", "unlink"], ((None, 0),)),
    **dict.fromkeys(["openat", "openat2", "mkdirat", "unlinkat"], ((0, 1),)),
    **dict.fromkeys(["link", "symlink"], ((None, 1),)),
    **dict.fromkeys(["renameat", "renameat2"], ((0, 1), (2, 3))),
    "rename": ((None, 0), (None, 1)),
    "linkat": ((2, 3),),
    "symlinkat": ((1, 2),),
}
_FLAGS = {"open": 1, "openat": 2}
_FOLLOW_LINKS = {"open", "openat", "openat2", "creat", "truncate"}
_ONLY_MAKE = {"mkdir", "mkdirat", "link", "linkat", "symlink", "symlinkat"}

RULES = tuple(
    CallRule(name, [has_bits(_FLAGS[name], _WRITING)] if name in _FLAGS else ()) for name in _PATHS
)


def users_entries() -> list[Path]:
    """Returns the existing entries of /dev/shm that a workload would have the right to change."""
    with suppress(OSError):
        return [path for path in SHARED_MEMORY.resolve().iterdir() if os.access(path, os.W_OK)]
    return []


@dataclass(frozen=True)
class WriteRule:
    writable: Sequence[Path]
    is_everywhere: bool  # otherwise only /dev/shm is guarded


class Writes:
    def __init__(
        self, listener: Listener, rule: WriteRule, on_making: Callable[[int, Path], None]
    ) -> None:
        """`on_making` is called with a thread's id and each entry that it makes in /dev/shm."""
        self._listener, self._rule, self._on_making = listener, rule, on_making
        self._folder = SHARED_MEMORY.resolve()
        self._made: set[Path] = set()

    def answer(self, call: HeldCall) -> None:
        try:
            is_allowed = self._is_allowed(call)
        except OSError:  # the kernel finds the same fault in it
            is_allowed = True
        if is_allowed:
            self._listener.let_through(call)
        else:
            self._listener.fail(call, errno.EACCES)

    def remove(self, entry: Path) -> None:
        """Removes an entry that the workload made."""
        self._made.discard(entry)
        remove_tree(entry)

    def _is_allowed(self, call: HeldCall) -> bool:
        flags = _flags_of(call)
        only_makes = flags & _EXCLUSIVE == _EXCLUSIVE
        places = _PATHS[call.name] if flags & _WRITING else ()
        for folder, position in places:
            path = _real_path(call, folder, position)
            if any(map(path.is_relative_to, self._rule.writable)):
                continue
            if only_makes and os.path.lexists(path):  # the kernel will say that it exists
                continue
            if self._folder not in path.parents:
                if self._rule.is_everywhere and not _is_nobodys_data(path):
                    return False
                continue
            entry = self._folder / path.relative_to(self._folder).parts[0]
            if not os.path.lexists(entry):
                if path == entry and flags & os.O_CREAT and (folder, position) == places[-1]:
                    self._made.add(entry)
                    self._on_making(call.thread, entry)
            elif entry not in self._made:
                return False
        return True


def _is_nobodys_data(path: Path) -> bool:
    """Returns whether a path is a device, a file of the kernel's, or Python's bytecode."""
    return any(map(path.is_relative_to, _OF_THE_KERNEL)) or "__pycache__" in path.parts


def _flags_of(call: HeldCall) -> int:
    """Returns the flags with which `open` would have the same effect on the call's last path."""
    if call.name == "openat2":
        return int(struct.unpack("Q", call.read(call.arguments[2], 8))[0])
    if call.name in _FLAGS:
        return call.arguments[_FLAGS[call.name]]
    if call.name in _ONLY_MAKE:
        return _EXCLUSIVE
    return os.O_CREAT if call.name.startswith(("creat", "rename")) else os.O_WRONLY


def _real_path(call: HeldCall, folder: int | None, position: int) -> Path:
    """Returns the resolved path that the system call has as its argument at `position`.

    The path is absolute, and is valid in the orchestrator too.
    """
    written = call.read(call.arguments[position], _LONGEST_PATH).partition(b"\0")[0]
    path = os.fsdecode(written).replace("/proc/self/", call.place(""), 1)
    if _OWN_DESCRIPTOR.fullmatch(path):  # here it would lead to the orchestrator's
        return Path(path)
    if not path.startswith("/"):
        is_relative = folder is None or call.arguments[folder] & 0xFFFFFFFF == _AT_FDCWD
        start = call.place("cwd") if is_relative else call.descriptor(folder or 0)
        path = os.path.join(os.readlink(start), path)
    if call.name in _FOLLOW_LINKS:
        return Path(os.path.realpath(path))
    parent, name = os.path.split(path.rstrip("/"))
    return Path(os.path.realpath(parent), name)
