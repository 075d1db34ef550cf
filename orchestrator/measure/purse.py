"""How much time a run may spend, and what its visits cost."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.timing.cases import Side
from orchestrator.analysis.timing.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.measure.diagnosing import profiled_share
from orchestrator.measure.jobs import Job
from orchestrator.measure.rig import Rig
from orchestrator.results.samples import Visit


@dataclass(frozen=True)
class Effort:
    """What a run spends without --budget."""

    assured_rounds: int  # for an open case, however long they take
    most_rounds: int
    least_seconds: float
    most_seconds: float
    assured_jobs: int | None = None  # how many have their assured rounds; None for all

    def seconds(self, first_round: float) -> float:
        return min(self.most_seconds, max(self.least_seconds, 20 * first_round))


_USUAL_EFFORT = Effort(5, MAX_ROUNDS, 150.0, 435.0)
_QUICK_EFFORT = Effort(MIN_ROUNDS, 6, 60.0, 100.0, assured_jobs=5)
_LIKELY_FURTHER_ROUNDS = 5  # as long as this one; they get shorter as cases settle


class Purse:
    def __init__(self, rig: Rig, jobs: int) -> None:
        self.effort = _QUICK_EFFORT if rig.settings.quick else _USUAL_EFFORT
        self._rig = rig
        self._profiled_share = profiled_share(rig.settings, jobs)
        self._first_round_seconds = 0.0
        self._diagnosis_seconds = 0.0
        self._costs: dict[str, float] = {}  # seconds for each side of a job's latest visit

    def note(self, job: Job, visit: Visit) -> None:
        if job.name not in self._costs:
            self._first_round_seconds += visit.seconds
            # Lanes speed up the profiles, and the other probes take about what that saves.
            self._diagnosis_seconds += visit.seconds * job.diagnosis_cost * self._profiled_share
        self._costs[job.name] = visit.seconds / visit.lanes / max(1, len(visit.samples))

    def cost(self, job: Job, sides: Sequence[Side]) -> float:
        """Of one more visit. Nothing, until there has been one."""
        return self._costs.get(job.name, 0.0) * len(sides)

    def left(self, reserving: bool) -> float:
        """`reserving` keeps some back for the search for causes."""
        budget = self._rig.settings.budget or self.effort.seconds(self._first_round_seconds)
        reserve = min(self._diagnosis_seconds, budget / 3) if reserving else 0.0
        return budget - reserve - self._rig.recorder.seconds

    def forecast(self, number: int, in_round: float, round_seconds: float) -> float | None:
        """The seconds still to go, with `in_round` of this round's left."""
        if not round_seconds:
            return None
        assured = max(0, self.effort.assured_rounds - number - 1) * round_seconds
        likely = min(_LIKELY_FURTHER_ROUNDS * round_seconds, self.left(reserving=True) - in_round)
        expected = in_round + max(assured, likely) + self._diagnosis_seconds
        budget = self._rig.settings.budget
        return min(expected, max(0.0, budget - self._rig.recorder.seconds)) if budget else expected
