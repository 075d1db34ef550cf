"""Decides which line is given the time of the user's own code that runs during an import.

A module of 300 like classes is slow on no line of its own, so its time stays with the `import`. A
line that takes a notable part of the imports has its own time.
"""

from collections import defaultdict
from collections.abc import Sequence

from orchestrator.model.lines import SampledLines, SourceLine

_LEAST_SHARE = 0.1  # of the imports on either side, with the lines that it calls

Sides = tuple[list[SampledLines], list[SampledLines]]


def with_small_lines_folded(rounds: Sequence[Sides]) -> list[Sides]:
    """Returns the samples of the imports, with each path ending at its last notable line."""
    notable = set().union(*(_notable([e for r in rounds for e in r[side]]) for side in (0, 1)))
    return [
        ([_folded(each, notable) for each in baseline], [_folded(each, notable) for each in env])
        for baseline, env in rounds
    ]


def _notable(executions: Sequence[SampledLines]) -> set[SourceLine]:
    seconds: dict[SourceLine, float] = defaultdict(float)
    for seen in (line for execution in executions for line in execution.lines):
        for place in seen.path:
            seconds[place] += seen.seconds
    watched = sum(sum(execution.watched.values()) for execution in executions)
    return {place for place, own in seconds.items() if own >= _LEAST_SHARE * watched}


def _folded(execution: SampledLines, notable: set[SourceLine]) -> SampledLines:
    lines = []
    for seen in execution.lines:
        last = max((n for n, place in enumerate(seen.path) if place in notable), default=0)
        lines.append(seen.model_copy(update={"path": seen.path[: last + 1]}))
    return execution.model_copy(update={"lines": lines})
