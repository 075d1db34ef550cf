"""The outer loop: rounds of fresh interpreters, until every case is settled or time is up."""

import time
from collections.abc import Sequence

from orchestrator.analysis.intervals import MAX_ROUNDS
from orchestrator.measure.executor import Rig
from orchestrator.measure.jobs import Job
from orchestrator.measure.lanes import Dispatch, Work, lanes_for
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.scheduler import Agenda, Purse, Satisfied
from orchestrator.model.case import Side
from orchestrator.model.records import Notice
from orchestrator.model.sample import Visit

_LEAST_SECONDS = 0.1  # for each side of a case in a round
_SECONDS_FOR_ALL = (0.3, 0.7)  # a round of few cases may as well run as long as its imports


class Rounds:
    def __init__(self, rig: Rig, jobs: Sequence[Job], satisfied: Satisfied | None) -> None:
        self._rig = rig
        self._purse = Purse(rig, len(jobs))
        self._agenda = Agenda(rig, jobs, self._purse, satisfied)

    def run(self) -> None:
        rig = self._rig
        first = 1 + max(
            (s.round for v in rig.run.visits if v.seconds for s in v.samples), default=-1
        )
        for number in range(first, first + 2 * MAX_ROUNDS):
            work = self._agenda.next_work()
            if not any(self._agenda.can_afford(job, sides) for job, sides in work):
                break
            if number > first:
                rig.parents.begin_round()
                self._import_for(work)
            self._import_ahead(work)
            self._round(number, work)
            rig.recorder.save()
        if rig.settings.budget and self._agenda.has_open_cases():
            rig.recorder.notice(
                Notice(
                    message=f"The {rig.settings.budget:g} s budget ran out with cases open.",
                    remedy="Raise --budget, or add --resume to go on from here.",
                )
            )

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
            return self._agenda.can_afford(job, sides)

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


def _has_failed(visit: Visit) -> bool:
    return any(sample.status == "failed" for sample in visit.samples)
