"""The statements of a script, or the cells of a notebook, that get a time of their own."""

import sys
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.intervals import MAX_ROUNDS, MIN_ROUNDS
from orchestrator.errors import InputError
from orchestrator.measure import machine, slicing
from orchestrator.measure.executions import (
    BlockedError,
    Execution,
    release,
    run_at_once,
    run_in_turns,
    run_whole,
)
from orchestrator.measure.executor import Rig, Workers, is_contended
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.parents import Message, ParentKey
from orchestrator.measure.working_folder import WorkingFolders
from orchestrator.measure.workload import WorkloadFile
from orchestrator.model.case import Case, Region, Side
from orchestrator.model.records import Notice
from orchestrator.model.sample import Sample, Visit
from orchestrator.progress import Progress
from orchestrator.worker.statements import outline

# The statements of a script, or the cells of a notebook, that get a time of their own.

MAX_STATEMENTS = 5000

_EXIT = "# at exit: threads, exit handlers and child processes"


@dataclass(frozen=True)
class Outline:
    regions: list[Region]  # the last stands for the exit: threads, handlers, child processes
    indexes: list[int]  # for each of the worker's cuts, the statement that it belongs to


def outline_of(rig: Rig, file: WorkloadFile) -> Outline:
    lines = file.source.split("\n")
    positions: dict[tuple[int, bool], int] = {}
    statements: list[Region] = []
    indexes = []
    for cut in _cuts(rig, file):
        cell = next((c for c in file.cells if c.line <= cut["line"] <= c.end_line), None)
        identity = (cell.line if cell else cut["line"], cut["is_import"])
        if identity not in positions:
            positions[identity] = len(statements)
            statements.append(Region(**cut, cell=cell.number if cell else None))
        statement = statements[positions[identity]]
        statement.end_line = max(statement.end_line, cut["end_line"])
        indexes.append(positions[identity])
    if all(statement.is_import for statement in statements):
        raise InputError(
            f"{file.path} has nothing to time: it holds no statement but imports.",
            "To time an import, write `def timeraw_import(): return 'import tensorflow'`.",
        )
    if len(statements) > MAX_STATEMENTS:
        raise InputError(
            f"{file.path} has more than {MAX_STATEMENTS:,} top-level statements.",
            "Move some into a function.",
        )
    for statement in statements:
        statement.source = "\n".join(lines[statement.line - 1 : statement.end_line])
    end = len(file.source.rstrip("\n").split("\n")) + 1
    statements.append(Region(line=end, end_line=end, source=_EXIT, is_exit=True))
    return Outline(statements, indexes)


def _cuts(rig: Rig, file: WorkloadFile) -> list[Message]:
    try:
        with warnings.catch_warnings(action="ignore"):
            return outline(file.source)
    except (SyntaxError, ValueError, RecursionError) as error:
        # The environments' Python may know syntax that ours does not.
        task = {"task": "outline", "source": file.source}
        with rig.crew(
            ParentKey(rig.cpus), {("", env): task for env in rig.environments}, 60
        ) as crew:
            replies = crew.replies()
        if len(replies) == len(rig.environments):
            return list(next(iter(replies.values()))["cuts"])
        line = getattr(error, "lineno", None) or 1
        cell = next((c for c in file.cells if c.line <= line <= c.end_line), None)
        place = f"cell {cell.number}, line {line - cell.line + 1}" if cell else f"line {line}"
        version = ".".join(map(str, sys.version_info[:2]))
        raise InputError(
            f"{file.path}, {place}: {getattr(error, 'msg', error)}.",
            f"It parses neither on Python {version} nor in every environment. "
            "Fix that line, or pass --kind if the file is not a script.",
        ) from error


# A script or a notebook: a fresh process for every execution, timed statement by statement.

SCRIPT_SECONDS = 3600.0  # the default limit for one execution

_LONG_EXECUTION = 10.0
_MOST_IDLE_AT_ONCE = 0.15  # of a probed script that was CPU-bound when it was timed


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
        self._probes_at_once = True
        statements = self._outline.regions
        case = Case(name=file.name, workload=file.name, kind="script", regions=statements)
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

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        rig = self._rig
        earlier = [rig.run.samples(*side) for side in sides]
        statements = self._outline.regions
        if self._chances and slicing.is_cpu_bound(earlier, statements):
            try:
                visit = self._execute(rig, round_number, sides, sliced=True)
                failed = any(sample.status != "ok" for sample in visit.samples)
            except BlockedError:
                failed = True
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
            executions = self._start(rig, crew, sliced)
            meter = machine.LoadMeter(cpus)
            if sliced:
                waiting = slicing.waiting_statements([rig.run.samples(*side) for side in sides])
                expected = {side: self._pace(rig, side).seconds for side in sides}
                try:
                    with machine.staying_on_one_cpu():
                        run_in_turns(crew, executions, expected, waiting)
                except BlockedError:
                    release(crew, executions, 10 + 3 * len(sides) * self._seconds(rig, sides))
                    raise
            else:
                forecast = _Forecast(self.name, executions, rig.progress, round_number == 0)
                run_whole(crew, executions, forecast.after_side)
            visit = Visit(samples=[], throttled=meter.throttled())
            if not crew.ended and all(execution.alone for execution in executions.values()):
                used = sum(s.cpu for each in executions.values() for s in each.regions.values())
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
        statements = self._outline.regions
        return self._folders.task(rig, side[1]) | {
            "task": "script",
            "indexes": self._outline.indexes,
            "imports": [index for index, each in enumerate(statements) if each.is_import],
            "statement_lines": [statement.line for statement in statements],
            "exit_index": len(statements) - 1,
            "notebook": self._file.kind == "notebook",
        }

    def _start(self, rig: Rig, crew: Workers, sliced: bool) -> dict[Side, Execution]:
        executions = {}
        for side, reply in crew.replies().items():
            pace = self._pace(rig, side) if sliced else None
            executions[side] = Execution(crew.children[side], self._outline.regions, pace)
            executions[side].accept(reply, time.monotonic())
        return executions

    def _sample(self, rig: Rig, sample: Sample, crew: Workers) -> Sample:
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
        sample.regions = sorted(execution.regions.values(), key=lambda each: each.index)
        sample.memory = execution.memory()
        sample.sliced = sliced
        sample.exit_line = (execution.final or {}).get("exit_line")
        if sliced:  # its own timers counted the pauses; this only shows which lines vary
            sample.result, sample.printed = sample.printed, None
        if execution.final and not rig.run.samples(sample.case, sample.env):
            self._folders.take_inventory(rig, sample.env, execution.final)

    def probe(self, name: str, sides: Sequence[Side]) -> Probed:
        """Single-threaded sides run at once, one to a CPU: a probe gives shares, not times."""
        rig = self._rig
        parts = [each for side in sides for each in rig.run.samples(*side)[-1].regions]
        single = sum(each.cpu for each in parts) < 1.1 * sum(each.wall for each in parts)
        sliced = rig.run.samples(*sides[0])[-1].sliced
        at_once = self.key.cpus if single and sliced and self._probes_at_once else 1
        probed: Probed = {}
        for start in range(0, len(sides), at_once):
            group = sides[start : start + at_once]
            found, clashed = self._watch(rig, name, group)
            if len(group) > 1 and clashed:
                self._probes_at_once = False
                for side in group:
                    found |= self._watch(rig, name, [side])[0]
            probed |= found
        return probed

    def _watch(self, rig: Rig, name: str, sides: Sequence[Side]) -> tuple[Probed, bool]:
        """Returns the probe's results, and whether a side may have held another's lock or port."""
        tasks = {side: self._task(rig, side) | {"probe": name} for side in sides}
        with rig.crew(self.key, tasks, 60 + 20 * self._seconds(rig, sides)) as crew:
            limit = crew.children[sides[0]].limits.seconds
            replies = run_at_once(crew, sides, limit * len(sides))
        waited = any(reply["idle_share"] > _MOST_IDLE_AT_ONCE for reply in replies.values())
        found: Probed = {side: reply["probe"] for side, reply in replies.items()}
        return found | crew.ended, waited or bool(replies and crew.ended)

    def _pace(self, rig: Rig, side: Side) -> slicing.Pace:
        return slicing.Pace(rig.run.samples(*side), self._outline.regions)

    def _seconds(self, rig: Rig, sides: Sequence[Side]) -> float:
        """Of one execution of the slowest side."""
        return max(sum(self._pace(rig, side).seconds.values()) for side in sides)


class _Forecast:
    """Says what a long script will cost as soon as one side has run it."""

    def __init__(
        self, name: str, executions: dict[Side, Execution], progress: Progress, wanted: bool
    ) -> None:
        self._name, self._executions, self._progress = name, executions, progress
        self._wanted = wanted

    def after_side(self) -> None:
        seconds = sum(s.wall for each in self._executions.values() for s in each.regions.values())
        if self._wanted and seconds > _LONG_EXECUTION:
            minutes = seconds * len(self._executions) * (MIN_ROUNDS + 2) / 60
            self._progress.say(
                f"{self._name} took {seconds:.0f} s. Expect {minutes:.0f} minutes or more in all; "
                "--budget SECONDS bounds that."
            )
        self._wanted = False
