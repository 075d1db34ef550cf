"""Whether one side uses more memory than the other, beyond what allocators do by chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from orchestrator.results.samples import Sample, StatementSample

BYTES_PER_MB = 2**20

# Resident memory moves in jumps (an arena, a thread's heap) that a few rounds may never show, so
# their spread alone is no guide. A change must also be this large, in megabytes and as a share.
SMALLEST_CHANGE_MB = 4.0
SMALLEST_SHARE = 0.10
SHARE_WITH_FEW_ROUNDS = {1: 0.40, 2: 0.25, 3: 0.15}
# Two processes of one environment that copy 4 MB arrays were seen to keep 9 MB and 33 MB.
MB_WITH_FEW_ROUNDS = {1: 32.0, 2: 8.0}
# A statement can reuse what earlier ones freed, so its noise follows the size of the whole heap.
SHARE_OF_HEAP = 0.03
SHARE_OF_A_STRAY = 0.4

Direction = Literal["more", "less", "same", "inconclusive"]


class Reading(NamedTuple):
    """One round on one side."""

    peak: float
    retained: float | None
    heap: float = 0.0  # what was there before


@dataclass(frozen=True)
class Change:
    baseline: float
    env: float
    floor: float
    direction: Direction

    @property
    def delta(self) -> float:
        return self.env - self.baseline


@dataclass(frozen=True)
class Levels:
    peak: Change
    retained: Change | None

    @property
    def deciding(self) -> Change:
        """Bad news first: a lower peak does not excuse keeping more."""
        changes = [self.peak] if self.retained is None else [self.peak, self.retained]
        order = ("more", "less", "inconclusive", "same")
        return min(changes, key=lambda change: order.index(change.direction))


def case_readings(samples: Sequence[Sample], peakmem: bool) -> list[Reading]:
    if peakmem:
        return [Reading(s.value / BYTES_PER_MB, None) for s in samples if s.value is not None]
    return [Reading(s.memory.peak, s.memory.retained) for s in samples if s.memory is not None]


def statement_samples(index: int, samples: Sequence[Sample]) -> list[StatementSample]:
    return [found for sample in samples for found in sample.statements if found.index == index]


def statement_readings(index: int, samples: Sequence[Sample]) -> list[Reading]:
    """Over the statement's own start, so that it is not blamed for those before it."""
    readings = []
    for statement in statement_samples(index, samples):
        before, after = statement.memory_before, statement.memory_after
        if before is not None and after is not None:
            peak = max(before, after, statement.memory_peak or before)
            readings.append(Reading(peak - before, after - before, before))
    return readings


def compare_levels(baseline: Sequence[Reading], env: Sequence[Reading]) -> Levels | None:
    if not baseline or not env:
        return None
    peaks = [r.peak for r in baseline], [r.peak for r in env]
    kept = (
        [r.retained for r in baseline if r.retained is not None],
        [r.retained for r in env if r.retained is not None],
    )
    # Whether freed memory goes back to the system is chance, so the peak sets the scale for both.
    scale = min(median(side) for side in peaks)
    heap = min(median(r.heap for r in side) for side in (baseline, env))
    smallest = max(SMALLEST_CHANGE_MB, SHARE_OF_HEAP * heap)
    return Levels(
        peak=_compare(*peaks, scale, smallest),
        retained=_compare(*kept, scale, smallest) if all(kept) else None,
    )


def _compare(baseline: list[float], env: list[float], scale: float, smallest: float) -> Change:
    rounds = min(len(baseline), len(env))
    matters = max(smallest, SMALLEST_SHARE * scale)
    floor = max(
        matters,
        MB_WITH_FEW_ROUNDS.get(rounds, 0.0),
        SHARE_WITH_FEW_ROUNDS.get(rounds, 0.0) * scale,
        # The ranges of two or three rounds understate the noise.
        _noise(baseline, env, strays=rounds // 5) * (2.0 if rounds < 4 else 1.0),
        # A stray round shows how far the allocator can move a process, and so a median.
        _noise(baseline, env, strays=0) * SHARE_OF_A_STRAY,
    )
    before, after = median(baseline), median(env)
    direction: Direction
    if abs(after - before) > floor:
        direction = "more" if after > before else "less"
    else:
        direction = "same" if abs(after - before) <= matters else "inconclusive"
    return Change(before, after, floor, direction)


def _noise(baseline: list[float], env: list[float], strays: int) -> float:
    """What moves both sides of a round alike, as a cold first round does, is not noise."""
    apart = _spread(baseline, strays) + _spread(env, strays)
    if len(baseline) != len(env):
        return apart
    differences = [after - before for before, after in zip(baseline, env, strict=True)]
    return min(apart, 1.5 * _spread(differences, strays))  # alike, for independent noise


def _spread(values: list[float], strays: int) -> float:
    """The range, less so many rounds at each end."""
    ordered = sorted(values)
    return ordered[-1 - strays] - ordered[strays]
