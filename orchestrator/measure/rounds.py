"""The outer loop: rounds of fresh interpreters, until every case is settled or time is up."""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.timing.cases import Side, contrasts
from orchestrator.analysis.timing.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.measure import stopping, triage
from orchestrator.measure.diagnosing import profiled_share
from orchestrator.measure.jobs import Job
from orchestrator.measure.rig import Rig
from orchestrator.records import Notice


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


_USUAL_EFFORT = Effort(5, MAX_ROUNDS, 150.0, 420.0)
_QUICK_EFFORT = Effort(MIN_ROUNDS, 6, 60.0, 105.0, assured_jobs=5)
# A run shorter than this goes on to narrow its settled intervals.
_NARROWING_SECONDS = 30.0
_NARROWING_SECONDS_OF_ONE_JOB = 50.0
_LEAST_SECONDS = 0.1  # for each side of a case in a round
_SECONDS_FOR_ALL = (0.3, 0.7)  # a round of few cases may as well run as long as its imports


Work = list[tuple[Job, list[Side]]]


class Rounds:
    def __init__(self, rig: Rig, jobs: Sequence[Job], satisfied: stopping.Satisfied | None) -> None:
        self._rig = rig
        self._jobs = jobs
        self._satisfied = satisfied
        self._effort = _QUICK_EFFORT if rig.settings.quick else _USUAL_EFFORT
        self._first_round_seconds = 0.0
        self._costs: dict[str, float] = {}  # seconds for each side of a job's latest visit
        self._diagnosis_seconds = 0.0

    def run(self) -> None:
        rig = self._rig
        first = 1 + max(
            (s.round for v in rig.run.visits if v.seconds for s in v.samples), default=-1
        )
        for number in range(first, first + 2 * MAX_ROUNDS):
            work = self._triaged(self._next_work())
            if not any(self._affordable(job, sides) for job, sides in work):
                break
            if number > first:
                rig.parents.begin_round()
            self._round(number, work)
            rig.recorder.save()
        if self._work(self._satisfied or stopping.is_settled) and rig.settings.budget:
            rig.recorder.notice(
                Notice(
                    message=f"The {rig.settings.budget:g} s budget ran out with cases open.",
                    remedy="Raise --budget, or add --resume to go on from here.",
                )
            )

    def _next_work(self) -> Work:
        rig = self._rig
        if self._satisfied:
            return self._work(self._satisfied)
        short = _NARROWING_SECONDS if len(self._jobs) > 1 else _NARROWING_SECONDS_OF_ONE_JOB
        if rig.recorder.seconds < short and not rig.settings.quick:
            return self._work(stopping.is_settled_and_narrow)
        work = self._work(stopping.is_settled)
        cost = sum(self._cost(job, sides) for job, sides in work)
        # Rounds get cheaper as cases settle, so about twice as many fit as this one suggests.
        fitting = 2 * self._seconds_left(reserving=True) / cost if cost else MAX_ROUNDS
        in_reach = self._work(stopping.is_settled_or_further_than(fitting))
        # Unasked, only the first half of the time may go to what is not expected to settle.
        has_time = rig.settings.budget or rig.recorder.seconds < self._seconds_left(reserving=True)
        return in_reach or (work if has_time else [])

    def _triaged(self, work: Work) -> Work:
        rig = self._rig
        assured = 0 if rig.settings.budget else self._effort.assured_jobs
        rounds = [self._rounds_had(sides) for _, sides in work]
        if assured is None or not 0 < min(rounds, default=0) < MIN_ROUNDS:
            return work
        candidates = [
            triage.Candidate(job.name, job.key, had, self._cost(job, sides), self._ratios(job))
            for (job, sides), had in zip(work, rounds, strict=True)
        ]
        seconds = self._seconds_left(reserving=not rig.settings.budget)
        owed = assured - sum(map(self._has_enough_rounds, self._jobs))
        chosen = triage.choose(candidates, seconds, rig.parents.import_seconds, owed)
        kept = [item for item in work if item[0].name in chosen]
        # A budget too small for any verdict still improves the ratios.
        return kept or (work if rig.settings.budget else [])

    def _has_enough_rounds(self, job: Job) -> bool:
        run, baseline = self._rig.run, self._rig.baseline
        return any(len(run.samples(case.name, baseline)) >= MIN_ROUNDS for case in job.cases)

    def _ratios(self, job: Job) -> list[float]:
        found = (each for case in job.cases for each in contrasts(self._rig.run, case))
        return [ratio for each in found if (ratio := each.time().ratio)]

    def _rounds_had(self, sides: Sequence[Side]) -> int:
        return min(len(self._rig.run.samples(*side)) for side in sides)

    def _work(self, satisfied: stopping.Satisfied) -> Work:
        most = self._effort.most_rounds
        work = [
            (job, stopping.sides_wanted(self._rig.run, job.cases, satisfied, most))
            for job in self._jobs
        ]
        random.shuffle(work)
        # Jobs that share parents stay together, so that those are started once.
        return sorted(((job, sides) for job, sides in work if sides), key=lambda item: item[0].key)

    def _round(self, number: int, work: Work) -> None:
        rig = self._rig
        least, most = _SECONDS_FOR_ALL
        seconds = max(
            _LEAST_SECONDS, min(most, max(least, rig.parents.import_seconds / 2)) / len(work)
        )
        seconds /= 2.5 if rig.settings.quick else 1
        left = sum(self._cost(job, sides) for job, sides in work)
        round_seconds = left
        for done, (job, sides) in enumerate(work):
            rig.progress.step(
                f"Round {number + 1}", done, len(work), self._left(number, left, round_seconds)
            )
            left -= self._cost(job, sides)
            if not self._affordable(job, sides):
                continue
            rig.parents.get(job.key, [rig.environments[env] for env in {env for _, env in sides}])
            began = time.monotonic()
            visit = job.visit(rig, number, sides, seconds)
            visit.seconds = round(time.monotonic() - began, 4)
            rig.recorder.visit(visit)
            if job.name not in self._costs:
                self._first_round_seconds += visit.seconds
                share = profiled_share(rig.settings, len(self._jobs))
                self._diagnosis_seconds += visit.seconds * job.diagnosis_cost * share
            self._costs[job.name] = visit.seconds / len(sides)

    def _cost(self, job: Job, sides: Sequence[Side]) -> float:
        return self._costs.get(job.name, 0.0) * len(sides)

    def _affordable(self, job: Job, sides: Sequence[Side]) -> bool:
        """Every case gets one round, whatever the budget."""
        rig = self._rig
        had = self._rounds_had(sides)
        if had < (1 if rig.settings.budget else self._effort.assured_rounds):
            return True
        # A verdict comes before its explanation.
        return self._cost(job, sides) <= self._seconds_left(reserving=had >= MIN_ROUNDS)

    def _seconds_left(self, reserving: bool) -> float:
        budget = self._rig.settings.budget or self._effort.seconds(self._first_round_seconds)
        reserve = min(self._diagnosis_seconds, budget / 3) if reserving else 0.0
        return budget - reserve - self._rig.recorder.seconds

    def _left(self, number: int, in_round: float, round_seconds: float) -> float | None:
        if not round_seconds:
            return None
        further = max(0, self._effort.assured_rounds - number - 1)
        expected = in_round + further * round_seconds + self._diagnosis_seconds
        budget = self._rig.settings.budget
        return min(expected, max(0.0, budget - self._rig.recorder.seconds)) if budget else expected
