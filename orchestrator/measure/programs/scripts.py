"""Measures a whole program: a fresh process in every round, timed region by region."""

import math
import re
import time
from collections.abc import Sequence
from functools import cached_property

from pydantic import JsonValue

from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.intervals import MIN_ROUNDS
from orchestrator.measure.hints import repeats_of_a_program
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.preload import preload_of_script
from orchestrator.measure.processes.children import Child
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.programs import slicing
from orchestrator.measure.programs.executions import BlockedError, Execution, run_at_once
from orchestrator.measure.programs.outcomes import add_results
from orchestrator.measure.programs.repeats import are_faithful, must_run_whole_again
from orchestrator.measure.programs.round import Played, ProgramPlan, Round, Turns, may_race
from orchestrator.measure.programs.step_plan import StepPlan, plan_of
from orchestrator.measure.programs.step_review import Reviewed
from orchestrator.measure.programs.step_watch import OutOfBudgetError, StepWatch
from orchestrator.measure.programs.working_folder import WorkingFolders
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.stacks.sampler import Sampler
from orchestrator.measure.workload import Workload
from orchestrator.model.case import Case, Region, Side
from orchestrator.model.records import Notice
from orchestrator.model.sample import Sample, Visit
from orchestrator.probes import all_probes, probe_named
from orchestrator.worker.protocol import (
    Account,
    Orders,
    OtherPythons,
    ProbeOptions,
    ScriptOutline,
    ScriptTask,
)

SCRIPT_SECONDS = 3600.0  # the default limit for one execution

_LONG_EXECUTION = 10.0
_MOST_COPYING = 0.01  # of a round, spent on a view's copies of the files that the script changes
_MOST_COMPILING = 0.02  # of an execution, spent by other processes on compiling libraries
_MOST_IDLE_AT_ONCE = 0.15  # of a probed script that was CPU-bound when it was timed
_LONGEST_IDLE_BODY = 0.1  # seconds; definitions that take longer are work themselves
_USAGE = re.compile(r"(?i)\s*usage: ")


class ScriptJob(Job):
    diagnosis_cost = 1.5

    def __init__(
        self,
        script: Workload,
        regions: list[Region],
        outlines: dict[str, ScriptOutline],
        executor: Executor,
        recorder: Recorder,
    ) -> None:
        """`outlines` says, for each environment, how the script is divided into regions."""
        super().__init__(script.name, ParentKey(executor.cpus), executor, recorder)
        self._script = script
        self._regions = regions
        self._outlines = outlines
        self._folders = WorkingFolders(script, executor, recorder)
        # One odd round may be the fault of the whole run that it is held against.
        self._chances = 2 if executor.settings.slicing else 0
        self._threshold = executor.settings.threshold
        self._probes_at_once = executor.settings.slicing
        self._ridden: dict[tuple[str, Side], JsonValue] = {}  # by a rider's name and the side
        self._shorter: StepPlan | None = None  # for the next round to try
        self._inventoried: set[str] = set()
        self._has_compiled = False  # a Python that it started has spent a notable time on that
        case = Case(name=self.name, workload=self.name, kind="script", regions=regions)
        self.cases = [case.model_copy(update={"source": script.source, "cpus": executor.cpus})]

    def register(self) -> None:
        super().register()
        self.recorder.sources(self._script)
        self.recorder.progress.say(
            f"{self._script.title} is taken as a {self._script.kind}. A comparison runs it "
            f"{repeats_of_a_program()}. {self._folders.describe()}"
        )

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        try:
            visit = self._sliced_or_whole(round_number, sides)
        except OutOfBudgetError:
            return Visit(samples=[])
        if round_number == 0:
            self._forecast(visit.samples)
        return visit

    def _forecast(self, samples: Sequence[Sample]) -> None:
        seconds = sum(map(_seconds_of, samples))
        if any(sample.status != "ok" for sample in samples):
            return
        if samples[0].window:
            self.recorder.progress.say(
                f"{self.name} is too long to run whole, so its long loops are cut. "
                "--window SECONDS says how much of each to measure."
            )
        elif self._shorter:
            self.recorder.progress.say(f"{self.name} ran whole. Its repeats may be shortened.")
        elif seconds > _LONG_EXECUTION * len(samples) and not self.executor.deadline.seconds:
            self.recorder.progress.say(
                f"A round of {self.name} took {seconds:.0f} s. Expect "
                f"{seconds * (MIN_ROUNDS + 2) / 60:.0f} minutes or more in all; "
                "--budget SECONDS bounds that."
            )

    def _sliced_or_whole(self, round_number: int, sides: Sequence[Side]) -> Visit:
        if shorter := self._try_shorter(round_number, sides):
            return shorter
        earlier = [self._earlier(side) for side in sides]
        if self._chances > 0 and self._is_cpu_bound(sides):
            try:
                visit = self._execute(round_number, sides, sliced=True)
                failed = any(sample.status != "ok" for sample in visit.samples)
            except BlockedError:
                failed = True
            if not failed and not slicing.changed_the_script(visit.samples, earlier, self._regions):
                return visit
            self._chances = 0 if failed else self._chances - 1
            self._probes_at_once &= not failed
            if not self._chances:
                message = (
                    f"{self.name} behaved differently when its sides took turns (a deadline, a "
                    "lock, unseeded work or tf.data can do that), so they run one after the other, "
                    "which is noisier."
                )
                self.recorder.notice(Notice(message=message))
        protection = self.executor.protection
        began, copying = time.monotonic(), protection.copy_seconds
        visit = self._execute(round_number, sides, sliced=False)
        copied = protection.copy_seconds - copying > _MOST_COPYING * (time.monotonic() - began)
        compiled = round_number == 0 and self._has_compiled
        if (copied or compiled) and not any(sample.halt for sample in visit.samples):
            # Now the copies are made beforehand, and the libraries have their bytecode.
            return self._execute(round_number, sides, sliced=False)
        return visit

    def _is_cpu_bound(self, sides: Sequence[Side]) -> bool:
        earlier = [self._earlier(side) for side in sides]
        return slicing.is_cpu_bound(earlier, self._regions, self._threshold)

    def _try_shorter(self, round_number: int, sides: Sequence[Side]) -> Visit | None:
        """Runs a round with shortened loops, and returns it if it can stand in for the first."""
        plan, self._shorter = self._shorter, None
        if plan is None:
            return None
        visit, reviewed = self._attempt(round_number, sides, False, plan)
        run, case = self.recorder.run, self.cases[0]
        first = [self.samples(*side)[-1] for side in sides]
        if reviewed.again or not are_faithful(run, case, first, visit.samples):
            self.recorder.progress.say(
                f"Shortened, {self.name} does not show all that it did, so it repeats as it ran."
            )
            return None
        return visit

    def _execute(self, round_number: int, sides: Sequence[Side], sliced: bool) -> Visit:
        """Runs a round, and runs it again for as long as its review asks for other cuts."""
        began = time.monotonic()
        visit, reviewed = self._attempt(round_number, sides, sliced, self._plan(sides))
        while reviewed.again:
            self.recorder.progress.say(f"{self.name} runs again, with the same cuts on every side.")
            began = time.monotonic()
            visit, reviewed = self._attempt(round_number, sides, False, reviewed.again)
            visit.next_seconds = time.monotonic() - began
        shorter, run = reviewed.shorter, self.recorder.run
        if shorter and not must_run_whole_again(run, self.cases[0], visit.samples):
            self._shorter, longest = shorter, max(_seconds_of(each) for each in visit.samples)
            visit.next_seconds = (time.monotonic() - began) * shorter.seconds / longest
        return visit

    def _attempt(
        self, round_number: int, sides: Sequence[Side], sliced: bool, plan: StepPlan | None
    ) -> tuple[Visit, Reviewed]:
        # A shortened job must not save or upload a half-trained model where that would last.
        shortens = self._folders.leaves_no_trace
        stored_as = self._folders.stored_as
        watch = StepWatch(self, self._regions, plan, stored_as, shortens, refuses_servers=True)
        reviews = []

        def read(played: Played[Execution]) -> list[Sample]:
            samples = {side: self._sample(played, side, round_number) for side in played.sides}
            for side in samples.keys() - played.ended.keys():
                self._fill(samples[side], played.executions[side], sliced)
                samples[side].contended = played.contended
            reviews.append(watch.complete(samples, played.ended))
            add_results(samples, played.children, self._folders, self.recorder.run)
            return list(samples.values())

        tasks = {side: self._task(side, {}) for side in sides}
        this = Round(self, round_number, self._program(sides, sliced), watch)
        return this.run(tasks, SCRIPT_SECONDS, read, salvage=watch.interrupt), reviews[0]

    def _plan(self, sides: Sequence[Side]) -> StepPlan | None:
        return plan_of([self.samples(*side) for side in sides], self._regions)

    def _earlier(self, side: Side) -> list[Sample]:
        """Returns a side's earlier samples that did the same work as the next round will."""
        samples = [each for each in self.samples(*side) if not each.was_interrupted]
        return [each for each in samples if each.extent == samples[-1].extent]

    def _program(self, sides: Sequence[Side], sliced: bool) -> ProgramPlan[Execution]:
        def sampler(child: Child, env: str) -> Sampler:
            return self._folders.sampler(child, env, self._outlines[env]["imports"])

        if not sliced:
            return ProgramPlan(self._regions, Execution, sampler)
        turns = Turns(
            paces={side: self._pace(side) for side in sides},
            waiting=slicing.waiting_statements([self._earlier(side) for side in sides]),
            seconds_to_finish=10 + 3 * len(sides) * self._seconds(sides),
        )
        return ProgramPlan(self._regions, Execution, sampler, turns)

    def _task(self, side: Side, orders: Orders) -> ScriptTask:
        return {**self._folders.task(side[1]), **self._outlines[side[1]], **orders}

    def _sample(self, played: Played[Execution], side: Side, round_number: int) -> Sample:
        sample = self.recorder.sample(side, round_number, played.ended.get(side))
        child = played.children[side]
        if sample.status != "ok":
            if (sample.reason or "").startswith("It called sys.exit"):  # as argparse does
                sample.detail = f"{child.errors().rstrip()}\n{sample.detail}".lstrip("\n")
            reason = played.ended[side].reason
            if not sample.needs and (remedy := self._script.remedy(reason)):
                sample.reason = f"{reason.rstrip('.')}. {remedy}"
            sample.reason = self._folders.as_real(sample.env, sample.reason or "")
            sample.detail = sample.detail and self._folders.as_real(sample.env, sample.detail)
        return sample

    def _fill(self, sample: Sample, execution: Execution, sliced: bool) -> None:
        sample.regions = sorted(execution.regions.values(), key=lambda each: each.index)
        sample.memory = execution.memory.of_body(execution.regions)
        sample.sliced = sliced
        sampled = execution.sampler.finish(execution.final)
        sample.lines = self._folders.renumbered(sample.env, sampled)
        final = execution.final or Account(probe=None)
        is_brief = execution.body_seconds < _LONGEST_IDLE_BODY
        is_usage = bool(_USAGE.match(execution.child.printed()))
        gave_up = is_usage and (is_brief or final.get("exit_line") is not None)
        sample.did_nothing = gave_up or (is_brief and self._script.only_defines)
        sample.exit_line, sample.early_returns = final.get("exit_line"), execution.early_returns
        if chance := final.get("chance"):
            sample.is_unseeded, sample.seeds = chance["is_unseeded"], chance["seeds"]
            sample.has_unseeded_model = chance["has_unseeded_model"]
        sample.crashes = [self._folders.as_real(sample.env, c) for c in final.get("crashes", [])]
        sample.children_cpu = execution.children_cpu + final.get("unreaped_cpu", 0.0)
        if pythons := final.get("pythons"):
            self._note_pythons(sample.env, pythons, execution.body_seconds)
        if execution.final and sample.env not in self._inventoried:
            self._inventoried.add(sample.env)
            self._folders.take_inventory(sample.env, execution.final["inventory"])

    def _note_pythons(self, env: str, pythons: OtherPythons, seconds: float) -> None:
        """Warns if the Pythons that an execution of `seconds` started were not all the side's."""
        self._has_compiled |= pythons["compile_seconds"] > _MOST_COMPILING * seconds
        remedy = "Have it start `python` or a console script by its name, without -E or -I."
        if pythons["are_missing"]:
            message = (
                f"{self.name} was not seen to start a Python. So it has no lines or causes, and "
                "the sides may have run the same programs."
            )
            self.recorder.notice(Notice(message=message, remedy=remedy))
        for executable in pythons["foreign"]:
            message = f"In {env}, {self.name} also ran {executable}, which is not that side's."
            self.recorder.notice(Notice(message=message, remedy=remedy))

    @cached_property
    def _preload(self) -> tuple[str, ...]:
        may_fork = self.executor.forks_after_import
        return preload_of_script(self._script, self.executor.variants) if may_fork else ()

    def _key_for(self, probe: str) -> ParentKey:
        return ParentKey(self.key.cpus, () if probe_named(probe).watches_imports else self._preload)

    def shared_seconds(self, probe: str, sides: Sequence[Side]) -> float:
        if not self._key_for(probe).preload:
            return 0.0
        parts = (part for side in sides for part in self.samples(*side)[-1].regions)
        return sum(part.wall for part in parts if self._regions[part.index].is_import)

    def has_ridden(self, probe: str, sides: Sequence[Side]) -> bool:
        if not all((probe, side) in self._ridden for side in sides):
            return False
        return not probe_named(probe).was_disturbed(contrasts(self.recorder.run, self.cases[0]))

    def probe(self, name: str, sides: Sequence[Side], more: ProbeOptions | None = None) -> Probed:
        """Runs the sides under a probe, at the same time if that cannot distort the result.

        Single-threaded sides can run together with a CPU each, since a probe gives shares and not
        times. If the probe measures no time at all, sides with several threads can run together
        too.
        """
        if self.has_ridden(name, sides):
            return {side: self._ridden[name, side] for side in sides}
        parts = [each for side in sides for each in self.samples(*side)[-1].regions]
        watches_imports = probe_named(name).watches_imports
        parts = [each for each in parts if self._regions[each.index].is_import == watches_imports]
        single = sum(each.cpu for each in parts) < 1.1 * sum(each.wall for each in parts)
        may_share = self._is_cpu_bound(sides) and self._probes_at_once
        may_share &= probe_named(name).untimed or (single and self._chances > 0)
        at_once = self.key.cpus if may_share else 1
        probed: Probed = {}
        key = self._key_for(name)
        self.executor.parents.get(key, {env for _, env in sides})  # they import side by side
        for start in range(0, len(sides), at_once):
            group = sides[start : start + at_once]
            found, clashed = self._watch(name, group, more or {})
            if len(group) > 1 and clashed:
                self._probes_at_once = False
                for side in clashed:
                    found |= self._watch(name, [side], more or {})[0]
            probed |= found
        return probed

    def _watch(
        self, name: str, sides: Sequence[Side], more: ProbeOptions
    ) -> tuple[Probed, list[Side]]:
        """Returns the probe's results, and the sides that may have met another's lock or port."""
        compared = contrasts(self.recorder.run, self.cases[0])
        rider = next((each for each in all_probes() if each.rides_with(name, compared)), None)
        options = (
            (rider.options(compared) if rider else {}) | probe_named(name).options(compared) | more
        )
        if self.executor.affordable_seconds < math.inf:
            options["spare_seconds"] = self.executor.affordable_seconds - self._seconds(sides)
        orders, plan = Orders(probe=name, probe_options=options), self._plan(sides)
        orders["never_preempts"] = len(sides) > 1 and may_race(self.recorder.run)
        if rider:
            orders["rider"] = rider.name
        if plan and (plan.cuts or "typical_steps" in options):
            orders |= plan.orders
        tasks = {side: self._task(side, orders) for side in sides}
        key = self._key_for(name)
        with self.executor.workers(key, tasks, 60 + 20 * self._seconds(sides)) as workers:
            limit = workers.children[sides[0]].limits.seconds * len(sides)
            replies = run_at_once(workers, sides, min(limit, more.get("most_seconds", limit)))
        ended = workers.ended
        waited = [side for side in replies if replies[side]["idle_share"] > _MOST_IDLE_AT_ONCE]
        found: Probed = {side: reply["probe"] for side, reply in replies.items()}
        for side in replies if rider else ():
            found[side], ridden = replies[side]["probe"]
            if rider and ridden:
                self._ridden[rider.name, side] = ridden
        waited = [] if probe_named(name).untimed else waited
        return found | ended, [*waited, *(ended if replies else ())]

    def _pace(self, side: Side) -> slicing.Pace:
        return slicing.Pace(
            self._earlier(side) or self.samples(*side), self._regions, self._threshold
        )

    def _seconds(self, sides: Sequence[Side]) -> float:
        """Returns how long one execution of the slowest side takes."""
        return max(sum(self._pace(side).seconds.values()) for side in sides)


def _seconds_of(sample: Sample) -> float:
    return sum(part.wall for part in sample.regions)
