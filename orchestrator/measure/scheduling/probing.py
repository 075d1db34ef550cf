"""After the timing: runs each probe on the jobs that it selects, as far as the budget allows."""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from orchestrator.analysis import memory
from orchestrator.analysis.contrasts import Contrast, contrasts, diagnosis_of, sides_of
from orchestrator.analysis.lines.compare import compare_lines
from orchestrator.analysis.suites import MOST_PROBED_TESTS, lies_in_few_tests
from orchestrator.analysis.whole import imports_lost_most
from orchestrator.measure.jobs import Job, Probed
from orchestrator.measure.processes.children import CaseEnded
from orchestrator.measure.processes.executor import Executor
from orchestrator.measure.recorder import Recorder
from orchestrator.measure.scheduling.lanes import Dispatch
from orchestrator.measure.scheduling.stopping import looks_slower
from orchestrator.model.case import Side
from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.records import Notice
from orchestrator.model.run import Run
from orchestrator.probes import Probe, Targets, all_probes, side_seconds, visit_seconds

_LEAST_PROBE_SECONDS = 5.0  # for a side, however little of the budget is left


def diagnose(
    executor: Executor, recorder: Recorder, jobs: Sequence[Job], only_urgent: bool = False
) -> None:
    """Runs each probe on the jobs that it selects, as far as the budget allows."""
    if only_urgent:
        jobs = [job for job in jobs if all(case.is_program for case in job.cases)]
    measured, settings = _measured(recorder.run, jobs), executor.settings
    by_name = {job.name: job for job in jobs}
    probes = (each for each in all_probes() if each.is_urgent or not only_urgent)
    for probe in sorted(probes, key=lambda probe: probe.order_for(measured)):
        targets = probe.select(measured, settings)
        chosen = [by_name[name] for name in targets]
        if probe.any_order and not executor.deadline.seconds:
            chosen.sort(key=lambda job: job.key)
        _run(probe, chosen, targets, executor, recorder)
    executor.affordable_seconds = math.inf


def _measured(run: Run, jobs: Sequence[Job]) -> Targets:
    """Returns the comparisons that can be probed, by the name of their job.

    The job with the worst slowdown comes first, in case the budget runs out.
    """
    measured = {}
    for job in jobs:
        found = (each for case in job.cases if case.probeable for each in contrasts(run, case))
        comparable = [each for each in found if each.comparable]
        if any(each.case.regions and not each.case.is_program for each in comparable):
            comparable = _worst_tests(comparable)
        if comparable:
            measured[job.name] = comparable
    return dict(sorted(measured.items(), key=lambda item: -max(c.time().change for c in item[1])))


def _worst_tests(found: Sequence[Contrast]) -> list[Contrast]:
    """Returns the few tests that got worse and lost the most time.

    The suite's total comes first, unless those tests explain it.
    """
    tests = [each for each in found if not each.case.is_total]
    totals = [
        each
        for each in found
        if each.case.is_total
        if imports_lost_most(each)
        or not lies_in_few_tests(
            each.time(), (t.time() for t in tests if t.other[1] == each.other[1])
        )
    ]
    worse = (
        each
        for each in tests
        if each.time().worse
        or compare_lines(each).worst
        or memory.needs_growth_probe(each.case, *each.paired_samples())
    )
    return totals + sorted(worse, key=lambda each: -each.time().lost)[:MOST_PROBED_TESTS]


def _run(
    probe: Probe[Any], jobs: Sequence[Job], targets: Targets, executor: Executor, recorder: Recorder
) -> None:
    waiting = {job.name: _cost(probe, job, targets[job.name]) for job in jobs}
    done: Targets = {}
    costs, began, started = dict(waiting), time.monotonic(), set[str]()

    def wanted(job: Job, sides: Sequence[Side]) -> bool:
        if probe.has_enough(done, executor.settings):
            return False
        to_go = sum(waiting.values())
        position, cost = len(jobs) - len(waiting), waiting.pop(job.name)
        stored = (diagnosis_of(recorder.run, side) for side in sides)
        if all(probe.name in {*each.records, *each.problems} for each in stored):
            done[job.name] = targets[job.name]  # after an earlier round, or before an interruption
            return False
        # A profile takes up to twenty times as long as its case, so only earlier ones can tell.
        ran = [costs[name] for name in done if name in started]
        pace = (time.monotonic() - began) / sum(ran) if any(ran) else None
        recorder.progress.step(probe.label, position, len(jobs), pace and pace * to_go)
        started.add(job.name)
        left = executor.deadline.left(overrunning=any(map(looks_slower, targets[job.name])))
        if cost > max(0.0, left):
            recorder.notice(_out_of_time(probe))
            return False
        # What is spare may go to any one execution, since half a probe is worth nothing.
        each = left - cost + max(side_seconds(targets[job.name])) * _slowdown(probe, job)
        executor.affordable_seconds = max(_LEAST_PROBE_SECONDS, each)
        return True

    def keep(job: Job, probed: Probed, lanes: int) -> None:
        done[job.name] = targets[job.name]
        for side, result in probed.items():
            diagnosis = Diagnosis(case=side[0], env=side[1])
            if isinstance(result, CaseEnded):
                diagnosis.problems[probe.name] = result.reason
            else:
                probe.store(diagnosis, result)
            recorder.diagnosis(diagnosis)

    def watch(job: Job, sides: Sequence[Side]) -> Probed:
        return dict(probe.observe(partial(job.probe, probe.name), targets[job.name]))

    work = [(job, sides_of(targets[job.name])) for job in jobs]
    Dispatch(executor, wanted, watch, _failed, keep).run(work)


def _cost(probe: Probe[Any], job: Job, found: Sequence[Contrast]) -> float:
    if job.has_ridden(probe.name, sides_of(found)):
        return 0.0
    shared = job.shared_seconds(probe.name, sides_of(found))
    each = (visit_seconds(found) - shared) * _slowdown(probe, job)
    return probe.fixed_seconds + shared + each * probe.executions


def _slowdown(probe: Probe[Any], job: Job) -> float:
    return job.diagnosis_cost if probe.slows_libraries else 1.0


def _out_of_time(probe: Probe[Any]) -> Notice:
    doing = probe.label[0].lower() + probe.label[1:]
    return Notice(
        message=f"The budget left no time for {doing}, in one case or more.",
        remedy="Raise --budget.",
        until_resumed=True,
    )


def _failed(probed: Probed) -> bool:
    return any(isinstance(each, CaseEnded) and each.status == "failed" for each in probed.values())
