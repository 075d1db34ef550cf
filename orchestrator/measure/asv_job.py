"""An asv case, or all spellings of one: warm children that take turns in short batches."""

import itertools
import math
import random
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.analysis.timing.cases import Side
from orchestrator.measure import batch_plan, machine
from orchestrator.measure.batch_plan import BatchPlan, Turn
from orchestrator.measure.children import CaseEnded
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.rig import Crew, Rig, is_contended
from orchestrator.measure.wire import Message
from orchestrator.measure.workloads import WorkloadFile
from orchestrator.results.files import file_name
from orchestrator.results.manifest import Case
from orchestrator.results.samples import MemorySample, Sample, Visit

STEP_SECONDS = 120.0  # the default limit for a setup, a batch or a teardown

_FIRST_ROUND_STRETCH = 1.5  # it has the best chance to see a long warm-up or a rare cost
_TURNS_OF_TRIAL = 4
_PROBE_SECONDS = 0.2
_PROBE_WARM_UP_SECONDS = 0.015
_GROWTH_SECONDS = 1.5
_SECONDS_FOR_ALL_PROFILES = 4.0
_GARBAGE_THAT_MATTERS_MB = 0.25


@dataclass
class AsvJob(Job):
    name: str
    cases: list[Case]
    key: ParentKey
    ruled_out: dict[Side, CaseEnded]
    file: WorkloadFile
    found: dict[str, Message]  # by case: what discovery said of it

    def shares_machine(self, rig: Rig) -> bool:
        """asv runs one case at a time, and a suite written for it may count on that."""
        asked = rig.settings.lanes or "cpus" in self.found[self.cases[0].name]
        return bool(asked) and rig.settings.device == "cpu"

    def visit(self, rig: Rig, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        samples = {side: rig.sample(side, round_number) for side in sides}
        with rig.crew(self.key, self._tasks(rig, sides), self._timeout()) as crew:
            crew.replies()
            visit = Visit(samples=[])
            if self.cases[0].kind != "timeraw":
                self._first_calls(crew, samples)
            if self.cases[0].kind in ("time", "timeraw"):
                meter = machine.LoadMeter(machine.cpu_sets(self.key.cpus)[0])
                used = _Batches(self, rig, crew, samples).take(seconds)
                visit.foreign_load = None if used is None else meter.foreign_load(used)
                visit.throttled = meter.throttled()
            for side, reply in crew.together({"do": "finish"}).items():
                self._finish(rig, samples[side], reply)
                samples[side].contended = is_contended(self.key.cpus, visit.foreign_load)
            rig.log_output(crew, round_number)
        samples |= {side: rig.sample(side, round_number, end) for side, end in crew.ended.items()}
        visit.samples = list(samples.values())
        return visit

    def probe(self, rig: Rig, name: str, sides: Sequence[Side]) -> Probed:
        seconds = _probe_seconds(rig, name)
        untimed = name == "growth"
        extra = {"probe": name, "untimed": untimed}
        tasks = {side: task | extra for side, task in self._tasks(rig, sides).items()}
        with rig.crew(self.key, tasks, 4 * self._timeout()) as crew:
            crew.replies()
            crew.together({"do": "first"})
            schedules = {
                case: self._probe_schedule(rig, case, [env for _, env in group], seconds)
                for case, group in itertools.groupby(sorted(sides), key=lambda side: side[0])
            }
            for position in range(max(map(len, schedules.values()))):
                requests = {
                    side: request
                    for side in crew.working
                    for request in schedules[side[0]][position : position + 1]
                }
                if untimed:
                    crew.at_once(requests)
                else:
                    for side, request in requests.items():
                        crew.turn(side, request)
            replies = crew.together({"do": "finish"})
        return {side: reply["probe"] for side, reply in replies.items()} | crew.ended

    def _probe_schedule(
        self, rig: Rig, case: str, envs: list[str], seconds: float
    ) -> list[Message]:
        speed = self.plan(rig, case, envs, seconds)
        if speed is None:
            return []
        warm_up = max(1, round(_PROBE_WARM_UP_SECONDS / speed.seconds_per_call))
        total = max(1, round(seconds / speed.seconds_per_call))
        count = min(10, total)
        batch = {"do": "batch", "calls": self.rounded(case, total // count), "watched": True}
        unwatched = {"do": "batch", "calls": self.rounded(case, warm_up)}
        return [unwatched] * (speed.seconds_per_call < seconds) + [batch] * count

    def plan(self, rig: Rig, case: str, envs: Sequence[str], seconds: float) -> BatchPlan | None:
        earlier = [[s for s in rig.run.samples(case, env) if s.batches.calls] for env in envs]
        threshold = self.cases[0].threshold or rig.settings.threshold
        return batch_plan.plan_from_rounds(earlier, seconds, threshold, self.can_lead_in(case))

    def can_lead_in(self, case: str) -> bool:
        """A case that fixes its `number` allows no call beyond it."""
        return not self.found[case].get("number")

    def rounded(self, case: str, calls: int) -> int:
        """To whole multiples of the case's own `number`."""
        number = int(self.found[case].get("number", 1))
        return max(1, round(calls / number)) * number

    def _timeout(self) -> float:
        return float(self.found[self.cases[0].name].get("timeout", STEP_SECONDS))

    def _tasks(self, rig: Rig, sides: Sequence[Side]) -> dict[Side, Message]:
        passed_on = ("owner", "function", "kind", "labels", "listens", "number")
        return {
            (case, env): module_task(self.file)
            | {key: self.found[case].get(key) for key in passed_on}
            | {
                "task": "asv",
                "shared": str(rig.scratch / "setup-cache" / file_name(env)),
                "inventory": not rig.run.samples(case, env),
                "collect": _may_leave_garbage(rig.run.samples(case, env)),
            }
            for case, env in sides
        }

    def _first_calls(self, crew: Crew[str], samples: dict[Side, Sample]) -> None:
        for side in crew.working:
            if reply := crew.turn(side, {"do": "first"}):
                sample = samples[side]
                sample.result, sample.value = reply["result"], reply.get("value")
                sample.first_call = reply["wall"] if self.cases[0].kind == "time" else None

    def _finish(self, rig: Rig, sample: Sample, reply: Message) -> None:
        if reply["memory"] and self.cases[0].kind != "timeraw":
            sample.memory = MemorySample.model_validate(reply["memory"])
            if self.cases[0].kind == "peakmem":
                sample.value = sample.memory.peak * 2**20
        if "imported" in reply:
            rig.recorder.imported(sample.env, reply["imported"])
            rig.recorder.sources(self.file, map(Path, reply["local_files"]))


def _may_leave_garbage(samples: Sequence[Sample]) -> bool:
    """A full collection takes as long as a round's batches, so it stops once it proves useless."""
    freed = [s.memory.collected for s in samples if s.memory and s.memory.collected is not None]
    return len(freed) < 2 or max(freed) > _GARBAGE_THAT_MATTERS_MB


def _probe_seconds(rig: Rig, name: str) -> float:
    """Of unwatched calls. Every case is profiled, so in a large suite each gets less."""
    seconds = _GROWTH_SECONDS if name == "growth" else _PROBE_SECONDS
    if name == "profile":
        share = _SECONDS_FOR_ALL_PROFILES / rig.run.manifest.job_count
        seconds = min(seconds, max(seconds / 3, share))
    return seconds / (2 if rig.settings.quick else 1)


def module_task(file: WorkloadFile) -> Message:
    return {
        "path": str(file.path),
        "source": file.source,
        "package": str(file.package),
        "roots": [str(file.package), str(file.home)],
    }


class _Batches:
    """The timed part of one visit."""

    def __init__(self, job: AsvJob, rig: Rig, crew: Crew[str], samples: dict[Side, Sample]) -> None:
        self._job, self._rig, self._crew, self._samples = job, rig, crew, samples
        self._alone = True
        self._cpu_clocks: dict[Side, tuple[float, float]] = {}  # at the start, and latest

    def take(self, seconds: float) -> float | None:
        """The CPU seconds that the children used; None if they have processes of their own."""
        # Rounds of one length would all end on the same side of a periodic cost.
        stretch = random.uniform(0.75, 1.25)
        turns: dict[str, list[Turn]] = {}
        for case in {case for case, _ in self._crew.working}:
            envs = [env for name, env in self._samples if name == case]
            plan = self._job.plan(self._rig, case, envs, seconds)
            turns[case] = plan.turns(stretch) if plan else self._calibrate(case, seconds)
        for position in range(max(map(len, turns.values()), default=0)):
            for case in random.sample(list(turns), len(turns)):
                for turn in turns[case][position : position + 1]:
                    self._turn(case, turn)
        return (
            sum(last - first for first, last in self._cpu_clocks.values()) if self._alone else None
        )

    def _calibrate(self, case: str, seconds: float) -> list[Turn]:
        """Grow the batch until it is long enough, and give the turns still to take."""
        turn, can_lead_in = Turn(1), self._job.can_lead_in(case)
        while speeds := self._turn(case, turn):
            calls = self._job.rounded(case, turn.calls)
            plan = batch_plan.plan_from_speed(speeds, seconds * _FIRST_ROUND_STRETCH, can_lead_in)
            if plan.calls <= 1.5 * calls and bool(plan.lead_in) <= bool(turn.lead_in):
                settled = replace(plan, calls=calls, lead_in=plan.lead_in * bool(turn.lead_in))
                return self._rest_of_first_round(case, settled)
            turn = plan.turn() if plan.calls <= 30 * calls else Turn(30 * calls)
        return []

    def _rest_of_first_round(self, case: str, plan: BatchPlan) -> list[Turn]:
        """The first calls may be several times slower than the rest, and leave it too short."""
        trial = min(plan.batches - 1, _TURNS_OF_TRIAL)
        speeds = [self._turn(case, plan.turn()) for _ in range(trial)]
        fastest = min(map(statistics.fmean, filter(None, speeds)), default=math.inf)
        batches = round(plan.batches * max(1.0, plan.seconds_per_call / max(fastest, 1e-9)))
        return [plan.turn() for _ in range(min(batches, 5 * plan.batches) - 1 - trial)]

    def _turn(self, case: str, turn: Turn) -> list[float]:
        """One batch for each side of the case. Gives their seconds per call."""
        speeds, calls = [], self._job.rounded(case, turn.calls)
        request = {"do": "batch", "calls": calls, "lead_in": turn.lead_in}
        for side in [side for side in self._crew.working if side[0] == case]:
            if reply := self._crew.turn(side, request):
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
