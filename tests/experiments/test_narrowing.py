import random

import pytest

from orchestrator.experiments.narrowing import GOOD, Narrowing
from tests.experiments.simulating import Bench

NAMES = [f"p{n}" for n in range(24)]


def search(seconds, needs=None, names=NAMES, **conditions):
    bench = Bench(seconds, **conditions)
    narrowing = Narrowing(needs or {}, bench.trial(GOOD, frozenset(names)), bench.trial)
    narrowing.search(names)
    return narrowing, bench


def shares(narrowing):
    return {" ".join(sorted(part.names)): part.share for part in narrowing.culprits}


def about(**expected):
    return pytest.approx({k.replace("_", " "): v for k, v in expected.items()}, abs=0.1)


@pytest.mark.parametrize("culprit", NAMES)
def test_one_culprit_is_found_wherever_it_ranks(culprit):
    narrowing, bench = search(lambda hybrid: 1 + 2 * (culprit in hybrid))
    assert shares(narrowing) == about(**{culprit: 1})
    assert len(bench.rounds) <= (2 if culprit == "p0" else 12)


def test_costs_that_add_up_get_their_shares():
    narrowing, _ = search(lambda hybrid: 1 + 12 * ("p3" in hybrid) + 8 * ("p17" in hybrid))
    assert shares(narrowing) == about(p3=0.6, p17=0.4)


def test_differences_that_only_act_together_are_one_group():
    narrowing, _ = search(lambda hybrid: 1 + ({"p2", "p9"} <= hybrid))
    assert shares(narrowing) == about(p2_p9=1)


def test_packages_that_need_each_other_are_one_group():
    narrowing, _ = search(lambda hybrid: 1 + ("p5" in hybrid), {"p5": ["p8"], "p8": ["p5"]})
    assert shares(narrowing) == about(p5_p8=1)


def test_a_harmless_dependency_of_the_culprit_is_not_blamed():
    narrowing, _ = search(lambda hybrid: 1 + ("p0" in hybrid), {"p0": ["p7"]})
    assert shares(narrowing) == about(p0=1)
    assert narrowing.smallest == {"p0", "p7"}


def test_many_harmless_dependencies_are_cleared_in_one_trial():
    narrowing, bench = search(lambda hybrid: 1 + ("p0" in hybrid), {"p0": NAMES[1:16]})
    assert shares(narrowing) == about(p0=1)
    assert len(bench.rounds) <= 5


def test_a_package_is_not_blamed_for_its_dependency():
    narrowing, _ = search(lambda hybrid: 1 + ("p7" in hybrid), {"p0": ["p7"]})
    assert shares(narrowing) == about(p7=1)
    assert narrowing.smallest == {"p7"}


def test_packages_that_fail_apart_without_saying_so_are_one_group():
    def seconds(hybrid):
        return None if ("p2" in hybrid) != ("p6" in hybrid) else 1 + ("p6" in hybrid)

    assert shares(search(seconds)[0]) == about(p2_p6=1)


def test_nothing_is_blamed_if_no_hybrid_shows_the_change():
    whole = Bench(lambda side: side).trial(1, 2)
    narrowing = Narrowing({}, whole, Bench(lambda hybrid: 1).trial)
    narrowing.search(NAMES)
    assert narrowing.smallest is None
    assert narrowing.culprits == []


@pytest.mark.parametrize(("size", "noise"), [(0.15, 0.02), (0.3, 0.05), (0.3, 0.15), (9, 0.2)])
def test_noise_and_broken_hybrids_never_single_out_the_innocent(size, noise):
    exact = 0
    for seed in range(100):
        culprit, needy, needed = random.Random(seed).sample(NAMES, 3)

        def seconds(hybrid, culprit=culprit, needy=needy, needed=needed):
            broken = needy in hybrid and needed not in hybrid
            return None if broken else 1 + size * (culprit in hybrid)

        narrowing, _ = search(seconds, noise=noise, seed=seed)
        assert all(culprit in part.names for part in narrowing.culprits), seed
        exact += list(shares(narrowing)) == [culprit]
    assert exact > (80 if noise < size / 3 else 0)
