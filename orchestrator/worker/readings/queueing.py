"""Tells a wait behind other programs from a wait behind the process's own threads.

The kernel adds up how long each thread was ready to run and given no CPU, but not who had the CPU.
Only what other programs took may be subtracted from a time. More would come off a real sleep.
"""

from typing import Dict, NamedTuple


class ThreadTimes(NamedTuple):
    """The seconds for which a thread ran, and for which it was ready to run and given no CPU."""

    ran: float
    queued: float


def queued_seconds(threads: Dict[str, ThreadTimes], main: str, wall: float) -> float:
    """Returns for how long a process waited for a CPU, within `wall` seconds.

    That is the sum over its threads, unless they were ready for longer than `wall` in all. Then
    they were ready at the same time, and partly waited for each other. The process is then taken
    to have been ready as long as its `main` thread and the busiest other one together.
    """
    ready = {thread: times.ran + times.queued for thread, times in threads.items()}
    if len(threads) < 2 or sum(ready.values()) <= wall:
        return sum(times.queued for times in threads.values())
    span = ready.pop(main, 0.0) + max(ready.values())
    return max(0.0, span - sum(times.ran for times in threads.values()))


class ForeignTime:
    """Works out how much CPU time other programs took, in each of a series of stretches.

    The kernel shows idle time only in ticks of 10 ms, which is longer than a batch. So the part of
    a tick that does not fit into one stretch is carried to the next.
    """

    def __init__(self) -> None:
        self._carried = 0.0

    def within(self, spare: float, idle: float) -> float:
        """Returns how much of `spare`, the CPU seconds that this process left, was not idle."""
        idle += self._carried
        self._carried = max(0.0, idle - max(0.0, spare))
        return max(0.0, spare - idle)
