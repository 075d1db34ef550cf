"""An asv case, or all spellings of one: warm children that take turns in short batches."""

import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.measure import machine
from orchestrator.measure.batches import BatchPlan, Turn, plan_from_rounds, plan_from_speed
from orchestrator.measure.children import CaseEnded
from orchestrator.measure.executor import Rig, Workers, is_contended
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.parents import Message, ParentKey
from orchestrator.measure.preload import leading_imports
from orchestrator.measure.workload import WorkloadFile
from orchestrator.model.case import Case, Metric, Side
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.records import Notice
from orchestrator.model.sample import MemorySample, Sample, Visit
from orchestrator.store.files import file_name

# An asv case, or all spellings of one: warm children that take turns in short batches.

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
    _cached: set[str] = field(default_factory=set)  # environments whose `setup_cache` has run

    def shares_machine(self) -> bool:
        """asv runs one case at a time, and a suite written for it may count on that."""
        rig = self._rig
        asked = rig.settings.lanes or "cpus" in self.found[self.cases[0].name]
        return bool(asked) and rig.settings.device == "cpu"

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        rig = self._rig
        ended = self._fill_caches(rig, sides, round_number)
        ready = [side for side in sides if side not in ended]
        visit, why = self._visit(rig, round_number, ready, seconds, self._is_fresh(rig))
        if why:
            visit, _ = self._visit(rig, round_number, ready, seconds, True)
            if all(sample.status == "ok" for sample in visit.samples):
                rig.recorder.notice(_set_up_for_each_call(self.name, why))
        visit.samples += [rig.sample(side, round_number, end) for side, end in ended.items()]
        return visit

    def _visit(
        self, rig: Rig, round_number: int, sides: Sequence[Side], seconds: float, fresh: bool
    ) -> tuple[Visit, str | None]:
        """With `fresh`, a setup comes before each call. Also returns why one should have."""
        samples = {side: rig.sample(side, round_number) for side in sides}
        visit, finish = Visit(samples=[]), dict[str, object](do="finish")
        with rig.crew(self.key, self._tasks(rig, sides), self._timeout()) as crew:
            needs = {side: reply["setup"] for side, reply in crew.replies().items()}
            fresh = fresh or "each" in needs.values()
            if self.cases[0].kind != "timeraw":
                self._first_calls(crew, samples)
            reusing = [side for side in crew.working if needs[side] == "unknown" and not fresh]
            if self.cases[0].kind in ("time", "timeraw"):
                meter = machine.LoadMeter(machine.cpu_sets(self.key.cpus)[0])
                used = _Batches(self, rig, crew, samples, fresh).take(seconds)
                visit.foreign_load = None if used is None else meter.foreign_load(used)
                visit.throttled = meter.throttled()
            if not all(_has_had_trial(rig.run.samples(*side)) for side in reusing):
                finish["tolerance"] = self._threshold(rig)
            replies = crew.together(finish)
            if any(side in crew.ended for side in reusing):
                return visit, "fails when called repeatedly after one setup"
            if any(reply.get("needs_fresh") for reply in replies.values()):
                return visit, "takes a different time just after setup than in later calls"
            for side, reply in replies.items():
                self._finish(rig, samples[side], reply)
                samples[side].contended = is_contended(self.key.cpus, visit.foreign_load)
                samples[side].setup_each_call = fresh if fresh or side in reusing else None
            rig.log_output(crew, round_number)
        samples |= {side: rig.sample(side, round_number, end) for side, end in crew.ended.items()}
        visit.samples = list(samples.values())
        return visit, None

    def _is_fresh(self, rig: Rig) -> bool:
        """All sides are measured alike, so what one of them needed holds for all."""
        sides = itertools.product((case.name for case in self.cases), rig.environments)
        return any(sample.setup_each_call for side in sides for sample in rig.run.samples(*side))

    def _fill_caches(
        self, rig: Rig, sides: Sequence[Side], round_number: int
    ) -> dict[Side, CaseEnded]:
        """Runs `setup_cache` where it has not run. Returns the sides for which that failed."""
        found = self.found[self.cases[0].name]
        waiting = {env: (case, env) for case, env in sides if env not in self._cached}
        if not (found.get("has_cache") and waiting):
            return {}
        tasks = self._tasks(rig, list(waiting.values()), fills_cache=True)
        with rig.crew(self.key, tasks, found["cache_timeout"]) as crew:
            self._cached.update(env for _, env in crew.replies())
            rig.log_output(crew, round_number)
        endings = {env: ending for (_, env), ending in crew.ended.items()}
        return {side: endings[side[1]] for side in sides if side[1] in endings}

    def probe(self, name: str, sides: Sequence[Side]) -> Probed:
        rig = self._rig
        if ended := self._fill_caches(rig, sides, 0):
            return dict(ended)
        seconds = _probe_seconds(rig, name)
        untimed = name == "growth"
        tasks = self._tasks(rig, sides, probe=name, untimed=untimed)
        with rig.crew(self.key, tasks, 4 * self._timeout()) as crew:
            needs = [reply["setup"] for reply in crew.replies().values()]
            fresh = self._is_fresh(rig) or "each" in needs
            crew.together({"do": "first"})
            schedules = {
                case: self._probe_schedule(rig, case, [env for _, env in group], seconds, fresh)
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
        self, rig: Rig, case: str, envs: list[str], seconds: float, fresh: bool
    ) -> list[Message]:
        speed = self.plan(rig, case, envs, seconds, fresh)
        if speed is None:
            return []
        warm_up = max(1, round(_PROBE_WARM_UP_SECONDS / speed.seconds_per_call))
        total = max(1, round(seconds / speed.seconds_per_call))
        count = min(10, total)
        unwatched = {"do": "batch", "calls": warm_up, "fresh": fresh}
        batch = unwatched | {"calls": total // count, "watched": True}
        return [unwatched] * (speed.seconds_per_call < seconds) + [batch] * count

    def plan(
        self, rig: Rig, case: str, envs: Sequence[str], seconds: float, fresh: bool
    ) -> BatchPlan | None:
        earlier = [
            [
                sample
                for sample in rig.run.samples(case, env)
                if sample.batches.calls and bool(sample.setup_each_call) == fresh
            ]
            for env in envs
        ]
        return plan_from_rounds(earlier, seconds, self._threshold(rig), not fresh)

    def _threshold(self, rig: Rig) -> float:
        return self.cases[0].threshold or rig.settings.threshold

    def _timeout(self) -> float:
        return float(self.found[self.cases[0].name].get("timeout", STEP_SECONDS))

    def _tasks(self, rig: Rig, sides: Sequence[Side], **extra: object) -> dict[Side, Message]:
        passed_on = ("owner", "function", "kind", "labels", "listens")
        return {
            (case, env): module_task(self.file)
            | {key: self.found[case].get(key) for key in passed_on}
            | {
                **extra,
                "task": "asv",
                "setup_once": self.file.setup_once,
                "shared": str(rig.scratch / "setup-cache" / file_name(env)),
                "inventory": not rig.run.samples(case, env),
                "collect": _may_leave_garbage(rig.run.samples(case, env)),
            }
            for case, env in sides
        }

    def _first_calls(self, crew: Workers, samples: dict[Side, Sample]) -> None:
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
        if "unrepeatable" in reply:
            rig.recorder.notice(_set_up_once(sample.case, reply["unrepeatable"]))
        if "imported" in reply:
            rig.recorder.imported(sample.env, reply["imported"])
            rig.recorder.sources(self.file, map(Path, reply["local_files"]))


def _has_had_trial(samples: Sequence[Sample]) -> bool:
    return any(sample.setup_each_call is not None for sample in samples)


def _set_up_for_each_call(name: str, why: str) -> Notice:
    return Notice(
        message=f"{name} {why}, so it is set up before each call, as under asv.",
        remedy="To time repeated calls instead, set verdiff_setup_once = True on it.",
    )


def _set_up_once(name: str, error: str) -> Notice:
    return Notice(
        message=f"{name} cannot be set up twice in a process, as asv would ({error}). "
        "Its time is that of repeated calls after one setup.",
        remedy="Set verdiff_setup_once = True on it if that is meant.",
    )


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

    def __init__(
        self, job: AsvJob, rig: Rig, crew: Workers, samples: dict[Side, Sample], fresh: bool
    ) -> None:
        self._job, self._rig, self._crew, self._samples = job, rig, crew, samples
        self._fresh = fresh
        self._alone = True
        self._cpu_clocks: dict[Side, tuple[float, float]] = {}  # at the start, and latest

    def take(self, seconds: float) -> float | None:
        """The CPU seconds that the children used; None if they have processes of their own."""
        # Rounds of one length would all end on the same side of a periodic cost.
        stretch = random.uniform(0.75, 1.25)
        turns: dict[str, list[Turn]] = {}
        for case in {case for case, _ in self._crew.working}:
            envs = [env for name, env in self._samples if name == case]
            plan = self._job.plan(self._rig, case, envs, seconds, self._fresh)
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
        turn, can_lead_in = Turn(1), not self._fresh
        while speeds := self._turn(case, turn):
            calls = turn.calls
            plan = plan_from_speed(speeds, seconds * _FIRST_ROUND_STRETCH, can_lead_in)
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
        speeds, calls = [], turn.calls
        request = {"do": "batch", "calls": calls, "lead_in": turn.lead_in, "fresh": self._fresh}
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


# Asks each environment what an asv module holds, and makes jobs of the answers.

MAX_CASES = 20_000

_METRICS: dict[str, Metric] = {"peakmem": "memory", "mem": "memory", "track": "value"}


def discover(rig: Rig, files: Sequence[WorkloadFile]) -> Iterator[AsvJob]:
    preloads = _shared_preloads(files) if rig.forks_after_import else {}
    # The first round reuses these parents if it wants the same CPUs.
    cpus = 1 if any("verdiff_cpus = 1" in file.source for file in files) else rig.cpus
    taken: set[str] = set()  # a `benchmark_name` is the same in every module that imports it
    for file in sorted(files, key=lambda file: preloads.get(file.path, ())):
        preload = preloads.get(file.path, ())
        task = module_task(file) | {"task": "discover-asv", "max_cases": MAX_CASES}
        tasks = {(file.name, env): task for env in rig.environments}
        with rig.crew(ParentKey(cpus, preload), tasks, STEP_SECONDS) as crew:
            replies = crew.replies()
            rig.log_output(crew, 0)
        rig.recorder.sources(file, [])
        listed: dict[str, dict[str, Message]] = {}
        for env in [env for env in rig.environments if (file.name, env) in replies]:
            rig.recorder.imported(env, replies[file.name, env]["imported"])
            rig.recorder.sources(file, map(Path, replies[file.name, env]["local_files"]))
            for found in replies[file.name, env]["cases"]:
                listed.setdefault(_name(rig, file, found, found["labels"]), {})[env] = found
        broken = {env: ending for (_, env), ending in crew.ended.items()}
        if broken and not listed:  # the module itself stands in for the cases that nobody saw
            listed[file.name] = {}
        listed = {name: by_env for name, by_env in listed.items() if name not in taken}
        taken.update(listed)
        yield from _jobs(rig, file, preload, listed, broken)


def _shared_preloads(files: Sequence[WorkloadFile]) -> dict[Path, tuple[str, ...]]:
    """Modules that use the same libraries share their parents."""
    imports = {file.path: leading_imports(file) for file in files}
    libraries = {path: frozenset(m.partition(".")[0] for m in ms) for path, ms in imports.items()}
    merged: dict[frozenset[str], dict[str, None]] = {}
    for path, modules in imports.items():
        merged.setdefault(libraries[path], {}).update(dict.fromkeys(modules))
    return {path: tuple(merged[libraries[path]]) for path in imports}


def _name(rig: Rig, file: WorkloadFile, found: Message, labels: list[str]) -> str:
    name = found["name"] or ".".join(filter(None, [file.name, found["owner"], found["function"]]))
    return rig.recorder.redactor.name(f"{name}[{', '.join(labels)}]" if labels else name)


def _jobs(
    rig: Rig,
    file: WorkloadFile,
    preload: tuple[str, ...],
    listed: dict[str, dict[str, Message]],
    broken: dict[str, CaseEnded],
) -> Iterator[AsvJob]:
    jobs: dict[str, AsvJob] = {}
    for name, by_env in listed.items():
        found = min(by_env.values(), key=lambda each: "problem" in each, default={"kind": "time"})
        case = _case(rig, file, name, found)
        family = case.reference or name
        key = ParentKey(case.cpus or rig.cpus, preload)
        job = jobs.setdefault(family, AsvJob(family, [], key, {}, file, {}))
        job.cases.append(case)
        job.found[name] = found
        job.ruled_out |= _ruled_out(rig, name, by_env, broken)
    # Whichever case comes first fills the cache, so each allows it the longest of their limits.
    cached = [each for job in jobs.values() for each in job.found.values() if each.get("has_cache")]
    longest = max((each.get("timeout", STEP_SECONDS) for each in cached), default=STEP_SECONDS)
    for each in cached:
        each.setdefault("cache_timeout", longest)
    yield from jobs.values()


def _case(rig: Rig, file: WorkloadFile, name: str, found: Message) -> Case:
    metric = _METRICS.get(found["kind"], "time")
    case = Case(
        name=name,
        workload=file.name,
        kind="peakmem" if found["kind"] == "mem" else found["kind"],
        description=found.get("description", ""),
        source=found.get("source", ""),
        cpus=min(rig.cpus, max(1, int(found.get("cpus", rig.cpus)))),
        threshold=found["threshold"] / 100 if "threshold" in found else None,
        metric=metric,
        unit={"time": "seconds", "value": found.get("unit")}.get(metric),
        probeable=found["kind"] == "time",
    )
    if found.get("reference"):
        position, reference = found["reference"]
        labels = list(found["labels"])
        case.spelling, labels[position] = labels[position], reference
        case.reference = _name(rig, file, found, labels) if case.spelling != reference else None
    return case


def _ruled_out(
    rig: Rig, name: str, by_env: dict[str, Message], broken: dict[str, CaseEnded]
) -> dict[Side, CaseEnded]:
    endings = {
        (name, env): broken.get(env) or _why_not(by_env.get(env), variant.environment.record)
        for env, variant in rig.variants.items()
    }
    return {side: ending for side, ending in endings.items() if ending}


def _why_not(found: Message | None, record: EnvironmentRecord) -> CaseEnded | None:
    if found is None:
        return CaseEnded("skipped", "The workload does not define it in this environment.")
    if problem := found.get("problem"):
        return CaseEnded(problem["status"], problem["reason"], problem.get("detail"))
    if found["kind"] == "mem":
        return CaseEnded("skipped", "asv's mem_* (object sizes) is not supported. Use peakmem_*.")
    if found["skip"]:
        return CaseEnded("skipped", found["skip"])
    return next(filter(None, (_unmet(text, record) for text in found["requires"])), None)


def _unmet(text: str, record: EnvironmentRecord) -> CaseEnded | None:
    """The name is a module's or a distribution's, so `tensorflow` covers `tensorflow-cpu`."""
    try:
        wanted = Requirement(text)
    except InvalidRequirement:
        return CaseEnded("failed", f"verdiff_requires must be like 'tensorflow>=2', not {text!r}.")
    providers = [name for name, modules in record.modules.items() if wanted.name in modules]
    versions = record.packages | {"python": record.python}
    for name in (canonicalize_name(wanted.name), *providers):
        if name in versions:
            try:
                if wanted.specifier.contains(Version(versions[name]).base_version):
                    return None
            except InvalidVersion:
                continue
            return CaseEnded("skipped", f"It needs {text}; this environment has {versions[name]}.")
    return CaseEnded("skipped", f"It needs {text}, which this environment does not have.")
