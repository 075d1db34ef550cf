"""A neighbour that takes every CPU in bursts."""

import multiprocessing
import os
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager


def _burst(seed: int) -> None:
    """Busy for 5 to 300 ms at a time, and about half of the time in all."""
    chance = random.Random(seed)
    parent = os.getppid()
    os.setsid()  # its own scheduling group, like another user's job
    memory = bytearray(32 * 2**20)
    while os.getppid() == parent:
        until = time.monotonic() + 0.005 * 60 ** chance.random()
        while time.monotonic() < until:
            start = chance.randrange(len(memory) - 2**18)
            memory[start : start + 2**18] = bytes(2**18)  # evicts caches too
        time.sleep(0.005 * 60 ** chance.random())


@contextmanager
def bursty_hog() -> Iterator[None]:
    hogs = [
        multiprocessing.get_context("fork").Process(target=_burst, args=(seed,), daemon=True)
        for seed in range(len(os.sched_getaffinity(0)))
    ]
    for hog in hogs:
        hog.start()
    try:
        yield
    finally:
        for hog in hogs:
            hog.kill()
            hog.join()
