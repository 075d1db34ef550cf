"""Many tests that are timed once a round, by simulation."""

from datetime import UTC, datetime

import numpy as np

from orchestrator.analysis.contrasts import all_contrasts
from orchestrator.analysis.intervals import MAX_ROUNDS
from orchestrator.measure.scheduling.stopping import is_settled, open_contrasts
from orchestrator.model.case import Case, Region
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Machine, Manifest, Run, Settings
from orchestrator.model.sample import RegionSample, Sample, Visit

REGIONS = [Region(line=1, end_line=1, is_import=True), Region(line=1, end_line=2)]


def screened(ratios, seed):
    """Tests of 20 ms, whose timings have a spread of 15% and now and then a stall."""
    random = np.random.default_rng(seed)
    own = {"workload": "tests", "kind": "pytest", "regions": REGIONS, "screened": True}
    cases = [Case(name=str(number), **own) for number in range(len(ratios))]
    manifest = Manifest(
        verdiff="0",
        created=datetime(2026, 1, 1, tzinfo=UTC),
        settings=Settings(),
        machines=[Machine(id="m", os="", architecture="", cpu="", cores=1, memory_gb=1)],
        environments=[EnvironmentRecord(name="old"), EnvironmentRecord(name="new")],
        workloads=[],
        cases=cases,
        comparison_count=len(cases),
    )
    run = Run(manifest)
    for number in range(MAX_ROUNDS):
        samples = []
        for contrast in open_contrasts(run, cases, is_settled, MAX_ROUNDS):
            for env, ratio in (("old", 1.0), ("new", ratios[int(contrast.case.name)])):
                wall = 0.02 * ratio * random.lognormal(0, 0.15) * (1 + (random.random() < 0.02))
                call = RegionSample(index=1, wall=wall, cpu=wall)
                samples.append(
                    Sample(case=contrast.case.name, env=env, round=number, regions=[call])
                )
        if not samples:
            break
        run.add(Visit(samples=samples))
        cases = [case for case in cases if len(run.samples(case.name, "old")) > number]
    return [each.time() for each in all_contrasts(run, manifest.cases)]


def test_the_slower_one_is_followed_and_noise_flags_none_of_the_rest():
    for seed in range(3):
        slower, *rest = screened([1.6] + [1.0] * 79, seed)
        assert slower.verdict == "slower"
        assert not [time for time in rest if time.changed]
        assert np.median([time.rounds for time in rest]) == 3
