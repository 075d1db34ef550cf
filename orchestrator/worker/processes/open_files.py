"""Flushes the files that a program left open, as Python does at its exit."""

import contextlib
import fcntl
import gc
import io
import os
import stat
from typing import Set

_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)

_ours: Set[int] = set()


def note_ours() -> None:
    """Notes which files are open before the program begins."""
    _ours.update(_open_for_writing())


def flush() -> None:
    """Flushes the program's open files. A pipe or a socket is left alone, since it may block."""
    theirs = _open_for_writing() - _ours
    if not theirs:  # looking through all objects is slow
        return
    files = [each for each in gc.get_objects() if type(each) in _BUFFERED]
    for file in files:
        with contextlib.suppress(Exception):  # it is closed, or on no descriptor
            if file.fileno() in theirs:
                file.flush()


def _open_for_writing() -> Set[int]:
    found = set()
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):
            with contextlib.suppress(OSError):
                is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_WRONLY | os.O_RDWR)
                if is_writable and stat.S_ISREG(os.fstat(descriptor).st_mode):
                    found.add(descriptor)
    return found
