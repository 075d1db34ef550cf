"""Real runs that a release stored say what they said then. Never regenerate a fixture."""

import io
import json
import math
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from orchestrator import api

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = [FIXTURES / "format-1.zip", *sorted(FIXTURES.glob("format-*/*.zip"))]

# The release counted a script's last statement twice. That changed the causes of these two, whose
# last statement takes long, and the times in other scripts' causes by under a hundredth.
COUNTED_TWICE = {
    "main": "pandas/core/generic.py:__finalize__",
    "notebook": "numpy/core/_methods.py:_clip",
}
# It also flagged each case of this one for the environment's fixed cost in memory.
FIXED_COST = "suite"
# It projected this job and cleared its memory, though the statement after the loop never ran.
UNSEEN = "window"
# It took this variable for one of TensorFlow's, and published it.
TERRAFORMS = "TF_CLI_CONFIG_FILE"
# Verdicts are worked out on each reading, so the method may narrow an interval or settle what was
# open, and the wording may change.
PROSE = {"headline", "explanation", "sentence", "warnings", "output_detail"}
OF_THE_METHOD = {"low", "high", "rounds_to_settle", "to_settle", "headlined"}
JUDGED_COLUMNS = [
    "verdict",
    "ratio",
    "low",
    "high",
    "baseline_seconds",
    "seconds",
    "memory",
    "cause",
]
MEANS = 0.4  # the release let a slow round count most; the samples themselves are compared exactly


def stored(run, name):
    with zipfile.ZipFile(run) as archive:
        return archive.read(name)


def differences(then, now, path=""):
    """Keys may have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        if then.get("low") and not then["low"] <= now["ratio"] <= then["high"]:
            yield f"{path}: {now['ratio']} is outside the released interval"
        for key in then:
            if key not in now or (key in PROSE and then[key] and not now[key]):
                yield f"{path}.{key} is gone"
            elif key not in PROSE | OF_THE_METHOD and then[key] != "inconclusive":
                yield from differences(then[key], now[key], f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    elif now != (near(then, path) if isinstance(then, float) else then):
        yield f"{path}: {then!r} became {now!r}"


def near(figure, path):
    exact = ".memory" in path or path.startswith(".search")
    return pytest.approx(figure, rel=1e-6) if exact else pytest.approx(figure, rel=MEANS, abs=1e-4)


def by_side(summary):
    """Their order follows the verdicts."""
    return summary | {"comparisons": {(c["case"], c["env"]): c for c in summary["comparisons"]}}


def assert_same_summary(run, now):
    then = json.loads(stored(run, "summary.json"))
    for machine in then["machines"]:
        machine.get("variables", {}).pop(TERRAFORMS, None)
    if run.stem in COUNTED_TWICE:
        del then["comparisons"][0]["causes"]
        assert now["comparisons"][0]["causes"][0]["function"] == COUNTED_TWICE[run.stem]
    if run.stem == FIXED_COST:
        for memory in (each["memory"] for each in then["comparisons"]):
            memory["verdict"] = memory["verdict"].replace("more", "same")
    if run.stem == UNSEEN:
        assert now["comparisons"][0]["unseen"] == [{"file": "long_clipping.py", "line": 8}]
        cut = then["comparisons"][0]
        cut["steps"]["projected"], cut["memory"]["verdict"] = None, "unchecked"
        cut["output"] = cut["output"].replace("equal", "unchecked")
    assert list(differences(by_side(then), by_side(now))) == []


def table(source):
    return pd.read_csv(source).sort_values(["case", "env"], kind="stable", ignore_index=True)


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.stem}")
def test_it_opens_whole(verdiff, run):
    outcome = verdiff.run("report", run, "--out", "again")
    assert outcome.code == 0, outcome.stderr
    assert_same_summary(run, outcome.summary)
    for name, judged in (("samples.csv", []), ("comparisons.csv", JUDGED_COLUMNS)):
        then, now = table(io.BytesIO(stored(run, name))), table(outcome.folder / name)
        assert list(now.columns[: len(then.columns)]) == list(then.columns)
        kept = then.columns.drop(judged)
        pd.testing.assert_frame_equal(now[kept], then[kept])
    comparisons = by_side(outcome.summary)["comparisons"]
    for row in now.itertuples():
        time = comparisons[row.case, row.env]["time"]
        assert row.verdict == time["verdict"]
        assert row.ratio == pytest.approx(time["ratio"] or math.nan, nan_ok=True)
    # What it is stored as now must say the same.
    assert api.load(outcome.folder).summary() == outcome.summary


def test_shards_still_merge(verdiff):
    shards = [FIXTURES / "format-1" / f"shard-{number}.zip" for number in (1, 2)]
    outcome = verdiff.run("merge", *shards, "--out", "merged")
    assert_same_summary(FIXTURES / "format-1" / "merged.zip", outcome.summary)
