"""Tells threads that worked from those that slept, by the CPU time that each one used.

cProfile reads the wall clock. To it, a thread that listens on a pipe is as busy as any.
"""

import contextlib
import ctypes
import threading
import time
from typing import Any, Dict, List

from ...clocks import thread_time

_MOST_CPU_SHARE_ASLEEP = 0.1


class ThreadClocks:
    """Follows the threads that `threading` starts from now on. Others never count as asleep."""

    def __init__(self) -> None:
        self._clocks: Dict[int, int] = {}  # of the threads that are alive
        self._used: Dict[int, float] = {}  # by ended threads of that number, less what was judged
        # `time` has this function only from Python 3.7 on, and macOS lacks it.
        find_clock = getattr(ctypes.PyDLL(None), "pthread_getcpuclockid", None)
        if find_clock:
            self._follow(threading.Thread, find_clock)

    def slept(self, ident: int, entries: List[Any]) -> bool:
        """Returns whether a thread hardly ran in `entries`, its profile since the last question."""
        if ident not in self._used:
            return False
        so_far = 0.0
        with contextlib.suppress(KeyError, OSError):  # it has ended
            so_far = time.clock_gettime(self._clocks[ident])
        used, self._used[ident] = self._used[ident] + so_far, -so_far
        if ident not in self._clocks:
            del self._used[ident]  # a native thread may be given its number next
        return bool(used < _MOST_CPU_SHARE_ASLEEP * sum(entry.inlinetime for entry in entries))

    def _follow(self, thread_class: Any, find_clock: Any) -> None:
        original = thread_class._bootstrap_inner

        def run(thread: threading.Thread) -> None:
            ident, clock = threading.get_ident(), ctypes.c_int()
            find_clock(ctypes.c_ulong(ident), ctypes.byref(clock))
            self._clocks[ident] = clock.value
            self._used.setdefault(ident, 0.0)
            try:
                original(thread)
            finally:
                self._used[ident] = self._used.get(ident, 0.0) + thread_time()
                self._clocks.pop(ident, None)

        thread_class._bootstrap_inner = run
