"""Runs a script once on each side: one side after another, in turns of 10 ms, or all at once."""

import itertools
import math
import random
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.analysis.noise import TURN_SECONDS
from orchestrator.measure.processes.children import Child
from orchestrator.measure.processes.executor import Workers
from orchestrator.measure.programs.memory_log import MemoryLog
from orchestrator.measure.programs.slicing import Pace
from orchestrator.measure.stacks.sampler import Sampler
from orchestrator.model.case import Region, Side
from orchestrator.model.sample import RegionSample
from orchestrator.worker.protocol import Account, Go, Lead, Mark, RegionEnd
from orchestrator.worker.readings.gauges import queued_by_thread

_WATCH_SECONDS = 0.02
_IDLE_WINDOW = 0.25  # a window with less CPU than this was spent waiting
_ASLEEP_SHARE = 0.8  # of a statement's time; a process that waits for ever is idle for more


class BlockedError(Exception):
    """A side waits for a lock or a port that a stopped side seems to hold."""


class Execution:
    """One run of a program on one side, which we drive from statement to statement.

    The child waits before each statement. Only an execution that takes turns has a `pace`.
    """

    def __init__(
        self,
        child: Child,
        statements: list[Region],
        pace: Pace | None,
        sampler: Sampler | None = None,
    ) -> None:
        self.sampler = sampler or Sampler(child)
        self.regions: dict[int, RegionSample] = {}
        self.upcoming: int | None = None
        self.final: Account | None = None
        self.in_statement = False
        self.elapsed = 0.0  # in the present statement
        self.alone = True
        self.alone_in_body = True  # an import may run a command, as TensorFlow's does
        self.children_cpu = 0.0
        self.early_returns: dict[int, int | None] = {}
        self.child = child
        self.seconds = self.body_seconds = 0.0  # so far, with and without its imports
        self.pauses: list[tuple[float, float]] = []  # within its body, by the child's clock
        # This is called all along, and told whether the time is up. It may raise CaseEnded.
        self.check: Callable[[bool], None] = lambda _: None
        self.lead: Callable[[], Lead] | None = None  # it is asked just before the program begins
        self._has_gone_on = False  # into the upcoming statement, without waiting
        self._first_cpu = self._latest_cpu = self._cpu()
        self._pace = pace
        self._is_import = [statement.is_import for statement in statements]
        self.memory = MemoryLog(child.pid, self._is_import)
        self._turns: list[tuple[float, float]] = []
        self._queued: dict[str, int] = {}  # when the present statement began
        self._cpu_before = 0.0  # likewise
        self._idle = 0.0
        self._asleep = 0.0  # in the present statement
        self._overslept = 0.0  # in earlier ones, beyond what their whole runs explain
        # Our clock less the child's, which starts with its process on macOS before Python 3.10.
        self._clock_offset = math.inf

    @property
    def rank(self) -> int:
        """Returns how far it is, if it may go through several regions without waiting."""
        return 0

    @property
    def takes_turns(self) -> bool:
        return self._pace is not None

    @property
    def cpu_seconds(self) -> float:
        """Returns the CPU time that it has taken, with what the worker did between regions."""
        in_regions = sum(part.cpu for part in self.regions.values())
        return max(in_regions, self._latest_cpu - self._first_cpu)

    @property
    def is_importing(self) -> bool:
        return self.upcoming is not None and self._is_import[self.upcoming]

    @property
    def is_asleep(self) -> bool:
        """Returns whether the child slept for most of its current statement.

        A child that has child processes of its own never counts as asleep.
        """
        with suppress(psutil.Error):
            if psutil.Process(self.child.pid).children():
                return False
        return self._idle > _ASLEEP_SHARE * self.elapsed

    def accept(self, message: Mark, received: float) -> None:
        # No message arrives before it was sent, so the quickest is the best estimate.
        self._clock_offset = min(self._clock_offset, received - message["clock"])
        if message["ended"]:
            self._record(message["ended"], is_brief=message.get("goes_on", False))
        self.in_statement, self._has_gone_on = False, message.get("goes_on", False)
        self.upcoming = message.get("next")
        if message.get("account"):
            self.final = message["account"]
            self.child.end()  # its ports and locks are free for the other sides

    def begin_statement(self) -> None:
        self.in_statement = True
        self.elapsed = self._idle = self._asleep = 0.0
        self._turns = []
        if self._has_gone_on:
            return
        self._queued, self._cpu_before = queued_by_thread(str(self.child.pid)), self._cpu()
        self.child.send(Go(lead=self.lead()) if self.lead else Go())
        self.lead = None

    def run(self, seconds: float | None) -> None:
        """Lets the child work for `seconds`, or until it waits for a statement, and freezes it."""
        self._run_statement(seconds)
        while self._has_gone_on and not self.in_statement:
            self.begin_statement()
            self._run_statement(None)

    def _run_statement(self, seconds: float | None) -> None:
        cpu = self._latest_cpu = self._cpu()
        began = window = counted = time.monotonic()
        if not self._has_gone_on:
            self.child.resume()
        self.sampler.resume(self.upcoming or 0, seconds)
        while (message := self.sampler.poll(seconds or _WATCH_SECONDS)) is None:
            now, cpu_before, cpu = time.monotonic(), cpu, self._cpu()
            if cpu - cpu_before < _IDLE_WINDOW * (now - window):
                self._note_wait(now - window - (cpu - cpu_before))
            window = now
            if seconds is not None or self._is_blocked():
                break
            self._count(now - counted)
            counted = now
            self._watch()
        received = time.monotonic()
        if not (message and message.get("goes_on")):
            self.child.stop()
        ended = time.monotonic()
        self.sampler.pause(in_statement=message is None)
        self._turns.append((began, ended))
        self._count(ended - counted)
        if message is not None:
            self._overslept += self._oversleep()
            self.accept(message, received)
            return
        self._watch()
        if self._is_blocked():
            raise BlockedError

    def abandon(self) -> None:
        """Kills the child in the middle of a statement, and records that statement's times."""
        now = queued_by_thread(str(self.child.pid))
        queued = sum(max(0, each - self._queued.get(thread, 0)) for thread, each in now.items())
        with suppress(psutil.Error):
            self.alone &= not psutil.Process(self.child.pid).children()
        worked = self._cpu() - self._cpu_before
        self.child.end()
        index = self.upcoming or 0
        sample = self.regions.setdefault(index, RegionSample(index=index, wall=0.0, cpu=0.0))
        sample.wall += self.elapsed
        sample.cpu += worked
        if self.alone:
            sample.queued += queued / 1e9
        sample.idle += max(self._idle, self.elapsed - worked - sample.queued)
        sample.slept = True
        self.in_statement, self.upcoming = False, None

    def _count(self, seconds: float) -> None:
        self.elapsed += seconds
        self.seconds += seconds
        self.body_seconds += 0.0 if self.is_importing else seconds

    def _note_wait(self, seconds: float) -> None:
        """Counts a stretch with little CPU time as idle, unless a thread was ready to run.

        On a busy machine a process may get little CPU although it asks for much.
        """
        states = set()
        with suppress(OSError):
            for stat in Path(f"/proc/{self.child.pid}/task").glob("*/stat"):
                states.add(stat.read_bytes().rpartition(b") ")[2][:1])
        if b"R" not in states:
            self._idle += seconds
            if b"D" not in states:  # a wait for the disk is no wait for a lock
                self._asleep += seconds

    def _oversleep(self) -> float:
        return self._pace.oversleep(self.upcoming or 0, self._asleep) if self._pace else 0.0

    def _is_blocked(self) -> bool:
        return self._pace is not None and self._pace.is_blocked(
            self.upcoming or 0, self.elapsed, self._overslept + self._oversleep()
        )

    def _watch(self) -> None:
        """Samples the child's memory. Raises CaseEnded if it has hung or timed out."""
        timed_out = self.seconds > self.child.limits.seconds
        self.check(timed_out)
        if timed_out:
            raise self.child.timed_out()
        self.memory.watch(self.elapsed)

    def _cpu(self) -> float:
        with suppress(OSError, psutil.Error):
            if sys.platform == "linux":  # the id that clock_getcpuclockid(3) returns
                return time.clock_gettime(~self.child.pid << 3 | 2)
            return sum(psutil.Process(self.child.pid).cpu_times()[:2])
        return 0.0

    def _record(self, ended: RegionEnd, is_brief: bool) -> None:
        if len(self._turns) == 1:
            wall = ended["ended"] - ended["began"]
        else:
            first, last = (at + self._clock_offset for at in (ended["began"], ended["ended"]))
            wall = sum(max(0.0, min(b, last) - max(a, first)) for a, b in self._turns)
        index = ended["index"]
        if not self._is_import[index]:
            gaps = ((before[1], after[0]) for before, after in itertools.pairwise(self._turns))
            stops = ((a - self._clock_offset, b - self._clock_offset) for a, b in gaps)
            self.pauses += [
                (a, b) for a, b in stops if ended["began"] < (a + b) / 2 < ended["ended"]
            ]
        sample = self.regions.setdefault(
            index, RegionSample(index=index, wall=0.0, cpu=0.0, slept=False)
        )
        self.memory.record(sample, ended, is_brief)
        added = ended["between"] - min(ended["ours"], wall, ended["cpu"])
        sample.wall += wall + added
        sample.cpu += ended["cpu"] + added
        sample.queued += ended["queued"]
        sample.slept |= ended["slept"]
        if ended["slept"]:
            # A child process may go on while this one is stopped, so its work counts as a wait.
            busy = ended["cpu"] - ended["children_cpu"] + ended["queued"]
            sample.idle += min(wall, max(self._idle, wall - busy))
        self.alone &= ended["alone"]
        self.alone_in_body &= ended["alone"] or self._is_import[index]
        self.children_cpu += ended["children_cpu"]
        if ended["returned"]:
            line, in_thread = ended["returned"]
            self.early_returns[line] = None if in_thread else index


def _run(workers: Workers, side: Side, execution: Execution, seconds: float | None) -> None:
    workers.attempt(side, lambda _: execution.run(seconds))
    if side in workers.ended:
        execution.in_statement, execution.upcoming = False, None


def run_whole(
    workers: Workers, executions: Mapping[Side, Execution], first: str | None = None
) -> None:
    """Runs the sides one after the other, in a random order except for the environment `first`."""
    for side in sorted(workers.working, key=lambda side: side[1] != first):
        while executions[side].upcoming is not None:
            executions[side].begin_statement()
            _run(workers, side, executions[side], None)


def run_in_turns(
    workers: Workers,
    executions: Mapping[Side, Execution],
    expected: Mapping[Side, Mapping[int, float]],
    waiting: frozenset[int],
) -> None:
    """Runs the sides through each statement together, in short turns.

    A random side begins. Then the one that has done the smallest share of its `expected` seconds
    goes next. So a side that is twice as slow gets twice the turns, and both see the same machine
    load. The statements in `waiting` are not interrupted. Raises BlockedError if a side seems to
    wait for a stopped side.
    """

    def progress(side: Side) -> float:
        execution = executions[side]
        whole = max(TURN_SECONDS, expected[side].get(execution.upcoming or 0, 0.0))
        return (execution.elapsed + TURN_SECONDS / 2) / whole

    while active := [side for side in workers.working if executions[side].upcoming is not None]:
        last = min(executions[side].rank for side in active)
        active = [side for side in active if executions[side].rank == last]
        for side in active:
            executions[side].begin_statement()
        # The first turn starts on cold caches, and may be all that a short region needs.
        opening = [random.choice(active)]
        while active := [side for side in active if executions[side].in_statement]:
            side = opening.pop() if opening else min(active, key=progress)
            # Turns of one length could fall into step with a periodic neighbour.
            seconds = TURN_SECONDS * random.uniform(0.8, 1.2)
            _run(
                workers,
                side,
                executions[side],
                None if executions[side].upcoming in waiting else seconds,
            )


def release(workers: Workers, executions: Mapping[Side, Execution], seconds: float) -> None:
    """Lets the sides stop taking turns and run to their end, untimed.

    Killing them would leave their lock files behind.
    """
    unfinished = [side for side in workers.working if executions[side].upcoming is not None]
    for side in unfinished:
        if not executions[side].in_statement:
            executions[side].begin_statement()
        workers.children[side].resume()
    run_at_once(workers, unfinished, seconds)


def run_at_once(workers: Workers, sides: Sequence[Side], seconds: float) -> dict[Side, Account]:
    """Runs the sides at the same time, untimed, and returns each side's final report.

    A side's process is ended as soon as it has sent its report, since another side may be waiting
    for a lock that it holds.
    """
    deadline = time.monotonic() + seconds

    def poll(child: Child) -> Mark | None:
        message = child.poll(TURN_SECONDS, Mark)
        if message is None and time.monotonic() > deadline:
            raise child.timed_out()
        return message

    finals: dict[Side, Account] = {}
    while running := [side for side in sides if side not in finals and side not in workers.ended]:
        for side in running:
            message = workers.attempt(side, poll)
            if message and message.get("account"):
                finals[side] = message["account"]
                workers.children[side].end()
            elif message:
                workers.children[side].send(Go())
    return finals
