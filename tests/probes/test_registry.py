"""Which jobs each probe selects, and what becomes of its records."""

import json
from datetime import UTC, datetime

import pytest

from orchestrator.analysis import compare
from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.memory import estimate_memory
from orchestrator.model.case import Case
from orchestrator.model.diagnosis import Diagnosis, NativeTimes
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.records import Record
from orchestrator.model.run import Machine, Manifest, Run, Settings
from orchestrator.model.sample import Batches, MemorySample, Sample, Visit
from orchestrator.probes import Probe, all_probes, analyse, cprofile, memory

STEADY = {"seconds": 1.0, "memory": [0.0] * 8}
SLOWER = STEADY | {"seconds": 2.0}
PLATEAU = STEADY | {"memory": [50.0] * 8}
GROWING = STEADY | {"memory": [float(n) for n in range(8)]}


class Count(Record):
    count: int


class Counting(Probe[Count]):
    name, label, record_type = "counting", "Counting", Count

    def compare(self, baseline, env, comparison):
        return {"more": env.count - baseline.count}


def sample(case, env, number, seconds, memory):
    times, zeros = [seconds] * 8, [0] * 8
    batches = Batches(
        calls=[1] * 8, wall=times, cpu=times, queued=zeros, slept=zeros, memory=memory
    )
    levels = MemorySample(peak=max(memory), retained=memory[-1])
    return Sample(case=case, env=env, round=number, batches=batches, memory=levels)


def run_of(cases, rounds=4):
    """`cases` says how the new side of each behaves; the old one is steady."""
    manifest = Manifest(
        verdiff="0",
        created=datetime(2026, 1, 1, tzinfo=UTC),
        settings=Settings(),
        machines=[Machine(id="m", os="", architecture="", cpu="", cores=1, memory_gb=1)],
        environments=[EnvironmentRecord(name="old"), EnvironmentRecord(name="new")],
        workloads=[],
        cases=[Case(name=name, workload="w", kind="time") for name in cases],
    )
    visits = [
        Visit(samples=[sample(name, "old", number, **STEADY), sample(name, "new", number, **new)])
        for name, new in cases.items()
        for number in range(rounds)
    ]
    return Run(manifest, visits)


def selected(probe, cases, **settings):
    run = run_of(cases)
    measured = {case.name: contrasts(run, case) for case in run.manifest.cases}
    return list(probe.select(measured, Settings(**settings)))


def with_records(name, old, new):
    run = run_of({"a": STEADY})
    for env, record in (("old", old), ("new", new)):
        run.diagnoses.add(Diagnosis(case="a", env=env, records={name: record}))
    return run


def test_the_probes_run_in_the_order_of_the_findings_that_they_serve():
    names = [probe.name for probe in all_probes()]
    assert names == [
        "values",
        "growth",
        "import_profile",
        "profile",
        "line_profile",
        "ops",
        "symbols",
        "calls",
        "scenes",
    ]


def test_only_what_changed_is_profiled_unless_all_are_asked_for():
    cases = {f"steady{n}": STEADY for n in range(cprofile.QUICK_PROFILES + 2)} | {"slow": SLOWER}
    assert selected(cprofile.PROBE, cases) == ["slow"]
    assert selected(cprofile.PROBE, cases, profile_all=True) == list(cases)
    few = list(cases)[: cprofile.QUICK_PROFILES]
    assert selected(cprofile.PROBE, cases, profile_all=True, quick=True) == [*few, "slow"]


def test_one_plateau_is_watched_only_where_nothing_grows():
    cases = {"steady": STEADY, "a": PLATEAU, "b": PLATEAU}
    assert selected(memory.PROBE, cases) == ["a"]
    assert selected(memory.PROBE, cases | {"growing": GROWING}) == ["growing"]


def test_records_are_keys_of_the_file_whether_or_not_their_probe_is_known():
    stored = {"case": "a", "env": "old", "ops": {"seconds": {"Sin": 1.0}}, "later": {"x": [1]}}
    diagnosis = Diagnosis.model_validate_json(json.dumps(stored))
    assert diagnosis.records == {"ops": NativeTimes(seconds={"Sin": 1.0}), "later": {"x": [1]}}
    assert json.loads(diagnosis.model_dump_json(exclude_defaults=True)) == stored


def test_a_finding_is_kept_under_its_probes_name():
    run = with_records("counting", Count(count=2), Count(count=5))
    assert compare.analyse(run, [Counting()]).comparisons[0].probes == {"counting": {"more": 3}}
    assert analyse(run).comparisons[0].probes == {}


def test_a_record_of_the_wrong_shape_is_a_problem_whether_new_or_stored():
    diagnosis = Diagnosis(case="a", env="old")
    Counting().store(diagnosis, {"count": "many"})
    assert not diagnosis.records
    assert "cannot be used" in diagnosis.problems["counting"]

    run = with_records("counting", {"count": 2}, {"count": "many"})
    (found,) = compare.analyse(run, [Counting()]).comparisons
    assert (found.probes, [each.env for each in found.failed_probes]) == ({}, ["new"])


@pytest.mark.parametrize(("rounds", "interval"), [(2, (None, None)), (4, (49, 51))])
def test_a_search_follows_the_memory_estimate_that_the_report_shows(rounds, interval):
    run = run_of({"a": PLATEAU}, rounds)
    found = estimate_memory(contrasts(run, run.manifest.cases[0])[0], "retained")
    assert (found.verdict, found.delta_mb, (found.low, found.high)) == ("more", 50, interval)
    assert found == analyse(run).comparisons[0].memory.retained
