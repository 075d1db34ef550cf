"""Runs one pytest session on each side, and makes a sample for each test."""

from collections.abc import Mapping, Sequence
from functools import partial

from orchestrator.analysis.pairs import region_seconds
from orchestrator.measure.hints import REFUSED_WRITE
from orchestrator.measure.jobs import Job
from orchestrator.measure.processes.children import CaseEnded, Child
from orchestrator.measure.programs import halts, slicing
from orchestrator.measure.programs.executions import Execution
from orchestrator.measure.programs.region_watch import RegionWatch
from orchestrator.measure.programs.round import Played, ProgramPlan, Round, Turns
from orchestrator.measure.programs.working_folder import WorkingFolders
from orchestrator.measure.results.streams import warnings_by_test
from orchestrator.measure.stacks.sampler import Sampler
from orchestrator.model.case import Region, Side
from orchestrator.model.lines import SampledLines
from orchestrator.model.sample import MemorySample, RegionSample, Sample, Visit
from orchestrator.model.steps import Halt
from orchestrator.model.written import EXECUTIONS_READ, Effects
from orchestrator.worker.protocol import LONGEST_STRETCH, Mark, Outcome, PytestTask
from orchestrator.workloads.pytest.collection import TEST_SECONDS, CollectedTest
from orchestrator.workloads.pytest.total import COLLECTION, FIXTURES, TimedSession, TimedTest

# The worker's regions for one test. The first two are also the regions of its case.
_FIXTURES, _CALL, _AFTER = range(3)
_UNKNOWN_SECONDS = 10.0  # taken for what has not been timed, so that it does not seem blocked
_FEWEST_STACKS_FOR_A_FLAME = 5
_NOT_RUN = CaseEnded("skipped", "pytest did not run it. Its id may differ from run to run.")
_OTHER_SUBTESTS = CaseEnded("skipped", "The sides skip different numbers of its subtests.")
_NEVER_CALLED = CaseEnded("skipped", "It never calls its benchmark fixture.")


class _Execution(Execution):
    """One side's pytest session.

    The time limit applies to each region separately, and the results are kept by test.
    """

    def __init__(
        self, child: Child, regions: list[Region], pace: slicing.Pace | None, sampler: Sampler
    ) -> None:
        super().__init__(child, regions, pace, sampler)
        self.collection = len(regions) - 1 if len(regions) % 3 else None  # its region
        if self.collection is None:
            sampler.leave_out_imports()  # only the total has lines for fixtures
        self.outcomes: dict[int, Outcome] = {}
        self.lines: dict[int, list[SampledLines]] = {}  # by region
        self.intervals: dict[int, float] = {}  # that were planned between those samples
        self.endings: dict[int, CaseEnded] = {}  # of the tests that failed or were skipped
        self.position = 0
        self._refused_before = 0  # the present test
        self._refused = 0  # up to the child's last pause; a refusal is always followed by one

    @property
    def rank(self) -> int:
        return -1 if self.upcoming in (None, self.collection) else self.upcoming or 0

    def begin_statement(self) -> None:
        self.seconds, self.position = 0.0, max(0, self.rank) // 3
        super().begin_statement()

    def accept(self, message: Mark, received: float) -> None:
        ended = message["ended"]
        position, part = divmod(ended["index"], 3) if ended else (0, None)
        if not message.get("goes_on"):
            self._refused = self.child.refusals.count
        if ended and (part == _CALL or self.sampler.has_samples):
            self.lines[ended["index"]] = self.sampler.take()
            self.intervals[ended["index"]] = self.sampler.interval
        if ended and part == _AFTER and (outcome := ended["outcome"]) is not None:
            self.outcomes[position] = outcome
            if failure := outcome.get("failure"):
                self.endings[position] = self.child.ending_of(failure, self._refused_before)
            elif outcome.get("calls") == 0:
                self.endings[position] = _NEVER_CALLED
            self._refused_before = self._refused
        super().accept(message, received)


class PytestSession:
    def __init__(
        self,
        job: Job,
        folders: WorkingFolders,
        tests: Sequence[CollectedTest],
        envs: Sequence[str],
        sliced: bool,
        for_total: bool = False,
    ) -> None:
        """With `for_total`, the session also measures what `timed` holds afterwards."""
        self._job, self._folders, self._tests, self._sliced = job, folders, tests, sliced
        self.timed = {env: TimedSession() for env in envs if for_total}
        self._has_total = any(case.is_total for case in job.cases)
        self._threshold = job.executor.settings.threshold
        self._sides = [(job.name, env) for env in envs]
        parts = [Region(line=1, end_line=1, is_import=part != _CALL) for part in range(3)]
        self._regions = parts * len(tests) + (parts[:1] if for_total else [])
        self._collection = 3 * len(tests) if for_total else None
        has_run = any(self._earlier(test, env) for test in tests for env in envs)
        self._paces = {side: self._pace(side[1]) for side in self._sides if sliced or has_run}
        expected = {
            index: max(pace.seconds[index] for pace in self._paces.values())
            for index in range(len(self._regions) if has_run else 0)
        }
        self._watch = RegionWatch(expected, bool(job.executor.settings.timeout), self._show)
        self._in_turns = {  # the calls that only compute, and take long enough
            index
            for position, test in enumerate(tests if sliced else ())
            if expected.get(index := 3 * position + _CALL, 0.0) > LONGEST_STRETCH
            if slicing.is_cpu_bound(
                [self._earlier(test, env) for env in envs], test.case.regions, self._threshold
            )
        }
        totals = [self._earlier_totals(env) for env in envs]
        may_slice = sliced and all(totals) and COLLECTION not in slicing.waiting_statements(totals)
        if self._collection is not None and may_slice:
            self._in_turns.add(self._collection)

    def run(self, round_number: int) -> Visit:
        """Runs the session on every side, and returns a visit with the tests' samples.

        The samples end with the first test that ends a side's process. Raises BlockedError if a
        side seems to wait for a stopped side.
        """
        imports = [index for index, region in enumerate(self._regions) if region.is_import]
        tasks = {
            side: PytestTask(
                **self._folders.task(side[1]),
                imports=imports,
                exit_index=None,
                tests=ids_on(side[1], self._tests),
                in_turns=sorted(self._in_turns),
                collection=self._collection,
            )
            for side in self._sides
        }
        apart = imports if self._collection is None else [self._collection]
        waiting = frozenset(range(len(self._regions))) - self._in_turns
        program = ProgramPlan(
            self._regions,
            _Execution,
            lambda child, env: self._folders.sampler(child, env, apart),
            Turns(self._paces, waiting, _UNKNOWN_SECONDS) if self._sliced else None,
        )
        this = Round(self._job, round_number, program, self._watch)
        return this.run(tasks, TEST_SECONDS, partial(self._read, round_number))

    def _read(self, round_number: int, played: Played[_Execution]) -> list[Sample]:
        ends = [each.position for side, each in played.executions.items() if side in played.ended]
        positions = range(min(ends) + 1 if ends else len(self._tests))
        samples = [
            self._sample(position, side, played, round_number)
            for position in positions
            for side in self._sides
        ]
        for side, execution in played.executions.items() if self.timed else ():
            self._keep_for_total(self.timed[side[1]], execution, positions, played.contended)
        if round_number < EXECUTIONS_READ:
            self._add_warnings(samples, played)
        for side, execution in played.executions.items():
            if execution.final and round_number == 0:
                self._folders.take_inventory(side[1], execution.final["inventory"])
        return samples

    def _keep_for_total(
        self, timed: TimedSession, execution: _Execution, positions: range, contended: bool
    ) -> None:
        if collected := execution.regions.get(3 * len(self._tests)):
            times = collected.model_dump(include={"wall", "cpu", "queued", "slept", "idle"})
            timed.collection = RegionSample(index=COLLECTION, **times)
            sampled = (each for each in execution.sampler.finish() if each.of_imports)
            timed.lines = [_moved(each, COLLECTION, 1.0) for each in sampled]
        for position in execution.outcomes.keys() & positions:
            outcome = execution.outcomes[position]
            test = TimedTest([], outcome.get("shared", {}), [])
            for part in range(3):
                calls = (outcome.get("calls") or 1) if part == _CALL else 1
                own = execution.regions[3 * position + part]
                test.regions.append(_per_call_times(own, FIXTURES + part, calls))
                for each in execution.lines.get(own.index, []):
                    weight = _weight(each, execution.intervals[own.index])
                    weight *= region_seconds(own, contended) / own.wall if own.wall else 1.0
                    test.lines.append(_moved(each, FIXTURES + part, weight / calls))
            timed.tests[self._tests[position].case.name] = test

    def _add_warnings(self, samples: Sequence[Sample], played: Played[_Execution]) -> None:
        given = {side[1]: warnings_by_test(child) for side, child in played.children.items()}
        ids = {test.case.name: test.ids for test in self._tests}
        for sample in samples:
            if sample.status == "ok":
                test = ids[sample.case].get(sample.env) or ""
                sample.effects = Effects(warnings=given[sample.env].get(test, []))

    def _show(self, side: Side, index: int) -> None:
        label = f"{self._job.name} on {side[1]}"
        self._job.recorder.progress.steps(label, index // 3, len(self._tests))

    def _earlier(self, test: CollectedTest, env: str) -> list[Sample]:
        return [each for each in self._job.samples(test.case.name, env) if each.status == "ok"]

    def _earlier_totals(self, env: str) -> list[Sample]:
        return [each for each in self._job.samples(self._job.name, env) if each.status == "ok"]

    def _pace(self, env: str) -> slicing.Pace:
        """Returns how long each region is expected to take on one side.

        Tests share fixtures, so any test may be the one that sets up the slowest fixture.
        """
        earlier = [self._earlier(test, env)[:1] for test in self._tests]
        totals = self._earlier_totals(env)[:1]
        fixtures = (s.regions[_FIXTURES].wall for each in earlier for s in each)
        of_all = (part.wall for s in totals for part in s.regions[FIXTURES::2])
        dearest = max([*fixtures, *of_all], default=0.0)
        whole = Sample(case="", env=env, round=0)
        if self._collection is not None:
            unknown = RegionSample(index=0, wall=TEST_SECONDS, cpu=0.0, idle=TEST_SECONDS)
            collected = totals[0].regions[COLLECTION] if totals else unknown
            whole.regions.append(collected.model_copy(update={"index": self._collection}))
        for index in range(3 * len(self._tests)):
            position, part = divmod(index, 3)
            wall = idle = max(dearest, 1.0) if part != _CALL else _UNKNOWN_SECONDS
            if part == _CALL and earlier[position] and self._tests[position].case.screened:
                call = earlier[position][0].regions[_CALL]
                wall, idle = call.wall, call.idle
            elif part != _CALL and not self._tests[position].case.screened:
                wall = idle = _UNKNOWN_SECONDS + dearest  # a benchmark is warmed up there
            whole.regions.append(RegionSample(index=index, wall=wall, cpu=wall, idle=idle))
        return slicing.Pace([whole], self._regions, self._threshold)

    def _sample(
        self, position: int, side: Side, played: Played[_Execution], round_number: int
    ) -> Sample:
        execution, env = played.executions.get(side), side[1]
        outcome = execution.outcomes.get(position) if execution else None
        if execution and outcome is not None:
            ending = execution.endings.get(position)
            others = (each.outcomes.get(position, outcome) for each in played.executions.values())
            if not ending and len({each.get("skipped_subtests") for each in others}) > 1:
                ending = _OTHER_SUBTESTS
        else:
            ending = played.ended.get(side) or _NOT_RUN
        sample = self._job.recorder.sample(
            (self._tests[position].case.name, env), round_number, ending
        )
        if ending:
            sample.reason = self._folders.as_real(env, sample.reason or "")
            sample.detail = sample.detail and self._folders.as_real(env, sample.detail)
            if execution and ending.status == "failed":
                sample.halt = self._halt(execution, env, ending, position)
                may_refuse = not self._job.executor.settings.allow_writes
                is_refused = may_refuse and bool(REFUSED_WRITE.search(ending.reason))
                sample.is_our_doing = is_refused or bool(outcome and outcome.get("is_our_doing"))
        elif execution and outcome is not None:
            _fill(sample, execution.regions, position, outcome, execution.memory.origin)
            calls = outcome.get("calls", 1)
            sampled = execution.lines.get(3 * position + _CALL, [])
            lines = [_per_call(each, calls) for each in sampled]
            if self._has_total:  # which has the fixtures that tests share
                _leave_out(sum(outcome.get("shared", {}).values()), sample.regions[_FIXTURES])
            sample.lines = self._folders.renumbered(env, lines)
            sample.sliced = 3 * position + _CALL in self._in_turns
            sample.contended = played.contended
        return sample

    def _halt(self, execution: _Execution, env: str, ending: CaseEnded, position: int) -> Halt:
        errors = "" if ending.kind == "exception" else execution.child.all_errors()
        stack = halts.stack_of(ending, errors, partial(self._folders.stored_as, env))
        first = next((n for n, frame in enumerate(stack) if frame.is_users), len(stack))
        call = execution.regions.get(3 * position + _CALL)
        has_hung = (self._job.name, env) in self._watch.hung
        return Halt(
            kind="hang" if has_hung and ending.kind != "exception" else ending.kind,
            error=ending.error,
            seconds=round(call.wall if call else execution.elapsed, 3),
            stack=stack[first:],  # pytest's own frames say nothing
        )


def ids_on(env: str, tests: Sequence[CollectedTest]) -> list[str | None]:
    return [test.ids.get(env) for test in tests]


def _fill(
    sample: Sample,
    regions: Mapping[int, RegionSample],
    position: int,
    outcome: Outcome,
    origin: float | None,
) -> None:
    """Fills a test's sample with its times per call, its memory and its result.

    Memory is counted from the start of the test's call, so that no test is blamed for those before
    it.
    """
    fixtures, call = (regions[3 * position + part] for part in (_FIXTURES, _CALL))
    calls = outcome.get("calls", 1)
    own = _per_call_times(call, _CALL, calls)
    if (start := call.memory_before) is not None and origin is not None:
        own.memory_before = 0.0
        own.memory_after = round((call.memory_after or 0.0) - start, 3)
        own.memory_peak = round((call.memory_peak or 0.0) - start, 3)
        own.trace = [(at / calls, round(mb - start, 3)) for at, mb in call.trace]
        # The sides repeat a benchmark's function unequally often.
        retained = own.memory_after if calls == 1 else 0.0
        sample.memory = MemorySample(
            peak=own.memory_peak, retained=retained, after_imports=origin + start
        )
    sample.regions = [fixtures.model_copy(update={"index": _FIXTURES}), own]
    sample.result = outcome.get("result")
    sample.is_unseeded = outcome.get("is_unseeded", False) and calls == 1  # many even it out


def _per_call_times(region: RegionSample, index: int, calls: int) -> RegionSample:
    times = {name: getattr(region, name) / calls for name in ("wall", "cpu", "queued", "idle")}
    return RegionSample(index=index, slept=region.slept, **times)


def _leave_out(seconds: float, region: RegionSample) -> None:
    kept = max(0.0, 1 - seconds / region.wall) if region.wall else 1.0
    for name in ("wall", "cpu", "queued", "idle"):
        setattr(region, name, getattr(region, name) * kept)


def _weight(sampled: SampledLines, interval: float) -> float:
    """Returns how many regions like it a sampled region stands for (Horvitz and Thompson, 1952).

    A region that is shorter than the interval is sampled only by chance.
    """
    seconds = sum(sampled.watched.values())
    return max(1.0, interval / seconds) if seconds else 1.0


def _moved(sampled: SampledLines, region: int, scale: float) -> SampledLines:
    """Returns a copy of stack samples as those of one of the total's regions, with scaled times."""
    scaled = (
        {"region": region, "seconds": each.seconds * scale, "variance": each.variance * scale**2}
        | {"overlapped": each.overlapped * scale}
        for each in sampled.lines
    )
    return SampledLines(
        interval=sampled.interval * scale,
        of_imports=sampled.of_imports,
        watched={region: sum(sampled.watched.values()) * scale},
        lines=[
            each.model_copy(update=new) for each, new in zip(sampled.lines, scaled, strict=True)
        ],
        checksums=dict(sampled.checksums),
    )


def _per_call(sampled: SampledLines, calls: int) -> SampledLines:
    """Returns a test's stack samples in the form that its case stores.

    All lines are assigned to the region of the test's call, and the sampling interval is divided by
    `calls`. Little else is kept, since a thousand tests may share the run's file of samples.
    """
    seconds = sum(sampled.watched.values())
    files = {place.file for each in sampled.lines for place in each.path}
    return SampledLines(
        interval=sampled.interval / calls,
        watched={_CALL: seconds},
        lines=[each.model_copy(update={"region": _CALL}) for each in sampled.lines],
        frames=sampled.frames if seconds >= _FEWEST_STACKS_FOR_A_FLAME * sampled.interval else [],
        checksums={file: each for file, each in sampled.checksums.items() if file in files},
    )
