"""Gives this process its own copy of the libraries' machine code, before timing starts."""

import contextlib
import ctypes
import mmap
import os
import re
import sys
from typing import Iterable, Iterator, Set, Tuple

_MADV_POPULATE_WRITE = 23  # Linux 5.14
_ENTRY_BYTES = 8
# The top byte of an entry of pagemap(5), for a page that is present and belongs to a file.
_OF_A_FILE = re.compile(b"[\xa0\xa1]+")


def _code_mappings() -> Iterator[Tuple[int, int]]:
    """Yields the start and end of each private mapping of a file's machine code.

    Writes to a private mapping never reach its file.
    """
    with open("/proc/self/maps", "rb") as file:
        for line in file.readlines():
            addresses, permissions, _, _, inode = line.split()[:5]
            if inode != b"0" and permissions == b"r-xp":
                start, end = (int(address, 16) for address in addresses.split(b"-"))
                yield start, end


def move_code() -> None:
    """Replaces the libraries' machine code that is in use with a private copy, where allowed.

    Otherwise all processes of an environment run a library from the same physical pages. Where
    those pages happen to lie can make one of two equal builds 7% faster in every round.
    """
    _move(_code_mappings())


class CodeMover:
    """Does what `move_code` does for a program, which imports its libraries as it goes.

    The copy makes a fork slower. So it is not for a program that starts processes.
    """

    def __init__(self) -> None:
        self.megabytes = 0.0  # of the copies, which are not the program's memory
        self._modules = 0
        self._moved: Set[Tuple[int, int]] = set()

    def move_new_code(self) -> None:
        """Moves the code of the libraries that were imported since the last call."""
        if len(sys.modules) != self._modules:
            self._modules = len(sys.modules)
            with contextlib.suppress(OSError):  # there is no /proc
                new = set(_code_mappings()) - self._moved
                self._moved |= new
                self.megabytes += _move(new) * mmap.PAGESIZE / 2**20


def _move(mappings: Iterable[Tuple[int, int]]) -> int:
    """Returns how many pages were copied."""
    library, runnable, copied = ctypes.CDLL(None), mmap.PROT_READ | mmap.PROT_EXEC, 0
    for start, end in mappings:
        in_use = [run.span() for run in _OF_A_FILE.finditer(_flags(start, end))]
        whole = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
        if library.mprotect(*whole, runnable | mmap.PROT_WRITE) == 0:
            for first, last in in_use:
                address = ctypes.c_void_p(start + first * mmap.PAGESIZE)
                length = ctypes.c_size_t((last - first) * mmap.PAGESIZE)
                if library.madvise(address, length, _MADV_POPULATE_WRITE) == 0:
                    copied += last - first
            library.mprotect(*whole, runnable)
    return copied


def _flags(start: int, end: int) -> bytes:
    """Returns the top byte of the pagemap entry of each page between two addresses."""
    first, count = start // mmap.PAGESIZE, (end - start) // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        entries = os.pread(file.fileno(), count * _ENTRY_BYTES, first * _ENTRY_BYTES)
    return entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]
