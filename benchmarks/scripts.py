"""Scripts: is slicing true?"""

from collections.abc import Iterator

from benchmarks.running import (
    CASES,
    SUBJECTS,
    UPGRADES,
    Bench,
    Row,
    agree,
    estimate,
    half_width,
)

NUMPY = "numpy==1.26.4"
BUSY_SECONDS = 3


def slicing(bench: Bench) -> Iterator[Row]:
    busy = ([NUMPY, NUMPY], SUBJECTS / "busy_script.py")
    unscaled = bench.compare("script-size", *busy, "--budget", "1", "--", "1").timing["seconds"]
    run = bench.compare("script-null", *busy, "--", f"{BUSY_SECONDS / unscaled:.2f}")
    verdicts = {each["time"]["verdict"] for each in run.comparisons[0]["statements"]}
    flagged = verdicts & {"slower", "faster"}
    yield Row(
        f"A {run.timing['seconds']:.1f} s CPU-bound script against itself",
        f"±{half_width(run.timing):.1%} in {run.seconds:.0f} s, {len(flagged)} statements flagged",
        "±3% in 60 s, none",
        half_width(run.timing) <= 0.03 and run.seconds <= 60 and not flagged,
    )
    more_work = [f"{NUMPY} env:TF_REPEATS={repeats}" for repeats in (10, 15)]
    subjects = {
        "np_clip": (CASES / "np_clip.py", UPGRADES["np_clip"]),
        "a multi-threaded script": (SUBJECTS / "threaded_script.py", more_work),
    }
    for what, (script, sides) in subjects.items():
        sliced = bench.compare(f"{script.stem}-sliced", sides, script, "--no-profile").timing
        whole = bench.compare(
            f"{script.stem}-whole", sides, script, "--no-profile", "--no-slice"
        ).timing
        measured = f"{estimate(sliced)} against {estimate(whole)}"
        yield Row(
            f"Sliced against whole: {what}", measured, "the intervals meet", agree(sliced, whole)
        )
    timing = bench.compare(
        "sleeper", more_work, SUBJECTS / "sleeping_script.py", "--no-profile"
    ).timing
    covers = timing["low"] <= 1.25 <= timing["high"] or abs(timing["ratio"] - 1.25) < 0.01
    yield Row("A script that sleeps half its time", estimate(timing), "1.25×", covers)
