"""Running a script once on each side: whole, one after the other, or in turns of 10 ms."""

import random
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from orchestrator.analysis.timing.cases import Side
from orchestrator.measure.children import Child
from orchestrator.measure.rig import Crew
from orchestrator.measure.wire import Message
from orchestrator.results.manifest import Statement
from orchestrator.results.samples import MemorySample, StatementSample
from orchestrator.worker.gauges import resident_mb

TURN_SECONDS = 0.01

_WATCH_SECONDS = 0.02
_IDLE_WINDOW = 0.25  # a window with less CPU than this was spent waiting
_TRACE_POINTS = 60


class Execution:
    """One side's progress through the script. The child waits before each statement."""

    def __init__(self, child: Child, statements: list[Statement]) -> None:
        self.statements: dict[int, StatementSample] = {}
        self.upcoming: int | None = None
        self.final: Message | None = None
        self.in_statement = False
        self.elapsed = 0.0  # in the present statement
        self.alone = True
        self._child = child
        self._is_import = [statement.is_import for statement in statements]
        self._total = 0.0
        self._memory_origin: float | None = None
        self._turns: list[tuple[float, float]] = []
        self._trace: list[tuple[float, float]] = []
        self._idle = 0.0

    def accept(self, message: Message) -> None:
        if message["ended"]:
            self._record(message["ended"])
        self.in_statement = False
        self.upcoming = message.get("next")
        self.final = message if message.get("done") else None

    def begin_statement(self) -> None:
        self._child.send({})
        self.in_statement = True
        self.elapsed, self._idle, self._turns, self._trace = 0.0, 0.0, [], []

    def run(self, seconds: float | None) -> None:
        """Let it work for so long, or until the statement ends."""
        cpu = self._cpu()
        began = window = time.monotonic()
        self._child.resume()
        while (message := self._child.poll(seconds or _WATCH_SECONDS)) is None and seconds is None:
            now, cpu_before, cpu = time.monotonic(), cpu, self._cpu()
            if cpu - cpu_before < _IDLE_WINDOW * (now - window) and not self._wants_a_cpu():
                self._idle += now - window - (cpu - cpu_before)
            window = now
            self._watch(now - began)
        self._child.stop()
        ended = time.monotonic()
        self._turns.append((began, ended))
        if message is None:
            self._watch(ended - began)
        self.elapsed += ended - began
        self._total += ended - began
        if message is not None:
            self.accept(message)

    def _watch(self, in_turn: float) -> None:
        if self._total + in_turn > self._child.limits.seconds:
            raise self._child.timed_out()
        if (memory := resident_mb(str(self._child.pid))) is not None:
            self._trace.append((self.elapsed + in_turn, memory))

    def _cpu(self) -> float:
        with suppress(OSError, psutil.Error):
            if sys.platform == "linux":  # the id that clock_getcpuclockid(3) gives
                return time.clock_gettime(~self._child.pid << 3 | 2)
            return sum(psutil.Process(self._child.pid).cpu_times()[:2])
        return 0.0

    def _wants_a_cpu(self) -> bool:
        """On a busy machine, getting little CPU need not mean asking for little."""
        with suppress(OSError):
            stats = Path(f"/proc/{self._child.pid}/task").glob("*/stat")
            return any(stat.read_bytes().rpartition(b") ")[2].startswith(b"R") for stat in stats)
        return False

    def _record(self, ended: Message) -> None:
        """Both processes read the same monotonic clock, so the pauses can be cut out exactly."""
        if len(self._turns) == 1:
            wall = ended["ended"] - ended["began"]
        else:
            overlaps = (min(b, ended["ended"]) - max(a, ended["began"]) for a, b in self._turns)
            wall = sum(max(0.0, overlap) for overlap in overlaps)
        index = ended["index"]
        sample = self.statements.setdefault(
            index, StatementSample(index=index, wall=0.0, cpu=0.0, slept=False)
        )
        self._record_memory(sample, ended)
        sample.wall += wall
        sample.cpu += ended["cpu"]
        sample.queued += ended["queued"]
        sample.slept |= ended["slept"]
        if ended["slept"]:
            sample.idle += min(wall, max(self._idle, wall - ended["cpu"] - ended["queued"]))
        self.alone &= ended["alone"]

    def _record_memory(self, sample: StatementSample, ended: Message) -> None:
        before, after = ended["memory_before"], ended["memory_after"]
        if before is None or after is None:
            return
        origin = before if self._memory_origin is None else self._memory_origin
        if self._is_import[sample.index]:
            self._memory_origin = origin + after - before
            return
        self._memory_origin = origin
        peak = max(before, after, ended["memory_peak"] or 0.0, *(mb for _, mb in self._trace))
        if sample.memory_before is None:
            sample.memory_before = round(before - origin, 3)
        sample.memory_after = round(after - origin, 3)
        sample.memory_peak = round(max(peak - origin, sample.memory_peak or -1e9), 3)
        kept = self._trace[:: len(self._trace) // _TRACE_POINTS + 1]
        sample.trace += [(round(sample.wall + at, 4), round(mb - origin, 3)) for at, mb in kept]

    def memory(self) -> MemorySample | None:
        seen = [s for s in self.statements.values() if s.memory_peak is not None]
        if not seen:
            return None
        last = max(seen, key=lambda sample: sample.index)
        peak = max(sample.memory_peak or 0.0 for sample in seen)
        # The last is the exit, in which threads may still add and handlers may clear up.
        retained = max(last.memory_before or 0.0, last.memory_after or 0.0)
        return MemorySample(peak=peak, retained=retained)


def _run(crew: Crew[str], side: Side, execution: Execution, seconds: float | None) -> None:
    crew.attempt(side, lambda _: execution.run(seconds))
    if side in crew.ended:
        execution.in_statement, execution.upcoming = False, None


def run_whole(
    crew: Crew[str], executions: Mapping[Side, Execution], done: Callable[[], None]
) -> None:
    """`done` is called after each side."""
    for side in crew.working:
        while executions[side].upcoming is not None:
            executions[side].begin_statement()
            _run(crew, side, executions[side], None)
        crew.children[side].end()  # its ports and files are free for the next side
        done()


def run_in_turns(
    crew: Crew[str],
    executions: Mapping[Side, Execution],
    expected: Mapping[Side, Mapping[int, float]],
    waiting: frozenset[int],
) -> None:
    """The sides go through each statement together. Those in `waiting` are not interrupted.

    The side that is least far along, by its `expected` seconds, goes next: a side that is twice
    as slow gets twice the turns, and both meet the same weather from start to end.
    """

    def progress(side: Side) -> float:
        execution = executions[side]
        whole = max(TURN_SECONDS, expected[side].get(execution.upcoming or 0, 0.0))
        return (execution.elapsed + TURN_SECONDS / 2) / whole

    while active := [side for side in crew.working if executions[side].upcoming is not None]:
        for side in active:
            executions[side].begin_statement()
        while active := [side for side in active if executions[side].in_statement]:
            side = min(active, key=progress)
            # Turns of one length could fall into step with a periodic neighbour.
            seconds = TURN_SECONDS * random.uniform(0.8, 1.2)
            _run(
                crew,
                side,
                executions[side],
                None if executions[side].upcoming in waiting else seconds,
            )
