"""Interrupts a running statement to take a reading."""

import _thread
import math
import signal
import sys
import threading
import time
from typing import Any, Callable

_POLL_SECONDS = 0.001


class Ticker:
    """Calls `action` on the main thread, between two of its Python instructions.

    One native call that fills a large array is thus seen as one step, not as steady growth.
    """

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._armed = False
        self._due = math.inf
        self._running = True
        self._main = threading.get_ident()
        # SIGURG is ignored by default and all but unused. The timer signals are the user's.
        self._previous = signal.signal(signal.SIGURG, self._fire)
        sys.setswitchinterval(_POLL_SECONDS)
        # A bare thread is hidden from a script that joins everything in `threading.enumerate()`.
        _thread.start_new_thread(self._poll, ())

    def arm(self, seconds: float) -> None:
        self._armed = True
        self._due = time.monotonic() + seconds

    def disarm(self) -> None:
        self._armed = False
        self._due = math.inf

    def close(self) -> None:
        self.disarm()
        self._running = False
        signal.signal(signal.SIGURG, self._previous)

    def _poll(self, sleep: Callable[[float], None] = time.sleep) -> None:
        while self._running:
            sleep(_POLL_SECONDS)
            if time.monotonic() >= self._due:
                self._due = math.inf
                signal.pthread_kill(self._main, signal.SIGURG)

    def _fire(self, *_: Any) -> None:
        if self._armed:
            self._armed = False
            self._action()
