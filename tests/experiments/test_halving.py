import random

import pytest

from orchestrator.environments.spec import Spec
from orchestrator.experiments.bisect import Bisection
from orchestrator.experiments.halving import Halving
from orchestrator.experiments.releases import ReleasePoint, borders, weights, with_labels
from orchestrator.report.wording import sentence
from tests.experiments.simulating import Bench


def line_of(versions):
    """`1.2@3.8` is that release on Python 3.8."""
    parts = [(version + "@3.7").split("@")[:2] for version in versions]
    return with_labels([ReleasePoint(v, python, python, Spec(f"lib-{v}")) for v, python in parts])


def begin(seconds, versions=None, fixed=False, **conditions):
    points = line_of(versions or [f"1.{n}" for n in range(len(seconds))])
    bench = Bench(seconds.__getitem__, **conditions)
    whole = bench.trial(0, len(seconds) - 1)
    halving = Halving(weights(points), whole, bench.trial, borders(points))
    return Bisection("lib", fixed, points, halving), bench


def search(seconds, versions=None, **conditions):
    bisection, bench = begin(seconds, versions, **conditions)
    while bisection.halving.pending:
        bisection.halving.advance()
    return bisection.result(), bench


def answer(result):
    return result.status, result.last_good, result.first_bad


@pytest.mark.parametrize("culprit", range(1, 33))
def test_one_step_is_found_in_few_trials_and_confirmed_head_to_head(culprit):
    result, bench = search([1] * culprit + [3] * (33 - culprit), seed=culprit)
    assert answer(result) == ("found", f"1.{culprit - 1}", f"1.{culprit}")
    assert (culprit - 1, culprit) in bench.rounds
    assert len(bench.rounds) <= 8
    assert result.changes[0].estimate.low < 3.1
    assert result.changes[0].estimate.high > 2.9


@pytest.mark.parametrize(("size", "noise"), [(1.1, 0.02), (1.3, 0.05), (1.3, 0.2), (8, 0.3)])
def test_noise_and_skips_never_put_the_blame_elsewhere(size, noise):
    exact = 0
    for seed in range(150):
        chance = random.Random(seed)
        culprit = chance.randrange(1, 20)
        seconds = [1] * culprit + [size] * (20 - culprit)
        for broken in chance.sample(range(1, 19), 2):
            seconds[broken] = None
        bisection, _ = begin(seconds, noise=noise, seed=seed)
        if bisection.halving.whole.low <= 1:
            continue  # the ends were not told apart, so there is no search
        while bisection.halving.pending:
            bisection.halving.advance()
        result = bisection.result()
        assert int(result.last_good[2:]) < culprit <= int(result.first_bad[2:]), seed
        if result.status == "found":
            assert result.first_bad == f"1.{culprit}"
            exact += 1
    assert exact > (90 if noise < (size - 1) / 3 else 0)


def test_releases_that_do_not_run_make_the_answer_a_range():
    result, _ = search([1, 1, 1, None, None, 2, 2, 2])
    assert answer(result) == ("range", "1.2", "1.5")
    assert result.changes[0].skipped == ["1.3", "1.4"]
    assert "1.3 and 1.4 could not be judged" in sentence(result)


def test_a_skip_far_from_the_step_costs_nothing():
    assert answer(search([1, 2, 2, 2, None, 2, 2, 2, 2])[0]) == ("found", "1.0", "1.1")


def test_a_release_that_stays_unclear_is_not_guessed():
    result, bench = search([1, 1, 2, 2, 2], noise=lambda point: 2.0 if point == 2 else 0.01)
    assert answer(result) == ("range", "1.1", "1.3")
    assert len(bench.rounds[0, 2]) == 40
    assert [step.outcome for step in result.steps if step.version == "1.2"] == ["unclear"]


def test_several_steps_are_reported_as_several():
    result, _ = search([1] * 4 + [1.5] * 6 + [3] * 5 + [6] * 3)
    assert answer(result) == ("found", "1.3", "1.4")
    assert [change.first_bad for change in result.changes] == ["1.4", "1.10", "1.15"]
    assert [c.estimate.ratio for c in result.changes] == pytest.approx([1.5, 2, 2], rel=0.05)
    assert "3 steps" in sentence(result)


def test_ordinary_variation_between_releases_is_no_step():
    result, _ = search([1, 1.1, 0.95, 1.15, 9, 10, 8.5, 9.5])
    assert [change.first_bad for change in result.changes] == ["1.4"]


def test_a_passing_spike_is_not_blamed_for_a_later_step():
    result, _ = search([1, 1, 1, 1, 20, 1, 1, 2, 2])
    assert answer(result) == ("found", "1.6", "1.7")
    assert [change.lasting for change in result.changes] == [False, False, True]


def test_a_creep_is_a_range_and_no_release_is_blamed():
    result, _ = search([1.02**n for n in range(30)], noise=0.002)
    assert result.status == "range"
    assert {change.kind for change in result.changes} == {"gradual"}


def test_new_series_are_tried_before_patch_releases():
    versions = [f"2.{minor}.{patch}" for minor in range(4) for patch in range(5)] + ["2.4.0"]
    result, _ = search([1] * 5 + [15] * 16, versions)
    assert answer(result) == ("found", "2.0.4", "2.1.0")
    assert len({step.version for step in result.steps}) == 4


BRIDGED = ["1.0", "1.1", "1.2", "1.2@3.9", "1.3@3.9", "1.4@3.9"]


def test_a_change_of_python_is_measured_by_itself():
    result, bench = search([1, 1, 1, 2, 2, 2], BRIDGED)
    assert answer(result) == ("no_difference", None, None)
    assert [change.kind for change in result.changes] == ["python"]
    assert (2, 3) in bench.rounds


def test_a_faster_python_does_not_hide_a_slower_release():
    result, bench = search([1, 2, 2, 1.4, 2, 2], BRIDGED)
    assert [c.first_bad for c in result.changes if c.lasting] == ["1.1", "1.3"]
    assert (2, 3) in bench.rounds


def test_a_release_that_comes_with_another_python_is_not_singled_out():
    result, _ = search([1, 1, 2, 2], ["1.0", "1.1", "1.2@3.9", "1.3@3.9"])
    assert answer(result) == ("range", "1.1", "1.2")
    assert "from Python 3.7 to 3.9" in sentence(result)


def test_the_setup_of_an_end_is_not_blamed_on_its_release():
    result, _ = search([1, 1, 1, 2], ["1.0", "1.1", "1.2", "1.2"])
    assert result.status == "no_difference"
    assert "verdiff blame" in sentence(result)


def test_a_fix_is_a_search_back_in_time():
    result, _ = search([1, 1, 4, 4], ["2.0", "1.9", "1.8", "1.7"], fixed=True)
    assert answer(result) == ("found", "1.9", "1.8")
    assert sentence(result).startswith("lib 1.9 fixed it")


def test_an_unfinished_search_says_what_it_knows():
    bisection, _ = begin([1] * 7 + [2] * 2)
    bisection.halving.advance()
    assert answer(bisection.result()) == ("range", "1.4", "1.8")
