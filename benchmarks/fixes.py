"""Does `fix` find the known cures of real regressions, and how soon?"""

import json
import tempfile
from collections.abc import Iterator
from typing import Any

from benchmarks.accuracy import LOOP
from benchmarks.running import CASES, NEW, OLD, Bench, Outcome, Row, estimate


def tensor_equality(bench: Bench) -> Iterator[Row]:
    workloads = {"RunLoop.time_sin": LOOP, "long_control_loop": (CASES / "long_control_loop.py",)}
    for name, workload in workloads.items():
        run = bench.search("fix", f"fix-{name}", [OLD, NEW], *workload)
        found = [each for each in _working(run) if "disable_tensor_equality" in each["apply"]]
        met = bool(found) and run.seconds <= 300
        yield Row(f"`fix` on {name}", _described(run, found), "tensor equality, in 300 s", met)


def nothing_helps(bench: Bench) -> Iterator[Row]:
    """The later revision simply does more, so each of the guesses is a chance for luck."""
    for count in (2_000_000, 3_000_000):
        bench.commit({"job.py": f"print(sum(range({count})) > 0)\n", "requirements.txt": ""})
    guesses = [word for number in range(6) for word in ("--try", f"TF_IDLE={number}")]
    sides = ["git:HEAD~1", "git:HEAD"]
    runs = [bench.search("fix", f"fix-null-{n}", sides, "job.py", *guesses) for n in range(20)]
    tried = [len(json.loads((run.folder / "summary.json").read_text())["fixes"]) for run in runs]
    lucky = sum(bool(_working(run)) for run in runs)
    said = f"{lucky} of {len(runs)} runs; {sum(map(bool, tried))} tried {sum(tried)} candidates"
    yield Row("`fix` recommends something where nothing helps", said, "none", not lucky)


def investigation(bench: Bench) -> Iterator[Row]:
    sides = ["tensorflow==2.0.0", "tensorflow-cpu==2.4.0"]
    with tempfile.TemporaryDirectory() as cache:
        script = CASES / "predict_loop.py"
        run = bench.search("investigate", "investigate", sides, script, empty_cache=cache)
    summary, found = json.loads((run.folder / "summary.json").read_text()), run.comparisons[0]
    first_bad, line = summary.get("bisect", {}).get("first_bad"), found["lines"][0]["line"]
    yield Row(
        "`investigate` on predict_loop, 2.0.0 → 2.4.0, from an empty cache",
        f"{_described(run, _working(run)[:1])}; line {line}; first bad release {first_bad}",
        "line 19, a cause, a fix and 2.1.0, in 720 s",
        bool(found["causes"] and _working(run))
        and (line, first_bad) == (19, "2.1.0")
        and run.seconds <= 720,
    )


def _working(run: Outcome) -> list[dict[str, Any]]:
    fixes = json.loads((run.folder / "summary.json").read_text())["fixes"] or []
    return [each for each in fixes if each["works"]]


def _described(run: Outcome, fixes: list[dict[str, Any]]) -> str:
    each = (
        f"{fix['title']}: {fix['recovered']:.0%}"
        + (f", {estimate(fix['time'])}" if fix["time"] else "")
        for fix in fixes
    )
    return "; ".join([f"{run.seconds:.0f} s", *each])
