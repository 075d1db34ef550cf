"""Watches the executions of one round: shows their progress, and stops long or hung ones.

The first round counts the steps of every loop or repeated call that could measure progress, and
runs the baseline first. A side that turns out to be long is killed. All samples are then shortened
to the last step that every side passed. Later rounds count the steps of only the chosen loop or
call, and their workers stop at that same step by themselves.
"""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator.measure.jobs import Job
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.programs import halts, step_samples, windows
from orchestrator.measure.programs.executions import Execution
from orchestrator.measure.programs.step_log import StepLog, Track, without_pauses
from orchestrator.model.case import Region, Side
from orchestrator.model.sample import Sample
from orchestrator.model.steps import Halt, Unit, Window, WindowCause
from orchestrator.worker.protocol import Orders

_FIRST_LOOK = 0.5  # seconds into an execution
_LOOK_SECONDS = 0.1
_FEWEST_STEPS = 2  # one holds the start-up


class OutOfBudgetError(Exception):
    """A later round has run past the deadline, though it should have fitted."""


@dataclass(frozen=True)
class StepPlan:
    """What earlier rounds decided for a job.

    That is which loop or call to count, the step at which to stop, and how long an execution takes.
    """

    unit: Unit | None
    window: Window | None
    seconds: float  # of the slowest side, with its imports
    body_seconds: float

    @property
    def last_step(self) -> int | None:
        return self.window.steps if self.window else self.unit.total if self.unit else None

    @property
    def orders(self) -> Orders:
        """Returns the part of a task that tells a worker which steps to count and where to stop."""
        if self.unit is None:
            return {}
        return {
            "steps": {"unit": self.unit.key, "stop": self.window.steps if self.window else None}
        }


def plan_of(earlier: Sequence[Sequence[Sample]], regions: Sequence[Region]) -> StepPlan | None:
    """Returns a plan based on the latest finished round, or None if no round has finished."""
    latest = [s[-1] for s in earlier if s and s[-1].status == "ok" and not s[-1].was_interrupted]
    if not latest:
        return None
    unit = next((sample.steps.unit for sample in latest if sample.steps), None)
    if not regions:  # its length is not stored
        return StepPlan(unit, latest[0].window, math.inf, math.inf)
    whole = max(sum(part.wall for part in sample.regions) for sample in latest)
    body = max(sum(p.wall for p in s.regions if not regions[p.index].is_import) for s in latest)
    return StepPlan(unit, latest[0].window, whole, body)


@dataclass(frozen=True)
class _Cut:
    key: str
    step: int
    cause: WindowCause


class StepWatch:
    """Watches a program's steps. It stops a long execution early, and kills a hung one."""

    def __init__(
        self,
        job: Job,
        regions: Sequence[Region],
        plan: StepPlan | None,
        stored_as: Callable[[str, str], str | None],
        cuts_unasked: bool = True,
    ) -> None:
        """`stored_as` takes an environment and a path, and returns the file's stored name.

        It returns None for a file that is not the user's.
        """
        self.plan = plan
        self._name, self._recorder, self._settings = job.name, job.recorder, job.executor.settings
        self._regions, self._stored_as = regions, stored_as
        executions = len(job.executor.variants) * max(1, job.recorder.run.manifest.job_count)
        self._deadline = job.executor.deadline
        self._allowance = windows.allowance(
            self._settings, self._deadline.seconds, executions, cuts_unasked
        )
        self._executions: dict[Side, Execution] = {}
        self._logs: dict[Side, StepLog] = {}
        self._due: dict[Side, float] = {}  # by when each must have ended
        self._hung: set[Side] = set()
        self._cut: _Cut | None = None
        self._looked = 0.0

    @property
    def orders(self) -> Orders:
        return self.plan.orders if self.plan else {"steps": {}}

    @property
    def knows_the_length(self) -> bool:
        return self.plan is not None

    def follow(self, executions: Mapping[Side, Execution]) -> None:
        for side, execution in executions.items():
            self._executions[side] = execution
            self._logs[side] = StepLog(execution.child.step_log)
            execution.should_end = partial(self._should_end, side)

    def interrupt(self) -> list[Side]:
        """Handles Ctrl-C by stopping the running side at its latest step.

        Returns the sides that can still be compared, which may be none.
        """
        if self.plan:  # the earlier rounds are worth more than a part of this one
            return []
        for side, execution in self._executions.items():
            others = self._ended_before(side)
            is_next = execution.in_statement and others
            if is_next and self._cut_at(self._stepping(side), "interruption"):
                execution.abandon()
                return [*others, side]
        return []

    # While an execution runs.

    def _should_end(self, side: Side, timed_out: bool) -> bool:
        """Returns whether to stop the side's execution now, and keep the steps done so far.

        Raises CaseEnded if the execution has to end without a usable result.
        """
        execution, now = self._executions[side], time.monotonic()
        due = self._due.get(side) or self._due.setdefault(side, now + self._share())
        if not timed_out and (
            execution.seconds < _FIRST_LOOK or now < self._looked + _LOOK_SECONDS
        ):
            return False
        self._looked = now
        if shown := windows.leading(self._tracks(side).values()):
            stop = self.plan.last_step if self.plan else shown.total
            self._recorder.progress.steps(f"{self._name} on {side[1]}", shown.done, stop)
        if self.plan and now > due:
            raise OutOfBudgetError
        if execution.takes_turns:  # if it overruns, the round is done again without turns
            return False
        track = self._stepping(side)
        if not self.plan and self._has_run_enough(side, track, now > due):
            return True
        waited = execution.seconds > halts.LEAST_WAIT and not self._settings.timeout
        if (waited or timed_out) and self._hangs(side):
            self._hung.add(side)
            if waited:
                raise halts.end_as_hung(execution.child, execution.seconds)
        if timed_out:
            return side not in self._hung and self._cut_at(track, "timeout")
        if now > due and execution.seconds > halts.LEAST_WAIT:
            raise execution.child.given_up(
                f"The budget ran out after {execution.seconds:.0f} s of it, with no steps that "
                "the sides share. Raise --budget."
            )
        return False

    def _share(self) -> float:
        """Returns how many seconds of the budget one side's execution may use.

        In the first round, the remaining time is divided among the sides that have not finished.
        """
        if self.plan:
            return self._deadline.left(overrunning=True)
        waiting = sum(each.upcoming is not None for each in self._executions.values())
        return self._deadline.left() / max(1, waiting)

    def _has_run_enough(self, side: Side, track: Track | None, is_late: bool) -> bool:
        seconds, cut = self._executions[side].body_seconds, self._cut
        if cut and (same := self._tracks(side).get(cut.key)) and same.done >= cut.step:
            return True
        if track is None:
            return False
        theirs = [self._count(other, track.key) for other in self._ended_before(side)]
        if not cut and theirs and track.done > min(theirs) and not track.total:
            return False  # it takes more steps than a side that finished, and may never end
        if is_late and seconds > self._allowance.whole:
            return self._cut_at(track, "budget")
        is_long = (cut and cut.key == track.key) or windows.is_long(track, seconds, self._allowance)
        end = windows.reach(track, self._allowance.window) if is_long else None
        return end is not None and self._cut_at(track, self._allowance.cause, end.done)

    def _cut_at(self, track: Track | None, cause: WindowCause, step: int | None = None) -> bool:
        if track is None or track.done < _FEWEST_STEPS:
            return False
        self._cut = _Cut(track.key, step or track.done, cause)
        return True

    def _stepping(self, side: Side) -> Track | None:
        """Returns the track that best measures the side's progress at this moment, or None.

        The track must still be taking steps, and every side that has ended must have it too.
        """
        others = [self._tracks(other) for other in self._ended_before(side)]
        going = windows.under_way(self._tracks(side), self._executions[side].body_seconds)
        return windows.leading(t for t in going if all(t.key in each for each in others))

    def _hangs(self, side: Side) -> bool:
        execution, others = self._executions[side], self._ended_before(side)
        known: list[StepPlan | Execution] = [self._executions[other] for other in others]
        if not (known := known + ([self.plan] if self.plan else [])):
            return False
        if execution.is_importing:
            overrun = execution.seconds / max(1e-3, *(each.seconds for each in known))
        else:
            overrun = execution.body_seconds / max(1e-3, *(each.body_seconds for each in known))
        track = windows.leading(windows.under_way(self._tracks(side), execution.body_seconds))
        theirs = max((self._count(other, track.key) for other in others if track), default=0)
        return halts.hangs(overrun, track, theirs, execution.is_asleep)

    def _ended_before(self, side: Side) -> list[Side]:
        ended = (other for other, each in self._executions.items() if each.final or each.cut)
        return [other for other in ended if other != side]

    def _tracks(self, side: Side) -> dict[str, Track]:
        return self._logs[side].read()

    def _count(self, side: Side, key: str) -> int:
        track = self._tracks(side).get(key)
        final = self._executions[side].final
        counts = final["steps"] if final else {}
        return counts.get(key, track.done if track else 0)

    # When the round is over.

    def complete(self, samples: Mapping[Side, Sample], ended: Mapping[Side, CaseEnded]) -> None:
        """Completes the round's samples with their steps, their window and any hang or crash.

        The samples must already hold the times of their regions.
        """
        ended = {**ended, **self._endless(samples)}
        good = [side for side in samples if side not in ended]
        key = self._unit(good, [side for side in ended if side in self._executions])
        tracks = {
            s: t for s in self._logs if s in samples and (t := self._tracks(s).get(key or ""))
        }
        step = None
        was_cut = any(self._executions[side].cut for side in good)
        if self._cut and was_cut and all(side in tracks for side in good):
            step = windows.common_step([tracks[side] for side in good], self._cut.step)
        for side, sample in samples.items():
            execution = self._executions.get(side)
            if side in ended:
                self._fail(side, sample, ended[side])
            elif self._cut and step:
                sample.window = Window(steps=step, cause=self._cut.cause)
                last = next(each for each in tracks[side].checkpoints if each.done == step)
                step_samples.end_at(sample, self._regions, last)
            elif execution and execution.cut:
                self._fail(side, sample, execution.cut)
            elif self.plan and execution and execution.final and execution.final.get("stopped"):
                sample.window = self.plan.window
            if side in tracks:
                self._add_steps(side, sample, tracks[side])

    def _endless(self, samples: Mapping[Side, Sample]) -> dict[Side, CaseEnded]:
        """Returns the sides that were stopped for being long, but now appear to have hung.

        That shows only once another side has run to its end.
        """
        executions = {side: each for side, each in self._executions.items() if side in samples}
        if not any(each.final for each in executions.values()):
            return {}
        found = {side: e.cut for side, e in executions.items() if e.cut and self._hangs(side)}
        self._hung |= {side for side in found if executions[side].seconds > halts.LEAST_WAIT}
        return found

    def _unit(self, good: Sequence[Side], failed: Sequence[Side]) -> str | None:
        if self._cut:
            return self._cut.key
        if self.plan:
            return self.plan.unit.key if self.plan.unit else None
        for side in failed:
            if track := self._stepping(side):
                return track.key
        sides = [(self._tracks(side), self._executions[side].body_seconds) for side in good]
        return windows.unit_of_whole(sides) if sides else None

    def _add_steps(self, side: Side, sample: Sample, track: Track) -> None:
        count = sample.window.steps if sample.window else self._count(side, track.key)
        reached = [each for each in track.checkpoints if each.done <= count]
        checkpoints = without_pauses(reached, self._executions[side].pauses)
        file = self._stored_as(side[1], track.path) or Path(track.path).name
        # Only the first round sees the loops around it, which the total depends on.
        earlier = self._recorder.run.samples(sample.case, sample.env)
        total = next((s.steps.unit.total for s in earlier if s.steps and self.plan), track.total)
        unit = Unit(key=track.key, kind=track.kind, file=file, line=track.line, total=total)
        sample.steps = step_samples.steps_of(sample, self._regions, unit, checkpoints, count)

    def _fail(self, side: Side, sample: Sample, ending: CaseEnded) -> None:
        if sample.status == "ok":
            sample.status, sample.reason, sample.regions = ending.status, ending.reason, []
        execution = self._executions.get(side)
        if ending.status != "failed" or execution is None:
            return
        stack = halts.stack_of(
            ending, execution.child.all_errors(), lambda path: self._stored_as(side[1], path)
        )
        sample.halt = Halt(
            kind="hang" if side in self._hung else ending.kind,
            error=ending.error,
            seconds=round(execution.body_seconds or execution.seconds, 3),
            stack=stack,
        )
