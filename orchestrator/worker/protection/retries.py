"""Skips the waits between a library's attempts at a connection that is always refused.

Any other sleep is the program's own time, and may be the very regression. So a sleep is skipped
only inside the library call that was refused, and only if it is known to be a wait to try again.
"""

import sys
import threading
import time
from types import CodeType, FrameType
from typing import Iterator, List, Optional, Set, Tuple

from .. import origins

# A loop that tries for ever, as a telemetry thread's, must not be made to spin.
_MOST_SKIPPED = 10
# Once a connection has been refused, SIGURG adds the stack to this file beside the notes.
STACKS_SUFFIX = ".stacks"

_sleep = time.sleep

_Site = Tuple[CodeType, int]


class _Attempts(threading.local):
    """One thread's refused connection attempts and sleeps, within its latest library call."""

    def __init__(self) -> None:
        self.frames: List[FrameType] = []
        self.error: Optional[OSError] = None  # unless there has been a sleep since
        self.slept_at: Optional[_Site] = None
        self.waits: Set[_Site] = set()  # the sleeps that another attempt has followed
        self.skipped = 0


_attempts = _Attempts()


def note_refusal(error: OSError, frame: FrameType) -> None:
    frames = list(_library_frames(frame))
    if not _share_a_frame(frames, _attempts.frames):
        _attempts.slept_at, _attempts.skipped = None, 0
    if _attempts.slept_at:
        _attempts.waits.add(_attempts.slept_at)
    _attempts.frames, _attempts.error = frames, error
    time.sleep = sleep  # type: ignore[assignment]
    for each in frames:
        if each.f_globals.get("sleep") is _sleep:
            each.f_globals["sleep"] = sleep


def sleep(seconds: float) -> None:
    """Replaces `time.sleep` once a connection has been refused, and skips waits between retries."""
    caller = sys._getframe(1)
    error, _attempts.error = _attempts.error, None
    if error and _share_a_frame(list(_library_frames(caller)), _attempts.frames):
        _attempts.slept_at = site = caller.f_code, caller.f_lineno
        is_wait = site in _attempts.waits or _is_being_handled(error)
        if is_wait and _attempts.skipped < _MOST_SKIPPED:
            _attempts.skipped += 1
            return
    _sleep(seconds)


def _library_frames(innermost: FrameType) -> Iterator[FrameType]:
    """Yields the frames outwards, up to the first that is not of an installed library."""
    frame: Optional[FrameType] = innermost
    while frame:
        origin = origins.origin_of(frame.f_code.co_filename)
        if origin in (origins.LIBRARY, origins.STANDARD):
            yield frame
        elif origin != origins.WORKER:
            return
        frame = frame.f_back


def _share_a_frame(some: List[FrameType], others: List[FrameType]) -> bool:
    return not set(some).isdisjoint(others)


def _is_being_handled(error: OSError) -> bool:
    handled = sys.exc_info()[1]
    while handled and handled is not error:
        handled = handled.__context__
    return handled is not None
