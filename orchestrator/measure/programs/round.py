"""One round of a program: it runs once on each side, with or without taking turns.

A script, a pytest session and a `tf.test.Benchmark` method are all programs. Each kind of workload
supplies the tasks and makes the samples. The round orders the sides, gives them their turns,
measures the machine's load and watches for executions that hang or take too long.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

from orchestrator.measure.host import machine
from orchestrator.measure.jobs import Job
from orchestrator.measure.processes.children import CaseEnded, Child
from orchestrator.measure.processes.executor import Workers, is_contended
from orchestrator.measure.programs.executions import (
    BlockedError,
    Execution,
    release,
    run_in_turns,
    run_whole,
)
from orchestrator.measure.programs.slicing import Pace
from orchestrator.measure.stacks.sampler import Sampler
from orchestrator.model.case import Region, Side
from orchestrator.model.run import Run
from orchestrator.model.sample import Sample, Visit
from orchestrator.worker.protocol import Mark, Orders, ProgramTask

E = TypeVar("E", bound=Execution)


class Watch(Protocol):
    """Follows the executions of a round, and ends one that is too long or has hung."""

    @property
    def orders(self) -> Orders:
        """Returns the orders that this watch adds to every worker's task."""

    @property
    def knows_the_length(self) -> bool:
        """Returns whether earlier rounds have shown how long the program takes."""

    def follow(self, executions: Mapping[Side, Execution]) -> None:
        """Starts watching the executions. This is called before any of them has begun."""


@dataclass(frozen=True)
class Turns:
    """How the sides of a program take turns."""

    paces: Mapping[Side, Pace]
    waiting: frozenset[int]  # the regions that are not interrupted
    seconds_to_finish: float  # that they are given, untimed, if one of them is blocked


@dataclass(frozen=True)
class ProgramPlan(Generic[E]):
    """Says how to run a program. Each kind of workload supplies one.

    Without `turns`, the sides run one after the other.
    """

    regions: list[Region]
    execution: Callable[[Child, list[Region], Pace | None, Sampler], E]
    sampler: Callable[[Child, str], Sampler] = lambda child, env: Sampler(child)
    turns: Turns | None = None

    def start(self, workers: Workers) -> dict[Side, E]:
        """Returns an execution for each child that has become ready."""
        executions = {}
        for side, reply in workers.replies(Mark).items():
            child, pace = workers.children[side], self.turns.paces[side] if self.turns else None
            sampler = self.sampler(child, side[1])
            executions[side] = self.execution(child, self.regions, pace, sampler)
            executions[side].accept(reply, time.monotonic())
        return executions

    def run(self, workers: Workers, executions: Mapping[Side, E], first: str | None = None) -> None:
        """Runs the sides in a random order, except for `first`. Raises BlockedError."""
        if not self.turns:
            run_whole(workers, executions, first)
            return
        expected = {side: pace.seconds for side, pace in self.turns.paces.items()}
        try:
            with machine.staying_on_one_cpu():
                run_in_turns(workers, executions, expected, self.turns.waiting)
        except BlockedError:
            release(workers, executions, self.turns.seconds_to_finish)
            raise


@dataclass(frozen=True)
class Played(Generic[E]):
    """What the sides of a round did. Their children's output can still be read."""

    sides: Sequence[Side]
    children: Mapping[Side, Child]
    executions: Mapping[Side, E]  # of the sides that got as far as the program
    ended: Mapping[Side, CaseEnded]
    contended: bool  # whether time spent waiting for a CPU was lost to other programs


class Round(Generic[E]):
    """Runs a program once on every side.

    It decides the order of the sides, gives them their turns and measures the machine's load.
    """

    def __init__(self, job: Job, number: int, program: ProgramPlan[E], watch: Watch) -> None:
        self._job, self._number, self._program, self._watch = job, number, program, watch
        self._cpus = machine.cpu_sets(job.key.cpus)[0]

    def run(
        self,
        tasks: Mapping[Side, ProgramTask],
        seconds: float,
        read: Callable[[Played[E]], list[Sample]],
        salvage: Callable[[], Sequence[Side]] = tuple,
    ) -> Visit:
        """Runs the round, and returns a visit with its samples and the machine's load.

        `read` makes the samples. `seconds` is the default time limit. After Ctrl-C, `salvage`
        returns the sides that can still be compared, and a visit is recorded for those. Raises
        BlockedError if a side seems to wait for a stopped side.
        """
        job = self._job
        moves_code = bool(self._program.turns) or job.starts_processes is False
        orders = self._watch.orders | Orders(moves_code=moves_code, watches_files=self._number == 0)
        orders["never_preempts"] = bool(self._program.turns) and may_race(job.recorder.run)
        tasks = {side: {**task, **orders, "cpus": self._cpus} for side, task in tasks.items()}
        # Until the length is known, the baseline's is what tells a hang. After that a fixed order
        # would be a bias that no interval sees.
        first = None if self._watch.knows_the_length else job.recorder.baseline
        with job.executor.workers(job.key, tasks, seconds) as workers:
            executions = self._program.start(workers)
            self._watch.follow(executions)
            began, meter = time.monotonic(), machine.LoadMeter(self._cpus)

            def account(sides: Sequence[Side]) -> Visit:
                visit = Visit(samples=[], throttled=meter.throttled())
                is_alone = all(each.alone for each in executions.values())
                started = not all(each.alone_in_body for each in executions.values())
                job.starts_processes = job.starts_processes or started
                if not workers.ended and is_alone:
                    ours = sum(each.cpu_seconds for each in executions.values())
                    visit.foreign_load = meter.foreign_load(ours)
                contended = is_contended(len(self._cpus), visit.foreign_load)
                played = Played(sides, workers.children, executions, workers.ended, contended)
                visit.samples = read(played)
                for sample in visit.samples:
                    sample.started_processes = started
                job.executor.note_devices(workers, visit.samples)
                job.recorder.log_output(workers, self._number)
                return visit

            try:
                self._program.run(workers, executions, first)
            except KeyboardInterrupt:
                if sides := salvage():
                    taken = {"seconds": time.monotonic() - began}
                    job.recorder.visit(account(sides).model_copy(update=taken))
                raise
            else:
                return account(list(tasks))
            finally:
                for execution in executions.values():
                    execution.sampler.close()


def may_race(run: Run) -> bool:
    """Returns whether sharing CPUs could make tf.data sleep, on a machine that lets us prevent it.

    When an iterator ends, it wakes its tuning thread and only then sets the flag that ends it.
    After a turn, or beside another side, both are often on one CPU. If the woken thread runs at
    once, it sleeps through another period, and the program waits for it. Threads that never preempt
    avoid that, but on a busy machine they would wait for other programs.
    """
    is_busy = any(sample.contended for visit in run.visits[-1:] for sample in visit.samples)
    return not is_busy and any("tensorflow" in e.imported for e in run.manifest.environments)
