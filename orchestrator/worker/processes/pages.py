"""Faults this process's memory pages in, or copies them, before timing starts.

After a fork, both processes get a page fault on their first write to each page. The new process
also gets one on its first read of each page of a library.
"""

import ctypes
import mmap
import os
import re
from typing import Iterator, List, Pattern, Tuple

_MADV_POPULATE_READ, _MADV_POPULATE_WRITE = 22, 23  # Linux 5.14
_ENTRY_BYTES = 8
# The top byte of an entry of pagemap(5): present, and of a file or else this process's alone.
_OF_A_FILE, _OWN = re.compile(b"[\xa0\xa1]+"), re.compile(b"\x81+")
_LARGEST_MAPPING = 2**34  # bytes; a larger one is a reservation, and slow to look through

Stretch = Tuple[int, int, int]  # address, length and the advice that faults it in


def _mappings(of_files: bool = False) -> Iterator[Tuple[int, int, bytes]]:
    with open("/proc/self/maps", "rb") as file:
        for line in file.readlines():
            addresses, permissions, _, _, inode = line.split()[:5]
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            if inode != b"0" or not of_files:
                yield start, end, permissions


def has_shared_memory() -> bool:
    return any(permissions == b"rw-s" for _, _, permissions in _mappings())


def resident() -> List[Stretch]:
    found: List[Stretch] = []
    for start, end, permissions in _mappings():
        if permissions.startswith(b"r") and end - start <= _LARGEST_MAPPING:
            flags = _flags(start, end)
            found += _stretches(start, flags, _OF_A_FILE, _MADV_POPULATE_READ)
            if b"w" in permissions:
                found += _stretches(start, flags, _OWN, _MADV_POPULATE_WRITE)
    return found


def move_code() -> None:
    """Replaces the libraries' machine code that is in use with a private copy, where allowed.

    Otherwise all processes of an environment run a library from the same physical pages. Where
    those pages happen to lie can make one of two equal builds 7% faster in every round.
    """
    protect, runnable = ctypes.CDLL(None).mprotect, mmap.PROT_READ | mmap.PROT_EXEC
    for start, end, permissions in _mappings(of_files=True):
        if permissions != b"r-xp":  # a private mapping's writes never reach its file
            continue
        in_use = _stretches(start, _flags(start, end), _OF_A_FILE, _MADV_POPULATE_WRITE)
        whole = ctypes.c_void_p(start), ctypes.c_size_t(end - start)
        if protect(*whole, runnable | mmap.PROT_WRITE) == 0:
            touch(in_use)
            protect(*whole, runnable)


def _flags(start: int, end: int) -> bytes:
    """Returns the top byte of the pagemap entry of each page between two addresses."""
    first, count = start // mmap.PAGESIZE, (end - start) // mmap.PAGESIZE
    with open("/proc/self/pagemap", "rb", buffering=0) as file:
        entries = os.pread(file.fileno(), count * _ENTRY_BYTES, first * _ENTRY_BYTES)
    return entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]


def _stretches(start: int, flags: bytes, kind: Pattern[bytes], advice: int) -> List[Stretch]:
    return [
        (start + run.start() * mmap.PAGESIZE, len(run.group()) * mmap.PAGESIZE, advice)
        for run in kind.finditer(flags)
    ]


def can_touch() -> bool:
    return bool(ctypes.CDLL(None).madvise(None, ctypes.c_size_t(0), _MADV_POPULATE_WRITE) == 0)


def touch(stretches: List[Stretch]) -> None:
    madvise = ctypes.CDLL(None).madvise
    for address, length, advice in stretches:
        madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), advice)
