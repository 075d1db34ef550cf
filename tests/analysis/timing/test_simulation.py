"""The statistics on simulated machines, where the truth is known."""

import math
from datetime import UTC, datetime

import numpy as np
import pytest

from orchestrator.analysis.conditions import case_notices
from orchestrator.analysis.contrasts import contrasts
from orchestrator.analysis.intervals import (
    ERROR_RATE,
    MAX_ROUNDS,
    MIN_ROUNDS,
    critical_value,
    estimate,
)
from orchestrator.analysis.pairs import Pair
from orchestrator.analysis.verdicts import judge
from orchestrator.measure.scheduler import chances, is_settled, open_contrasts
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
    verdicts = [measure(rng, [steady(1), steady(1)], weather).time().verdict for _ in range(100)]
    assert not {"slower", "faster"} & set(verdicts)
    assert verdicts.count("same") >= 95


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


@pytest.mark.parametrize(("comparisons", "trials"), [(1, 50_000), (20, 400_000)])
def test_looking_after_every_round_stays_within_the_error_rate(comparisons, trials):
    draws = np.random.default_rng(6).standard_normal((trials, MAX_ROUNDS), dtype=np.float32)
    total, squares = np.cumsum(draws, axis=1), np.cumsum(draws**2, axis=1)
    misled = np.zeros(trials, dtype=bool)
    for rounds in range(MIN_ROUNDS, MAX_ROUNDS + 1):
        mean = total[:, rounds - 1] / rounds
        variance = (squares[:, rounds - 1] - rounds * mean**2) / (rounds - 1)
        misled |= mean**2 * rounds > critical_value(rounds, comparisons) ** 2 * variance
    assert 0.5 < misled.mean() * comparisons / ERROR_RATE <= 1


@pytest.mark.parametrize("spread", [0.03, 0.1])
def test_a_run_of_many_equal_cases_rarely_raises_an_alarm(spread):
    rng, cases, runs = np.random.default_rng(8), 50, 2000
    alarms = 0
    draws = rng.normal(0, spread, (runs * cases, 10))
    # Only a case that is far out can raise one, and judging all would take a minute.
    far_out = np.abs(np.cumsum(draws, axis=1)) / np.sqrt(np.arange(1, 11)) > 1.8 * spread
    for case in np.flatnonzero(far_out.any(axis=1)):
        looks = np.flatnonzero(far_out[case]) + 1
        pairs = [Pair(1, math.exp(draw)) for draw in draws[case]]
        alarms += any(judge(pairs[:n], 0.05, cases).changed for n in looks)
    assert alarms / runs <= ERROR_RATE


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
    for _ in range(600):
        pairs = unequal_rounds(rng, [10, 30, 60, 60, 15, 60, 120, 120, 120, 120], between_processes)
        looks = (estimate(pairs[:rounds]) for rounds in range(MIN_ROUNDS, len(pairs) + 1))
        missed += any(abs(found.centre) > found.half_width() for found in looks)
    assert missed / 600 <= ERROR_RATE


def test_a_short_round_counts_for_less():
    short, long = (Pair(1, r, None, None, 0, np.ones(n), np.ones(n)) for r, n in ((2, 4), (1, 64)))
    timing = judge([short, long], 0.05, 1)
    assert timing.ratio == pytest.approx(1.2)
    assert timing.seconds / timing.baseline_seconds == pytest.approx(timing.ratio)


def test_forecasts_of_a_verdict_come_true_about_as_often_as_they_say():
    rng, outcomes = np.random.default_rng(10), []
    for _ in range(600):
        pairs = unequal_rounds(rng, [40] * 12, 0.015, ratio=math.exp(rng.uniform(-0.15, 0.15)))
        chance = chances(estimate(pairs[:5]), 0.05, 100)[6]
        outcomes.append((chance, judge(pairs, 0.05, 100).verdict != "inconclusive"))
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
        seen.add(expected)
    assert len(seen) == 4


@pytest.mark.parametrize("rounds", [1, 2])
def test_too_few_rounds_give_a_ratio_and_no_verdict(rounds):
    timing = judge([Pair(1, 30)] * rounds, 0.05, 1)
    assert (timing.verdict, timing.low, timing.high) == ("inconclusive", None, None)
    assert timing.ratio == pytest.approx(30)
    assert "--budget" in sentence(timing)


def test_the_ratio_is_of_means():
    assert judge([Pair(1, 1), Pair(1, 1), Pair(1, 4)], 0.05, 1).ratio == pytest.approx(2)
