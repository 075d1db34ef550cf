"""A suite of tests. A round is one session on each side, of the tests that are still open.

While the suite's total is open, that is all of them.
"""

import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from pydantic import JsonValue

from orchestrator.analysis.contrasts import SHORTEST_REGION, contrasts
from orchestrator.analysis.devices import used_gpu
from orchestrator.analysis.suites import MOST_PROBED_TESTS, kind_of_failure
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.processes.parents import ParentKey
from orchestrator.measure.programs.executions import BlockedError, run_at_once
from orchestrator.measure.programs.working_folder import WorkingFolders
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.workload import Workload
from orchestrator.model.case import Side
from orchestrator.model.records import Notice
from orchestrator.model.sample import Sample, Visit
from orchestrator.phrases import join_words, plural
from orchestrator.probes import probe_named
from orchestrator.worker.protocol import ProbeOptions, PytestTask
from orchestrator.workloads.pytest.collection import TEST_SECONDS, CollectedTest, collect
from orchestrator.workloads.pytest.session import PytestSession, ids_on
from orchestrator.workloads.pytest.total import BODY_LINE, TimedSession, add_up, total_case

_MOST_RATIO_WHEN_ALONE = 2.0  # to its usual time; past it, a test depends on those before it
_LEAST_COST_PAID_ONCE = 0.01  # seconds; a smaller one is not worth a session to find out
_MOST_SECONDS_OF_COMPANY = 30.0  # in the tests that may take such a cost over


class SuiteJob(Job):
    def __init__(
        self,
        suite: Workload,
        taken: Collection[str],
        permitted: str | None,
        executor: Executor,
        recorder: Recorder,
    ) -> None:
        """Collects the suite's tests. Tests that are named in `taken` belong to another job.

        A measured test may depend on earlier tests that are not measured. Those are run only if
        they match the pattern `permitted`.
        """
        super().__init__(suite.name, ParentKey(executor.cpus), executor, recorder)
        self._folders = WorkingFolders(suite, executor, recorder)
        self._tests = collect(suite, self._folders, executor, recorder)
        self._permitted = permitted
        self._counted: set[str] = set()  # the tests of the total
        self._dependent: set[str] = set()  # those that need the tests before them
        self._independent: set[str] = set()  # those that have shown that they do not
        self._chances = 2 if executor.settings.slicing else 0
        self._sessions: list[Visit] = []  # of the present visit
        own = [test for test in self._tests if test.case.name not in taken]
        self.cases = [test.case for test in own]
        if any(len(test.ids) == len(executor.variants) for test in own):
            self.cases.append(total_case(suite.name, executor.cpus))
        self.ruled_out = {(t.case.name, env): e for t in own for env, e in t.endings.items()}

    def register(self) -> None:
        super().register()
        chosen = {case.name for case in self.cases if not case.is_total}
        may_run = chosen or {test.case.name for test in self._tests}
        self._counted = set(may_run)
        if self._permitted is not None:
            names = [test.case.name for test in self._tests]
            may_run = may_run | self.recorder.names.matching(names, self._permitted)
        self._tests = [test for test in self._tests if test.case.name in may_run]
        if any(test.ids for test in self._tests):
            self.recorder.progress.say(
                f"{self.name} has {plural(len(self._counted), 'test')} to measure. Each runs "
                f"about 3 to 9 times in each environment. "
                f"{self._folders.describe()}"
            )

    def visit(self, round_number: int, sides: Sequence[Side], seconds: float) -> Visit:
        envs = list(dict.fromkeys(env for _, env in sides))
        totals = {
            env: self.recorder.sample((n, env), round_number) for n, env in sides if n == self.name
        }
        own = [side for side in sides if side[0] != self.name]
        names, self._sessions = {name for name, _ in own}, []
        tests = self._to_run(names | self._in_total() if totals else names)
        if used_gpu(sample for side in sides for sample in self.samples(*side)):
            self._chances = 0  # a GPU goes on working while its process is stopped
        sliced = self._chances > 0 and all(self.samples(*side) for side in sides)
        timed = {env: TimedSession() for env in envs if totals}
        samples, unbroken = self._run(tests, envs, round_number, sliced, timed=timed)
        if totals:
            add_up(totals, timed, samples.values())
            for env, total in totals.items():
                total.lines = self._folders.renumbered(env, total.lines)
        if round_number == 0:
            self._tell_failures(samples, envs)
        try:
            in_company = self._with_predecessors(tests) & unbroken
            samples |= self._confirmed(samples, names, in_company, envs, round_number, sliced)
            self._try_last([[samples[name, env] for env in envs] for name in names], round_number)
        except KeyboardInterrupt:
            self.recorder.visit(self._visit_of(samples, own, totals.values()))
            raise
        return self._visit_of(samples, own, totals.values())

    def _visit_of(
        self, samples: Mapping[Side, Sample], sides: Sequence[Side], totals: Iterable[Sample]
    ) -> Visit:
        by_test: dict[str, list[Sample]] = {}
        for side in sorted(sides):
            by_test.setdefault(side[0], []).append(samples[side])
        self._excuse_shared_failures(list(by_test.values()))
        return Visit(
            samples=[*(samples[side] for side in sides), *totals],
            foreign_load=self._sessions[0].foreign_load if self._sessions else None,
            throttled=sum(session.throttled for session in self._sessions),
        )

    def _in_total(self) -> set[str]:
        own = (test for test in self._tests if test.case.name in self._counted)
        return {t.case.name for t in own if not (t.endings or self._ends_a_session(t))}

    def _tell_failures(self, samples: Mapping[Side, Sample], envs: Sequence[str]) -> None:
        """Says at once which tests fail on one side only, since confirming that takes long."""
        baseline = self.recorder.baseline
        for env in envs if baseline in envs else ():
            failed = [
                sample
                for (name, side), sample in samples.items()
                if side == env and sample.status == "failed" != samples[name, baseline].status
            ]
            kinds = Counter(
                kind_of_failure(s.halt.error, s.halt.kind, "") if s.halt else "failure"
                for s in failed
            )
            if failed:
                counts = join_words(f"{count:,} × {kind}" for kind, count in kinds.most_common(5))
                self.recorder.progress.say(
                    f"Failing on {env} and not on {baseline}: {counts}. "
                    f"The first is {failed[0].case}."
                )

    def _confirmed(
        self,
        samples: Mapping[Side, Sample],
        names: set[str],
        in_company: set[str],
        envs: Sequence[str],
        round_number: int,
        sliced: bool,
    ) -> dict[Side, Sample]:
        """Runs the named tests again whose result is doubtful, and returns the new samples."""
        doubted = {
            name
            for name in names
            if self._is_doubtful([samples[name, env] for env in envs], name in in_company, sliced)
        }
        self._independent |= names - in_company - doubted
        if not doubted:
            return {}
        self._dependent |= doubted - in_company
        with_earlier = self._to_run(doubted, doubted)
        again, _ = self._run(with_earlier, envs, round_number, sliced=False, repeats=True)
        sides = [(name, env) for name in doubted for env in envs]
        self._chances -= sliced and any(
            samples[side].status != again[side].status for side in sides if side[0] in in_company
        )
        return {side: again[side] for side in sides}

    def _try_last(self, by_test: Sequence[Sequence[Sample]], round_number: int) -> None:
        """Runs the tests that lost the most once more, after the tests that follow them.

        A loss that then goes away is paid once, by whichever test comes first. It must go away
        twice, so that noise cannot excuse a test.
        """
        if round_number != 1 or not any(case.is_total for case in self.cases):
            return
        losses = {
            each[0].case: _large_loss([s.regions[-1].wall for s in each])
            for each in by_test
            if all(s.status == "ok" for s in each)
        }
        suspects = [
            n for n in sorted(losses, key=lambda n: -losses[n])[:MOST_PROBED_TESTS] if losses[n]
        ]
        by_name = {each[0].case: each for each in by_test}
        for _ in range(2):
            tests = self._after_company(suspects)
            if not tests or self.executor.deadline.left(overrunning=False) <= 0:
                return
            envs = [sample.env for sample in by_name[suspects[0]]]
            late, _unbroken = self._run(tests, envs, round_number, sliced=False)
            for name in list(suspects):
                tried = [late[name, env] for env in envs]
                seconds = [each.regions[-1].wall for each in tried if each.status == "ok"]
                if len(seconds) < len(tried) or _large_loss(seconds) > losses[name] / 2:
                    suspects.remove(name)
                    continue
                for sample, own in zip(by_name[name], seconds, strict=True):
                    sample.late_calls = [*sample.late_calls, own]

    def _after_company(self, names: Collection[str]) -> list[CollectedTest]:
        """Returns the named tests after some that follow them, or nothing if none does."""
        chosen = [test for test in self._tests if test.case.name in names]
        later = self._tests[self._tests.index(chosen[0]) :] if chosen else []
        company, seconds, usable = [], 0.0, self._in_total() - self._not_passing() - {*names}
        for test in (each for each in later if each.case.name in usable):
            first = self.samples(test.case.name, self.recorder.baseline)[:1]
            seconds += sum(part.wall for sample in first for part in sample.regions)
            if seconds < _MOST_SECONDS_OF_COMPANY:
                company.append(test)
        return [*company, *chosen] if company else []

    def _to_run(self, names: Collection[str], dependent: Iterable[str] = ()) -> list[CollectedTest]:
        """Returns the tests to run in order to measure the named ones.

        If a named test depends on earlier tests, the tests before it are included too. Of those,
        any that has crashed or hung is left out.
        """
        needy = {*dependent, *self._dependent.intersection(names)}
        last = max((n for n, test in enumerate(self._tests) if test.case.name in needy), default=0)
        return [
            test
            for position, test in enumerate(self._tests)
            if test.case.name in names or (position < last and not self._ends_a_session(test))
        ]

    def _ends_a_session(self, test: CollectedTest) -> bool:
        samples = (s for env in test.ids for s in self.samples(test.case.name, env))
        return any(sample.halt and sample.halt.kind != "exception" for sample in samples)

    def _with_predecessors(self, tests: Sequence[CollectedTest]) -> set[str]:
        """Returns the names of those `tests` that run with all of the suite's earlier tests."""
        chosen, found = {test.case.name for test in tests}, set()
        for test in self._tests:
            if test.case.name in chosen:
                found.add(test.case.name)
            elif not (test.endings or self._ends_a_session(test)):
                break
        return found

    def _is_doubtful(self, samples: Sequence[Sample], in_company: bool, sliced: bool) -> bool:
        """Returns whether a test must be run again before its result is believed.

        That is so if the result may be due to chance, to the sides taking turns, or to earlier
        tests being left out.
        """
        if any(sample.halt and sample.halt.kind != "exception" for sample in samples):
            return sliced or not in_company
        if failed := [sample for sample in samples if sample.status == "failed"]:
            return sliced or not in_company or len(failed) < len(samples)
        return not in_company and any(map(self._did_other_work, samples))

    def _did_other_work(self, sample: Sample) -> bool:
        """Returns whether a test's CPU time was far from its median in earlier rounds.

        That happens when the test is now the first to import something, or to fill a cache.
        """
        earlier = [each for each in self.samples(sample.case, sample.env) if each.regions]
        if not earlier or not sample.regions:
            return bool(earlier)
        usual = statistics.median(each.regions[-1].cpu for each in earlier) + SHORTEST_REGION
        ratio = (sample.regions[-1].cpu + SHORTEST_REGION) / usual
        return max(ratio, 1 / ratio) > _MOST_RATIO_WHEN_ALONE

    def _run(
        self,
        tests: list[CollectedTest],
        envs: Sequence[str],
        round_number: int,
        sliced: bool,
        repeats: bool = False,
        timed: Mapping[str, TimedSession] | None = None,
    ) -> tuple[dict[Side, Sample], set[str]]:
        """Runs the tests on every side. Returns their samples, and the tests of the first session.

        If a test ends its process, a new pytest session is started for the tests after it. With
        `repeats`, that begins with the tests before it again, since later ones may need them. What
        the total needs is added to `timed`.
        """
        samples: dict[Side, Sample] = {}
        unbroken: set[str] = set()
        while any((test.case.name, envs[0]) not in samples for test in tests):
            in_turns = sliced and self._chances > 0
            session = PytestSession(self, self._folders, tests, envs, in_turns, bool(timed))
            try:
                self._sessions.append(session.run(round_number))
            except BlockedError:
                self._chances = 0
                continue
            for env, kept in (timed or {}).items():
                kept.extend(session.timed[env])
            taken = self._sessions[-1].samples
            samples = {(each.case, each.env): each for each in taken} | samples
            ran = {each.case for each in taken}
            unbroken = unbroken or ran
            tests = [t for t in tests if t.case.name not in ({taken[-1].case} if repeats else ran)]
        return samples, unbroken

    def _excuse_shared_failures(self, by_test: Sequence[Sequence[Sample]]) -> None:
        """Turns the tests that fail on every side into skips, unless all tests do.

        Such a test says nothing of the difference between the sides.
        """
        failing = [each for each in by_test if all(map(_failed_by_itself, each))]
        if not failing or len(failing) == len(self._counted):
            return
        message = f"{plural(len(failing), 'test')} failed on every side, and so went unmeasured, "
        example = f"such as {failing[0][0].case}: {failing[0][0].reason}"
        self.recorder.notice(Notice(message=message + example))
        for sample in (sample for each in failing for sample in each):
            sample.status, sample.halt = "skipped", None
            sample.reason = f"It fails on every side. {sample.reason}"

    def _not_passing(self) -> set[str]:
        sides = ((test.case.name, env) for test in self._tests for env in test.ids)
        return {s.case for side in sides for s in self.samples(*side)[-1:] if s.status != "ok"}

    def probe(self, name: str, sides: Sequence[Side], more: ProbeOptions | None = None) -> Probed:
        found = {side: self._watch(name, side, more or {}) for side in sides}
        # A test that did without most earlier ones may have needed one of the few that still ran.
        failed = {case for (case, _), each in found.items() if isinstance(each, CaseEnded)}
        again = [side for side in sides if side[0] in failed & self._independent]
        self._independent -= failed
        return found | {side: self._watch(name, side, more or {}) for side in again}

    def _watch(self, name: str, side: Side, more: ProbeOptions) -> JsonValue | CaseEnded:
        case, env = next(each for each in self.cases if each.name == side[0]), side[1]
        if case.is_total:
            tests = self._to_run(self._in_total() - self._not_passing())
        else:
            tests = self._to_run([case.name], {case.name} - self._independent)
        task = PytestTask(
            **self._folders.task(env),
            probe=name,
            probe_options=probe_named(name).options(contrasts(self.recorder.run, case)) | more,
            tests=ids_on(env, tests),
            in_turns=[],
            collection=0 if case.is_total else None,
            imports=[0, 2],
            exit_index=None,
            statement_lines=[0, BODY_LINE, 0] if case.is_total else [case.regions[-1].line] * 3,
        )
        if not case.is_total:
            task["path"] = f"{task['roots'][-1]}/{tests[-1].ids[env].partition('::')[0]}"
        with self.executor.workers(self.key, {side: task}, TEST_SECONDS) as workers:
            replies = run_at_once(workers, [side], workers.children[side].limits.seconds)
        return workers.ended.get(side) or replies[side]["probe"]


def _failed_by_itself(sample: Sample) -> bool:
    """Returns whether a test failed, and verdiff had no part in that."""
    return sample.status == "failed" and not (sample.needs or sample.is_our_doing)


def _large_loss(seconds: Sequence[float]) -> float:
    """Returns the most that a side lost on the first, if it took twice as long, and else zero."""
    lost = max(seconds) - seconds[0]
    return lost if lost > max(seconds[0], _LEAST_COST_PAID_ONCE) else 0.0
