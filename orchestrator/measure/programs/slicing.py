"""Decides whether the sides of a script may take turns, by being stopped and continued.

These are pure functions of the samples from the script's earlier executions.

Sleeps, I/O, child processes and deadlines all go on while a process is stopped, so slicing would
hide them. And a stopped side keeps its locks, so slicing would add waits.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.analysis.devices import used_gpu
from orchestrator.analysis.pairs import region_seconds
from orchestrator.model.case import Region
from orchestrator.model.sample import RegionSample, Sample

# Turns can hide a script's waits, so its idle share must stay this far under the threshold.
_IDLE_PER_THRESHOLD = 0.8
_MOST_IDLE = 0.04  # under a wide threshold too, since the ratio itself is reported
_WAITING_STATEMENT = 0.1  # idle, of its own time
_LARGE_STATEMENT = 0.1  # of the body
# Sliced against whole. Code that works until a deadline runs for half as long, or less.
_LEAST_CPU = 0.65
_LEAST_WALL = 0.6  # nearer to a half, since any script gets shorter when a neighbour leaves
_MOST_BUSIER = 1.25
_PADDING = 0.02  # seconds, so that a tiny script shows no change
_LEAST_OVERSLEEP = 0.025  # seconds; more than two turns
_MOST_OVERRUN = 10  # times a statement's usual time; no load explains as much
_LEAST_OVERRUN = 5.0  # seconds


class Pace:
    """How long each statement took on one side in earlier rounds, and how much of that it slept."""

    def __init__(
        self, samples: Sequence[Sample], statements: Sequence[Region], threshold: float
    ) -> None:
        walls: dict[int, list[float]] = {}
        for part in (part for sample in samples for part in sample.regions):
            walls.setdefault(part.index, []).append(part.wall)
        self.seconds = {index: statistics.fmean(each) for index, each in walls.items()}
        self._idle = dict.fromkeys(range(len(statements)), 0.0)
        for part in (part for sample in _whole(samples) for part in sample.regions):
            self._idle[part.index] = max(self._idle[part.index], part.idle)
        body = sum(each for index, each in self.seconds.items() if not statements[index].is_import)
        self._most_oversleep = max(_LEAST_OVERSLEEP, _most_idle(threshold) * body)

    def oversleep(self, index: int, asleep: float) -> float:
        """Returns the seconds by which a statement has slept longer than is allowed.

        It may sleep twice as long as its longest idle time in the executions that did not take
        turns.
        """
        return max(0.0, asleep - 2 * self._idle[index])

    def is_blocked(self, index: int, elapsed: float, overslept: float) -> bool:
        """Returns whether a side seems to be waiting for a lock.

        The signs are that the side sleeps too long, or that a statement runs far longer than usual.
        """
        overrun = elapsed > _LEAST_OVERRUN + _MOST_OVERRUN * self.seconds.get(index, 0.0)
        return overrun or overslept > self._most_oversleep


def _most_idle(threshold: float) -> float:
    """Returns the share of its time that a script may wait and still take turns."""
    return min(_MOST_IDLE, _IDLE_PER_THRESHOLD * threshold)


def _body(sample: Sample, statements: Sequence[Region]) -> list[RegionSample]:
    return [each for each in sample.regions if not statements[each.index].is_import]


def _idle_share(parts: Sequence[RegionSample]) -> float:
    return sum(part.idle for part in parts) / max(1e-3, sum(part.wall for part in parts))


def _whole(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.status == "ok" and not sample.sliced]


def is_cpu_bound(
    sides: Sequence[Sequence[Sample]], statements: Sequence[Region], threshold: float
) -> bool:
    """Returns whether every side spends nearly all of the script's body computing.

    Only executions that did not take turns count. Each side is judged by the least idle of them, so
    that a cold disk cache does not matter. A GPU goes on working while its process is stopped.
    """
    return not any(map(used_gpu, sides)) and all(
        min((_idle_share(_body(sample, statements)) for sample in _whole(samples)), default=1.0)
        <= _most_idle(threshold)
        for samples in sides
    )


def waiting_statements(sides: Sequence[Sequence[Sample]]) -> frozenset[int]:
    """Returns the indexes of the statements that wait, in a script that is otherwise CPU-bound."""
    waiting: set[int] = set()
    for samples in sides:
        by_run = [
            {each.index for each in sample.regions if _idle_share([each]) > _WAITING_STATEMENT}
            for sample in _whole(samples)
        ]
        waiting |= set.intersection(*by_run) if by_run else set()
    return frozenset(waiting)


def changed_the_script(
    sliced: Sequence[Sample], sides: Sequence[Sequence[Sample]], statements: Sequence[Region]
) -> bool:
    """Returns whether taking turns changed the work of the body, or of a large statement."""
    body = _body(sliced[0], statements)
    large = _LARGE_STATEMENT * sum(each.wall for each in body)
    groups = [{each.index for each in body}, *({each.index} for each in body if each.wall > large)]
    return any(_changed(sliced, sides, indexes) for indexes in groups)


def _changed(
    sliced: Sequence[Sample], sides: Sequence[Sequence[Sample]], indexes: set[int]
) -> bool:
    """Returns whether these statements did less work, or seemed busier, when the sides took turns.

    Code that works until a deadline does less when it takes turns. Code that waits seems busier.

    CPU time alone can miss a deadline, so wall time is checked too. On a busy machine, a process
    that was just continued gets more of the CPU than one that is never stopped. That makes up for
    some of the time for which it was stopped.
    """
    cpus, walls, busyness = [], [], []
    for sample, earlier in zip(sliced, sides, strict=True):
        now = _totals(sample, indexes)
        # Sliced runs that passed count too, or a machine that has sped up would fail the next.
        before = [_totals(each, indexes) for each in earlier if each.status == "ok"]
        cpus.append(now.cpu / min(each.cpu for each in before))
        walls.append(now.wall / min(each.wall for each in before))
        busyness.append(now.busy / max(_totals(each, indexes).busy for each in _whole(earlier)))
    return (
        statistics.geometric_mean(cpus) < _LEAST_CPU
        or statistics.geometric_mean(walls) < _LEAST_WALL
        or max(busyness) > _MOST_BUSIER
    )


class _Totals(NamedTuple):
    wall: float
    cpu: float
    busy: float  # the share of its own time


def _totals(sample: Sample, indexes: set[int]) -> _Totals:
    parts = [each for each in sample.regions if each.index in indexes]
    cpu = _PADDING + sum(part.cpu for part in parts)
    own = _PADDING + sum(region_seconds(part, contended=True) for part in parts)
    # Above one CPU, busyness depends on the neighbours; only what was idle can be hidden.
    return _Totals(_PADDING + sum(part.wall for part in parts), cpu, min(1.0, cpu / own))
