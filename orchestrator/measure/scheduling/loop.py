"""The outer loop: ask the scheduler for a round, have it executed, and record it."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from random import Random
from typing import Protocol

from orchestrator.analysis.intervals import MAX_ROUNDS
from orchestrator.measure.deadline import Deadline
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.scheduling import scheduler
from orchestrator.measure.scheduling.budget import Budget, JobInfo, Work
from orchestrator.measure.scheduling.scheduler import RunState
from orchestrator.measure.scheduling.stopping import Satisfied
from orchestrator.model.records import Notice
from orchestrator.model.sample import Visit
from orchestrator.progress import Progress

_OVER_BUDGET = Notice(
    message="The budget is too small for a verdict on a job that is cut, so measuring goes on for "
    "up to as long again."
)


class Diagnose(Protocol):
    def __call__(self, only_urgent: bool = False) -> None:
        """Runs the probes, or only those that a budget must not leave for later."""


class RoundExecutor(Protocol):
    @property
    def import_seconds(self) -> float: ...

    def jobs(self) -> Mapping[str, JobInfo]:
        """Returns the jobs by name, as they are now. Some learn their cases only by running."""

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
        """Measures one round of each job for which `wanted` is true when its turn comes.

        Each side is measured for `seconds`. The job's visit is passed to `keep`.
        """


def run_rounds(
    executor: RoundExecutor,
    recorder: Recorder,
    deadline: Deadline,
    progress: Progress,
    random: Random,
    satisfied: Satisfied | None = None,
    diagnose: Diagnose | None = None,
    after_round: Callable[[], None] | None = None,
) -> None:
    """Measures further rounds until every case is settled or time is up.

    Time is set aside for `diagnose`, which runs the probes. If some of a `--budget` is left after
    that, it goes to further rounds. So does any time that a verdict needs which the probes have put
    in doubt.
    """

    def ended() -> None:
        if after_round:
            after_round()
        if diagnose and deadline.seconds:
            diagnose(only_urgent=True)

    rounds = _Rounds(executor, recorder, deadline, progress, random, satisfied, ended)
    rounds.run(reserving=diagnose is not None)
    if diagnose:
        diagnose()
        state = rounds.state()
        if scheduler.has_open_cases(state) and (deadline.seconds or scheduler.lacks_rounds(state)):
            rounds.run(reserving=False)
    if deadline.seconds and scheduler.has_open_cases(rounds.state()):
        recorder.notice(deadline.notice_of_open_cases())


class _Rounds:
    def __init__(
        self,
        executor: RoundExecutor,
        recorder: Recorder,
        deadline: Deadline,
        progress: Progress,
        random: Random,
        satisfied: Satisfied | None,
        after_round: Callable[[], None],
    ) -> None:
        self._after_round = after_round
        self._executor, self._recorder, self._progress = executor, recorder, progress
        self._deadline, self._random, self._satisfied = deadline, random, satisfied
        self._jobs = executor.jobs()
        self._budget = Budget(recorder.run.manifest.settings, len(self._jobs), deadline.seconds)

    def state(self) -> RunState:
        spent, imports = self._deadline.spent, self._executor.import_seconds
        now = replace(self._budget, spent=spent, import_seconds=imports)
        return RunState(self._recorder.run, self._jobs, now, self._satisfied)

    def run(self, reserving: bool) -> None:
        run = self._recorder.run
        if not reserving:
            self._budget = self._budget.without_probes()
        first = 1 + max((s.round for v in run.visits if v.seconds for s in v.samples), default=-1)
        for number in range(first, first + 2 * MAX_ROUNDS):
            if not (work := scheduler.schedule(self.state(), self._random)):
                break
            self._round(number, work)
            self._recorder.save()
            self._after_round()
            self._jobs = self._executor.jobs()
            if reserving:
                self._budget = self._budget.with_suspects(run, self._jobs)

    def _round(self, number: int, work: Work) -> None:
        self._executor.begin_round(work)
        waiting = {name: self._budget.cost(name, sides) for name, sides in work.items()}
        round_seconds = sum(waiting.values())
        is_cut = any(s.window for v in self._recorder.run.visits[-1:] for s in v.samples)
        if is_cut and round_seconds > self._deadline.left(overrunning=True):
            self._recorder.notice(_OVER_BUDGET)

        def wanted(name: str) -> bool:
            left = self.state().budget.forecast(number, sum(waiting.values()), round_seconds)
            self._progress.step(f"Round {number + 1}", len(work) - len(waiting), len(work), left)
            del waiting[name]
            return scheduler.can_afford(self.state(), name, work[name])

        def keep(name: str, visit: Visit) -> None:
            self._recorder.visit(visit)
            self._budget = self._budget.after(name, self._jobs[name], visit)

        self._executor.visit(number, work, self.state().budget.seconds_per_side(work), wanted, keep)
