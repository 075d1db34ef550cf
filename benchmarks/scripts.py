"""Scripts: is slicing precise, is it true, and are real regressions found?"""

from collections.abc import Iterator

from benchmarks.running import ROOT, SUBJECTS, Bench, Comparison, Row, agree, estimate, half_width

CASES = ROOT / "tests" / "cases"
NUMPY = "numpy==1.26.4"
BUSY_SECONDS = 3
NP_CLIP = ["numpy==1.16.4", "numpy==1.17.0"]
REGRESSIONS = {
    "np_clip": NP_CLIP,
    "predict_loop": ["tensorflow==2.0.0", "tensorflow-cpu==2.2.0"],
    "symbolic_ops": ["tensorflow-cpu==2.12.1", "tensorflow-cpu==2.13.0"],
    "eager_op_leak": ["tensorflow-cpu==2.12.1", "tensorflow-cpu==2.13.0"],
    "forward_memory": ["tensorflow-cpu==2.15.1", "tensorflow-cpu==2.16.1"],
    "train_on_batch_k3": ["tensorflow-cpu==2.15.1", "tensorflow-cpu==2.16.1"],
}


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
        "np_clip": (CASES / "np_clip.py", NP_CLIP),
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
    for name, sides in REGRESSIONS.items():
        run = bench.compare(name, sides, CASES / f"{name}.py")
        yield Row(name, f"{_findings(run.comparisons[0])}; {run.seconds:.0f} s")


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
