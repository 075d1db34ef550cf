"""Whether a script may take turns by stop and continue. Pure functions of its earlier runs.

Sleeps, I/O, child processes and deadlines all go on while a process is stopped, so slicing would
hide them. And a stopped side keeps its locks, so slicing would add waits.
"""

import statistics
from collections.abc import Sequence

from orchestrator.analysis.pairs import own_time
from orchestrator.model.case import Region
from orchestrator.model.sample import RegionSample, Sample

_MOST_IDLE = 0.04  # of the body
_WAITING_STATEMENT = 0.1
_LARGE_STATEMENT = 0.1  # of the body
_LEAST_WORK = 0.65
_MOST_BUSIER = 1.25
_LEAST_OVERSLEEP = 0.025  # seconds; more than two turns
_MOST_OVERRUN = 10  # times a statement's usual time; no load explains as much
_LEAST_OVERRUN = 5.0  # seconds


class Pace:
    """What one side's statements took in earlier rounds."""

    def __init__(self, samples: Sequence[Sample], statements: Sequence[Region]) -> None:
        walls: dict[int, list[float]] = {}
        for part in (part for sample in samples for part in sample.regions):
            walls.setdefault(part.index, []).append(part.wall)
        self.seconds = {index: statistics.fmean(each) for index, each in walls.items()}
        self._idle = dict.fromkeys(range(len(statements)), 0.0)
        for part in (part for sample in _whole(samples) for part in sample.regions):
            self._idle[part.index] = max(self._idle[part.index], part.idle)
        body = sum(each for index, each in self.seconds.items() if not statements[index].is_import)
        self._most_oversleep = max(_LEAST_OVERSLEEP, _MOST_IDLE * body)

    def oversleep(self, index: int, asleep: float) -> float:
        """The part of a statement's sleep that is far beyond any of its whole runs."""
        return max(0.0, asleep - 2 * self._idle[index])

    def is_blocked(self, index: int, elapsed: float, overslept: float) -> bool:
        """A side that waits for a lock sleeps, or else spins without end."""
        overrun = elapsed > _LEAST_OVERRUN + _MOST_OVERRUN * self.seconds.get(index, 0.0)
        return overrun or overslept > self._most_oversleep


def _body(sample: Sample, statements: Sequence[Region]) -> list[RegionSample]:
    return [each for each in sample.regions if not statements[each.index].is_import]


def _idle_share(parts: Sequence[RegionSample]) -> float:
    return sum(part.idle for part in parts) / max(1e-3, sum(part.wall for part in parts))


def _whole(samples: Sequence[Sample]) -> list[Sample]:
    return [sample for sample in samples if sample.status == "ok" and not sample.sliced]


def is_cpu_bound(sides: Sequence[Sequence[Sample]], statements: Sequence[Region]) -> bool:
    """On every side, judging by its calmest whole run: a cold disk cache passes."""
    return all(
        min((_idle_share(_body(sample, statements)) for sample in _whole(samples)), default=1.0)
        <= _MOST_IDLE
        for samples in sides
    )


def waiting_statements(sides: Sequence[Sequence[Sample]]) -> frozenset[int]:
    """The few statements of a CPU-bound script that are not."""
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
    """In the body as a whole, or in any large statement."""
    body = _body(sliced[0], statements)
    large = _LARGE_STATEMENT * sum(each.wall for each in body)
    groups = [{each.index for each in body}, *({each.index} for each in body if each.wall > large)]
    return any(_changed(sliced, sides, indexes) for indexes in groups)


def _changed(
    sliced: Sequence[Sample], sides: Sequence[Sequence[Sample]], indexes: set[int]
) -> bool:
    """Code that works until a deadline does less when sliced; code that waits seems busier."""
    work, busyness = [], []
    for sample, earlier in zip(sliced, sides, strict=True):
        wholes = [_totals(each, indexes) for each in _whole(earlier)]
        wall, cpu = _totals(sample, indexes)
        # Sliced runs that passed count too, or a machine that has sped up would fail the next.
        work.append(cpu / min(_totals(each, indexes)[1] for each in earlier if each.status == "ok"))
        # Above one CPU, busyness depends on the neighbours; only what was idle can be hidden.
        busyness.append(min(1.0, cpu / wall) / min(1.0, max(c / w for w, c in wholes)))
    return statistics.geometric_mean(work) < _LEAST_WORK or max(busyness) > _MOST_BUSIER


def _totals(sample: Sample, indexes: set[int]) -> tuple[float, float]:
    """Wall and CPU seconds, padded so that a tiny script shows no change."""
    parts = [each for each in sample.regions if each.index in indexes]
    wall = sum(own_time(part.wall, part.cpu, part.queued, part.slept, True) for part in parts)
    return 0.02 + wall, 0.02 + sum(part.cpu for part in parts)
