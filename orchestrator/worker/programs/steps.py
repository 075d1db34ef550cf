"""Counts a program's steps, records the time at some of them, and can stop at a given step.

Counting a step only advances an iterator that is written in C. Python code runs only at the
checkpoints, which are the steps whose time is recorded. They are the same steps on every side: the
first 32, and then 16 each time the count doubles. Checkpoints are written to a file at once, so the
orchestrator has them even if this process hangs or is killed.
"""

import contextlib
import linecache
import os
import sys
import zlib
from _thread import get_ident
from itertools import chain, repeat
from json import dumps
from operator import length_hint
from time import monotonic, process_time
from types import FrameType
from typing import Any, Callable, Container, Dict, Iterator, List, Optional, Tuple

from ..origins import users_file
from ..protocol import Task

_CHECKPOINT_BITS = 5
_SHORTEST_GAP = 1e-3  # seconds between written checkpoints, of which each takes some microseconds
_ALWAYS_WRITTEN = 2  # the first steps hold the start-up
# An inner loop as quick as this would be slowed by being counted, and its outer loop will do.
_TOO_QUICK = 5e-6
_STEPS_TO_TELL = 2048


class Counter:
    """Counts the steps of one loop or repeated call that could measure the program's progress.

    The iterator `ticks` is advanced as each step begins.
    """

    def __init__(self, tracker: "Tracker", key: str, kind: str, path: str, line: int) -> None:
        self.key, self.kind, self.path, self.line = key, kind, path, line
        self.length: Optional[int] = None  # the steps of one pass, if known
        self.retired = False
        self.first: Optional[float] = None  # when its first checkpoint was written
        self.latest = 0.0
        self.is_inner = False
        self._tracker = tracker
        self._issued = 0
        self._chunk: Iterator[bool] = repeat(True, 0)
        # A chain drops its source on an exception, such as a signal handler's. The source is kept
        # for a thread that is still inside it, and the user's loop goes on uncounted.
        self._chunks = map(self._checkpoint, repeat(None))
        self._counted = chain.from_iterable(self._chunks)
        self.ticks: Iterator[bool] = chain(self._counted, repeat(True))

    @property
    def begun(self) -> int:
        return self._issued - length_hint(self._chunk)

    def encloses(self, frame: FrameType) -> bool:
        """Returns whether the frame is in the middle of one of this counter's steps."""
        return False

    def before_checkpoint(self, done: int) -> None:
        pass

    def retire(self) -> None:
        self.retired = True

    def _checkpoint(self, _: None) -> Iterator[bool]:
        done = self._issued
        if not self.retired:
            self.before_checkpoint(done)
            self._tracker.checkpoint(self, done)
        if self.retired:
            return repeat(True)
        stride = 1 << max(0, done.bit_length() - _CHECKPOINT_BITS)
        self._issued += stride
        self._chunk = repeat(True, stride)
        return self._chunk


class Tracker:
    """Holds an execution's counters, and logs their checkpoints as the task's `steps` ask."""

    def __init__(self, task: Task) -> None:
        self.counters: Dict[str, Counter] = {}
        self._task = task
        self.at_stop: Callable[[], None] = lambda: None  # a runner's, which does not return
        self._descriptor = task.get("step_descriptor", -1)
        self._home = (os.getpid(), get_ident())
        self._region: Optional[int] = None  # None outside the body
        self._wall = self._cpu = 0.0  # of the body so far; less the clocks, while it runs

    @property
    def is_scouting(self) -> bool:
        orders = self._task.get("steps")
        return orders is not None and not orders.get("unit")

    def wants(self, *prefixes: str) -> bool:
        """Returns whether the task may need a counter whose key starts with one of the prefixes."""
        unit = self._task.get("steps", {}).get("unit") or ""
        return self.is_scouting or unit.startswith(prefixes)

    def wants_exactly(self, key: str) -> bool:
        return self.is_scouting or key == self._task.get("steps", {}).get("unit")

    def resume(self, region: int) -> None:
        self._region = region
        self._wall -= monotonic()
        self._cpu -= process_time()

    def pause(self) -> None:
        if self._region is not None:
            self._region = None
            self._wall += monotonic()
            self._cpu += process_time()

    def counts(self) -> Dict[str, int]:
        counted = (each for each in self.counters.values() if not each.retired)
        return {each.key: each.begun for each in counted if each.first is not None}

    def checkpoint(self, counter: Counter, done: int) -> None:
        if (os.getpid(), get_ident()) != self._home:
            counter.retire()  # its steps have no fixed place among the main thread's
            return
        if self._region is None:
            return
        now = monotonic()
        orders = self._task["steps"]
        stops = counter.key == orders.get("unit") and done >= (orders.get("stop") or float("inf"))
        if counter.first is None:
            counter.first = now
            self.announce(counter)
        elif done > _ALWAYS_WRITTEN and now - counter.latest < _SHORTEST_GAP and not stops:
            return
        counter.latest = now
        cpu = self._cpu + process_time()
        self._write(f'["{counter.key}",{done},{now},{self._wall + now},{cpu},{self._region}]')
        if stops:
            self.at_stop()
        if counter.is_inner and done > _STEPS_TO_TELL and now - counter.first < done * _TOO_QUICK:
            counter.retire()

    def announce(self, counter: Counter) -> None:
        total = counter.length
        others = [each for each in self.counters.values() if each is not counter]
        frames = [frame for frame in _stack() if self.is_users(frame.f_code.co_filename)]
        for outer in (each for each in others if any(map(each.encloses, frames))):
            counter.is_inner = True
            total = total * outer.length if total and outer.length else None
        place = {name: getattr(counter, name) for name in ("key", "kind", "path", "line")}
        self._write(dumps(dict(place, total=total)))

    def is_users(self, path: str) -> bool:
        return path == self._task["path"] or bool(users_file(path, self._task["roots"]))

    def users_line(self) -> Optional[Tuple[str, int]]:
        """Returns the path and line of the user's innermost running frame, if there is one."""
        places = ((frame.f_code.co_filename, frame.f_lineno) for frame in _stack())
        return next((place for place in places if self.is_users(place[0])), None)

    def _write(self, line: str) -> None:
        with contextlib.suppress(OSError):  # a full disk is no error of the user's program
            os.write(self._descriptor, line.encode() + b"\n")


def key_of(kind: str, path: str, line: int, taken: Container[str] = ()) -> str:
    """Returns a counter's key, made from its line's text so that the line may move."""
    text = f"{os.path.basename(path)} {linecache.getline(path, line).strip()}"
    key = f"{kind}-{zlib.crc32(text.encode('utf-8', 'replace')):08x}"
    while key in taken:
        key += "+"
    return key


def _stack() -> List[FrameType]:
    frames = []
    frame: Any = sys._getframe(1)
    while frame:
        frames.append(frame)
        frame = frame.f_back
    return frames
