"""How a round's batches are planned."""

import random

import pytest

from orchestrator.measure.scheduling.batches import plan_from_rounds, plan_from_speed
from orchestrator.model.sample import Batches, Sample


@pytest.mark.parametrize("seconds_per_call", [1e-4, 4e-4, 8e-4, 2e-3])
@pytest.mark.parametrize("period", [2, 5, 6, 9, 36])
def test_no_call_of_a_period_hides_in_the_lead_ins(seconds_per_call, period):
    random.seed(1)
    plan = plan_from_speed([seconds_per_call] * 2, 1, can_lead_in=True)
    assert plan.lead_in
    made, timed = 0, [0] * period
    for _ in range(20_000):
        turn = plan.turn()
        made += turn.lead_in + turn.calls
        for call in range(made - turn.calls, made):
            timed[call % period] += 1
    assert max(timed) / min(timed) < 1.1


@pytest.mark.parametrize(("seconds_per_call", "can_lead_in"), [(0.005, True), (1e-4, False)])
def test_slow_calls_and_counted_ones_have_no_lead_in(seconds_per_call, can_lead_in):
    plan = plan_from_speed([seconds_per_call] * 2, 1, can_lead_in)
    assert {turn.lead_in for turn in plan.turns()} == {0}
    assert plan.calls * seconds_per_call == pytest.approx(0.01)


def first_round(scatter):
    chance = random.Random(0)
    seconds = [0.004 * chance.lognormvariate(0, scatter) for _ in range(200)]
    quiet = {"queued": [0] * 200, "slept": [False] * 200, "memory": [None] * 200}
    batches = Batches(calls=[40] * 200, wall=seconds, cpu=seconds, **quiet)
    return [Sample(case="case", env="env", round=0, batches=batches)]


def test_only_steady_batches_shorten_a_round():
    def seconds(scatter):
        plan = plan_from_rounds([first_round(0), first_round(scatter)], 0.6, 0.05, True)
        return plan.batches * plan.turn_seconds

    assert 0.1 < seconds(0.01) < 0.2
    assert seconds(0.1) == pytest.approx(0.6, rel=0.1)
