"""Memory over time, as the timing rounds saw it."""

from itertools import accumulate

from orchestrator.analysis.memory.leaks import Curve
from orchestrator.results.samples import Sample, StatementSample

MOST_POINTS = 100


def over_calls(sample: Sample) -> Curve:
    batches = sample.batches
    points = zip(accumulate(batches.calls_made()), batches.memory, strict=True)
    return [(calls, mb) for calls, mb in points if mb is not None]


def over_statement(statement: StatementSample) -> Curve:
    before, after = statement.memory_before, statement.memory_after
    if before is None or after is None:
        return []
    inside = sorted(point for point in statement.trace if 0 < point[0] < statement.wall)
    return [(0.0, before), *inside, (statement.wall, after)]


def over_script(sample: Sample, imports: set[int]) -> Curve:
    points: list[tuple[float, float]] = []
    elapsed = 0.0
    for statement in sample.statements:
        if statement.index not in imports:
            points += [(elapsed + seconds, mb) for seconds, mb in over_statement(statement)]
            elapsed += statement.wall
    return points


def thin(curve: Curve) -> list[tuple[float, float]]:
    """Keeps both ends, and the highest and lowest point of each stretch, so no spike is lost."""
    if len(curve) > MOST_POINTS:
        stretches = (MOST_POINTS - 2) // 2
        kept = {0, len(curve) - 1}
        for number in range(stretches):
            start, stop = (len(curve) * n // stretches for n in (number, number + 1))
            levels = [mb for _, mb in curve[start:stop]]
            kept.update(start + levels.index(extreme(levels)) for extreme in (min, max))
        curve = [curve[index] for index in sorted(kept)]
    return [(round(position, 6), round(mb, 3)) for position, mb in curve]
