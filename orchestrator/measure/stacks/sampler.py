"""Decides when to sample the stacks of one execution of a script.

A side that takes turns is read only while it is stopped, which costs it nothing. A side that does
not take turns is read as it runs. The sampling rate then keeps the sampler's CPU time to the same
small share on every side.
"""

import random
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import psutil

from orchestrator.measure.processes.children import Child
from orchestrator.measure.stacks.layout import MemoryLayout, layout_of
from orchestrator.measure.stacks.processes import ProcessTree
from orchestrator.measure.stacks.reader import UNREADABLE
from orchestrator.measure.stacks.tally import LineTally, apportion, overlapped
from orchestrator.measure.stacks.user_code import NameFile, UserCode
from orchestrator.model.lines import SampledLines
from orchestrator.model.records import Notice
from orchestrator.worker.protocol import Account, Mark, Task
from orchestrator.worker.readings.gauges import resident_mb

_CPU_SHARE = 0.02
_SHORTEST_INTERVAL = 0.002
_SMOOTHING = 0.05  # of a sample's cost; the rate must not follow what was just seen
_FIRST_COST = 1e-4  # seconds
_FORBIDDEN = "reading a child's memory is forbidden, as by kernel.yama.ptrace_scope above 1"
_NO_TASK = Task(runner="", path="", source="", roots=[], last_on_path=[])


class SampledTask(Task):
    """The task of a program whose stacks are sampled."""

    imports: list[int]  # the regions that are sampled apart from the body


@dataclass
class _Part:
    """The body or the imports. Each has its own rate, since the stacks of imports are deep."""

    tally: LineTally
    cost: float = _FIRST_COST  # of one sample

    @property
    def interval(self) -> float:
        return max(_SHORTEST_INTERVAL, self.cost / _CPU_SHARE)


class Sampler:
    """Samples the stacks of one execution from outside, and adds up their time by line.

    Where stacks cannot be read, as on macOS, the sampler warns the user and gives no result.
    """

    def __init__(
        self,
        child: Child,
        task: SampledTask | None = None,
        name_file: NameFile = str,
        notify: Callable[[Notice], None] = lambda _: None,
    ) -> None:
        """Without a `task`, the sampler takes no samples."""
        self._child, self._notify = child, notify
        self._pid = 0  # the child's, in the present statement
        self._imports = set(task["imports"] if task else ())
        self._layout = self._find_layout() if task else None
        library = self._layout.standard_library if self._layout else ""
        self._code = UserCode(task or _NO_TASK, name_file, library)
        self._tree: ProcessTree | None = None
        self._part = self._body = _Part(LineTally())
        self._of_imports: _Part | None = _Part(LineTally(of_imports=True))
        self._region: int | None = None
        self._turn: float | None = None
        self._since = 0.0  # the last sample or resumption
        self._unbooked = 0.0  # seconds for which it ran before that
        self._due = 0.0

    def leave_out_imports(self) -> None:
        self._of_imports = None

    def resume(self, region: int, turn: float | None) -> None:
        """Notes that the process is running a statement again, for a `turn` or until its end."""
        self._since, self._turn = time.monotonic(), turn
        part = self._of_imports if region in self._imports else self._body
        if self._region is None and self._layout and part:
            if self._pid != self._child.pid:
                self.close()
            self._region, self._pid, self._part = region, self._child.pid, part
            part.tally.begin(self._pid, resident_mb(str(self._pid)) or 0.0)
        self._due = self._since + self._part.interval * random.random()

    def poll(self, seconds: float) -> Mark | None:
        """Waits for the child's next message as its `poll` does, and takes samples meanwhile."""
        poll, part = self._child.poll, self._part
        deadline = time.monotonic() + seconds
        while self._region is not None and not self._turn and self._due < deadline:
            spent = time.thread_time()
            if (message := poll(max(0.0, self._due - time.monotonic()), Mark)) is not None:
                return message
            self._sample(self._region)
            cost = min(time.thread_time() - spent, 4 * part.cost)  # a first look parses source
            part.cost += _SMOOTHING * (cost - part.cost)
            # A fixed rate could fall into step with a loop.
            self._due = time.monotonic() + part.interval * random.uniform(0.5, 1.5)
        return poll(max(0.0, deadline - time.monotonic()), Mark)

    def pause(self, in_statement: bool) -> None:
        """Notes that the process has been stopped, or has ended its statement."""
        if self._region is None:
            return
        if in_statement:
            self._sample(self._region)
        else:
            self._end(self._region, self._unbooked + time.monotonic() - self._since)

    def finish(self, final: Account | None = None) -> list[SampledLines]:
        """Ends the sampling, and returns the time spent on each line of the body and the imports.

        The list is empty if stacks cannot be read. `final` is the worker's last message.
        """
        if self._region is not None:
            self._end(self._region, self._unbooked)
        self.close()
        if self._layout is None:
            return []
        checksums = self._code.checksums(final["inventory"]["local_files"] if final else [])
        parts = filter(None, (self._body, self._of_imports if self._imports else None))
        return [each.tally.result(checksums, self._turn or each.interval) for each in parts]

    @property
    def has_samples(self) -> bool:
        """Returns whether any stack of the body was sampled since the last `take`."""
        return self._body.tally.has_samples

    @property
    def interval(self) -> float:
        """Returns the planned seconds between two samples of the body's latest statement."""
        return self._turn or self._body.interval

    def take(self) -> list[SampledLines]:
        """Returns the time spent on each line of the body so far, and starts again from zero.

        The result is a list like that of `finish`. This is called between statements.
        """
        tally, self._body.tally = self._body.tally, LineTally()
        if self._layout is None:
            return []
        return [tally.result(self._code.checksums([]), self.interval)]

    def _find_layout(self) -> MemoryLayout | None:
        if sys.platform != "linux":
            self._give_up("that needs Linux")
            return None
        try:
            process = psutil.Process(self._child.pid)
            if layout := layout_of(process.exe(), process.environ()):
                return layout
            self._give_up("its interpreter is not a CPython of a known layout, or lacks ctypes")
        except psutil.AccessDenied:
            self._give_up(_FORBIDDEN)
        except psutil.Error:
            pass  # it has ended, which is reported elsewhere
        return None

    def _give_up(self, why: str) -> None:
        self._layout = None
        message = (
            f"A script's stacks cannot be sampled here ({why}), so time is given to its top-level "
            "statements, and not to the lines within its functions."
        )
        self._notify(Notice(message=message))

    def close(self) -> None:
        if self._tree:
            self._tree.close()
        self._tree = None

    def _sample(self, region: int) -> None:
        now = time.monotonic()
        self._unbooked += now - self._since
        self._since = now
        if self._tree is None and self._layout:
            try:
                self._tree = ProcessTree(self._pid, self._layout, self._code)
            except PermissionError:
                self._give_up(_FORBIDDEN)
            except UNREADABLE:
                pass  # it is ending
        if self._tree and self._unbooked and (seen := self._tree.look(self._unbooked)):
            threads = apportion(*seen)
            memory = _memory({self._pid, *(pid for pid, _, _ in threads)})
            self._part.tally.add(region, self._unbooked, threads, memory)
            self._part.tally.add_overlapped(region, self._unbooked, overlapped(*seen))
            self._unbooked = 0.0

    def _end(self, region: int, seconds: float) -> None:
        self._part.tally.end(region, seconds, _memory({self._pid}))
        self._region, self._unbooked = None, 0.0


def _memory(pids: set[int]) -> dict[int, float]:
    return {pid: megabytes for pid in pids if (megabytes := resident_mb(str(pid)))}
