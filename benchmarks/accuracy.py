"""Are the verdicts true? Every comparison that is started is counted."""

import math
import subprocess
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from benchmarks import resampling
from benchmarks.hog import bursty_hog
from benchmarks.running import (
    NEW,
    OLD,
    ROOT,
    SESSION_SUITE,
    SUBJECTS,
    Bench,
    Comparison,
    Outcome,
    Row,
    agree,
    answered,
    count,
    estimate,
    half_width,
    settled,
    the_loop,
)
from orchestrator.analysis.intervals import MIN_ROUNDS

LOOP = (SESSION_SUITE, "-k", "RunLoop.time_sin")
# Of the Session suite and of the varied one: how many runs, and the seconds of each.
NULL_RUNS = {"plain": ((1, 75), (7, 45)), "hog": ((0, 0), (5, 70))}
NOISY_RUNS = ROOT / "tests" / "fixtures" / "noisy"
_EMPTY_CALLS_UNDER_TIMEIT = (
    "import timeit; print(timeit.timeit('f()', 'def f(): pass', number=10**7) / 10**7)"
)


def against_itself(bench: Bench) -> Iterator[Row]:
    """Every other run has its second side built apart, so that the two share no page of a file."""
    second_cache = bench.folder / "second-cache"
    plans = {SESSION_SUITE: NEW, SUBJECTS / "varied.py": "numpy==1.26.4"}
    runs: dict[tuple[str, Path], list[Outcome]] = {}
    for load, counts in NULL_RUNS.items():
        for (workload, env), (times, budget) in zip(plans.items(), counts, strict=True):
            others = [env, str(bench.build(env, cache=second_cache))]
            options: list[str | Path] = [workload, "--no-profile", "--budget", str(budget)]
            options += ["--lanes", "2", "--cpus", "1"] * (workload != SESSION_SUITE)
            with bursty_hog() if load == "hog" else nullcontext():
                runs[load, workload] = [
                    bench.compare(
                        f"null-{load}-{workload.stem}-{n}", [env, others[n % 2]], *options
                    )
                    for n in range(times)
                ]
    plain, beside_hog = (
        [c for workload in plans for run in runs[load, workload] for c in run.comparisons]
        for load in NULL_RUNS
    )
    real = plain + beside_hog
    alarms = count(real, "slower", "faster")
    # With fewer rounds, a comparison could not have raised an alarm.
    judged, judged_beside_hog = (
        sum(c["time"]["rounds"] >= MIN_ROUNDS for c in found) for found in (real, beside_hog)
    )
    yield Row(
        "An environment against itself: `slower` or `faster`",
        f"{alarms} of {len(real)}; {judged} had the rounds for a verdict, "
        f"{judged_beside_hog} of them beside the hog",
        "400 or more, a third beside the hog",
        judged >= 400 and 3 * judged_beside_hog >= judged,
    )
    times = math.ceil(1000 / judged) - 1
    pools = [[run.folder for run in found] for found in runs.values() if found]
    together, alone = (
        Counter(v for pool in pools for v in resampling.verdicts(pool, times * len(pool), apart))
        for apart in (False, True)
    )
    alarms, total = alarms + together["slower"] + together["faster"], judged + together.total()
    yield Row("… with resampled ones", f"{alarms} of {total}", "1 of 1,000", 1000 * alarms <= total)
    yield Row(
        "… resampled, each case as a run of its own",
        f"{alone['slower'] + alone['faster']} of {alone.total()}",
    )
    flagged = sum(c["memory"]["verdict"] in ("more", "less") for c in real)
    yield Row("… memory `more` or `less`", f"{flagged} of {len(real)}")
    for load, found in (("without the hog", plain), ("beside the hog", beside_hog)):
        figures = f"{count(found, 'same')}, {answered(found)} of {len(found)}"
        yield Row(f"… `same`, and not slower, {load}", figures)


def known_slowdown(bench: Bench) -> Iterator[Row]:
    found = _planted(bench, 10)
    slower = count(found, "slower")
    covered = sum((c["time"]["low"] or 9) <= 1.1 <= (c["time"]["high"] or 0) for c in found)
    what = "A known +10%, steady and periodic"
    yield Row(f"{what}: `slower`", f"{slower} of {len(found)}", "95%", slower >= 0.95 * len(found))
    yield Row(
        "… interval covers 1.10", f"{covered} of {len(found)}", "90%", covered >= 0.9 * len(found)
    )


def small_slowdown(bench: Bench) -> Iterator[Row]:
    found = _planted(bench, 3, "-k", r", 1\]", "--threshold", "2")
    slower = count(found, "slower")
    yield Row(
        "A known +3%, steady, with `--threshold 2`: `slower`",
        f"{slower} of {len(found)}",
        "90%",
        slower >= 0.9 * len(found),
    )


def _planted(bench: Bench, percent: int, *options: str) -> list[Comparison]:
    sides = [f"{NEW} env:TF_PERCENT={each}" for each in (0, percent)]
    arguments: list[str | Path] = [SUBJECTS / "planted.py", "--no-profile", *options]
    return bench.compare(f"planted-{percent}", sides, *arguments).comparisons


def replayed(bench: Bench) -> Iterator[Row]:
    """Noisy runs that 81dbdd4 measured and could not settle."""
    (loop,) = bench.report(NOISY_RUNS / "one-slow-round.zip")
    met = half_width(loop["time"]) <= 0.05
    yield Row("Replayed: one slow round", estimate(loop["time"]), "±5%", met)
    found = bench.report(NOISY_RUNS / "one-odd-process.zip")
    slower = count(found, "slower")
    yield Row(
        "… one odd process: `slower`", f"{slower} of {len(found)}", "all", slower == len(found)
    )
    found = bench.report(NOISY_RUNS / "default-suite.zip")
    time = the_loop(found)
    yield Row(
        "… a disturbed suite: the loop", estimate(time), "`slower`", time["verdict"] == "slower"
    )
    yield Row(
        "… settled, and with not slower", f"{settled(found)}, {answered(found)} of {len(found)}"
    )


def forked_against_fresh(bench: Bench) -> Iterator[Row]:
    forked = bench.compare("forked", [OLD, NEW], *LOOP, "--no-profile").timing
    fresh = bench.compare("fresh", [OLD, NEW], *LOOP, "--no-profile", "--no-fork").timing
    measured = f"{estimate(forked)} against {estimate(fresh)}"
    yield Row(
        "Forked against fresh processes", measured, "the intervals meet", agree(forked, fresh)
    )


def harness_overhead(bench: Bench) -> Iterator[Row]:
    """An upper bound: the time of a case that does nothing still includes calling it."""
    timing = bench.compare("overhead", [OLD, NEW], SUBJECTS / "empty.py", "--quick").timing
    nanoseconds = 1e9 * max(timing["seconds"], timing["baseline_seconds"])
    yield Row("An empty case, per call", f"{nanoseconds:.0f} ns", "100 ns", nanoseconds <= 100)
    bare = subprocess.check_output([bench.build(OLD), "-c", _EMPTY_CALLS_UNDER_TIMEIT])
    yield Row("… the same function under `timeit`", f"{1e9 * float(bare):.0f} ns")
