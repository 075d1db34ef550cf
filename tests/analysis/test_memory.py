import random

import pytest

from orchestrator.analysis.leaks import look_like_a_leak, new_growth, new_leaks
from orchestrator.analysis.memory import (
    compare_memory,
    leak_suspicion,
    memory_detail,
    needs_growth_probe,
)
from orchestrator.model.case import Case, Region
from orchestrator.model.diagnosis import Growth, Site, Span
from orchestrator.model.sample import Batches, MemorySample, RegionSample, Sample
from orchestrator.probes.memory import grown_sites
from orchestrator.report.wording import sentence

CALLS = Case(name="c", workload="w", kind="time")
SCRIPT = Case(name="s", workload="w", kind="script", regions=[Region(line=7, end_line=8)])


def levels(*peaks, retained=0.0):
    return [
        Sample(case="c", env="e", round=n, memory=MemorySample(peak=peak, retained=retained))
        for n, peak in enumerate(peaks)
    ]


def flat(progress):
    return 0.0


def ramp(mb, until=1.0):
    return lambda progress: mb * min(progress / until, 1.0)


def watched(shape, steps=40):
    """Three rounds in which memory followed `shape`, both as batches and as one statement."""
    points = [(n / steps, shape(n / steps)) for n in range(steps + 1)]
    memory = [mb for _, mb in points]
    zeros = [0.0] * len(points)
    sample = Sample(
        case="c",
        env="e",
        round=0,
        memory=MemorySample(peak=max(memory), retained=memory[-1]),
        batches=Batches(
            calls=[25] * len(zeros), wall=zeros, cpu=zeros, queued=zeros, slept=zeros, memory=memory
        ),
        regions=[
            RegionSample(
                index=0,
                wall=1,
                cpu=1,
                memory_before=memory[0],
                memory_after=memory[-1],
                memory_peak=max(memory),
                trace=points,
            )
        ],
    )
    return [sample] * 3


def growth(shape, statement=0, modules=flat):
    length = 1000 if statement is None else 1
    points = [(length * n / 40, shape(n / 40), 0.0, int(modules(n / 40))) for n in range(41)]
    return Growth(spans=[Span(statement=statement, checkpoints=points)])


def judge(old, new):
    return compare_memory(SCRIPT, watched(old), watched(new), (growth(old), growth(new)))


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ((63,), (776,), "more"),
        ((776, 770), (63, 64), "less"),
        ((0.1, 0.1), (11, 11), "more"),
        ((11.3,), (15.9,), "inconclusive"),
        ((33.2,), (9.3,), "inconclusive"),
        ((1.7, 4.1, 4.1), (11.3, 15.7, 15.9), "more"),
        ((0.1,) * 3, (2,) * 3, "same"),
        ((1000,) * 5, (1050,) * 5, "same"),
        ((100,), (125,), "inconclusive"),
        ((100,) * 4, (125,) * 4, "more"),
        ((100, 180, 110), (170, 100, 175), "inconclusive"),
        ((10, 10, 10, 10, 90), (50,) * 5, "more"),
        ((13.3, 13.3, 13.3, 29, 13.3), (17.4, 17.4, 17.4, 29, 29), "inconclusive"),
        ((), (), "unchecked"),
    ],
)
def test_levels(old, new, verdict):
    memory = compare_memory(CALLS, levels(*old), levels(*new))
    assert (memory.verdict, memory.leak) == (verdict, False)


def test_a_lower_peak_does_not_excuse_keeping_more():
    memory = compare_memory(CALLS, levels(200, 200), levels(90, 90, retained=90))
    assert (
        memory.verdict,
        memory.figures["peak_delta_mb"],
        memory.figures["retained_delta_mb"],
    ) == ("more", -110, 90)


def test_peakmem_is_in_bytes():
    case = Case(name="c", workload="w", kind="peakmem", metric="memory", probeable=False)
    old, new = ([Sample(case="c", env="e", round=0, value=mb * 2**20)] for mb in (100, 300))
    memory = compare_memory(case, old, new)
    assert (
        memory.verdict,
        memory.figures["peak_delta_mb"],
        memory.figures["retained_delta_mb"],
    ) == ("more", 200, None)
    assert not needs_growth_probe(case, old, new)


@pytest.mark.parametrize("rounds", [1, 2, 3, 5, 10])
def test_allocator_noise_is_never_flagged(rounds):
    chance = random.Random(rounds)
    for _ in range(400):
        level = chance.choice([0, 5, 50, 2000])
        old, new = (
            levels(*(level * chance.gauss(1, 0.03) + chance.choice([0, 2]) for _ in range(rounds)))
            for _ in range(2)
        )
        assert compare_memory(CALLS, old, new).verdict in ("same", "inconclusive")


@pytest.mark.parametrize(
    "shape",
    [
        ramp(11),
        lambda t: 50 * t**0.5,  # a loop that slows down
        lambda t: 10 * int(t * 10),  # a few large steps
        lambda t: 300 * (t > 0.1) + 20 * t,  # on top of a plateau
        lambda t: 20 * t + 100 * (int(t * 40) % 2),  # under working memory
        lambda t: 20 * t + 100 * (0 < t < 1),  # in a function that frees the rest as it returns
        lambda t: 100 * max(0, t - 0.6),  # after a long preparation
    ],
)
def test_leaks(shape):
    memory = judge(flat, shape)
    assert (memory.verdict, memory.leak) == ("more", True)
    assert "line 7" in sentence(memory)
    sides = watched(flat), watched(shape)
    assert needs_growth_probe(SCRIPT, *sides)
    assert compare_memory(SCRIPT, *sides, (growth(flat), growth(shape)), region=0).leak


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (flat, ramp(100, until=0.3)),
        (flat, ramp(100, until=0.8)),
        (flat, ramp(700, until=0.92)),
        (flat, lambda t: 100.0 * (t > 0.9)),
        (flat, lambda t: 100 * t * (t < 1)),
        (ramp(50), ramp(100)),  # the same list, of wider items
    ],
)
def test_more_without_a_leak(old, new):
    memory = judge(old, new)
    assert (memory.verdict, memory.leak) == ("more", False)


def test_growth_in_both_environments_is_mentioned_and_not_flagged():
    memory = judge(ramp(100), ramp(101))
    assert (memory.verdict, memory.leak) == ("same", False)
    assert "both environments" in sentence(memory)
    assert not needs_growth_probe(SCRIPT, watched(ramp(100)), watched(ramp(101)))


def test_a_lazy_import_is_no_leak():
    importing = growth(ramp(60), modules=ramp(900))
    assert not compare_memory(
        SCRIPT, watched(flat), watched(ramp(60)), (growth(flat), importing)
    ).leak


def test_a_first_call_that_tracing_drew_out_is_no_leak():
    timed = watched(ramp(700, until=0.5))
    assert not compare_memory(SCRIPT, watched(flat), timed, (growth(flat), growth(ramp(700)))).leak


def test_without_the_probe_nothing_is_called_a_leak():
    memory = compare_memory(SCRIPT, watched(flat), watched(ramp(50)))
    assert (memory.verdict, memory.leak) == ("more", False)
    assert "not checked" in sentence(memory)


@pytest.mark.parametrize("case", [CALLS, SCRIPT])
def test_a_small_leak_is_more_suspect_than_a_large_plateau(case):
    assert leak_suspicion(case, watched(flat), watched(ramp(6))) == pytest.approx(3)
    assert leak_suspicion(case, watched(flat), watched(ramp(500, until=0.2))) == 0


def test_a_small_leak_per_call_is_more_below_the_noise_floor():
    old, new = watched(flat), watched(ramp(0.2))
    assert needs_growth_probe(CALLS, old, new)
    memory = compare_memory(CALLS, old, new, (growth(flat, None), growth(ramp(2), None)))
    assert (memory.verdict, memory.leak) == ("more", True)
    assert "2.0 kB a call" in sentence(memory)


@pytest.mark.parametrize(
    ("resident", "leak"),
    [
        # A tf.data pipeline on TensorFlow 2.22, which went on to gain 0.5 MB in 900 calls.
        ([0, 0.493, 0.718, 0.764, 0.798, 0.810, 0.927, 0.939, 1.088, 1.085, 1.129], False),
        ([0, 0.493, 0.550, 0.625, 0.680, 0.750, 0.800, 0.880, 0.935, 1.010, 1.070], True),
    ],
)
def test_faint_growth_is_a_leak_only_if_it_is_even(resident, leak):
    points = [(3 * n, mb, 0.0, 0) for n, mb in enumerate(resident)]
    new = Growth(spans=[Span(statement=None, checkpoints=points)])
    assert (
        compare_memory(CALLS, watched(flat), watched(flat), (growth(flat, None), new)).leak == leak
    )


@pytest.mark.parametrize(("mb", "leak"), [(1.2, False), (8, True)])
def test_where_both_sides_creep_only_a_large_excess_is_a_leak(mb, leak):
    old, new = ramp(0.2), ramp(mb)
    memory = compare_memory(
        CALLS, watched(old), watched(new), (growth(old, None), growth(new, None))
    )
    assert memory.leak == leak


def test_a_statement_is_not_blamed_for_those_before_it():
    memory = compare_memory(SCRIPT, watched(flat), watched(lambda t: 500.0), region=0)
    assert (memory.verdict, memory.figures["peak_delta_mb"]) == ("same", 0)


@pytest.mark.parametrize(("case", "axis"), [(CALLS, "calls"), (SCRIPT, "seconds")])
def test_a_long_curve_is_thinned_and_keeps_its_spike(case, axis):
    spiky = watched(lambda t: 99.0 * (t == 0.337), steps=1000)
    detail = memory_detail(case, watched(flat), spiky)
    assert detail.axis == axis
    assert len(detail.env) <= 100
    assert max(mb for _, mb in detail.env) == 99


def test_a_site_that_only_moved_did_not_grow():
    old = Growth(sites=[Site(path="lib_core/a.py", line=3, code="table", mb=50)])
    new = Growth(
        sites=[
            Site(path="lib/a.py", line=9, code="table", mb=50),
            Site(path="lib/a.py", line=3, code="log", mb=5),
        ]
    )
    sites = memory_detail(SCRIPT, watched(flat), watched(flat), grown_sites(old, new)).sites
    assert [(site.site, site.baseline_mb, site.mb) for site in sites] == [("lib/a.py:3", 0, 5)]


@pytest.mark.parametrize(
    ("stored", "factor"),
    [({"after_imports": 10.0}, 6.0), ({"after_imports": 990.0}, 1.1), ({}, 31 / 21)],
)
def test_the_factor_of_growth_is_of_the_whole_process(stored, factor):
    before, after = (
        [Sample(case="c", env="e", round=0, memory={"peak": mb, "retained": 0.0} | stored)] * 4
        for mb in (10.0, 110.0)
    )
    assert compare_memory(CALLS, before, after).peak.factor == pytest.approx(factor)


@pytest.mark.parametrize(("traced_until", "leak"), [(0.8, True), (None, False)])
def test_a_leak_that_fills_what_tracemalloc_freed_has_not_come_to_rest(traced_until, leak):
    new = growth(lambda position: 20 * min(position, 0.8))
    new.spans[0].traced_until = traced_until
    assert bool(new_leaks(growth(flat), new)) == leak


def test_working_memory_that_is_freed_in_the_last_moment_does_not_hide_a_leak():
    """These are readings of repeated fits on TensorFlow 2.15, which leak their graphs."""
    seconds = [0, 2.4, 4.3, 4.8, 5.3, 5.5, 6.4, 6.7, 7.4, 7.8, 8.2, 8.6, 9.0, 9.5, 9.6]
    resident = [268, 389, 463, 461, 477, 504, 509, 539, 553, 577, 582, 587, 614, 619, 594]
    points = [(at, mb, 0.0, 0) for at, mb in zip(seconds, resident, strict=True)]
    assert new_leaks(growth(flat), Growth(spans=[Span(statement=0, checkpoints=points)]))


def test_growth_that_goes_on_unevenly_is_not_cleared():
    def in_bursts(progress):
        return 100 * (min(progress, 0.66) + 2 * max(progress - 0.84, 0))

    memory = judge(flat, in_bursts)
    assert not memory.leak
    assert sentence(memory).endswith("so a leak is not ruled out.")
    assert sentence(judge(flat, ramp(100, until=0.6))).endswith("No leak was found.")


def test_a_slower_program_is_watched_for_a_leak_only_if_most_rounds_grew_steadily():
    def curve(shape):
        return [(n / 40, shape(n / 40)) for n in range(41)]

    level, steady, jump = curve(flat), curve(ramp(40)), curve(lambda t: 40.0 * (t > 0.8))
    assert look_like_a_leak([level] * 3, [steady, steady, jump])
    assert not look_like_a_leak([level] * 3, [steady, jump, jump])
    assert not look_like_a_leak([steady] * 3, [steady] * 3)


@pytest.mark.parametrize(("swing", "goes_on"), [(2.0, True), (0.0, False)])
def test_a_short_rest_within_the_swings_of_working_memory_does_not_clear_a_leak(swing, goes_on):
    points = [(n / 40, 12 * min(n / 40, 0.9) + swing * (n == 38), 0.0, 0) for n in range(41)]
    found = new_growth(growth(flat), Growth(spans=[Span(statement=0, checkpoints=points)]))
    assert [each.steady for each in found] == ([False] if goes_on else [])
