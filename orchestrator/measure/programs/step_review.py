"""Completes the samples of a round from its step logs, and says whether the round counts.

It does not count if the sides were cut at different steps, or if the program could not go on after
a loop was shortened. It is then done again, by a plan that avoids that.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.programs import cuts, halts, step_samples, units
from orchestrator.measure.programs.allowance import Allowance
from orchestrator.measure.programs.cuts import CutChoice, Journey
from orchestrator.measure.programs.executions import Execution
from orchestrator.measure.programs.step_log import Track
from orchestrator.measure.programs.step_plan import StepPlan
from orchestrator.model.case import Region, Side
from orchestrator.model.sample import Sample
from orchestrator.model.steps import Frame, Halt, LoopCut, Unit, UnseenStatement, Window

_NO_SHARED_STEPS = (
    "It was too long to run whole, and the other sides did not take the same steps. "
    "Raise --window to more than it needs."
)


@dataclass(frozen=True)
class Reviewed:
    """What follows from a round."""

    again: StepPlan | None = None  # the round does not count, and is to be done by this plan
    shorter: StepPlan | None = None  # later rounds may try this plan, which takes much less time


class Review:
    def __init__(
        self,
        samples: Mapping[Side, Sample],
        executions: Mapping[Side, Execution],
        journeys: Mapping[Side, Journey],
        regions: Sequence[Region],
        stored_as: Callable[[str, str], str | None],
        allowance: Allowance,
    ) -> None:
        """The mappings have the baseline first. Only `samples` has the sides that never began."""
        self._samples, self._executions, self._journeys = samples, executions, journeys
        self._regions, self._stored_as, self._allowance = regions, stored_as, allowance
        self._failed_at: Track | None = None

    @property
    def _good(self) -> list[Side]:
        return [side for side in self._journeys if self._samples[side].status == "ok"]

    def note_failures(
        self, ended: Mapping[Side, CaseEnded], hung: Container[Side], stepping: Track | None
    ) -> None:
        """Adds to each failed sample where it halted. `stepping` is the loop that one was in."""
        self._failed_at = stepping
        for side, ending in ended.items():
            execution = self._executions.get(side)
            if execution and ending.status == "failed":
                self._samples[side].halt = Halt(
                    kind="hang" if side in hung else ending.kind,
                    error=ending.error,
                    seconds=round(execution.body_seconds or execution.seconds, 3),
                    stack=halts.stack_of(
                        ending, execution.child.all_errors(), self._namer(side[1])
                    ),
                )

    def survey(self, shortens: bool) -> Reviewed:
        """Reviews a round in which each side chose its own cuts."""
        journeys, good = self._journeys, self._good
        if not any(journey.cuts for journey in journeys.values()):
            self._fill(self._unit_of_whole(), ())
            return Reviewed(shorter=self._shorter({}) if shortens else None)
        first = next(iter(journeys.values()))
        if broken := self._broken_by_shortening():
            return Reviewed(self._plan(cuts.stopped_instead(broken)))
        if any(not journeys[side].cuts for side in journeys if side not in good):
            chosen = {key: c for j in journeys.values() for key, c in cuts.as_made(j).items()}
        elif all(cuts.follows(each, first) for each in journeys.values()) and all(
            journeys[side].cuts.keys() == first.cuts.keys() for side in good
        ):
            made = [cuts.as_made(each) for each in journeys.values()]
            unsteady = {key for each in made for key, c in each.items() if not c.steady}
            chosen = {key: c._replace(steady=key not in unsteady) for key, c in made[0].items()}
        elif not self._ran_on_alone() and (common := cuts.common_cuts(list(journeys.values()))):
            return Reviewed(self._plan(common))
        else:
            return self._without_shared_steps()
        plan = self._plan(chosen)
        self._fill(self._unit(self._failed_at.key) if self._failed_at else plan.unit, plan.cuts)
        return Reviewed(shorter=self._shorter(chosen) if shortens else None)

    def follow(self, plan: StepPlan) -> Reviewed:
        """Reviews a round that followed a plan."""
        broken = None if plan.is_tried else self._broken_by_shortening()
        if broken:
            kept = {cut.loop.key: cut for cut in plan.cuts}
            *earlier, last = (kept[key] for key in broken.cuts)
            stop = last.model_copy(update={"stops": True})
            return Reviewed(replace(plan, cuts=[*earlier, stop], unit=self._unit_before(broken)))
        self._allowance = replace(self._allowance, cause=plan.cause)
        self._fill(plan.unit, plan.cuts)
        return Reviewed()

    def rewind(self, key: str) -> None:
        """Shortens the samples to the last step of a loop that all sides had passed."""
        step, unit = cuts.last_shared_step(key, self._journeys.values()), self._unit(key)
        assert step
        for side, journey in self._journeys.items():
            sample, track = self._samples[side], replace(journey.tracks[key], cuts=[])
            sample.window = Window(steps=step, cause="interruption")
            last = next(each for each in track.checkpoints if each.done == step)
            step_samples.end_at(sample, self._regions, last)
            timeline = step_samples.Timeline(sample, self._regions, {key: track}, (), ())
            sample.steps = timeline.steps(unit, step)

    def _broken_by_shortening(self) -> Journey | None:
        """Returns the baseline's journey if it failed after one of its loops was shortened.

        If only another side fails after the same cuts, the sides really differ.
        """
        for side, first in self._journeys.items():
            is_broken = side not in self._good and first.cuts and not first.was_stopped
            return first if is_broken else None
        return None

    def _ran_on_alone(self) -> bool:
        """Returns whether a side was cut in a loop of unknown length that another soon left."""
        return any(
            halts.hangs(
                self._executions[side].body_seconds / max(1e-3, self._executions[o].body_seconds),
                journey.tracks[key],
                self._journeys[o].finished[key],
                asleep=False,
            )
            for side, journey in self._journeys.items()
            for key in journey.cuts
            for o in self._good
            if key in self._journeys[o].finished
        )

    def _without_shared_steps(self) -> Reviewed:
        """Fails each side that had to be cut in a loop where the others were not."""
        everywhere = set.intersection(*(set(each.cuts) for each in self._journeys.values()))
        unit = None
        for side in self._good:
            if key := next((k for k in self._journeys[side].cuts if k not in everywhere), None):
                sample, unit = self._samples[side], self._unit(key)
                sample.status, sample.reason = "failed", _NO_SHARED_STEPS
                frame = Frame(file=unit.file, line=unit.line, function="<module>", is_users=True)
                seconds = round(self._executions[side].body_seconds, 3)
                sample.halt = Halt(kind="unfinished", seconds=seconds, stack=[frame])
        self._fill(unit, ())
        return Reviewed()

    def _fill(self, unit: Unit | None, planned: Sequence[LoopCut]) -> None:
        for side, journey in self._journeys.items():
            sample, execution, notes = self._samples[side], self._executions[side], journey.cuts
            made = [
                cut.model_copy(update={"stops": notes[cut.loop.key]["stops"]})
                for cut in planned
                if cut.loop.key in notes
            ]
            kept = {cut.loop.key for cut in made}
            tracks = {k: t if k in kept else replace(t, cuts=[]) for k, t in journey.tracks.items()}
            timeline = step_samples.Timeline(sample, self._regions, tracks, made, execution.pauses)
            if unit and unit.key in tracks:
                # Only the first round sees the loops around it, which the total depends on.
                own = tracks[unit.key].total if sample.status != "ok" or not planned else unit.total
                counted = unit.model_copy(update={"total": own})
                sample.steps = timeline.steps(counted, journey.steps_of(unit.key))
            if sample.status != "ok":
                sample.regions = []
            elif made:
                sample.window = Window(
                    steps=sample.steps.count if sample.steps else made[0].steps,
                    cause=self._allowance.cause,
                    cuts=made,
                    unseen=self._unseen(side),
                    skipped_seconds=timeline.skipped_seconds,
                )

    def _unseen(self, side: Side) -> list[UnseenStatement]:
        final = self._executions[side].final
        return [
            UnseenStatement(
                file=self._file(side[1], each["path"]), line=each["line"], works=each["works"]
            )
            for each in (final.get("unseen", []) if final else [])
        ]

    def _plan(self, chosen: Mapping[str, CutChoice]) -> StepPlan:
        loop_cuts = []
        for key, choice in chosen.items():
            notes = (each.cuts[key] for each in self._journeys.values() if key in each.cuts)
            loop_cuts.append(
                LoopCut(
                    loop=self._unit(key),
                    steps=choice.steps,
                    length=choice.length or next((note["length"] for note in notes), None),
                    stops=choice.stops,
                    steady=choice.steady,
                    ran_whole=choice.length is not None,
                )
            )
        reached = [j.tracks for j in self._journeys.values() if chosen.keys() <= j.tracks.keys()]
        steps = {key: choice.steps for key, choice in chosen.items()}
        key_of_unit = units.unit_of_cut(reached, steps) if reached else None
        return StepPlan(
            self._unit(key_of_unit) if key_of_unit else None,
            loop_cuts,
            self._allowance.cause,
            max(each.seconds for each in self._executions.values()),
            max(each.body_seconds for each in self._executions.values()),
            is_tried=False,
        )

    def _shorter(self, chosen: Mapping[str, CutChoice]) -> StepPlan | None:
        """Returns a plan that would halve a long program's time, if there is one."""
        if len(self._good) < len(self._samples):
            return None
        slowest = max(self._good, key=lambda side: self._executions[side].body_seconds)
        seconds = self._executions[slowest].body_seconds
        further = cuts.shorter_cuts(list(self._journeys.values()))
        saved = cuts.seconds_saved(self._journeys[slowest], further)
        if seconds <= self._allowance.repeat or 2 * saved < self._executions[slowest].seconds:
            return None
        plan = self._plan({**chosen, **further})
        return replace(plan, seconds=plan.seconds - saved, body_seconds=seconds - saved)

    def _unit_of_whole(self) -> Unit | None:
        if self._failed_at:
            return self._unit(self._failed_at.key)
        sides = [(self._journeys[s].tracks, self._executions[s].body_seconds) for s in self._good]
        key = units.unit_of_whole(sides) if sides else None
        return self._unit(key) if key else None

    def _unit_before(self, journey: Journey) -> Unit | None:
        steps = {key: note["steps"] for key, note in journey.cuts.items()}
        key = units.unit_of_cut([journey.tracks], steps)
        return self._unit(key) if key else None

    def _unit(self, key: str) -> Unit:
        """Describes a loop as the first side that has it saw it. Its total is kept if all agree."""
        found = [(s[1], j.tracks[key]) for s, j in self._journeys.items() if key in j.tracks]
        env, track = found[0]
        total = track.total if all(other.total == track.total for _, other in found) else None
        file = self._file(env, track.path)
        return Unit(key=key, kind=track.kind, file=file, line=track.line, total=total)

    def _file(self, env: str, path: str) -> str:
        return self._stored_as(env, path) or Path(path).name

    def _namer(self, env: str) -> Callable[[str], str | None]:
        return lambda path: self._stored_as(env, path)
