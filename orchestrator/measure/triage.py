"""When time cannot bring every case to a verdict, those that look most changed get one."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.timing.intervals import MIN_ROUNDS
from orchestrator.measure.parents import ParentKey

_ROUNDS_FOR_A_VERDICT = MIN_ROUNDS + 1  # the least number confirms only a very large change
_WEIGHT_OF_A_SPEED_UP = 0.25
_DEAREST_OWED = 4  # times the median round


@dataclass(frozen=True)
class Candidate:
    name: str
    key: ParentKey
    rounds: int  # so far
    seconds: float  # for one more
    ratios: Sequence[float]

    @property
    def urgency(self) -> float:
        changes = map(math.log, self.ratios)
        return max((max(c, -_WEIGHT_OF_A_SPEED_UP * c) for c in changes), default=0.0)


def choose(
    candidates: Sequence[Candidate], seconds: float, import_seconds: float, owed: int
) -> set[str]:
    """The names of those to go on with. `owed` more get the least rounds, whatever those take.

    Of those, only the worst may be far dearer than the rest. Each key costs its imports in every
    round.
    """
    chosen: set[str] = set()
    rounds_of_imports: dict[ParentKey, int] = {}
    dearest = _DEAREST_OWED * statistics.median(each.seconds for each in candidates)
    # A late starter would prolong the run by its own rounds, each with its imports.
    ranked = sorted(candidates, key=lambda each: (owed > 0 and each.rounds == 1, -each.urgency))
    for candidate in ranked:
        rounds = max(1, _ROUNDS_FOR_A_VERDICT - candidate.rounds)
        imports = max(0, rounds - rounds_of_imports.get(candidate.key, 0))
        cost = rounds * candidate.seconds + imports * import_seconds
        lacks_rounds = candidate.rounds < MIN_ROUNDS
        is_owed = lacks_rounds and owed > 0 and (candidate.seconds <= dearest or not chosen)
        if cost <= seconds or is_owed:
            owed -= lacks_rounds
            chosen.add(candidate.name)
            rounds_of_imports[candidate.key] = rounds_of_imports.get(candidate.key, 0) + imports
            seconds -= cost
    return chosen
