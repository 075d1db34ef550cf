"""The outer loop: ask the scheduler for a round, have it executed, and record it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random
from typing import Protocol

from orchestrator.analysis.intervals import MAX_ROUNDS
from orchestrator.measure import scheduler
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.scheduler import Budget, JobInfo, RunState, Satisfied, Work
from orchestrator.model.records import Notice
from orchestrator.model.sample import Visit
from orchestrator.progress import Progress


class RoundExecutor(Protocol):
    @property
    def import_seconds(self) -> float: ...

    def jobs(self) -> Mapping[str, JobInfo]:
        """By name, as they are now: some learn their cases only by running."""

    def begin_round(self, work: Work) -> None:
        """Starts the round's interpreters."""

    def visit(
        self,
        number: int,
        work: Work,
        seconds: float,
        wanted: Callable[[str], bool],
        keep: Callable[[str, Visit], None],
    ) -> None:
        """Visits each job that is still `wanted` when its turn comes, for `seconds` a side."""


def run_rounds(
    executor: RoundExecutor,
    recorder: Recorder,
    progress: Progress,
    random: Random,
    satisfied: Satisfied | None = None,
) -> None:
    """Goes on from the rounds that the run has, until every case is settled or time is up."""
    run, jobs = recorder.run, executor.jobs()
    budget = Budget(run.manifest.settings, len(jobs))
    waiting: dict[str, float] = {}  # the expected seconds of this round's jobs

    def state() -> RunState:
        now = replace(budget, spent=recorder.seconds, import_seconds=executor.import_seconds)
        return RunState(run, jobs, now, satisfied)

    def wanted(name: str) -> bool:
        left = state().budget.forecast(number, sum(waiting.values()), round_seconds)
        progress.step(f"Round {number + 1}", len(work) - len(waiting), len(work), left)
        del waiting[name]
        return scheduler.can_afford(state(), name, work[name])

    def keep(name: str, visit: Visit) -> None:
        nonlocal budget
        recorder.visit(visit)
        budget = budget.after(name, jobs[name], visit)

    first = 1 + max((s.round for v in run.visits if v.seconds for s in v.samples), default=-1)
    for number in range(first, first + 2 * MAX_ROUNDS):
        if not (work := scheduler.schedule(state(), random)):
            break
        executor.begin_round(work)
        waiting = {name: budget.cost(name, sides) for name, sides in work.items()}
        round_seconds = sum(waiting.values())
        executor.visit(number, work, state().budget.seconds_per_side(work), wanted, keep)
        recorder.save()
        jobs = executor.jobs()
    if budget.settings.budget and scheduler.has_open_cases(state()):
        message = f"The {budget.settings.budget:g} s budget ran out with cases open."
        remedy = "Raise --budget, or add --resume to go on from here."
        recorder.notice(Notice(message=message, remedy=remedy, until_resumed=True))
