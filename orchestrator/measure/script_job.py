"""A script or a notebook: a fresh process for every execution, timed statement by statement."""

import statistics
from collections.abc import Sequence

from orchestrator.analysis.timing.cases import Side
from orchestrator.analysis.timing.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.measure import machine, slicing
from orchestrator.measure.executions import Execution, run_in_turns, run_whole
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.rig import Crew, Rig, is_contended
from orchestrator.measure.script_outline import outline_of
from orchestrator.measure.wire import Message
from orchestrator.measure.working_folder import WorkingFolders
from orchestrator.measure.workloads import WorkloadFile
from orchestrator.progress import Progress
from orchestrator.records import Notice
from orchestrator.results.manifest import Case
from orchestrator.results.samples import Sample, Visit

SCRIPT_SECONDS = 3600.0  # the default limit for one execution

_LONG_EXECUTION = 10.0


class ScriptJob(Job):
    diagnosis_cost = 1.5

    def __init__(self, rig: Rig, file: WorkloadFile) -> None:
        self.name = file.name
        self.key = ParentKey(rig.cpus)
        self.ruled_out = {}
        self._file = file
        self._outline = outline_of(rig, file)
        self._folders = WorkingFolders(file)
        # One odd round may be the fault of the whole run that it is held against.
        self._chances = 2 if rig.settings.slicing and rig.settings.device == "cpu" else 0
        statements = self._outline.statements
        case = Case(name=file.name, workload=file.name, kind="script", statements=statements)
        self.cases = [case.model_copy(update={"source": file.source, "cpus": rig.cpus})]

    def enrol(self, rig: Rig) -> None:
        super().enrol(rig)
        rig.recorder.sources(self._file, [])
        for notice in self._file.notices:
            rig.recorder.notice(notice)
        rig.progress.say(
            f"{self._file.path.name} is taken as a {self._file.kind}. It will run about "
            f"{MIN_ROUNDS + 1} to 8 times in each environment ({MAX_ROUNDS} rounds at most, if the "
            f"verdict stays open). {self._folders.describe(rig)}"
        )

    def visit(self, rig: Rig, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        earlier = [rig.run.samples(*side) for side in sides]
        statements = self._outline.statements
        if self._chances and slicing.is_cpu_bound(earlier, statements):
            visit = self._execute(rig, round_number, sides, sliced=True)
            failed = any(sample.status != "ok" for sample in visit.samples)
            if not failed and not slicing.changed_the_script(visit.samples, earlier, statements):
                return visit
            self._chances = 0 if failed else self._chances - 1
            if not self._chances:
                message = (
                    f"{self.name} behaved differently when its sides took turns (a deadline, a "
                    "port or a lock does that), so it runs whole, which is noisier."
                )
                rig.recorder.notice(Notice(message=message))
        return self._execute(rig, round_number, sides, sliced=False)

    def _execute(self, rig: Rig, round_number: int, sides: Sequence[Side], sliced: bool) -> Visit:
        cpus = machine.cpu_sets(self.key.cpus)[0]
        tasks = {side: self._task(rig, side) | {"cpus": cpus} for side in sides}
        with rig.crew(self.key, tasks, SCRIPT_SECONDS) as crew:
            executions = self._start(crew)
            meter = machine.LoadMeter(cpus)
            if sliced:
                earlier = [rig.run.samples(*side) for side in sides]
                expected = {side: _mean_seconds(rig.run.samples(*side)) for side in sides}
                with machine.staying_on_one_cpu():
                    run_in_turns(crew, executions, expected, slicing.waiting_statements(earlier))
            else:
                forecast = _Forecast(self.name, executions, rig.progress, round_number == 0)
                run_whole(crew, executions, forecast.after_side)
            visit = Visit(samples=[], throttled=meter.throttled())
            if not crew.ended and all(execution.alone for execution in executions.values()):
                used = sum(s.cpu for each in executions.values() for s in each.statements.values())
                visit.foreign_load = meter.foreign_load(used)
            for side in sides:
                sample = self._sample(
                    rig, rig.sample(side, round_number, crew.ended.get(side)), crew
                )
                if side not in crew.ended:
                    self._fill(rig, sample, executions[side], sliced)
                    sample.contended = is_contended(len(cpus), visit.foreign_load)
                visit.samples.append(sample)
            rig.log_output(crew, round_number)
        return visit

    def _task(self, rig: Rig, side: Side) -> Message:
        statements = self._outline.statements
        return self._folders.task(rig, side[1]) | {
            "task": "script",
            "indexes": self._outline.indexes,
            "imports": [index for index, each in enumerate(statements) if each.is_import],
            "statement_lines": [statement.line for statement in statements],
            "exit_index": len(statements) - 1,
        }

    def _start(self, crew: Crew[str]) -> dict[Side, Execution]:
        executions = {}
        for side, reply in crew.replies().items():
            executions[side] = Execution(crew.children[side], self._outline.statements)
            executions[side].accept(reply)
        return executions

    def _sample(self, rig: Rig, sample: Sample, crew: Crew[str]) -> Sample:
        child = crew.children[sample.case, sample.env]
        if sample.status == "ok":
            sample.printed = self._folders.as_real(sample.env, child.printed())
        else:
            if (sample.reason or "").startswith("It called sys.exit"):
                sample.detail = f"{child.errors()}{sample.detail}"  # argparse's complaint, say
            sample.reason = self._folders.as_real(sample.env, sample.reason or "")
            sample.detail = sample.detail and self._folders.as_real(sample.env, sample.detail)
        return sample

    def _fill(self, rig: Rig, sample: Sample, execution: Execution, sliced: bool) -> None:
        sample.statements = sorted(execution.statements.values(), key=lambda each: each.index)
        sample.memory = execution.memory()
        sample.sliced = sliced
        sample.exit_line = (execution.final or {}).get("exit_line")
        if sliced:  # its own timers counted the pauses; this only shows which lines vary
            sample.result, sample.printed = sample.printed, None
        if execution.final and not rig.run.samples(sample.case, sample.env):
            self._folders.take_inventory(rig, sample.env, execution.final)

    def probe(self, rig: Rig, name: str, sides: Sequence[Side]) -> Probed:
        """Single-threaded sides run at once, one to a CPU: a probe gives shares, not times."""
        parts = [each for side in sides for each in rig.run.samples(*side)[-1].statements]
        single = sum(each.cpu for each in parts) < 1.1 * sum(each.wall for each in parts)
        at_once = self.key.cpus if single and rig.run.samples(*sides[0])[-1].sliced else 1
        seconds = 60 + 20 * max(sum(_mean_seconds(rig.run.samples(*s)).values()) for s in sides)
        probed: Probed = {}
        for start in range(0, len(sides), at_once):
            group = sides[start : start + at_once]
            tasks = {side: self._task(rig, side) | {"probe": name} for side in group}
            with rig.crew(self.key, tasks, seconds) as crew:
                replies = crew.replies()
                probed |= {side: reply["probe"] for side, reply in replies.items()}
            probed |= crew.ended
        return probed


def _mean_seconds(samples: Sequence[Sample]) -> dict[int, float]:
    walls: dict[int, list[float]] = {}
    for sample in samples:
        for statement in sample.statements:
            walls.setdefault(statement.index, []).append(statement.wall)
    return {index: statistics.fmean(seconds) for index, seconds in walls.items()}


class _Forecast:
    """Says what a long script will cost as soon as one side has run it."""

    def __init__(
        self, name: str, executions: dict[Side, Execution], progress: Progress, wanted: bool
    ) -> None:
        self._name, self._executions, self._progress = name, executions, progress
        self._wanted = wanted

    def after_side(self) -> None:
        seconds = sum(
            s.wall for each in self._executions.values() for s in each.statements.values()
        )
        if self._wanted and seconds > _LONG_EXECUTION:
            minutes = seconds * len(self._executions) * (MIN_ROUNDS + 2) / 60
            self._progress.say(
                f"{self._name} took {seconds:.0f} s. Expect {minutes:.0f} minutes or more in all; "
                "--budget SECONDS bounds that."
            )
        self._wanted = False
