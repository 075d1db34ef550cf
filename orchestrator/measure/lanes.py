"""Cases that need few CPUs are measured beside each other, each in a lane of CPUs of its own.

The sides of a case share one lane and still take turns, so the next lane is to them what any
neighbour is. A lane is a thread pinned to its CPUs. To that thread they are the whole machine.
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.measure import machine
from orchestrator.measure.executor import Rig
from orchestrator.measure.jobs import Job
from orchestrator.measure.machine import CpuSet
from orchestrator.measure.parents import ParentKey
from orchestrator.model.case import Side

# Cases that need few CPUs are measured beside each other, each in a lane of CPUs of its own.
#
# The sides of a case share one lane and still take turns, so the next lane is to them what any
# neighbour is. A lane is a thread pinned to its CPUs. To that thread they are the whole machine.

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


# Does one thing for each of some jobs, in lanes where the jobs allow it.


Work = Sequence[tuple[Job, Sequence[Side]]]


@dataclass(frozen=True)
class Dispatch(Generic[T]):
    """Only `do` runs in a lane's thread."""

    rig: Rig
    wanted: Callable[[Job, Sequence[Side]], bool]  # asked when its turn has come
    do: Callable[[Job, Sequence[Side]], T]
    failed: Callable[[T], bool]
    keep: Callable[[Job, T, int], None]  # with the number of lanes

    def run(self, work: Work) -> None:
        """Neighbours in `work` that share their parents share the machine."""
        for (key, shares), group in itertools.groupby(work, lambda item: self._grouping(item[0])):
            together = list(group)
            lanes = lanes_for(key.cpus, self.rig.settings.lanes if shares else 1)[: len(together)]
            # What failed may have lacked the memory, file or port that its neighbour held.
            for job, sides in self._in_lanes(together, lanes):
                self.keep(job, self.do(job, sides), 1)

    def _grouping(self, job: Job) -> tuple[ParentKey, bool]:
        return job.key, job.shares_machine(self.rig)

    def _in_lanes(self, work: Work, lanes: Sequence[CpuSet]) -> Work:
        """Gives what failed in company."""
        again = []
        with closing(side_by_side(self._tasks(work), lanes, self.rig.abandoned)) as results:
            for job, sides, result in results:
                if len(lanes) > 1 and self.failed(result):
                    again.append((job, sides))
                else:
                    self.keep(job, result, len(lanes))
        return again

    def _tasks(self, work: Work) -> Iterator[Callable[[], tuple[Job, Sequence[Side], T]]]:
        envs = {env for _, sides in work for _, env in sides}
        for job, sides in work:
            if self.wanted(job, sides):
                self.rig.parents_for(job.key, envs)  # while all CPUs are free for the imports
                yield functools.partial(self._labelled, job, sides)

    def _labelled(self, job: Job, sides: Sequence[Side]) -> tuple[Job, Sequence[Side], T]:
        return job, sides, self.do(job, sides)
