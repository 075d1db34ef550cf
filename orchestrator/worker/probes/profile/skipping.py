"""Lets a few steps of a loop stand for later ones, which then run without the profiler.

The profiler is still recording during most of this, so it calls no Python but the worker's own.
"""

import inspect
import sys
from operator import attrgetter
from types import CodeType, FrameType
from typing import List, Optional, Sequence

from ...clocks import monotonic
from .graph import WORKER_PREFIX
from .recorders import CallRecorder

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
# With fewer, the profiler adds under a third to the time, and exact counts are worth that.
_LEAST_CALLS_PER_SECOND = 1e6

# The edges of `typical_steps`, in the order in which they are reached.
_STEADY, FIRST, LAST, RESUMED = range(4)


class Skipper:
    """Says when to split a recording, and when to leave the profiler off."""

    def __init__(self, edges: Sequence[int], recorder: CallRecorder) -> None:
        # From the statement down to the loop. cProfile does not see what was running at its start.
        self.callers: List[CodeType] = []
        self.has_skipped = False
        self._edges, self._recorder = edges, recorder
        self._next = 0 if edges else RESUMED + 1
        self._outside: List[FrameType] = []  # that were running when the statement began
        self._frames: List[FrameType] = []
        self._calls, self._began = 0, 0.0
        self._first = self._last = self._reached = 0

    @property
    def weight(self) -> float:
        """Returns for how many steps each of the typical ones stands."""
        return (self._reached - self._first) / (self._last - self._first)

    def begin_statement(self) -> None:
        if self._next == _STEADY:
            self._outside = _running_frames()

    def end_statement(self) -> None:
        if self._next > _STEADY:
            self._give_up()

    def reach(self, done: int) -> Optional[int]:
        """Takes note of a checkpoint, and returns the edge at which the recording must end, if any.

        A new recording is to begin there, unless that is `LAST` and it `has_skipped`.
        """
        edge = self._next
        if edge == RESUMED:
            self._reached = done
        if edge > RESUMED or done < self._edges[edge]:
            return None
        self._next += 1
        if edge == _STEADY:
            self._frames = self._inner_frames()
            self.callers = [frame.f_code for frame in self._frames]
            self._calls, self._began = self._calls_so_far(), monotonic()
            return None
        if edge == FIRST:
            self._first, seconds = done, monotonic() - self._began
            is_dear = self._calls_so_far() - self._calls > _LEAST_CALLS_PER_SECOND * seconds
            if not (is_dear and self._may_skip()):
                self._give_up()
                return None
        elif edge == LAST:
            self._last = self._reached = done
            self.has_skipped = done > self._first and self._may_skip()
            self._frames = []
            if not self.has_skipped:
                self._give_up()
        return edge

    def _may_skip(self) -> bool:
        """Returns whether the loop's own frame has made all the calls since the steps were steady.

        It has if the same frames still run, they cannot have been suspended, and no thread helped.
        """
        suspends = any(code.co_flags & _SUSPENDS for code in self.callers)
        return self._frames == self._inner_frames() and not (suspends or self._recorder.others)

    def _give_up(self) -> None:
        self._next, self._frames = RESUMED + 1, []

    def _inner_frames(self) -> List[FrameType]:
        return [frame for frame in _running_frames() if frame not in self._outside]

    def _calls_so_far(self) -> int:
        return sum(map(attrgetter("callcount"), self._recorder.main.getstats()))


def _running_frames() -> List[FrameType]:
    """Returns the calling thread's frames without the worker's, the outermost first."""
    frames = []
    frame: Optional[FrameType] = sys._getframe()
    while frame:
        if not frame.f_code.co_filename.startswith(WORKER_PREFIX):
            frames.append(frame)
        frame = frame.f_back
    return frames[::-1]
