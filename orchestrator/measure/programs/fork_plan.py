"""Decides whether and where to fork a script after its imports.

These are pure functions of the samples from the script's earlier executions.
"""

import statistics
from collections.abc import Sequence

from orchestrator.model.case import Region
from orchestrator.model.sample import Sample

_LEAST_IMPORTS = 0.3  # seconds; a fork takes a third of that
# Of statements among the imports, which forks do not run again and their probes do not see.
_MOST_SHARED = 0.01  # of the body's time
_MOST_SHARED_MB = 1.0
_MOST_REPEATS = 4  # forks share their import's luck, so more add little
_LARGE_RATIO = 1.5  # the least number of rounds settles such a change as it is
_ROUNDS_AHEAD = 3  # a verdict needs rounds more than it needs repeats, and its cause needs time
_LEAST_CPU = 0.5  # a neighbour that leaves saves less
_PADDING = 0.02  # seconds, so that a tiny script shows no change


def fork_point(
    sides: Sequence[Sequence[Sample]], regions: Sequence[Region], indexes: Sequence[int]
) -> int | None:
    """Returns the index of the region before which to fork, or None if forking would not pay.

    That region follows the last import that the forks can share. `indexes` holds the region of each
    statement, in order. A notebook cell has one region for its imports and one for the rest, so its
    statements may alternate between two indexes.
    """
    if not all(sides) or any(each.children_cpu for samples in sides for each in samples):
        return None
    for position in reversed(range(1, len(indexes))):
        at, before = indexes[position], regions[indexes[position - 1]]
        follows_import = before.is_import and not regions[at].is_import
        is_clean = max(indexes[:position]) < min(indexes[position:]) and regions[at].parent is None
        if follows_import and is_clean and all(_is_light(s[-1], regions, at) for s in sides):
            shared = (_split(samples[-1], at)[0] for samples in sides)
            return at if max(shared) >= _LEAST_IMPORTS else None
    return None


def _split(sample: Sample, at: int) -> tuple[float, float]:
    """Returns the seconds of an execution before the region `at`, and from there on."""
    before = sum(part.wall for part in sample.regions if part.index < at)
    return before, sum(part.wall for part in sample.regions) - before


def _is_light(sample: Sample, regions: Sequence[Region], at: int) -> bool:
    body = [part for part in sample.regions if not regions[part.index].is_import]
    shared = [part for part in body if part.index < at]
    return (
        any(part.index == at for part in body)
        and sum(part.cpu for part in shared) <= _MOST_SHARED * sum(part.cpu for part in body)
        and all((part.memory_peak or 0.0) <= _MOST_SHARED_MB for part in shared)
    )


def repeats(sides: Sequence[Sequence[Sample]], at: int, seconds_left: float) -> int:
    """Returns how many forked executions to add to a round.

    Together they take about as long as the round's imports. The number is zero if the change is
    already large, or if time is too short for more rounds.
    """
    splits = [[_split(sample, at) for sample in samples] for samples in sides]
    before, after = ([statistics.median(s[n] for s in each) for each in splits] for n in (0, 1))
    if all(max(each / after[0], after[0] / each) > _LARGE_RATIO for each in after[1:]):
        return 0
    count = min(_MOST_REPEATS, round(sum(before) / sum(after)))
    round_seconds = sum(before) + (1 + count) * sum(after)
    return count if seconds_left > _ROUNDS_AHEAD * round_seconds else 0


def patience(samples: Sequence[Sample], at: int, probed: bool) -> float:
    """Returns the seconds after which a fork is taken to hang."""
    longest = max(_split(sample, at)[1] for sample in samples)
    return 30 + 20 * longest if probed else 5 + 5 * longest


def did_less(samples: Sequence[Sample], cpus: Sequence[float], at: int) -> bool:
    """Returns whether the forks did much less work than the executions that they repeat.

    That happens when a script's own deadline was set before the fork.
    """
    first = (sum(part.cpu for part in sample.regions if part.index >= at) for sample in samples)
    ratios = ((_PADDING + now) / (_PADDING + then) for now, then in zip(cpus, first, strict=True))
    return statistics.geometric_mean(ratios) < _LEAST_CPU
