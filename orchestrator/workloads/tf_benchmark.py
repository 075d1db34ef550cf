"""A file of `tf.test.Benchmark` classes.

The benchmarks time themselves, so the sides simply run one after the other.
"""

import ast
import itertools
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import JsonValue

from orchestrator.analysis.step_times import seconds_per_step
from orchestrator.measure.host import machine
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.programs.executions import Execution
from orchestrator.measure.programs.round import Played, ProgramPlan, Round
from orchestrator.measure.programs.scripts import SCRIPT_SECONDS
from orchestrator.measure.programs.step_plan import StepPlan, plan_of
from orchestrator.measure.programs.step_watch import OutOfBudgetError, StepWatch
from orchestrator.measure.programs.working_folder import WorkingFolders
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.workload import Reproducer, Workload, python_files
from orchestrator.measure.workload_files import home_of
from orchestrator.model.case import Case, Region, Side
from orchestrator.model.run import Run, WorkloadRecord
from orchestrator.model.sample import Sample, Visit
from orchestrator.sources.text import read_source
from orchestrator.sources.top_level import parse
from orchestrator.worker.protocol import (
    Account,
    Entry,
    Mark,
    Message,
    MethodListing,
    MethodTask,
    Orders,
    ProbeOptions,
    Task,
)
from orchestrator.workloads.script import python_words

_NO_ENTRY = CaseEnded("skipped", "It made no such report_benchmark entry in this environment.")
_REGIONS = [Region(line=1, end_line=1, is_import=True), Region(line=1, end_line=1)]  # load, run

_Reported = dict[str, object]  # the fields of a sample that one entry sets


class BenchmarkFile(Workload):
    precedence = 10
    runner = "tf_benchmark"

    @classmethod
    def detects(cls, path: Path) -> bool:
        source = read_source(path)
        tree = parse(source) if "tensorflow" in source else None
        return tree is not None and any(map(_is_benchmark, tree.body))

    @classmethod
    def in_folder(cls, folder: Path) -> Iterator[Self]:
        for path in filter(cls.detects, python_files(folder)):
            yield cls(path, read_source(path), path.parent, home_of(folder))

    @classmethod
    def find_jobs(
        cls, workloads: Sequence[Self], executor: Executor, recorder: Recorder
    ) -> Iterator[Job]:
        for file in workloads:
            folders = WorkingFolders(file, executor, recorder)
            tasks = {(file.name, env): _task(folders.task(env)) for env in executor.variants}
            with executor.workers(ParentKey(executor.cpus), tasks, SCRIPT_SECONDS) as workers:
                replies = workers.replies(MethodListing)
                recorder.log_output(workers, 0)
            recorder.sources(file)
            for (_, env), reply in replies.items():
                folders.take_inventory(env, reply["inventory"])
            methods = sorted({method for reply in replies.values() for method in reply["methods"]})
            if workers.ended and not methods:
                methods = [""]  # the file stands in for the methods that nobody saw
            for method in methods:
                job = _MethodJob(file, method, folders, executor, recorder)
                job.ruled_out = {(job.name, env): end for (_, env), end in workers.ended.items()}
                yield job

    @classmethod
    def reproducer(
        cls, run: Run, record: WorkloadRecord, case: Case, files: dict[str, str]
    ) -> Reproducer | None:
        command = shlex.join([*python_words(run.manifest.settings), record.path])
        flag = "--benchmark_filter=.  # --benchmarks=. on older versions"
        return Reproducer(case.name, files, f"{command} {flag}")


def _task(task: Task, method: str | None = None) -> MethodTask:
    return MethodTask(**task, method=method, imports=[0], exit_index=None)


def _is_benchmark(node: ast.stmt) -> bool:
    return (
        isinstance(node, ast.ClassDef)
        and any("benchmark" in ast.unparse(base).lower() for base in node.bases)
        and any(
            isinstance(member, ast.FunctionDef) and member.name.startswith("benchmark")
            for member in node.body
        )
    )


class _MethodJob(Job):
    """Measures one benchmark method.

    Each `report_benchmark` call that the method makes is a case. So the cases are known only once
    the method has run.
    """

    def __init__(
        self,
        file: Workload,
        method: str,
        folders: WorkingFolders,
        executor: Executor,
        recorder: Recorder,
    ) -> None:
        name = f"{file.name}.{method}".rstrip(".")
        super().__init__(name, ParentKey(executor.cpus), executor, recorder)
        self._folders = folders
        self._method = method
        self._timed: StepPlan | None = None  # of the latest round, whose length is not stored
        self._template = Case(
            name=self.name,
            workload=file.name,
            kind="reported",
            metric="value",
            unit=None,
            self_timed=True,
            selector=self.name,
            cpus=executor.cpus,
        )
        known = [c for c in recorder.run.manifest.cases if c.name.partition("[")[0] == self.name]
        self.cases = known or [self._template]

    def register(self) -> None:
        if (
            len(self.ruled_out) == len(self.executor.variants)
            or (self.name, self.recorder.baseline) in self.ruled_out
        ):
            super().register()

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        broken = {env: ending for (_, env), ending in self.ruled_out.items()}
        envs = list(dict.fromkeys(env for _, env in sides))
        try:
            working = [env for env in envs if env not in broken]
            visit, entries = self._run(working, round_number, self._plan(working))
        except OutOfBudgetError:
            return Visit(samples=[])
        whole = {sample.env: sample for sample in visit.samples}
        if not any(self.samples(case.name, env) for case in self.cases for env in envs):
            names = list(dict.fromkeys(name for found in entries.values() for name in found))
            shared: dict[str, object] = {"siblings": max(1, len(names))}
            if any(sample.window for sample in whole.values()):
                shared["unit"] = "seconds"
            self.cases = [
                self.recorder.case(self._template.model_copy(update={"name": name} | shared))
                for name in names or [self.name]
            ]
            self.recorder.save()
        samples = []
        for case, env in itertools.product(self.cases, envs):
            entry = entries.get(env, {}).get(case.name)
            if env in whole and (entry or whole[env].status != "ok"):
                sample = whole[env].model_copy(update={"case": case.name} | (entry or {}))
            else:
                ending = broken.get(env, _NO_ENTRY)
                sample = self.recorder.sample((case.name, env), round_number, ending)
            samples.append(sample)
        return visit.model_copy(update={"samples": samples})

    def probe(self, name: str, sides: Sequence[Side], more: ProbeOptions | None = None) -> Probed:
        envs = list(dict.fromkeys(env for _, env in sides))
        plan = self._plan(envs)
        orders = plan.orders if plan else Orders()
        tasks = self._tasks(envs, {**orders, "probe": name, "probe_options": more or {}})
        with self.executor.workers(self.key, tasks, SCRIPT_SECONDS) as workers:
            workers.replies()
            probed: dict[str, JsonValue | CaseEnded] = {}
            for side in workers.working:
                last = workers.turn(side, Message(), Mark)
                probed[side[1]] = last["account"]["probe"] if last else None
            self.recorder.log_output(workers, 1)
        return {s: workers.ended.get((self.name, s[1])) or probed[s[1]] for s in sides}

    def _run(
        self, envs: Sequence[str], round_number: int, plan: StepPlan | None
    ) -> tuple[Visit, dict[str, dict[str, _Reported]]]:
        """Runs the method once on each side.

        Returns a visit with a sample of the whole method for each side, and the values that each
        side reported, by case name.
        """
        watch = StepWatch(self, _REGIONS, plan, self._folders.stored_as, cuts_unasked=False)
        finals: dict[str, Account] = {}
        reviews = []

        def read(played: Played[Execution]) -> list[Sample]:
            samples = {
                side: self.recorder.sample(side, round_number, played.ended.get(side))
                for side in played.sides
            }
            for side, execution in played.executions.items():
                samples[side].regions = list(execution.regions.values())
                if execution.final:
                    finals[side[1]] = execution.final
                    if "inventory" in execution.final:
                        self._folders.take_inventory(side[1], execution.final["inventory"])
            reviews.append(watch.complete(samples, played.ended))
            return list(samples.values())

        this = Round(self, round_number, ProgramPlan(_REGIONS, Execution), watch)
        visit = this.run(self._tasks(envs, {}), SCRIPT_SECONDS, read)
        if again := reviews[0].again:
            return self._run(envs, round_number, again)
        self._timed = plan_of([[each] for each in visit.samples], _REGIONS) or self._timed
        # These were stopped before they could report.
        cut = {each.env: each.steps for each in visit.samples if each.window and each.steps}
        per_step = dict(zip(cut, seconds_per_step(list(cut.values())) if cut else [], strict=True))
        entries: dict[str, dict[str, _Reported]] = {}
        for sample in visit.samples:
            sample.regions = []
            if sample.env in per_step:
                entries[sample.env] = {self.name: {"value": per_step[sample.env]}}
            elif sample.status == "ok":
                sample.steps = None
                entries[sample.env] = self._named(finals[sample.env]["entries"])
        return visit, entries

    def _plan(self, envs: Sequence[str]) -> StepPlan | None:
        plan = plan_of([self.samples(case.name, env) for case in self.cases for env in envs], [])
        if plan and self._timed:
            return replace(plan, seconds=self._timed.seconds, body_seconds=self._timed.body_seconds)
        return plan

    def _tasks(self, envs: Sequence[str], orders: Orders) -> dict[Side, MethodTask]:
        orders = {**orders, "cpus": machine.cpu_sets(self.key.cpus)[0]}
        return {
            (self.name, env): {**_task(self._folders.task(env), self._method), **orders}
            for env in envs
        }

    def _named(self, entries: Sequence[Entry]) -> dict[str, _Reported]:
        seen: Counter[str] = Counter()
        named: dict[str, _Reported] = {}
        for entry in entries:
            seen[entry["name"]] += 1
            label = entry["name"] + (f"#{seen[entry['name']]}" if seen[entry["name"]] > 1 else "")
            name = f"{self.name}[{label}]" if label else self.name
            reported: _Reported = {"value": entry["value"], "extras": entry["extras"]}
            named[self.recorder.redactor.name(name)] = reported
        return named
