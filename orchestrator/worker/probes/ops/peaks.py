"""Credits each rise of the process's peak memory to the op that was running at the time."""

import _thread
import heapq
from collections import defaultdict
from typing import Dict, List, Tuple

from ...clocks import monotonic, sleep
from ...readings import gauges
from .profiler import Node

_POLL_SECONDS = 0.001


class Peaks:
    def __init__(self) -> None:
        self.megabytes: Dict[Node, float] = defaultdict(float)
        self.largest: Dict[str, float] = defaultdict(float)  # in one run of an op, by its type
        self._rises: List[Tuple[float, float]] = []  # a moment, and the megabytes gained around it
        self._peak = 0.0
        self._stretch = 0  # a thread of an earlier one ends

    def start(self) -> None:
        self._rises = []
        self._peak = max(self._peak, gauges.resident_mb() or 0.0)
        # A bare thread is hidden from a script that joins everything in `threading.enumerate()`.
        _thread.start_new_thread(self._poll, (self._stretch,))

    def stop(self) -> None:
        self._stretch += 1

    def credit(self, spans: List[Tuple[float, float, Node]]) -> None:
        """Gives each rise since `start` to the longest of the ops that were running.

        Ops run side by side, and to fill many new pages takes long.
        """
        waiting = sorted(spans, reverse=True)
        begun: List[Tuple[float, float, Node]] = []
        by_run: Dict[Tuple[float, float, Node], float] = defaultdict(float)
        for moment, megabytes in list(self._rises):
            while waiting and waiting[-1][0] <= moment:
                start, end, node = waiting.pop()
                heapq.heappush(begun, (start - end, end, node))
            while begun and begun[0][1] < moment:
                heapq.heappop(begun)
            if begun:
                by_run[begun[0]] += megabytes
        for (_, _, node), megabytes in by_run.items():
            self.megabytes[node] += megabytes
            self.largest[node.op] = max(self.largest[node.op], megabytes)

    def _poll(self, stretch: int) -> None:
        before = monotonic()
        while stretch == self._stretch:
            level, now = gauges.resident_mb() or 0.0, monotonic()
            if level > self._peak:
                self._rises.append(((before + now) / 2, level - self._peak))
                self._peak = level
            before = now
            sleep(_POLL_SECONDS)
