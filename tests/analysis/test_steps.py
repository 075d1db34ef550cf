"""Start-up, the time per step and their consequences, from made-up checkpoints."""

import numpy as np
import pytest

from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.step_times import seconds_per_step
from orchestrator.analysis.steps import compare_steps
from orchestrator.measure.host.machine import describe
from orchestrator.measure.scheduling.stopping import is_settled
from orchestrator.model.case import Case, Region
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Manifest, Run, Settings, WorkloadRecord
from orchestrator.model.sample import MemorySample, RegionSample, Sample, Visit
from orchestrator.model.steps import Steps, Unit, Window
from orchestrator.report.wording.steps import describe_steps

UNIT = Unit(key="k", kind="fit", file="job.py", line=1, total=10_000)
STEADY = np.full(200, 0.01)


def compared(*sides, **options):
    return compare_steps(contrast_of(*sides, **options))


def contrast_of(baseline, env, counts=(200,) * 5):
    """Each side is its seconds before the first step, and those of each step."""
    random = np.random.default_rng(0)
    case = Case(name="job", workload="job", kind="script", regions=[Region(line=1, end_line=1)])
    manifest = Manifest(
        verdiff="0",
        created="2026-01-01T00:00:00Z",
        id="0",
        command=[],
        settings=Settings(),
        machines=[describe(1)],
        environments=[EnvironmentRecord(name=name) for name in ("old", "new")],
        workloads=[WorkloadRecord(name="job", kind="script", path="job.py", digest="")],
        cases=[case],
    )
    run = Run(manifest, sources={"job.py": "model.fit()"})
    for number, count in enumerate(counts):
        samples = []
        for name, (before, steps) in {"old": baseline, "new": env}.items():
            spent = np.array([before, *steps[:count]]) * random.normal(1, 0.01, count + 1)
            wall, done = np.cumsum(spent).tolist(), list(range(count + 1))
            sample = Sample(case="job", env=name, round=number)
            sample.regions = [RegionSample(index=0, wall=wall[-1], cpu=wall[-1])]
            sample.steps = Steps(unit=UNIT, count=count, done=done, wall=wall, cpu=wall)
            sample.window = Window(steps=count, cause="budget")
            samples.append(sample)
        run.add(Visit(samples=samples))
    return contrasts(run, case)[0]


def test_a_cost_once_and_a_saving_in_every_step_have_a_break_even():
    steps = 0.7 * STEADY
    steps[0] += 3  # tracing
    steps[40] += 1  # the first validation
    found = compared((1, STEADY), (1, steps))
    assert (found.startup.verdict, found.per_step.verdict) == ("slower", "faster")
    assert found.startup.lost == pytest.approx(4, rel=0.02)
    assert found.break_even == pytest.approx(4 / 0.003, rel=0.03)
    assert found.projection.seconds == pytest.approx(5 + 70, rel=0.01)
    assert "saves 30% a step: it is ahead after about 1,300 steps" in describe_steps(found, "new")


def test_a_cost_that_recurs_belongs_to_the_steps():
    steps = STEADY.copy()
    steps[24::25] += 0.25
    found = compared((1, STEADY), (1, steps))
    assert found.startup.verdict != "slower"
    assert found.per_step.ratio == pytest.approx(2, rel=0.02)


def test_steps_that_grow_on_one_side_are_told_and_have_no_break_even():
    found = compared((2, STEADY), (1, STEADY * np.linspace(1, 3, 200)))
    assert found.grows_anew
    assert found.growth == pytest.approx(2, rel=0.05)
    assert found.break_even is None


def test_a_validation_that_falls_more_often_in_the_late_steps_is_no_growth():
    steps = STEADY.copy()
    steps[35::36] += 0.1
    found = compared((1, steps), (1, steps))
    assert (found.baseline_growth, found.growth) == (None, None)


def test_a_round_that_was_cut_elsewhere_is_left_out():
    found = compared((1, STEADY), (1, STEADY), counts=(50, 200, 200, 200))
    assert (found.count, found.per_step.rounds) == (200, 3)


def test_a_stall_among_the_first_steps_is_no_part_of_a_reported_time_per_step():
    def steps(stall):
        spent = np.full(41, 0.001)
        spent[1], spent[3] = 0.2, 0.001 + stall
        wall = np.cumsum(spent).tolist()
        return Steps(unit=UNIT, count=40, done=list(range(41)), wall=wall, cpu=wall)

    assert seconds_per_step([steps(0.0), steps(0.5)]) == pytest.approx([0.001, 0.001])


@pytest.mark.parametrize(("step", "is_answered"), [(0.98, True), (1.08, False)])
def test_a_cut_job_with_another_finding_goes_on_only_if_its_steps_look_slower(step, is_answered):
    contrast = contrast_of((1, STEADY), (1.25, step * STEADY), counts=(200,) * 6)
    for number, (old, new) in enumerate(contrast.rounds):
        old.memory, new.memory = (MemorySample(peak=mb, retained=mb) for mb in (100, 300))
        noise = (0.93, 1.07)[number % 2]
        new.steps.wall = new.steps.cpu = [noise * each for each in new.steps.wall]
        new.regions[0].wall = new.regions[0].cpu = new.steps.wall[-1]
        old.steps.unit = new.steps.unit = UNIT.model_copy(update={"total": 100_000})
    assert is_settled(contrasts(contrast.run, contrast.case)[0]) == is_answered
