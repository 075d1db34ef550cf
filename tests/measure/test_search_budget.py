import pytest

from orchestrator.measure.deadline import Deadline
from orchestrator.measure.scheduling.search_budget import SearchBudget
from orchestrator.model.sample import Visit


def after(spent, budget=100):
    """Returns a search's budget after a trial of `spent` seconds. An execution takes two."""
    now = [0.0]
    search = SearchBudget(Deadline(budget, lambda: now[0]), lambda: 2.0)
    if trial := search.for_trial(is_first=False):
        with trial.running():
            now[0] += spent
    return search


def test_the_first_trial_gets_a_quarter_and_then_half_of_the_rest():
    assert after(0).for_trial(is_first=True).seconds == 25
    assert after(30).for_second_try().seconds == 35
    assert after(100).for_second_try() is None


def test_a_later_trial_is_stopped_only_between_rounds():
    search = after(94)
    assert search.for_trial(is_first=False).seconds is None
    assert search.affords_trial(sides=2)
    assert not search.affords_trial(sides=3)
    assert search.affords_repeating(Visit(samples=[], seconds=6))
    assert not search.affords_repeating(Visit(samples=[], seconds=7))


@pytest.mark.parametrize(("spent", "fixes"), [(0, 7), (66, 3), (99, 1)])
def test_fewer_fixes_are_screened_together_as_time_runs_out(spent, fixes):
    assert after(spent).fixes_per_screening() == fixes


def test_a_stage_leaves_the_rest_of_the_time_to_those_after_it():
    search = after(60)
    with search.sharing(0.25):
        assert (search.affords_trial(sides=4), search.affords_trial(sides=5)) == (True, False)
    assert search.affords_trial(sides=19)


def test_without_a_limit_each_trial_has_its_own_budget():
    search = after(0, budget=None)
    assert search.for_trial(is_first=True) is search.for_second_try() is None
    assert search.fixes_per_screening() == 7
