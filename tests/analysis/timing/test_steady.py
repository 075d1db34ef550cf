import pytest

from orchestrator.analysis.pairs import own_time


@pytest.mark.parametrize(
    ("wall", "cpu", "queued", "slept", "contended", "expected"),
    [
        pytest.param(30, 10, 0, False, False, 10, id="never slept, so the host took the rest"),
        pytest.param(30, 10, 0, True, True, 30, id="sleep counts"),
        pytest.param(30, 10, 5, True, True, 25, id="a neighbour's share of a sleeper goes"),
        pytest.param(10, 10, 8, True, True, 10, id="waiting for its own threads counts"),
        pytest.param(10, 18, 3, True, True, 10, id="several threads keep their wall time"),
        pytest.param(12, 10, 2, True, False, 12, id="waking an idle CPU counts"),
        pytest.param(5, 0, 0, False, False, 5, id="a CPU clock too coarse to see it is ignored"),
    ],
)
def test_own_time(wall, cpu, queued, slept, contended, expected):
    assert own_time(wall, cpu, queued, slept, contended) == expected
