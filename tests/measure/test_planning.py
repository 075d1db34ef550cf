"""What a round is given, as pure functions of what is known."""

import random
from dataclasses import replace

import pytest

from orchestrator.measure.batches import plan_from_speed
from orchestrator.measure.parents import ParentKey
from orchestrator.measure.scheduler import Bid, Candidate, choose, winners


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


def candidates(rounds=1, **ratios):
    return [Candidate(name, ParentKey(1), rounds, 1.0, [ratio]) for name, ratio in ratios.items()]


@pytest.mark.parametrize(
    ("seconds", "owed", "chosen"),
    [(100, 0, "abcd"), (12, 0, "bd"), (11.9, 0, "b"), (15, 0, "bcd"), (1, 0, ""), (1, 2, "bd")],
)
def test_triage_takes_the_worst_that_fit_with_their_imports(seconds, owed, chosen):
    assert choose(candidates(a=1.0, b=3.0, c=0.5, d=1.3), seconds, 2.0, owed) == set(chosen)


def test_triage_owes_nothing_to_a_case_that_has_its_rounds():
    assert choose(candidates(3, a=9.0) + candidates(1, b=1.1), 0, 2.0, 1) == {"b"}


@pytest.mark.parametrize(("dear", "chosen"), [("a", "ab"), ("b", "ac")])
def test_triage_overruns_for_a_dear_case_only_if_it_is_the_worst(dear, chosen):
    found = candidates(a=9.0, b=3.0, c=2.0, d=1.1)
    found = [replace(each, seconds=50.0) if each.name == dear else each for each in found]
    assert choose(found, 0, 2.0, 2) == set(chosen)


def test_triage_finishes_the_owed_cases_that_it_began():
    assert choose(candidates(1, a=1.6) + candidates(2, b=9.0, c=1.5), 0, 2.0, 2) == {"b", "c"}


def bid(name, chances, worth=1.0, seconds=1.0, key="one"):
    sides = {(name, "old"): seconds / 2, (name, "new"): seconds / 2}
    return Bid(chances, worth, sides, {key: 2.0})


@pytest.mark.parametrize(
    ("seconds", "chosen"), [(100, [1, 0, 2]), (9.5, [1, 0]), (6, [1]), (3, [1]), (2.9, [])]
)
def test_time_goes_to_the_likeliest_verdicts_per_second(seconds, chosen):
    bids = [
        bid("soon", [0.0, 0.9]),
        bid("next", [0.8], worth=2),
        bid("dear", [0.9], seconds=5.0),
        bid("hopeless", [0.01] * 30),
    ]
    assert winners(bids, seconds) == chosen


def test_a_shared_side_or_import_is_paid_for_once():
    alike = [bid("a", [1.0]), bid("a", [0.9]), bid("b", [0.8]), bid("c", [0.7], key="other")]
    assert winners(alike, 6.9) == [0, 1, 2]
    assert winners(alike, 7) == [0, 1, 2, 3]
