"""The Python threads of a script and of the processes that it starts, and what each is doing."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.measure.host import machine
from orchestrator.measure.stacks.blocking import Blocked, blocked_on
from orchestrator.measure.stacks.layout import MemoryLayout
from orchestrator.measure.stacks.reader import UNREADABLE, RawStack, Reader
from orchestrator.measure.stacks.user_code import Stack, UserCode

_MOST_PROCESSES = 128  # each takes a descriptor
_CPU_FIELD = 36  # of proc_pid_stat(5), counted from the state


@dataclass
class Activity:
    """What one thread has done since the last sample."""

    pid: int
    stack: Stack = ()
    busy: float = 0.0  # the share of that time for which it ran
    worked: float = 0.0  # seconds, since it was first seen
    # The kernel books time in ticks, so what exceeds one interval is carried to the next.
    clock: float | None = None
    carried: float = 0.0
    blocked: Blocked = ""  # known only while the main thread waits for a program

    @property
    def waits(self) -> bool:
        return not self.stack or self.stack[-1].waits

    @property
    def waits_for_program(self) -> bool:
        return any(frame.file == "subprocess.py" for frame in self.stack)

    @property
    def in_user_code(self) -> bool:
        return bool(self.stack and self.stack[0].line)


class ProcessTree:
    def __init__(self, pid: int, layout: MemoryLayout, code: UserCode) -> None:
        """Opens the script's process for reading. Raises one of UNREADABLE if that fails."""
        self._pid, self._layout, self._code = pid, layout, code
        self._executable = os.readlink(f"/proc/{pid}/exe")
        self._readers = {pid: Reader(pid, layout)}
        self._base = self._readers[pid].base  # a fork has it too
        self._threads: dict[int, Activity] = {}

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()

    def look(self, seconds: float) -> tuple[Activity, list[Activity]] | None:
        """Samples the stacks of all threads. `seconds` is the time since the last sample.

        Returns the activity of the main thread and a list for the other threads. Returns None if
        the main thread's stack could not be read.
        """
        reader = self._readers[self._pid]
        try:
            states = reader.threads()
            raw = self._read(self._pid, self._pid, states[self._pid])
            if raw is None:
                return None
            stack = self._code.stack(raw, reader)
        except (*UNREADABLE, KeyError):
            return None
        threads = [(self._pid, thread, state) for thread, state in states.items()]
        threads += self._in_descendants(list(states))
        self._threads = {t: self._threads.get(t) or Activity(pid) for pid, t, _ in threads}
        main = self._threads[self._pid]
        main.stack = stack
        has_programs = len(self._readers) > 1 and main.waits_for_program
        for pid, thread, state in threads if len(threads) > 1 else ():
            activity = self._threads[thread]
            if _note_work(activity, thread, seconds) and activity is not main:
                with suppress(*UNREADABLE):
                    if (raw := self._read(pid, thread, state)) is not None:
                        activity.stack = self._code.stack(raw, self._readers[pid])
            activity.blocked = (
                blocked_on(pid, thread) if has_programs and not activity.waits else ""
            )
        return main, [each for each in self._threads.values() if each is not main]

    def _read(self, pid: int, thread: int, state: int) -> RawStack | None:
        """Returns a thread's stack, which is read on the thread's own CPU if it is running there.

        From Python 3.12, each call from C into Python has a frame on the C stack. A reading from
        another CPU fails when those come and go, so lines that make many would seem too cheap.
        """
        if self._layout.version >= (3, 12):
            fields = _task_file(pid, thread, "stat").rpartition(b") ")[2].split()
            if fields[:1] == [b"R"]:
                with machine.visiting(int(fields[_CPU_FIELD])):
                    return self._readers[pid].stack(state)
        return self._readers[pid].stack(state)

    def _in_descendants(self, own_threads: list[int]) -> list[tuple[int, int, int]]:
        """Returns the Python threads of all descendant processes, even those started by a shell.

        Each thread is given as its process id, its thread id and the address of its state.
        """
        found: list[tuple[int, int, int]] = []
        waiting, readable = list(_children(self._pid, own_threads)), {self._pid}
        for pid in waiting:
            states: dict[int, int] = {}
            with suppress(*UNREADABLE):
                if pid not in self._readers and self._is_python(pid):
                    self._readers[pid] = Reader(pid, self._layout, self._base)
                # Opened between vfork and exec, a reader shows the parent's threads for ever.
                if pid in self._readers and pid in (own := self._readers[pid].threads()):
                    states = own
                    readable.add(pid)
            found += ((pid, thread, state) for thread, state in states.items())
            waiting += _children(pid, list(states) or [pid])
        for pid in self._readers.keys() - readable:  # it ended, or called exec
            self._readers.pop(pid).close()
        return found

    def _is_python(self, pid: int) -> bool:
        room = len(self._readers) < _MOST_PROCESSES
        return room and os.readlink(f"/proc/{pid}/exe") == self._executable


def _note_work(activity: Activity, thread: int, seconds: float) -> bool:
    """Adds a thread's CPU time since the last sample to its `activity`.

    Returns whether the thread's stack may have changed, and so must be read again.
    """
    # Not its time in the run queue: on a busy machine, a heartbeat has much of that.
    running = _task_file(activity.pid, thread, "schedstat").partition(b" ")[0]
    before, activity.clock = activity.clock, int(running or 0) / 1e9
    # Of a thread that is new to us, only so much of its past can fall in this interval.
    work = min(activity.clock, seconds) if before is None else max(0.0, activity.clock - before)
    used = min(seconds, activity.carried + work)
    activity.carried = min(activity.carried + work - used, 2 * seconds)
    activity.busy = used / seconds
    activity.worked += used
    return before is None or used > 0 or not activity.clock


def _children(pid: int, threads: list[int]) -> Iterator[int]:
    for thread in threads:
        yield from map(int, _task_file(pid, thread, "children").split())


def _task_file(pid: int, thread: int, name: str) -> bytes:
    with suppress(OSError), open(f"/proc/{pid}/task/{thread}/{name}", "rb", buffering=0) as file:
        return file.read(2**16)
    return b""
