"""The statistics on simulated machines, where the truth is known."""

import math
from datetime import UTC, datetime

import numpy as np
import pytest

from orchestrator.analysis.conditions import case_notices
from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.intervals import (
    ERROR_RATE,
    FALSE_ALARM_RATE,
    LOOKS,
    MAX_ROUNDS,
    LogRatio,
    estimate,
)
from orchestrator.analysis.noise import IN_BATCHES, IN_ONE_PIECE, Spread, learn
from orchestrator.analysis.pairs import Pair
from orchestrator.analysis.verdicts import judge
from orchestrator.measure.scheduling.scheduler import chances
from orchestrator.measure.scheduling.stopping import is_settled, open_contrasts
from orchestrator.model.case import Case
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Machine, Manifest, Run, Settings
from orchestrator.model.sample import Batches, Sample, Visit
from orchestrator.report.wording import sentence

CASE = Case(name="case", workload="w", kind="time")
CALLS = 100
SECONDS = 1e-4


def new_run():
    machine = Machine(id="m", os="", architecture="", cpu="", cores=1, memory_gb=1)
    return Run(
        Manifest(
            verdiff="0",
            created=datetime(2020, 1, 1, tzinfo=UTC),
            settings=Settings(),
            machines=[machine],
            environments=[EnvironmentRecord(name="old"), EnvironmentRecord(name="new")],
            workloads=[],
            cases=[CASE],
        )
    )


def steady(ratio):
    return lambda count: np.full(count, ratio)


def simulate_round(rng, number, costs, weather, batches=12):
    """`costs` gives, for each side, the true cost of each batch."""
    speed = rng.lognormal(0, 0.25) if weather == "drift" else 1.0
    walk = np.exp(np.cumsum(rng.normal(0, 0.02 if weather == "drift" else 0, batches)))
    samples = []
    for env, cost in zip(("old", "new"), costs, strict=True):
        tails = weather == "heavy tails"
        process = math.exp(0.012 * (rng.standard_t(3) if tails else rng.normal()))
        scatter = np.exp(0.03 * (rng.standard_t(3, batches) if tails else rng.normal(size=batches)))
        cpu = CALLS * SECONDS * cost(batches) * speed * walk * process * scatter
        taken = (rng.random(batches) < 0.15 * (weather == "bursts")) * rng.exponential(
            0.03, batches
        )
        columns = Batches(
            calls=[CALLS] * batches,
            wall=(cpu + taken).tolist(),
            cpu=cpu.tolist(),
            queued=taken.tolist(),
            slept=[True] * batches,
            memory=[None] * batches,
        )
        samples.append(Sample(case="case", env=env, round=number, batches=columns, contended=True))
    return Visit(samples=samples)


def measure(rng, costs, weather="calm", batches=12):
    """With the product's own rule for stopping."""
    run = new_run()
    while open_contrasts(run, [CASE], is_settled, MAX_ROUNDS):
        run.add(simulate_round(rng, len(run.visits), costs, weather, batches))
    return contrasts(run, CASE)[0]


WEATHERS = ["calm", "drift", "bursts", "heavy tails"]


@pytest.mark.parametrize("weather", WEATHERS)
def test_equal_sides_are_the_same(weather):
    rng = np.random.default_rng(1)
    timings = [measure(rng, [steady(1), steady(1)], weather).time() for _ in range(100)]
    assert not any(timing.changed for timing in timings)
    assert sum(timing.not_slower for timing in timings) >= 95


@pytest.mark.parametrize("weather", WEATHERS)
def test_ten_percent_is_found_and_covered(weather):
    rng = np.random.default_rng(2)
    timings = [measure(rng, [steady(1), steady(1.1)], weather).time() for _ in range(100)]
    assert sum(timing.verdict == "slower" for timing in timings) >= 97
    assert sum(timing.low <= 1.1 <= timing.high for timing in timings) >= 95


def test_a_cost_that_comes_now_and_then_counts():
    rng = np.random.default_rng(3)

    def every_fifth(count):
        return 1 + 1.0 * ((np.arange(count) + rng.integers(5)) % 5 == 0)

    timings = [measure(rng, [steady(1), every_fifth], batches=50).time() for _ in range(30)]
    assert {timing.verdict for timing in timings} == {"slower"}
    assert all(timing.low <= 1.2 <= timing.high for timing in timings)


def test_warm_up_is_left_out_on_both_sides():
    def slow_start(count):
        return np.where(np.arange(count) < 10, 3.0, 1.0)

    contrast = measure(np.random.default_rng(4), [steady(1), slow_start], batches=30)
    assert contrast.time().verdict == "same"
    assert {(len(p.baseline_batches), len(p.env_batches)) for p in contrast.pairs} == {(20, 20)}


def test_a_case_that_slows_as_it_runs_is_flagged():
    rng = np.random.default_rng(5)
    growing = measure(rng, [steady(1), lambda count: np.linspace(1, 2, count)])
    assert ["drifts as it runs in new" in sentence(n) for n in case_notices(growing)] == [True]
    assert list(case_notices(measure(rng, [steady(1), steady(1.5)]))) == []


def at_each_look(rng, spreads, scatter, noise):
    """For true ratios of 1: the size of the mean, and its estimate, at each planned look."""
    for spread in spreads:
        draws = rng.normal(0, spread, MAX_ROUNDS)
        yield [
            LogRatio(draws[:n].mean(), Spread(draws[:n].std(ddof=1), scatter, n), noise)
            for n in LOOKS
        ]


@pytest.mark.parametrize(("noise", "scatter"), [(IN_BATCHES, 0.02), (IN_ONE_PIECE, 0.0)])
def test_all_looks_together_stay_within_the_error_rates(noise, scatter):
    rng = np.random.default_rng(6)
    spreads = noise.expected(scatter) * rng.lognormal(0, noise.width, 5000)
    cases = list(at_each_look(rng, spreads, scatter, noise))
    missed = np.mean([any(abs(f.centre) > f.half_width() for f in looks) for looks in cases])
    alarms = np.mean([any(abs(f.centre) > f.least_change(1) for f in looks) for looks in cases])
    assert ERROR_RATE / 2 < missed <= ERROR_RATE
    assert alarms <= FALSE_ALARM_RATE


def test_the_looks_together_spend_no_more_than_the_whole_rate_of_false_alarms():
    assert sum(1 / look for look in LOOKS) <= 1


@pytest.mark.parametrize("times_noisier", [3, 10, 30])
def test_a_case_far_noisier_than_its_neighbours_rarely_raises_an_alarm(times_noisier):
    rng = np.random.default_rng(8)
    noise = learn([Spread(rng.normal(0, 0.02, 5).std(ddof=1), 0.015, 5) for _ in range(100)])
    cases = at_each_look(rng, [0.02 * times_noisier] * 2000, 0.015, noise)
    alarms = [any(abs(f.centre) > max(0.049, f.least_change(100)) for f in each) for each in cases]
    assert np.mean(alarms) <= 0.01


@pytest.mark.parametrize("between", [0.007, 0.03, 0.08])
def test_the_noise_between_processes_is_learned_from_many_cases(between):
    rng = np.random.default_rng(11)
    spreads = np.hypot(between, 0.01) * np.where(np.arange(200) < 10, 15, 1)
    noise = learn([Spread(rng.normal(0, each, 4).std(ddof=1), 0.01, 4) for each in spreads])
    assert noise.between == pytest.approx(between, rel=0.3)
    assert learn([Spread(between, 0.01, 4)] * 3) == IN_BATCHES


def calm(rng, count, ratio=1.1):
    return unequal_rounds(rng, [100] * count, 0.01, ratio)


def test_a_round_in_which_the_machine_was_slow_counts_like_any_other():
    pairs = [Pair(1, 1.25), Pair(1, 1.27), Pair(1, 1.29), Pair(1, 1.1)]
    slow = [*pairs[:3], Pair(3, 3.3)]
    assert judge(slow, 0.05, 1).ratio == pytest.approx(judge(pairs, 0.05, 1).ratio, rel=0.005)
    assert judge(slow, 0.05, 1).baseline_seconds < 1.25  # their plain mean is 1.5


@pytest.mark.parametrize("odd", [0.4, 0.8, 1.5, 3.0])
@pytest.mark.parametrize("rounds", [6, 12])
def test_one_odd_process_is_set_aside(rounds, odd):
    rng = np.random.default_rng(12)
    timing = judge(calm(rng, rounds - 1) + calm(rng, 1, odd), 0.05, 10)
    assert (timing.verdict, timing.rounds, timing.two_speeds) == ("slower", rounds, None)
    assert timing.low < 1.1 < timing.high < 1.16
    assert timing.set_aside == [pytest.approx(odd, rel=0.05)]


def test_a_round_with_a_rare_cost_in_one_batch_is_kept():
    rng, batches = np.random.default_rng(13), np.r_[101.0, np.ones(99)]
    rare = Pair(1, 2, None, None, (batches / 2).var(ddof=1) / 100, np.ones(100), batches)
    timing = judge([*calm(rng, 9, 1.0), rare], 0.05, 1)
    assert (timing.set_aside, timing.ratio) == ([], pytest.approx(1.1, rel=0.02))


@pytest.mark.parametrize("slow_rounds", [2, 4, 6])
def test_a_case_with_two_speeds_says_so_and_counts_both(slow_rounds):
    rng = np.random.default_rng(14)
    timing = judge(calm(rng, 12 - slow_rounds, 1.0) + calm(rng, slow_rounds, 1.6), 0.05, 1)
    speeds = timing.two_speeds
    assert (speeds.usual, speeds.other) == pytest.approx((1.0, 1.6), rel=0.04)
    assert (speeds.rounds, timing.set_aside) == (slow_rounds, [])
    assert timing.ratio == pytest.approx(1 + 0.6 * slow_rounds / 12, rel=0.02)


@pytest.mark.parametrize("between_processes", [0.01, 0.15])
def test_plain_noise_is_seldom_taken_for_an_accident_or_a_second_speed(between_processes):
    rng = np.random.default_rng(15)
    timings = [judge(unequal_rounds(rng, [50] * 9, between_processes), 0.05, 1) for _ in range(300)]
    assert sum(bool(each.set_aside or each.two_speeds) for each in timings) <= 15


def unequal_rounds(rng, lengths, between_processes, ratio=1.0):
    """Batches scatter by 12%, as they do on a shared machine."""
    errors = rng.normal(0, np.hypot(between_processes, 0.12 / np.sqrt(lengths)))
    return [
        Pair(1, ratio * math.exp(error), None, None, 0.12**2 / n, np.ones(n), np.ones(n))
        for n, error in zip(lengths, errors, strict=True)
    ]


@pytest.mark.parametrize("between_processes", [0.0, 0.02, 0.15])
def test_rounds_of_unequal_length_keep_their_coverage_at_every_look(between_processes):
    rng, missed = np.random.default_rng(9), 0
    lengths = [10, 30, 60, 60, 15, 60, 120, 120, 120, 120]
    cases = [unequal_rounds(rng, lengths, between_processes) for _ in range(600)]
    noise = learn([estimate(pairs).spread for pairs in cases])
    for pairs in cases:
        looks = (estimate(pairs[:rounds], noise) for rounds in LOOKS if rounds <= len(pairs))
        missed += any(abs(found.centre) > found.half_width() for found in looks)
    assert missed / 600 <= ERROR_RATE


@pytest.mark.parametrize(("scatter", "ratio"), [(0.0, 1.5), (10.0, 72 / 68)])
def test_a_short_round_counts_for_less_as_far_as_batches_scatter(scatter, ratio):
    rounds = ((2, 4), (1, 64))
    pairs = [Pair(1, r, None, None, scatter / n, np.ones(n), np.ones(n)) for r, n in rounds]
    timing = judge(pairs, 0.05, 1)
    assert timing.ratio == pytest.approx(ratio, rel=1e-3)
    assert timing.seconds / timing.baseline_seconds == pytest.approx(timing.ratio)


def test_forecasts_of_a_verdict_come_true_about_as_often_as_they_say():
    rng, outcomes = np.random.default_rng(10), []
    for _ in range(600):
        between = IN_BATCHES.between * rng.lognormal(0, IN_BATCHES.width)
        pairs = unequal_rounds(rng, [40] * 12, between, ratio=math.exp(rng.uniform(-0.15, 0.15)))
        chance = chances(estimate(pairs[:5], IN_BATCHES), 0.05, 100)[6]
        then = judge(pairs, 0.05, 100, noise=IN_BATCHES)
        outcomes.append((chance, then.worse or then.not_slower))
    for low, high in ((0, 0.3), (0.3, 0.7), (0.7, 1)):
        said, came = np.mean([each for each in outcomes if low <= each[0] <= high], axis=0)
        assert came == pytest.approx(said, abs=0.15)


def test_three_rounds_confirm_a_large_change_among_many_cases():
    assert judge([Pair(1, 2.0), Pair(1, 2.05), Pair(1, 1.96)], 0.05, 150).verdict == "slower"


def test_the_interval_never_contradicts_the_verdict():
    rng = np.random.default_rng(7)
    seen = set()
    for _ in range(3000):
        ratios = np.exp(rng.normal(rng.normal(0, 0.08), rng.uniform(0, 0.05), rng.integers(3, 15)))
        timing = judge([Pair(1, ratio) for ratio in ratios], 0.05, int(rng.choice([1, 100])))
        expected = "inconclusive"
        if timing.low > 1 and timing.ratio > 1.05:
            expected = "slower"
        elif timing.high < 1 and timing.ratio < 1 / 1.05:
            expected = "faster"
        elif timing.low > 1 / 1.05 and timing.high < 1.05:
            expected = "same"
        assert timing.verdict == expected
        assert bool(sentence(timing)) == (expected == "inconclusive")
        assert timing.not_slower == (timing.high < 1.05)
        seen.add(expected)
    assert len(seen) == 4


@pytest.mark.parametrize("ratios", [(30,), (1.5, 1.5), (2.1, 30), (0.1, 10)])
def test_too_few_rounds_give_a_ratio_and_no_verdict(ratios):
    timing = judge([Pair(1, ratio) for ratio in ratios], 0.05, 1)
    assert (timing.verdict, timing.low, timing.high) == ("inconclusive", None, None)
    assert min(ratios) * 0.999 < timing.ratio < max(ratios) * 1.001
    assert "--budget" in sentence(timing)


@pytest.mark.parametrize("ratios", [(2.5, 2.6), (4, 5), (7.5, 12)])
def test_two_rounds_settle_a_change_of_several_times(ratios):
    timing = judge([Pair(1, ratio) for ratio in ratios], 0.05, 1)
    assert (timing.verdict, timing.low > 1.5) == ("slower", True)
    assert judge([Pair(ratio, 1) for ratio in ratios], 0.05, 1).verdict == "faster"


def test_a_slowdown_can_be_ruled_out_where_same_and_faster_cannot_be_told_apart():
    timing = judge(calm(np.random.default_rng(16), 4, 0.955), 0.05, 100, noise=IN_BATCHES)
    assert (timing.verdict, timing.not_slower) == ("inconclusive", True)


def test_a_value_without_noise_has_no_interval_to_speak_of():
    timing = judge([Pair(100, 106)] * 3, 0.05, 100, exact=True)
    assert (timing.verdict, timing.low, timing.high) == ("slower", *[pytest.approx(1.06)] * 2)


def test_the_ratio_is_of_means():
    assert judge([Pair(1, 1), Pair(1, 1), Pair(1, 4)], 0.05, 1).ratio == pytest.approx(2)
