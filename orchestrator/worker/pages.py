"""Pays for a fork's page faults beforehand, where they are not timed.

After a fork, both processes fault on their first write to each page, and the new one also on its
first read of each page of a library.
"""

import ctypes
import mmap
import os
import re
from typing import Iterator, List, Tuple

_MADV_POPULATE_READ, _MADV_POPULATE_WRITE = 22, 23  # Linux 5.14
_ENTRY_BYTES = 8
# The top byte of an entry of pagemap(5): present, and of a file or else this process's alone.
_OF_A_FILE, _OWN = re.compile(b"[\xa0\xa1]+"), re.compile(b"\x81+")
_LARGEST_MAPPING = 2**34  # bytes; a larger one is a reservation, and slow to look through

Stretch = Tuple[int, int, int]  # address, length and the advice that faults it in


def _mappings() -> Iterator[Tuple[int, int, bytes]]:
    with open("/proc/self/maps", "rb") as file:
        for line in file.readlines():
            addresses, permissions = line.split()[:2]
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            yield start, end, permissions


def has_shared_memory() -> bool:
    return any(permissions == b"rw-s" for _, _, permissions in _mappings())


def resident() -> List[Stretch]:
    found = []
    descriptor = os.open("/proc/self/pagemap", os.O_RDONLY)
    try:
        for start, end, permissions in _mappings():
            if not permissions.startswith(b"r") or end - start > _LARGEST_MAPPING:
                continue
            first, count = start // mmap.PAGESIZE, (end - start) // mmap.PAGESIZE
            entries = os.pread(descriptor, count * _ENTRY_BYTES, first * _ENTRY_BYTES)
            kinds = [(_OF_A_FILE, _MADV_POPULATE_READ)]
            kinds += [(_OWN, _MADV_POPULATE_WRITE)] * (b"w" in permissions)
            for pattern, advice in kinds:
                for run in pattern.finditer(entries[_ENTRY_BYTES - 1 :: _ENTRY_BYTES]):
                    address = start + run.start() * mmap.PAGESIZE
                    found.append((address, len(run.group()) * mmap.PAGESIZE, advice))
    finally:
        os.close(descriptor)
    return found


def can_touch() -> bool:
    return bool(ctypes.CDLL(None).madvise(None, ctypes.c_size_t(0), _MADV_POPULATE_WRITE) == 0)


def touch(stretches: List[Stretch]) -> None:
    madvise = ctypes.CDLL(None).madvise
    for address, length, advice in stretches:
        madvise(ctypes.c_void_p(address), ctypes.c_size_t(length), advice)
