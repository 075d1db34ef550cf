"""Which sides get the next round, and in what order."""

import random
from collections.abc import Sequence

from orchestrator.analysis.timing.cases import Contrast, Side, contrasts, sides_of
from orchestrator.analysis.timing.intervals import MIN_ROUNDS
from orchestrator.measure import allotting, stopping, triage
from orchestrator.measure.dispatch import Work
from orchestrator.measure.jobs import Job
from orchestrator.measure.purse import Purse
from orchestrator.measure.rig import Rig

# A run shorter than this goes on to narrow its settled intervals.
_NARROWING_SECONDS = 30.0
_NARROWING_SECONDS_OF_ONE_JOB = 50.0

Open = list[tuple[Job, Contrast]]


class Agenda:
    def __init__(
        self, rig: Rig, jobs: Sequence[Job], purse: Purse, satisfied: stopping.Satisfied | None
    ) -> None:
        self._rig = rig
        self._jobs = jobs
        self._purse = purse
        self._satisfied = satisfied

    def next_work(self) -> Work:
        return self._triaged(self._ordered(self._next()))

    def has_open_cases(self) -> bool:
        return bool(self._open(self._satisfied or stopping.is_settled))

    def can_afford(self, job: Job, sides: Sequence[Side]) -> bool:
        """Every case gets one round, whatever the budget."""
        had = self._rounds_had(sides)
        if had < (1 if self._rig.settings.budget else self._purse.effort.assured_rounds):
            return True
        # A verdict comes before its explanation.
        return self._purse.cost(job, sides) <= self._purse.left(reserving=had >= MIN_ROUNDS)

    def _next(self) -> Open:
        rig = self._rig
        if self._satisfied:
            return self._open(self._satisfied)
        short = _NARROWING_SECONDS if len(self._jobs) > 1 else _NARROWING_SECONDS_OF_ONE_JOB
        if rig.recorder.seconds < short and not rig.settings.quick:
            return self._open(stopping.is_settled_and_narrow)
        found = self._open(stopping.is_settled)
        early: Open = []
        later: Open = []
        for item in found:
            (early if self._is_early(item[1]) else later).append(item)
        owed = sum(self._purse.cost(job, sides) for job, sides in self._ordered(early))
        bids = [self._bid(job, contrast) for job, contrast in later]
        won = allotting.winners(bids, self._purse.left(reserving=True) - owed)
        chosen = early + [later[position] for position in won]
        # A budget is there to be spent, even on long odds.
        return chosen or (found if rig.settings.budget else [])

    def _open(self, satisfied: stopping.Satisfied) -> Open:
        most = self._purse.effort.most_rounds
        return [
            (job, contrast)
            for job in self._jobs
            for contrast in stopping.open_contrasts(self._rig.run, job.cases, satisfied, most)
        ]

    def _is_early(self, contrast: Contrast) -> bool:
        """Too early for a forecast, or to give up on what looks slower."""
        if len(contrast.rounds) <= MIN_ROUNDS:
            return True
        if len(contrast.rounds) >= self._purse.effort.assured_rounds:
            return False
        time = contrast.time()
        suspect = time.looks_slower or stopping.has_suspect_statement(contrast)
        return suspect or time.verdict != "inconclusive"

    def _bid(self, job: Job, contrast: Contrast) -> allotting.Bid:
        sides = (contrast.baseline, contrast.other)
        return allotting.bid(
            contrast,
            {side: self._purse.cost(job, [side]) for side in sides},
            {job.key: self._rig.parents.import_seconds},
        )

    def _ordered(self, chosen: Open) -> Work:
        by_job: dict[str, tuple[Job, list[Contrast]]] = {}
        for job, contrast in chosen:
            by_job.setdefault(job.name, (job, []))[1].append(contrast)
        work = [(job, sides_of(found)) for job, found in by_job.values()]
        random.shuffle(work)
        # Long visits tend to go first, so that the lanes end together.
        work.sort(key=lambda item: -self._purse.cost(*item) * random.uniform(1, 3))
        # Jobs that share parents stay together, so that those are started once.
        return sorted(work, key=lambda item: (item[0].key, item[0].shares_machine(self._rig)))

    def _triaged(self, work: Work) -> Work:
        rig, purse = self._rig, self._purse
        assured = 0 if rig.settings.budget else purse.effort.assured_jobs
        rounds = [self._rounds_had(sides) for _, sides in work]
        if assured is None or not 0 < min(rounds, default=0) < MIN_ROUNDS:
            return work
        candidates = [
            triage.Candidate(job.name, job.key, had, purse.cost(job, sides), self._ratios(job))
            for (job, sides), had in zip(work, rounds, strict=True)
        ]
        seconds = purse.left(reserving=not rig.settings.budget)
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
