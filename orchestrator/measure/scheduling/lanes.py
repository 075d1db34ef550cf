"""Runs jobs. Jobs that need few CPUs run in parallel, each in its own lane.

A lane is a thread that is pinned to a set of CPUs. Code in that thread sees those CPUs as the whole
machine. The sides of a case share one lane and still take turns. So another lane affects them no
differently than any other program on the machine.
"""

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.measure.host import machine
from orchestrator.measure.host.machine import CpuSet
from orchestrator.measure.jobs import Job
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.scheduling.budget import JobInfo, Work
from orchestrator.model.case import Side
from orchestrator.model.sample import Visit

T = TypeVar("T")
_Queue = Sequence[tuple[Job, Sequence[Side]]]

_MOST_DEFAULT_LANES = 4  # lanes share the memory, its bus and the last cache


def lanes_for(cpus: int, wanted: int | None) -> list[CpuSet]:
    """Returns the CPUs of each lane, of which there is at least one.

    No two lanes have a core in common, and together they stay within any CPU quota.
    """
    lanes: list[CpuSet] = []
    taken: set[str] = set()
    for candidate in machine.cpu_sets(cpus):
        cores = set(map(machine.core_of, candidate))
        if not cores & taken:
            lanes.append(candidate)
            taken |= cores
    most = min(wanted or _MOST_DEFAULT_LANES, machine.cpu_quota() / cpus) if machine.CAN_PIN else 1
    return lanes[: max(1, int(most))]


def side_by_side(
    tasks: Iterable[Callable[[], T]], lanes: Sequence[CpuSet], abandoned: threading.Event
) -> Generator[T, None, None]:
    """Runs the tasks in the lanes, and yields their results as they come.

    The next task is taken from `tasks` only once a lane is free, so it can depend on earlier
    results. If the caller stops early, `abandoned` is set to tell the tasks that are still running.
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


@dataclass(frozen=True)
class Dispatch(Generic[T]):
    """Calls `do` for each job, in parallel lanes where the jobs allow it.

    The other callbacks run in the calling thread.
    """

    executor: Executor
    wanted: Callable[[Job, Sequence[Side]], bool]  # asked when its turn has come
    do: Callable[[Job, Sequence[Side]], T]
    failed: Callable[[T], bool]
    keep: Callable[[Job, T, int], None]  # with the number of lanes

    def run(self, work: _Queue) -> None:
        """Does the work in order.

        Consecutive jobs that share their parents may run side by side.
        """
        groups = itertools.groupby(work, lambda item: (item[0].key, item[0].shares_machine()))
        for (key, shares), group in groups:
            together = list(group)
            lanes = lanes_for(key.cpus, self.executor.settings.lanes if shares else 1)
            # What failed may have lacked the memory, file or port that its neighbour held.
            for job, sides in self._in_lanes(together, lanes[: len(together)]):
                self.keep(job, self.do(job, sides), 1)

    def _in_lanes(self, work: _Queue, lanes: Sequence[CpuSet]) -> _Queue:
        """Runs the jobs in the lanes, and returns those that must be run again alone.

        Those are the jobs that failed, if there was more than one lane.
        """
        again = []
        with closing(side_by_side(self._tasks(work), lanes, self.executor.abandoned)) as results:
            for job, sides, result in results:
                if len(lanes) > 1 and self.failed(result):
                    again.append((job, sides))
                else:
                    self.keep(job, result, len(lanes))
        return again

    def _tasks(self, work: _Queue) -> Iterator[Callable[[], tuple[Job, Sequence[Side], T]]]:
        envs = {env for _, sides in work for _, env in sides}
        for job, sides in work:
            if self.wanted(job, sides):
                self.executor.parents.get(job.key, envs)  # while all CPUs are free for the imports
                yield functools.partial(self._labelled, job, sides)

    def _labelled(self, job: Job, sides: Sequence[Side]) -> tuple[Job, Sequence[Side], T]:
        return job, sides, self.do(job, sides)


class LaneExecutor:
    """Executes the scheduler's rounds, each in fresh interpreters."""

    def __init__(self, executor: Executor, jobs: Sequence[Job]) -> None:
        self._executor = executor
        self._by_name = {job.name: job for job in jobs}
        self._is_first_round = True  # which uses the interpreters that found the cases

    @property
    def import_seconds(self) -> float:
        return self._executor.parents.import_seconds

    def jobs(self) -> dict[str, JobInfo]:
        groups = sorted({job.key for job in self._by_name.values()})
        return {
            name: JobInfo(
                job.cases, groups.index(job.key), job.shares_machine(), job.diagnosis_cost
            )
            for name, job in self._by_name.items()
        }

    def begin_round(self, work: Work) -> None:
        parents = self._executor.parents
        envs: dict[ParentKey, set[str]] = {}
        for name, sides in work.items():
            envs.setdefault(self._by_name[name].key, set()).update(env for _, env in sides)
        if not self._is_first_round:
            parents.begin_round()
            parents.start(envs)  # all at once, so that no CPU waits for one key's slowest import
        self._is_first_round = False
        job, *others = (self._by_name[name] for name in work)
        spare = lanes_for(job.key.cpus, self._executor.settings.lanes)[1:]
        if job.shares_machine() and spare and not others:
            parents.start_early(job.key, envs[job.key], spare)  # the next round's imports

    def visit(
        self,
        number: int,
        work: Work,
        seconds: float,
        wanted: Callable[[str], bool],
        keep: Callable[[str, Visit], None],
    ) -> None:
        def timed(job: Job, sides: Sequence[Side]) -> Visit:
            began = time.monotonic()
            visit = job.visit(number, sides, seconds)
            visit.seconds = round(time.monotonic() - began, 4)
            return visit

        Dispatch(
            self._executor,
            wanted=lambda job, _: wanted(job.name),
            do=timed,
            failed=lambda visit: any(sample.status == "failed" for sample in visit.samples),
            keep=lambda job, visit, n: keep(job.name, visit.model_copy(update={"lanes": n})),
        ).run([(self._by_name[name], sides) for name, sides in work.items()])
