"""Finds a fixed cost: memory that an environment adds equally to most cases, small or large.

A library may set itself up on first use: TensorFlow 2.22 takes 20 MB for a process's first op. Each
case has a process of its own and so pays again, but a program pays once. Only many cases of
different sizes can show that a cost is of this kind.
"""

from collections.abc import Sequence
from statistics import median

from orchestrator.analysis.findings import FixedCost, Memory
from orchestrator.analysis.verdicts import MemoryEstimate

_FEWEST_CASES = 5  # fewer could show the same change by chance
# Changes within a quarter of their median differ by a factor of 5/3 at most. So if the cases differ
# in size by more than that, the change is not in proportion to their size.
_MOST_SHARE_FROM_MEDIAN = 0.25
_LEAST_RATIO_OF_SIZES = 2.0


def find_fixed_cost(env: str, cases: Sequence[Memory]) -> FixedCost | None:
    """Returns the memory that `env` adds equally to most of its cases, or None if there is none.

    `cases` holds the memory comparison of every case in that environment, before any fixed cost is
    subtracted.
    """
    peaks = _alike([memory.peak for memory in cases if memory.peak])
    kept = _alike([memory.retained for memory in cases if memory.retained])
    if not (peaks or kept):
        return None
    peak_mb, retained_mb = (median([e.delta_mb for e in each] or [0.0]) for each in (peaks, kept))
    return FixedCost(
        env=env,
        peak_mb=peak_mb,
        retained_mb=retained_mb,
        cases=max(len(peaks), len(kept)),
        measured=sum(memory.peak is not None for memory in cases),
    )


def _alike(estimates: Sequence[MemoryEstimate]) -> list[MemoryEstimate]:
    """Returns the memory estimates whose change is near the median, if they show a fixed cost.

    Those estimates show a fixed cost if they are a majority, if enough of them have a verdict of
    change, and if their cases differ widely in size. Otherwise the list is empty.
    """
    typical = median([each.delta_mb for each in estimates] or [0.0])
    alike = [
        e for e in estimates if abs(e.delta_mb - typical) <= _MOST_SHARE_FROM_MEDIAN * abs(typical)
    ]
    if 2 * len(alike) <= len(estimates) or sum(each.changed for each in alike) < _FEWEST_CASES:
        return []
    sizes = [min(each.baseline_mb, each.mb) for each in alike]
    return alike if max(sizes) >= _LEAST_RATIO_OF_SIZES * min(sizes) else []
