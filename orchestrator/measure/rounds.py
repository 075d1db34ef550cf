"""The outer loop: rounds of fresh interpreters, until every case is settled or time is up."""

import random
import time
from collections.abc import Sequence

from orchestrator.analysis.timing.cases import Contrast, Side, contrasts, sides_of
from orchestrator.analysis.timing.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.measure import allotting, stopping, triage
from orchestrator.measure.dispatch import Dispatch, Work
from orchestrator.measure.jobs import Job
from orchestrator.measure.lanes import lanes_for
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.purse import Purse
from orchestrator.measure.rig import Rig
from orchestrator.records import Notice
from orchestrator.results.samples import Visit

# A run shorter than this goes on to narrow its settled intervals.
_NARROWING_SECONDS = 30.0
_NARROWING_SECONDS_OF_ONE_JOB = 50.0
_LEAST_SECONDS = 0.1  # for each side of a case in a round
_SECONDS_FOR_ALL = (0.3, 0.7)  # a round of few cases may as well run as long as its imports

Open = list[tuple[Job, Contrast]]


class Rounds:
    def __init__(self, rig: Rig, jobs: Sequence[Job], satisfied: stopping.Satisfied | None) -> None:
        self._rig = rig
        self._jobs = jobs
        self._satisfied = satisfied
        self._purse = Purse(rig, len(jobs))

    def run(self) -> None:
        rig = self._rig
        first = 1 + max(
            (s.round for v in rig.run.visits if v.seconds for s in v.samples), default=-1
        )
        for number in range(first, first + 2 * MAX_ROUNDS):
            work = self._triaged(self._ordered(self._next()))
            if not any(self._affordable(job, sides) for job, sides in work):
                break
            if number > first:
                rig.parents.begin_round()
                self._import_for(work)
            self._import_ahead(work)
            self._round(number, work)
            rig.recorder.save()
        if rig.settings.budget and self._open(self._satisfied or stopping.is_settled):
            rig.recorder.notice(
                Notice(
                    message=f"The {rig.settings.budget:g} s budget ran out with cases open.",
                    remedy="Raise --budget, or add --resume to go on from here.",
                )
            )

    def _next(self) -> Open:
        rig = self._rig
        if self._satisfied:
            return self._open(self._satisfied)
        short = _NARROWING_SECONDS if len(self._jobs) > 1 else _NARROWING_SECONDS_OF_ONE_JOB
        if rig.recorder.seconds < short and not rig.settings.quick:
            return self._open(stopping.is_settled_and_narrow)
        found = self._open(stopping.is_settled)
        early = [item for item in found if self._is_early(item[1])]
        later = [item for item in found if item not in early]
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
        time = contrast.time()
        hopeful = time.verdict != "inconclusive" or time.looks_slower
        return hopeful and len(contrast.rounds) < self._purse.effort.assured_rounds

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

    def _import_for(self, work: Work) -> None:
        """All at once, so that no CPU waits for the slowest import of one key."""
        rig = self._rig
        envs: dict[ParentKey, set[str]] = {}
        for job, sides in work:
            envs.setdefault(job.key, set()).update(env for _, env in sides)
        rig.parents.start({key: [rig.environments[e] for e in each] for key, each in envs.items()})

    def _import_ahead(self, work: Work) -> None:
        """A lone job leaves the other lanes free for the next round's imports."""
        rig, (job, sides) = self._rig, work[0]
        spare = lanes_for(job.key.cpus, rig.settings.lanes)[1:]
        if len(work) == 1 and job.shares_machine(rig) and spare:
            envs = [rig.environments[env] for env in {env for _, env in sides}]
            rig.parents.start_early(job.key, envs, spare)

    def _round(self, number: int, work: Work) -> None:
        rig = self._rig
        least, most = _SECONDS_FOR_ALL
        seconds = max(
            _LEAST_SECONDS, min(most, max(least, rig.parents.import_seconds / 2)) / len(work)
        )
        seconds /= 2.5 if rig.settings.quick else 1
        waiting = {job.name: self._purse.cost(job, sides) for job, sides in work}
        whole = sum(waiting.values())

        def wanted(job: Job, sides: Sequence[Side]) -> bool:
            left = self._purse.forecast(number, sum(waiting.values()), whole)
            rig.progress.step(f"Round {number + 1}", len(work) - len(waiting), len(work), left)
            del waiting[job.name]
            return self._affordable(job, sides)

        def visit(job: Job, sides: Sequence[Side]) -> Visit:
            began = time.monotonic()
            visit = job.visit(rig, number, sides, seconds)
            visit.seconds = round(time.monotonic() - began, 4)
            return visit

        def keep(job: Job, visit: Visit, lanes: int) -> None:
            visit.lanes = lanes
            rig.recorder.visit(visit)
            self._purse.note(job, visit)

        Dispatch(rig, wanted, visit, _has_failed, keep).run(work)

    def _affordable(self, job: Job, sides: Sequence[Side]) -> bool:
        """Every case gets one round, whatever the budget."""
        had = self._rounds_had(sides)
        if had < (1 if self._rig.settings.budget else self._purse.effort.assured_rounds):
            return True
        # A verdict comes before its explanation.
        return self._purse.cost(job, sides) <= self._purse.left(reserving=had >= MIN_ROUNDS)


def _has_failed(visit: Visit) -> bool:
    return any(sample.status == "failed" for sample in visit.samples)
