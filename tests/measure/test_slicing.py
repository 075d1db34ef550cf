"""Whether taking turns changed a script, from (wall, CPU) seconds that real runs showed."""

import pytest

from orchestrator.measure.programs.slicing import changed_the_script, is_cpu_bound
from orchestrator.model.case import Region
from orchestrator.model.sample import RegionSample, Sample


def sample(wall, cpu, sliced):
    region = RegionSample(index=0, wall=wall, cpu=cpu, queued=wall - cpu, slept=sliced)
    return Sample(case="c", env="e", round=0, sliced=sliced, regions=[region])


@pytest.mark.parametrize(
    ("whole", "sliced", "changed"),
    [
        pytest.param((0.404, 0.323), (0.191, 0.101), True, id="a deadline"),
        pytest.param((0.400, 0.096), (0.191, 0.061), True, id="a deadline, busy machine"),
        pytest.param((0.401, 0.290), (0.199, 0.180), True, id="a deadline, as the load ends"),
        pytest.param((0.392, 0.242), (0.389, 0.242), False, id="fixed work"),
        pytest.param((0.930, 0.280), (0.667, 0.258), False, id="fixed work, busy machine"),
    ],
)
def test_a_deadline_is_told_from_fixed_work_whatever_the_load(whole, sliced, changed):
    earlier, now = [[sample(*whole, False)]] * 2, [sample(*sliced, True)] * 2
    assert changed_the_script(now, earlier, [Region(line=1, end_line=1)]) == changed


@pytest.mark.parametrize(("threshold", "takes_turns"), [(0.05, True), (0.02, False)])
def test_turns_hide_no_wait_as_large_as_the_threshold(threshold, takes_turns):
    part = RegionSample(index=0, wall=1.0, cpu=0.97, idle=0.03)
    sample = Sample(case="s", env="old", round=0, regions=[part])
    assert is_cpu_bound([[sample]], [Region(line=1, end_line=1)], threshold) == takes_turns
