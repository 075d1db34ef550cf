"""Moves later allocations to other places in their cache lines and pages.

The kernel randomises addresses by whole pages only. Within a page, an environment puts an array at
the same offset in every process, and that luck can make one of two equal builds 14% faster.
"""

from _random import Random  # importing `random` would shadow a user's own random.py
from typing import List

_BLOCKS = 100
_LARGEST_BLOCK = 100_000  # bytes; glibc maps larger ones apart from the heap
_MOST_SMALL_OBJECTS = 1000
_LARGEST_SMALL_OBJECT = 480  # what Python's own allocator serves

_kept: List[bytes] = []


def scatter(seed: int) -> None:
    chance = Random()
    chance.seed(seed)
    small_objects = round(_MOST_SMALL_OBJECTS * chance.random())
    limits = [_LARGEST_BLOCK] * _BLOCKS + [_LARGEST_SMALL_OBJECT] * small_objects
    _kept.extend(bytes(round(limit ** chance.random())) for limit in limits)
