"""Measures one asv case, together with any cases that have it as their reference.

Each side has a child process that stays alive for the round. The children take turns to run short
batches of calls.
"""

import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.analysis.devices import used_gpu
from orchestrator.measure.host import machine
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Executor, Workers, is_contended
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.results.streams import read_warnings
from orchestrator.measure.scheduling.batches import (
    BatchPlan,
    Turn,
    plan_from_rounds,
    plan_from_speed,
)
from orchestrator.measure.workload import Workload
from orchestrator.model.case import Side
from orchestrator.model.records import Notice
from orchestrator.model.sample import MemorySample, Sample, Visit
from orchestrator.model.written import EXECUTIONS_READ, Effects
from orchestrator.probes import probe_named
from orchestrator.worker.protocol import (
    AsvCase,
    AsvTask,
    Batch,
    CallFirst,
    CaseTask,
    Finish,
    Finished,
    FirstCall,
    ProbeOptions,
    Ready,
    RunBatch,
)

STEP_SECONDS = 120.0  # the default limit for a setup, a batch or a teardown

_FIRST_ROUND_STRETCH = 1.5  # it has the best chance to see a long warm-up or a rare cost
_BATCHES_TO_CHECK_SPEED = 4
_PROBE_WARM_UP_SECONDS = 0.015
_PROBE_BATCHES = 10
_MOST_PROBE_STRETCH = 4.0  # tracing can make calls 25 times slower; past this, they become fewer
_MOST_PROBE_SECONDS = 8.0  # for each side, after which no further batch begins
_SECONDS_FOR_ALL_JOBS = 4.0  # of a probe that has no `most`
_GARBAGE_THAT_MATTERS_MB = 0.25


class AsvJob(Job):
    def __init__(
        self,
        name: str,
        key: ParentKey,
        module: Workload,
        tasks: dict[str, AsvTask],
        executor: Executor,
        recorder: Recorder,
    ) -> None:
        """`tasks` says how each side loads the module."""
        super().__init__(name, key, executor, recorder)
        self.found: dict[str, AsvCase] = {}  # by case: what discovery said of it
        self._module = module
        self._module_tasks = tasks
        self._cached: set[str] = set()  # the sides whose `setup_cache` has run

    def shares_machine(self) -> bool:
        """Returns whether other jobs may be measured at the same time as this one.

        The user or the suite must allow that: asv runs one case at a time, and a suite written for
        it may count on that. Where there is a GPU, a round must have shown that the job uses none.
        """
        asked = self.executor.settings.lanes or self.found[self.cases[0].name].get("cpus")
        if not (asked and self.executor.gpus):
            return bool(asked)
        sides = itertools.product((case.name for case in self.cases), self.executor.variants)
        earlier = [sample for side in sides for sample in self.samples(*side)]
        return bool(earlier) and not used_gpu(earlier)

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        ended = self._fill_caches(sides, round_number)
        ready = [side for side in sides if side not in ended]
        visit, why = self._visit(round_number, ready, seconds, self._is_fresh())
        if why:
            visit, _ = self._visit(round_number, ready, seconds, True)
            if all(sample.status == "ok" for sample in visit.samples):
                message = f"{self.name} {why}, so it is set up before each call, as under asv."
                remedy = "To time repeated calls instead, set verdiff_setup_once = True on it."
                self.recorder.notice(Notice(message=message, remedy=remedy))
        for side, end in ended.items():
            visit.samples.append(self.recorder.sample(side, round_number, end))
        return visit

    def _visit(
        self, round_number: int, sides: Sequence[Side], seconds: float, fresh: bool
    ) -> tuple[Visit, str | None]:
        """Measures one round, with a setup before each call if `fresh`.

        Returns the visit and None, or an empty visit and why each call needs its own setup.
        """
        samples = {side: self.recorder.sample(side, round_number) for side in sides}
        visit, finish = Visit(samples=[]), Finish(do="finish", tolerance=None)
        with self.executor.workers(self.key, self._tasks(sides), self._timeout()) as workers:
            needs = {side: reply["setup"] for side, reply in workers.replies(Ready).items()}
            fresh = fresh or "each" in needs.values()
            if self.cases[0].kind != "timeraw":
                self._first_calls(workers, samples)
            reusing = [side for side in workers.working if needs[side] == "unknown" and not fresh]
            used: float | None = 0.0
            if self.cases[0].kind in ("time", "timeraw"):
                meter = machine.LoadMeter(machine.cpu_sets(self.key.cpus)[0])
                used = _Batches(self, workers, samples, fresh).take(seconds)
                visit.foreign_load = None if used is None else meter.foreign_load(used)
                visit.throttled = meter.throttled()
            if not all(_has_had_trial(self.samples(*side)) for side in reusing):
                finish["tolerance"] = self._threshold()
            replies = workers.together(finish, Finished)
            if any(side in workers.ended for side in reusing):
                return visit, "fails when called repeatedly after one setup"
            if any(reply.get("needs_fresh") for reply in replies.values()):
                return visit, "takes a different time just after setup than in later calls"
            for side, reply in replies.items():
                self._finish(samples[side], reply, is_alone=used is not None)
                samples[side].contended = is_contended(self.key.cpus, visit.foreign_load)
                samples[side].setup_each_call = fresh if fresh or side in reusing else None
                if round_number < EXECUTIONS_READ:
                    samples[side].effects = Effects(warnings=read_warnings(workers.children[side]))
            self.executor.note_devices(workers, samples.values())
            self.recorder.log_output(workers, round_number)
        for side, end in workers.ended.items():
            samples[side] = self.recorder.sample(side, round_number, end)
        visit.samples = list(samples.values())
        return visit, None

    def _is_fresh(self) -> bool:
        """Returns whether an earlier round set the case up before each call.

        All sides are measured alike, so what one of them needed holds for all.
        """
        sides = itertools.product((case.name for case in self.cases), self.executor.variants)
        return any(sample.setup_each_call for side in sides for sample in self.samples(*side))

    def _fill_caches(self, sides: Sequence[Side], round_number: int) -> dict[Side, CaseEnded]:
        """Runs `setup_cache` where it has not run. Returns the sides for which that failed."""
        found = self.found[self.cases[0].name]
        waiting = {env: (case, env) for case, env in sides if env not in self._cached}
        if not (found.get("has_cache") and waiting):
            return {}
        tasks = self._tasks(list(waiting.values()), runner="asv_cache")
        seconds = found["cache_timeout"] or STEP_SECONDS
        with self.executor.workers(self.key, tasks, seconds) as workers:
            self._cached.update(env for _, env in workers.replies())
            self.recorder.log_output(workers, round_number)
        endings = {env: ending for (_, env), ending in workers.ended.items()}
        return {side: endings[side[1]] for side in sides if side[1] in endings}

    def probe(self, name: str, sides: Sequence[Side], more: ProbeOptions | None = None) -> Probed:
        if ended := self._fill_caches(sides, 0):
            return dict(ended)
        probe = probe_named(name)
        seconds = probe.call_seconds
        if probe.most is None:  # in a large suite, each job gets less
            share = _SECONDS_FOR_ALL_JOBS / self.recorder.run.manifest.job_count
            seconds = min(seconds, max(seconds / 3, share))
        seconds /= 2 if self.executor.settings.quick else 1
        tasks = self._tasks(sides)
        for task in tasks.values():
            task["probe"], task["untimed"] = name, probe.untimed
            task["probe_options"] = more or {}
        with self.executor.workers(self.key, tasks, 4 * self._timeout()) as workers:
            needs = [reply["setup"] for reply in workers.replies(Ready).values()]
            fresh = self._is_fresh() or "each" in needs
            workers.together(CallFirst(do="first"), FirstCall)
            is_raw = self.cases[0].kind == "timeraw"  # it is watched as it finishes
            for case in () if is_raw else {case for case, _ in sides}:
                envs = [env for each, env in sides if each == case]
                if plan := self.plan(case, envs, seconds, fresh):
                    batch = partial(_probe_batch, workers, case, fresh, probe.untimed)
                    _watch(batch, plan.seconds_per_call, seconds, _MOST_PROBE_SECONDS * len(envs))
            replies = workers.together(Finish(do="finish", tolerance=None), Finished)
        return {side: reply["probe"] for side, reply in replies.items()} | workers.ended

    def plan(self, case: str, envs: Sequence[str], seconds: float, fresh: bool) -> BatchPlan | None:
        earlier = [
            [
                sample
                for sample in self.samples(case, env)
                if sample.batches.calls and bool(sample.setup_each_call) == fresh
            ]
            for env in envs
        ]
        return plan_from_rounds(earlier, seconds, self._threshold(), not fresh)

    def _threshold(self) -> float:
        return self.cases[0].threshold or self.executor.settings.threshold

    def _timeout(self) -> float:
        return float(self.found[self.cases[0].name].get("timeout") or STEP_SECONDS)

    def _tasks(self, sides: Sequence[Side], runner: str = "asv") -> dict[Side, CaseTask]:
        return {side: self._task(*side, runner) for side in sides}

    def _task(self, case: str, env: str, runner: str) -> CaseTask:
        found = self.found[case]
        return {
            **self._module_tasks[env],
            "runner": runner,
            "owner": found["owner"],
            "function": found["function"],
            "kind": found["kind"],
            "labels": found["labels"],
            "listens": found.get("listens", False),
            "shared": str(self.executor.lasting_folder(env)),
            "untimed": False,
            "inventory": not self.samples(case, env),
            "collect": _may_leave_garbage(self.samples(case, env)),
        }

    def _first_calls(self, workers: Workers, samples: dict[Side, Sample]) -> None:
        for side in workers.working:
            if reply := workers.turn(side, CallFirst(do="first"), FirstCall):
                sample = samples[side]
                sample.result, sample.value = reply["result"], reply["value"]
                sample.first_call = reply["wall"] if self.cases[0].kind == "time" else None

    def _finish(self, sample: Sample, reply: Finished, is_alone: bool) -> None:
        if reply["memory"] and self.cases[0].kind != "timeraw":
            sample.memory = MemorySample.model_validate(reply["memory"])
            sample.memory.misses_children = not is_alone
            if self.cases[0].kind == "peakmem":
                sample.value = sample.memory.peak * 2**20
        if reply.get("unrepeatable"):
            self.recorder.notice(_set_up_once(sample.case, reply["unrepeatable"]))
        if reply.get("inventory"):
            self.recorder.inventory(self._module, sample.env, reply["inventory"])


def _watch(batch: Callable[..., float], per_call: float, seconds: float, limit: float) -> None:
    """Runs a case's calls under a probe, in batches.

    The number of calls is what would take `seconds` without the probe. It is lower if the calls
    turn out to be much slower. No batch starts after `limit` seconds.
    """
    if per_call < seconds:
        warm_up = batch(max(1, round(_PROBE_WARM_UP_SECONDS / per_call)))
        per_call = max(per_call, warm_up / _MOST_PROBE_STRETCH)
    total = max(1, round(seconds / per_call))
    count, deadline = min(_PROBE_BATCHES, total), time.monotonic() + limit
    for _ in range(count):
        if time.monotonic() < deadline:
            batch(total // count, watched=True)


def _probe_batch(
    workers: Workers, case: str, fresh: bool, at_once: bool, calls: int, watched: bool = False
) -> float:
    """Makes the same calls on each side, and returns the slowest side's seconds per call."""
    request = RunBatch(do="batch", calls=calls, lead_in=0, fresh=fresh, watched=watched)
    sides = [side for side in workers.working if side[0] == case]
    if at_once:
        replies = list(workers.together(request, Batch, sides).values())
    else:
        replies = [reply for side in sides if (reply := workers.turn(side, request, Batch))]
    return max((reply["wall"] / calls + reply["setup_per_call"] for reply in replies), default=0.0)


def _has_had_trial(samples: Sequence[Sample]) -> bool:
    return any(sample.setup_each_call is not None for sample in samples)


def _set_up_once(name: str, error: str) -> Notice:
    return Notice(
        message=f"{name} cannot be set up twice in a process, as asv would ({error}). "
        "Its time is that of repeated calls after one setup.",
        remedy="Set verdiff_setup_once = True on it if that is meant.",
    )


def _may_leave_garbage(samples: Sequence[Sample]) -> bool:
    """Returns whether it is still worth collecting garbage at the end of a round.

    A full collection takes as long as all the batches of a round. So collecting stops once earlier
    rounds show that it frees almost nothing.
    """
    freed = [s.memory.collected for s in samples if s.memory and s.memory.collected is not None]
    return len(freed) < 2 or max(freed) > _GARBAGE_THAT_MATTERS_MB


class _Batches:
    """Runs and records the timed batches of calls in one round of an asv job."""

    def __init__(
        self, job: AsvJob, workers: Workers, samples: dict[Side, Sample], fresh: bool
    ) -> None:
        self._job, self._workers, self._samples = job, workers, samples
        self._fresh = fresh
        self._alone = True
        self._cpu_clocks: dict[Side, tuple[float, float]] = {}  # at the start, and latest

    def take(self, seconds: float) -> float | None:
        """Times the batches, and returns the CPU seconds that the children used.

        That is None if they have processes of their own.
        """
        # Rounds of one length would all end on the same side of a periodic cost.
        stretch = random.uniform(0.75, 1.25)
        turns: dict[str, list[Turn]] = {}
        for case in {case for case, _ in self._workers.working}:
            envs = [env for name, env in self._samples if name == case]
            plan = self._job.plan(case, envs, seconds, self._fresh)
            turns[case] = plan.turns(stretch) if plan else self._calibrate(case, seconds)
        for position in range(max(map(len, turns.values()), default=0)):
            for case in random.sample(list(turns), len(turns)):
                for turn in turns[case][position : position + 1]:
                    self._turn(case, turn)
        used = sum(last - first for first, last in self._cpu_clocks.values())
        return used if self._alone else None

    def _calibrate(self, case: str, seconds: float) -> list[Turn]:
        """Finds the batch size in a case's first round, by running ever larger batches.

        Returns the batches that remain to be run in this round.
        """
        turn, can_lead_in = Turn(1), not self._fresh
        while speeds := self._turn(case, turn):
            calls = turn.calls
            plan = plan_from_speed(speeds, seconds * _FIRST_ROUND_STRETCH, can_lead_in)
            if plan.calls <= 1.5 * calls and bool(plan.lead_in) <= bool(turn.lead_in):
                settled = replace(plan, calls=calls, lead_in=plan.lead_in if turn.lead_in else 0)
                return self._rest_of_first_round(case, settled)
            turn = plan.turn() if plan.calls <= 30 * calls else Turn(30 * calls)
        return []

    def _rest_of_first_round(self, case: str, plan: BatchPlan) -> list[Turn]:
        """Runs a few batches, and returns the batches that remain to be run in the first round.

        More remain if the calls have become faster. The first calls may be several times slower
        than later ones, and a plan based on them would make the round too short.
        """
        trial = min(plan.batches - 1, _BATCHES_TO_CHECK_SPEED)
        speeds = [self._turn(case, plan.turn()) for _ in range(trial)]
        fastest = min(map(statistics.fmean, filter(None, speeds)), default=math.inf)
        batches = round(plan.batches * max(1.0, plan.seconds_per_call / max(fastest, 1e-9)))
        return [plan.turn() for _ in range(min(batches, 5 * plan.batches) - 1 - trial)]

    def _turn(self, case: str, turn: Turn) -> list[float]:
        """Has each side of the case run one batch, and returns their seconds per call."""
        speeds, calls = [], turn.calls
        request = RunBatch(
            do="batch", calls=calls, lead_in=turn.lead_in, fresh=self._fresh, watched=False
        )
        for side in [side for side in self._workers.working if side[0] == case]:
            if reply := self._workers.turn(side, request, Batch):
                batches = self._samples[side].batches
                batches.calls.append(calls)
                batches.lead_in.append(turn.lead_in)
                batches.wall.append(round(reply["wall"], 9))
                batches.cpu.append(round(reply["cpu"], 9))
                batches.queued.append(round(reply["queued"], 7))
                batches.slept.append(reply["slept"])
                batches.memory.append(reply["memory"] and round(reply["memory"], 3))
                first, _ = self._cpu_clocks.get(side, (reply["process_cpu"] - reply["cpu"], 0.0))
                self._cpu_clocks[side] = first, reply["process_cpu"]
                self._alone &= reply["alone"]
                self._samples[side].setup_per_call = reply["setup_per_call"]
                speeds.append(reply["wall"] / calls + reply["setup_per_call"])
        return speeds
