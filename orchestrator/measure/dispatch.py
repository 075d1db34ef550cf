"""Does one thing for each of some jobs, in lanes where the jobs allow it."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Generic, TypeVar

from orchestrator.analysis.timing.cases import Side
from orchestrator.measure.jobs import Job
from orchestrator.measure.lanes import lanes_for, side_by_side
from orchestrator.measure.machine import CpuSet
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.rig import Rig

T = TypeVar("T")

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
