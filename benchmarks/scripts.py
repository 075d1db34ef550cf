"""Scripts: is slicing true, and how soon are real regressions found?"""

from collections.abc import Iterator

from benchmarks.running import (
    CASES,
    RELEASE,
    SUBJECTS,
    UPGRADES,
    Bench,
    Comparison,
    Row,
    agree,
    estimate,
    half_width,
    install_release,
)

NUMPY = "numpy==1.26.4"
BUSY_SECONDS = 3
REGRESSIONS = (
    *("np_clip", "predict_loop", "symbolic_ops"),
    *("eager_op_leak", "forward_memory", "train_on_batch_k3"),
)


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


def real_regressions(bench: Bench) -> Iterator[Row]:
    """Both revisions measure the same interpreters, and take turns at going first."""
    release = Bench(bench.folder / RELEASE, install_release(bench.folder))
    benches = [("now", bench), (RELEASE, release)]
    totals = dict.fromkeys(dict(benches), 0.0)
    explained = 0
    for name in REGRESSIONS:
        pythons = [bench.build(side) for side in UPGRADES[name]]
        for revision, each in benches:
            run = each.compare(name, pythons, CASES / f"{name}.py")
            (found,) = run.comparisons
            totals[revision] += run.seconds
            explained += each is bench and _is_explained(found)
            yield Row(f"`{name}`, {revision}", f"{run.seconds:.0f} s; {_findings(found)}")
        benches.reverse()
    share = totals["now"] / totals[RELEASE]
    yield Row(
        "The six scripts, to verdict and cause",
        f"{totals['now']:.0f} s against {totals[RELEASE]:.0f} s: {share:.2f}; "
        f"{explained} explained",
        f"half of {RELEASE}'s time; all",
        share <= 0.5 and explained == len(REGRESSIONS),
    )


def _is_explained(comparison: Comparison) -> bool:
    slower = comparison["time"]["verdict"] == "slower" and comparison["causes"]
    return bool(slower or comparison["memory"]["leak"])


def _findings(comparison: Comparison) -> str:
    slower = [each for each in comparison["statements"] if each["time"]["verdict"] == "slower"]
    worst = max(
        slower, key=lambda s: s["time"]["seconds"] - s["time"]["baseline_seconds"], default=None
    )
    memory = comparison["memory"]
    parts = [
        f"{comparison['time']['verdict']}, {estimate(comparison['time'])}",
        f"line {worst['line']} {worst['time']['ratio']:.1f}×" if worst else "",
        f"memory {memory['verdict']}{', a leak' if memory['leak'] else ''}",
        *(f"`{cause['function']}`" for cause in comparison["causes"][:1]),
    ]
    return "; ".join(filter(None, parts))
