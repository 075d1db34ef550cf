"""How long a verdict takes. Targets are ratios to pyperf's time in the same run."""

import statistics
import subprocess
import sys
from collections.abc import Iterator

from benchmarks.accuracy import LOOP
from benchmarks.peers import with_asv, with_pyperf
from benchmarks.running import (
    NEW,
    OLD,
    ROOT,
    SESSION_SUITE,
    SUBJECTS,
    Bench,
    Outcome,
    Row,
    count,
    estimate,
    half_width,
    settled,
)

PYPERF_CASES = [
    ["RunLoop", "time_sin"],
    ["Fetch", "time_fetch", "direct", "4B"],
    ["Feed", "time_feed", "direct", "4MB"],
]
ATTEMPTS = 3
RELEASE = "81dbdd4"
ATTEMPTS_BESIDE_RELEASE = 7
SESSION_CASES = 18
SECONDS_OUTSIDE_BUDGET = 6  # starting, and writing the report


def against_peers(bench: Bench) -> Iterator[Row]:
    sides = [OLD, NEW]
    pyperf = [with_pyperf(bench, sides, case) for case in PYPERF_CASES]
    yield Row("The `sess.run` loop: pyperf", f"{pyperf[0].ratio:.2f}× in {pyperf[0].seconds:.0f} s")
    asv = [with_asv(bench, sides, "RunLoop.time_sin", attempt) for attempt in range(ATTEMPTS)]
    yield Row("… asv", "; ".join(f"{each.ratio:.2f}× in {each.seconds:.0f} s" for each in asv))
    for attempt in range(ATTEMPTS):
        loop = bench.compare(f"loop-{attempt}", sides, *LOOP)
        width, share = half_width(loop.timing), loop.seconds / pyperf[0].seconds
        yield Row(
            f"… verdiff with profiles and report, attempt {attempt + 1}",
            f"{estimate(loop.timing)}, ±{width:.1%}, {loop.seconds:.1f} s: 1/{1 / share:.1f}",
            "±3%, 1/4 of pyperf's time",
            width <= 0.03 and share <= 1 / 4,
        )
    scaled = SESSION_CASES * statistics.fmean(each.seconds for each in pyperf)
    budget = f"{scaled / 15 - SECONDS_OUTSIDE_BUDGET:.0f}"
    suite = bench.compare("session", sides, SESSION_SUITE, "--budget", budget)
    yield Row(
        f"The {len(suite.comparisons)} Session cases with `--budget {budget}` "
        f"(pyperf timed on {len(pyperf)}, scaled: {scaled:.0f} s)",
        f"{settled(suite.comparisons)} settled, "
        f"{suite.seconds:.0f} s: 1/{scaled / suite.seconds:.1f}",
        "85%, 1/15",
        settled(suite.comparisons) >= 0.85 * SESSION_CASES and suite.seconds <= scaled / 15,
    )
    suite = bench.compare("session-default", sides, SESSION_SUITE)
    yield Row(
        "… without a budget",
        f"{settled(suite.comparisons)} settled, "
        f"{suite.seconds:.0f} s: 1/{scaled / suite.seconds:.1f}",
    )


def against_release(bench: Bench) -> Iterator[Row]:
    """In alternation. A comparison stops at a round that chance decides, so medians are taken."""
    source = bench.folder / RELEASE
    source.mkdir()
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE])
    subprocess.run(["tar", "-x", "-C", source], input=archive, check=True)
    benches = {RELEASE: Bench(bench.folder, source), "now": bench}
    runs: dict[str, list[Outcome]] = {name: [] for name in benches}
    for attempt in range(ATTEMPTS_BESIDE_RELEASE):
        for name in list(benches)[:: (-1) ** attempt]:
            runs[name].append(benches[name].compare(f"{name}-{attempt}", [OLD, NEW], *LOOP))
    then, now = (statistics.median(each.seconds for each in runs[name]) for name in benches)
    for name, found in runs.items():
        each = ", ".join(f"{run.seconds:.1f} s ({run.timing['rounds']})" for run in found)
        yield Row(f"The `sess.run` loop with its report (and rounds), {name}", each)
        rounds = sum(run.timing["rounds"] for run in found)
        yield Row("… for each round", f"{sum(run.seconds for run in found) / rounds:.2f} s")
    yield Row(f"… against {RELEASE}", f"{now / then:.2f}× the time", "no slower", now <= then)


def default_suite(bench: Bench) -> Iterator[Row]:
    for name, options, limit, share in (("default", [], 480, 0.85), ("quick", ["--quick"], 120, 0)):
        run = bench.compare(name, [], *options)
        found, megabytes = run.comparisons, (run.folder / "report.html").stat().st_size / 1e6
        lost = count(found, "failed", "skipped")
        yield Row(
            f"The {name} run",
            f"{run.seconds:.0f} s, {settled(found)} of {len(found)} settled, "
            f"{lost} failed or skipped, report {megabytes:.1f} MB",
            f"{limit} s" + (f", {share:.0%}, none, 3 MB" if share else ""),
            run.seconds <= limit
            and settled(found) >= share * len(found)
            and not lost
            and megabytes <= 3,
        )


def scaling(bench: Bench) -> Iterator[Row]:
    """As many cases as the built-in suite, and ten times that, for exactly one round each."""
    seconds = []
    for cases in (55, 550):
        sides = [f"{sys.executable} env:TF_CASES={cases}"] * 3
        run = bench.compare(
            f"scale-{cases}", sides, SUBJECTS / "many.py", "--quick", "--budget", "1"
        )
        seconds.append(run.seconds)
        yield Row(
            f"{cases} cases, 3 environments, 1 round", f"{run.seconds:.0f} s, {run.peak_mb:.0f} MB"
        )
    growth = seconds[1] / seconds[0]
    yield Row("… ten times the cases", f"{growth:.1f}× the time", "linear", growth <= 11)
