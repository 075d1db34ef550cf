"""How many calls of an asv case a probe watches."""

import pytest

from orchestrator.workloads.asv import job


@pytest.mark.parametrize(
    ("per_call", "warm_up_slowdown", "slowdown", "expected"),
    [
        (0.001, 1, 1, [150] * 10),
        (0.001, 3, 3, [150] * 10),
        (0.001, 25, 25, [24] * 10),
        (0.001, 1, 40, [150] * 3),
        (2.0, 25, 25, [1]),
    ],
)
def test_a_probe_that_slows_the_calls_watches_fewer(
    monkeypatch, per_call, warm_up_slowdown, slowdown, expected
):
    batches = []

    def batch(calls, watched=False):
        if watched:
            batches.append(calls)
        return per_call * warm_up_slowdown

    monkeypatch.setattr(job.time, "monotonic", lambda: sum(batches) * per_call * slowdown)
    job._watch(batch, per_call, seconds=1.5, limit=16)
    assert batches == expected
