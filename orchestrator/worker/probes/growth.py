"""Measures how a case's memory grows, and finds the lines whose objects hold the memory.

Each reading is taken after a garbage collection.
"""

import _thread
import ctypes
import gc
import linecache
import math
import os
import re
import signal
import sys
import threading
import tracemalloc
import zlib
from collections import defaultdict
from typing import Any, Callable, Dict, List, Optional, Tuple

from .. import origins
from ..clocks import monotonic, sleep
from ..protocol import ProbeSetup
from ..readings import gauges
from ..readings.function_names import Namer
from . import Probe
from .holders import find_holders
from .malloc_lines import MallocLines, Place

MB = 2**20
TRACED_FRAMES = 3
MOST_SITES = 200
LEAST_HELD_MB = 4.0  # for what holds it to be looked for, which takes seconds
NAMED_SITES = 10  # finding a function reads its file
SMALLEST_SITE_BYTES = 8 * 2**10
NOTHING_TO_LOSE_BYTES = 100 * 2**10
# Code that makes many small objects runs tens of times slower while it is traced.
LONGEST_TRACING_SECONDS = 15.0
TRACING_SHARE = 0.5  # of the time that a budget has to spare; the rest is for collections
# Checkpoints are this share of the way so far apart, since nobody knows where the end will be.
CHECKPOINT_SPACING = 1 / 20
POLL_SECONDS = 0.001  # and so the least time between checkpoints
WAIT_PER_COST = 0.1  # collecting a large heap takes a while, so it gets fewer checkpoints
# What tracemalloc spends on each live block beyond what it reports: malloc's headers and, from
# Python 3.9, a record of its own.
HIDDEN_BYTES_PER_BLOCK = 48 if sys.version_info >= (3, 9) else 8

# `np.ones` and `copy.copy` allocate for their caller, who is the one to name.
_ALLOCATES_FOR_OTHERS = re.compile(
    r"numpy/_?core/(?:numeric|fromnumeric|shape_base)\.py|copy\.py|<generated>|<__array_function.*"
)
_WORKER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def create(options: ProbeSetup) -> Probe:
    if not options["script"]:
        return CallGrowth(options["roots"])
    if options.get("only_levels"):
        return ScriptGrowth(options["roots"], None)
    affordable = TRACING_SHARE * options.get("spare_seconds", math.inf)
    return ScriptGrowth(options["roots"], min(LONGEST_TRACING_SECONDS, affordable))


class Heap:
    """Reads the live memory, without garbage, free pages or the cost of tracing."""

    def __init__(self, roots: List[str]) -> None:
        self._namer = Namer(roots)
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
        self._untraced_blocks = 0
        self._offsets = (0.0, 0.0)

    def start_tracing(self) -> None:
        if tracemalloc.is_tracing():
            return
        _freeze()
        self._untraced_blocks = sys.getallocatedblocks()
        tracemalloc.start(TRACED_FRAMES)

    def stop_tracing_if_idle(self) -> None:
        """Stops tracemalloc if almost none of the memory that it traced is still allocated.

        Tracing makes an import many times slower, but stopping it discards what it has recorded.
        """
        if tracemalloc.get_traced_memory()[0] < NOTHING_TO_LOSE_BYTES:
            tracemalloc.stop()

    def checkpoint(self, position: float) -> List[float]:
        gc.collect()
        if self._trim:
            self._trim(0)  # free pages that stay resident would hide a leak, or pass for one
        resident = (gauges.resident_mb() or 0.0) - self._tracing_mb() + self._offsets[0]
        python = tracemalloc.get_traced_memory()[0] / MB + self._offsets[1]
        return [round(position, 6), round(resident, 4), round(python, 4), len(sys.modules)]

    def carry_on_from(self, last: List[float]) -> None:
        """Offsets later memory readings so that they continue from the reading `last`.

        Otherwise the readings would jump when tracemalloc stops.
        """
        now = self.checkpoint(0)
        self._offsets = (last[1] - now[1], last[2] - now[2])

    def sites(self) -> List[Dict[str, Any]]:
        """Ends the tracing, and returns the lines whose objects hold the most memory."""
        if not tracemalloc.is_tracing():  # the workload stopped it
            return []
        snapshot = tracemalloc.take_snapshot()
        tracemalloc.stop()
        sizes: Dict[Tuple[Place, Optional[Place]], int] = defaultdict(int)
        for statistic in snapshot.statistics("traceback"):
            places = [(frame.filename, frame.lineno or 0) for frame in statistic.traceback]
            if sys.version_info >= (3, 7):  # noqa: UP036 (3.6 has the innermost first already)
                places.reverse()
            place = next(filter(self._allocates_for_itself, places), places[0])
            if not place[0].startswith((_WORKER, "<frozen importlib", "<unknown>")):
                sizes[place, next(filter(self.is_users, places), None)] += statistic.size
        largest = sorted(sizes.items(), key=lambda item: -item[1])[:MOST_SITES]
        return [
            {
                "path": self._namer.place(filename)[0],
                "line": line,
                "function": self._namer.function_at(filename, line) if rank < NAMED_SITES else "",
                "code": _digest(linecache.getline(filename, line)),
                "mb": round(size / MB, 4),
                "users_path": self._namer.place(users[0])[0] if users else "",
                "users_line": users[1] if users else 0,
            }
            for rank, (((filename, line), users), size) in enumerate(largest)
            if size >= SMALLEST_SITE_BYTES
        ]

    def of_lines(self, kept: Dict[Place, int]) -> List[Dict[str, Any]]:
        """Returns the user's lines that gained or lost the most bytes, in the form of `sites`."""
        largest = sorted(kept.items(), key=lambda item: -abs(item[1]))[:MOST_SITES]
        named = [(self._namer.place(at[0])[0], at[1], round(size / MB, 4)) for at, size in largest]
        return [
            {"path": path, "line": line, "users_path": path, "users_line": line, "mb": mb}
            for path, line, mb in named
        ]

    def _allocates_for_itself(self, place: Place) -> bool:
        return not _ALLOCATES_FOR_OTHERS.fullmatch(self._namer.place(place[0])[0])

    def is_users(self, place: Place) -> bool:
        return self._namer.place(place[0])[1] == origins.USER

    def _tracing_mb(self) -> float:
        if not tracemalloc.is_tracing():
            return 0.0
        blocks = max(0, sys.getallocatedblocks() - self._untraced_blocks)
        return (tracemalloc.get_tracemalloc_memory() + blocks * HIDDEN_BYTES_PER_BLOCK) / MB


class CallGrowth(Probe):
    """Watches the memory of an asv case, with checkpoints between its batches."""

    def __init__(self, roots: List[str]) -> None:
        self._heap = Heap(roots)
        self._heap.start_tracing()  # what `setup` and the warm-up keep has allocation sites too
        self._checkpoints: List[List[float]] = []

    def resume(self) -> None:
        if not self._checkpoints:
            self._checkpoints.append(self._heap.checkpoint(0))

    def pause(self, position: int) -> None:
        # A case that fixes its `number` can have thousands of batches.
        if position >= self._checkpoints[-1][0] * (1 + CHECKPOINT_SPACING):
            self._checkpoints.append(self._heap.checkpoint(position))

    def result(self, calls: int) -> Any:
        if self._checkpoints and self._checkpoints[-1][0] < calls:
            self._checkpoints.append(self._heap.checkpoint(calls))
        return {"spans": [{"checkpoints": self._checkpoints}], "sites": self._heap.sites()}


class ScriptGrowth(Probe):
    """Reads a script's memory at intervals during each statement.

    The time that the readings take is left out of their timestamps.
    """

    def __init__(self, roots: List[str], tracing_seconds: Optional[float]) -> None:
        """Without `tracing_seconds`, Python's objects are not traced at all."""
        self._heap, self._tracing_seconds = Heap(roots), tracing_seconds or 0.0
        self._lines = MallocLines(self._heap.is_users)
        self._ticker = Ticker(lambda: self._tick(monotonic() - self._began))
        self._spans: List[Dict[str, Any]] = []
        self._checkpoints: List[List[float]] = []
        self._traced_until: Optional[float] = None
        self._began = 0.0
        self._watched_seconds = 0.0
        self._sites: Optional[List[Dict[str, Any]]] = [] if tracing_seconds is None else None

    def resume(self) -> None:
        if self._sites is None:
            self._heap.start_tracing()
        elif not self._spans:
            _freeze()
        self._checkpoints, self._traced_until = [], None
        self._tick(0.0)
        self._lines.start()

    def pause(self, position: int) -> None:
        self._ticker.disarm()
        self._lines.stop()
        self._checkpoints.append(self._heap.checkpoint(monotonic() - self._began))
        span = {"checkpoints": self._checkpoints, "traced_until": self._traced_until}
        self._spans.append({"statement": position, **span})
        self._watched_seconds += self._checkpoints[-1][0]
        self._heap.stop_tracing_if_idle()

    def result(self, calls: int) -> Any:
        self._ticker.close()
        sites = self._heap.sites() if self._sites is None else self._sites
        by_line = self._heap.of_lines(self._lines.kept())
        levels = [point[1] for span in self._spans for point in span["checkpoints"]]
        has_grown = self._tracing_seconds and levels and levels[-1] - levels[0] > LEAST_HELD_MB
        holders = find_holders() if has_grown else []
        return {"spans": self._spans, "sites": sites, "malloc_lines": by_line, "holders": holders}

    def _tick(self, elapsed: float) -> None:
        before = monotonic()
        self._checkpoints.append(self._heap.checkpoint(elapsed))
        after = monotonic()
        if self._sites is None and self._watched_seconds + elapsed > self._tracing_seconds:
            self._sites, self._traced_until = self._heap.sites(), self._checkpoints[-1][0]
            self._heap.carry_on_from(self._checkpoints[-1])
        self._began = monotonic() - elapsed
        self._ticker.arm(
            max(POLL_SECONDS, elapsed * CHECKPOINT_SPACING, (after - before) * WAIT_PER_COST)
        )


class Ticker:
    """Interrupts a statement to call `action` on the main thread, between two Python instructions.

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
        sys.setswitchinterval(POLL_SECONDS)
        # A bare thread is hidden from a script that joins everything in `threading.enumerate()`.
        _thread.start_new_thread(self._poll, ())

    def arm(self, seconds: float) -> None:
        self._armed = True
        self._due = monotonic() + seconds

    def disarm(self) -> None:
        self._armed = False
        self._due = math.inf

    def close(self) -> None:
        self.disarm()
        self._running = False
        signal.signal(signal.SIGURG, self._previous)

    def _poll(self) -> None:
        while self._running:
            sleep(POLL_SECONDS)
            if monotonic() >= self._due:
                self._due = math.inf
                signal.pthread_kill(self._main, signal.SIGURG)

    def _fire(self, *_: Any) -> None:
        if self._armed:
            self._armed = False
            self._action()


def _freeze() -> None:
    """Keeps later collections from walking all of TensorFlow's modules."""
    gc.collect()
    if hasattr(gc, "freeze"):
        gc.freeze()


def _digest(line: str) -> str:
    """Returns a checksum of a line, since the user may have asked that no source be stored."""
    text = line.strip().encode("utf-8", "replace")
    return f"{zlib.crc32(text):08x}" if text else ""
