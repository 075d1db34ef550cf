"""Are the verdicts true? Every comparison that is started is counted."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import nullcontext

from benchmarks.hog import bursty_hog
from benchmarks.running import (
    NEW,
    OLD,
    SESSION_SUITE,
    SUBJECTS,
    Bench,
    Comparison,
    Row,
    agree,
    count,
    estimate,
)

LOOP = (SESSION_SUITE, "-k", "RunLoop.time_sin")
HOG_BUDGET = "100"
_EMPTY_CALLS_UNDER_TIMEIT = (
    "import timeit; print(timeit.timeit('f()', 'def f(): pass', number=10**7) / 10**7)"
)


def against_itself(bench: Bench) -> Iterator[Row]:
    second_cache = bench.folder / "second-cache"
    numpy = "numpy==1.26.4"
    plans = [
        (SESSION_SUITE, [NEW, NEW]),
        (SESSION_SUITE, [OLD, str(bench.build(OLD, cache=second_cache))]),
        (SUBJECTS / "varied.py", [numpy, numpy]),
        (SUBJECTS / "varied.py", [numpy, str(bench.build(numpy, cache=second_cache))]),
    ]
    found: dict[str, list[Comparison]] = {"quiet": [], "hog": []}
    for load in found:
        with bursty_hog() if load == "hog" else nullcontext():
            budget = ["--budget", HOG_BUDGET] if load == "hog" else []
            for number, (workload, sides) in enumerate(plans):
                name = f"null-{load}-{number}"
                found[load] += bench.compare(
                    name, sides, workload, "--no-profile", *budget
                ).comparisons
    quiet, beside_hog = found.values()
    alarms = count(quiet + beside_hog, "slower", "faster")
    yield Row(
        "An environment against itself: `slower` or `faster`",
        f"{alarms} of {len(quiet + beside_hog)}",
        "at most 1 of 200 or more",
        alarms <= 1 and len(quiet + beside_hog) >= 200,
    )
    flagged = sum(c["memory"]["verdict"] in ("more", "less") for c in quiet + beside_hog)
    yield Row("… memory `more` or `less`", f"{flagged} of {len(quiet + beside_hog)}")
    same = count(quiet, "same")
    yield Row("… `same`, quiet", f"{same} of {len(quiet)}", "90%", same >= 0.9 * len(quiet))
    yield Row("… `same`, beside the hog", f"{count(beside_hog, 'same')} of {len(beside_hog)}")


def known_slowdown(bench: Bench) -> Iterator[Row]:
    sides = [f"{NEW} env:TF_REPEATS={repeats}" for repeats in (10, 11)]
    found = bench.compare("planted", sides, SUBJECTS / "planted.py", "--no-profile").comparisons
    slower = count(found, "slower")
    covered = sum((c["time"]["low"] or 9) <= 1.1 <= (c["time"]["high"] or 0) for c in found)
    what = "A known +10%, steady and periodic"
    yield Row(f"{what}: `slower`", f"{slower} of {len(found)}", "95%", slower >= 0.95 * len(found))
    yield Row(
        "… interval covers 1.10", f"{covered} of {len(found)}", "90%", covered >= 0.9 * len(found)
    )


def on_a_gpu(bench: Bench) -> Iterator[Row]:
    """GPU_ENV names an environment with CuPy."""
    env = os.environ.get("GPU_ENV", "cupy-cuda12x")
    for repeats, verdict in ((10, "same"), (11, "slower")):
        sides = [f"{env} env:TF_REPEATS={each}" for each in (10, repeats)]
        run = bench.compare(f"gpu-{repeats}", sides, SUBJECTS / "on_gpu.py", "--device", "gpu")
        found = count(run.comparisons, verdict)
        measured = "; ".join(estimate(each["time"]) for each in run.comparisons)
        yield Row(
            f"On a GPU, {repeats} products against 10: `{verdict}`",
            f"{found} of {len(run.comparisons)}: {measured}",
            "all",
            found == len(run.comparisons),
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
