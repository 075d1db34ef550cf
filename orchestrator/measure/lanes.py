"""Cases that need few CPUs are measured beside each other, each in a lane of CPUs of its own.

The sides of a case share one lane and still take turns, so the next lane is to them what any
neighbour is. A lane is a thread pinned to its CPUs. To that thread they are the whole machine.
"""

import os
import threading
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from orchestrator.measure import machine
from orchestrator.measure.machine import CpuSet

T = TypeVar("T")

_MOST_UNASKED = 4  # lanes share the memory, its bus and the last cache


def lanes_for(cpus: int, wanted: int | None) -> list[CpuSet]:
    """At least one. No two have a core in common, and together they stay within any CPU quota."""
    lanes: list[CpuSet] = []
    taken: set[str] = set()
    for candidate in machine.cpu_sets(cpus):
        cores = set(map(machine.core_of, candidate))
        if not cores & taken:
            lanes.append(candidate)
            taken |= cores
    most = min(wanted or _MOST_UNASKED, machine.cpu_quota() / cpus) if machine.CAN_PIN else 1
    return lanes[: max(1, int(most))]


def side_by_side(
    tasks: Iterable[Callable[[], T]], lanes: Sequence[CpuSet], abandoned: threading.Event
) -> Generator[T, None, None]:
    """Results as they come. A task is drawn only when a lane is free, so it can depend on them.

    If the caller gives up, `abandoned` tells the tasks that are still running.
    """
    if len(lanes) == 1:
        yield from (task() for task in tasks)
        return
    waiting, free = iter(tasks), list(reversed(lanes))
    running: dict[Future[T], CpuSet] = {}
    with ThreadPoolExecutor(len(lanes)) as pool:
        try:
            while True:
                while free and (task := next(waiting, None)):
                    lane = free.pop()
                    running[pool.submit(_in_lane, task, lane)] = lane
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    free.append(running.pop(future))
                    yield future.result()
        finally:
            if running:
                abandoned.set()


def _in_lane(task: Callable[[], T], lane: CpuSet) -> T:
    os.sched_setaffinity(0, lane)
    return task()
