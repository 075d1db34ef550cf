"""Real runs that a release stored give what they gave then. Never regenerate a fixture."""

import io
import json
import re
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from orchestrator import api

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = [FIXTURES / "format-1.zip", *sorted((FIXTURES / "format-1").glob("*.zip"))]

# The release counted a script's last statement twice. That changed the causes of these two, whose
# last statement takes long, and the times in other scripts' causes by under a hundredth.
COUNTED_TWICE = {
    "main": "pandas/core/generic.py:__finalize__",
    "notebook": "numpy/core/_methods.py:_clip",
}
# It also left slower imports out of the headline.
SLOWER_IMPORTS = re.compile(r" The imports of \w+ are slower .*? more(, with the [\w ]+)?\.")


def stored(run, name):
    with zipfile.ZipFile(run) as archive:
        return archive.read(name)


def differences(then, now, path=""):
    """Keys may have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            yield from differences(then[key], now.get(key, "no such key"), f"{path}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{path}[{index}]")
    else:
        tolerance = 0.01 if ".causes" in path else 1e-6
        if now != (pytest.approx(then, rel=tolerance) if isinstance(then, float) else then):
            yield f"{path}: {then!r} became {now!r}"


def assert_same_summary(run, now):
    then = json.loads(stored(run, "summary.json"))
    if run.stem in COUNTED_TWICE:
        del then["comparisons"][0]["explanation"], then["comparisons"][0]["causes"]
        assert now["comparisons"][0]["causes"][0]["function"] == COUNTED_TWICE[run.stem]
    now = now | {"headline": SLOWER_IMPORTS.sub("", now["headline"])}
    assert list(differences(then, now)) == []


@pytest.mark.parametrize("run", RUNS, ids=lambda run: run.stem)
def test_it_opens_whole(verdiff, run):
    outcome = verdiff.run("report", run, "--out", "again")
    assert outcome.code == 0, outcome.stderr
    assert_same_summary(run, outcome.summary)
    for name in ("comparisons.csv", "samples.csv"):
        then, now = pd.read_csv(io.BytesIO(stored(run, name))), pd.read_csv(outcome.folder / name)
        assert list(now.columns[: len(then.columns)]) == list(then.columns)
        kept = [c for c in then.columns if not (c == "cause" and run.stem in COUNTED_TWICE)]
        pd.testing.assert_frame_equal(now[kept], then[kept])
    # What it is stored as now must say the same.
    assert api.load(outcome.folder).summary() == outcome.summary


def test_shards_still_merge(verdiff):
    shards = [FIXTURES / "format-1" / f"shard-{number}.zip" for number in (1, 2)]
    outcome = verdiff.run("merge", *shards, "--out", "merged")
    assert_same_summary(FIXTURES / "format-1" / "merged.zip", outcome.summary)
