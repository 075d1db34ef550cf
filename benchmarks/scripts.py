"""Scripts: are slicing and forking true, and how soon are real regressions found?"""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from scipy.stats import ttest_rel

from benchmarks.running import (
    CASES,
    NEW,
    OLD,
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
from orchestrator.analysis.pairs import own_time
from orchestrator.model.sample import RegionSample, Sample, Visit

FORK_SECONDS = 75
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


def forked_against_fresh(bench: Bench) -> Iterator[Row]:
    """Against a run without forks, and each round's forks against its own fresh execution."""
    # So small a threshold keeps the rounds coming.
    options = ["--no-profile", "--threshold", "0.1", "--budget", str(FORK_SECONDS)]
    for script in ("session_script", "keras_script"):
        path = SUBJECTS / f"{script}.py"
        run = bench.compare(script, [OLD, NEW], path, *options)
        plain = bench.compare(f"{script}-fresh", [OLD, NEW], path, *options, "--no-fork").timing
        yield Row(
            f"With forks against `--no-fork`: {script}",
            f"{estimate(run.timing)} against {estimate(plain)}",
            "the intervals meet",
            agree(run.timing, plain),
        )
        lines = (run.folder / "samples.jsonl").read_text().splitlines()
        visits = [Visit.model_validate_json(line).samples for line in lines]
        rounds = [sorted(v, key=lambda s: s.env == NEW) for v in visits if v[0].repeats]
        if len(rounds) < 2:
            yield Row(f"Forked against fresh: {script}", f"{len(rounds)} rounds forked", met=False)
            continue
        # By round, side, and fresh or forked.
        logs = np.log([[_fresh_and_forked(sample) for sample in each] for each in rounds])
        ratios = logs[:, 1] - logs[:, 0]
        fresh, forked = np.exp(ratios.mean(axis=0))
        low, high = np.exp(ttest_rel(ratios[:, 1], ratios[:, 0]).confidence_interval())
        old, new = np.exp((logs[:, :, 1] - logs[:, :, 0]).mean(axis=0))
        yield Row(
            f"Forked against fresh: {script}, {len(rounds)} rounds",
            f"{forked:.3f}× against {fresh:.3f}×, a quotient of {low:.3f}–{high:.3f}; "
            f"a fork takes {old:.2f}× and {new:.2f}× as long",
            "the interval covers 1",
            bool(low <= 1 <= high),
        )


def worth_of_forks(bench: Bench) -> Iterator[Row]:
    """Measures what forking after the imports buys in a default run, with its cause."""
    for script in ("session_script", "keras_script"):
        path, costs, said = SUBJECTS / f"{script}.py", [], []
        for options in ([], ["--no-fork"]):
            run = bench.compare(f"{script}-worth{len(options)}", [OLD, NEW], path, *options)
            # Half the width takes four times as long, so this is the time for a given width.
            costs.append(run.seconds * half_width(run.timing) ** 2)
            said.append(f"{estimate(run.timing)} in {run.seconds:.0f} s")
        yield Row(
            f"With forks, and with `--no-fork`: {script}",
            f"{said[0]}, and {said[1]}",
            "less time for the same width",
            costs[0] < costs[1],
        )


def _fresh_and_forked(sample: Sample) -> tuple[float, float]:
    def seconds(parts: Sequence[RegionSample]) -> float:
        return sum(own_time(p.wall, p.cpu, p.queued, p.slept, sample.contended) for p in parts)

    repeated = sample.regions[-len(sample.repeats[0]) :]
    return seconds(repeated), statistics.fmean(map(seconds, sample.repeats))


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
