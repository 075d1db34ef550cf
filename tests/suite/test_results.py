"""The built-in cases give the same answers on every version, call and spelling."""

import json
import os
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.tensorflow

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def results(named_environment, tmp_path_factory):
    """Environment name -> case name -> what `call_cases.py` saw."""
    found = {}
    for name in ("tf1.15", "tf2.22"):
        output = tmp_path_factory.mktemp("cases")
        python = named_environment(name).executable
        subprocess.run(
            [python, "-I", "-B", HERE / "call_cases.py", HERE.parents[1], output],
            env={**os.environ, "CUDA_VISIBLE_DEVICES": "-1"},
            check=True,
            timeout=300,
        )
        found[name] = {path.stem: json.loads(path.read_text()) for path in output.glob("*.json")}
    return found


def close_to(numbers):
    return pytest.approx(numbers, rel=1e-5, abs=1e-6)


# One test, so that parallel test workers do not each run the whole suite.
def test_cases_agree_across_versions_calls_and_spellings(results):
    baseline = results["tf1.15"]
    for environment, cases in results.items():
        assert cases.keys() == baseline.keys()
        for name, case in cases.items():
            where = f"{name} on {environment}"
            assert "error" not in case, f"{where}: {case['error']}"
            assert case["first"] == close_to(baseline[name]["first"]), where
            if not name.startswith("keras_models."):  # training moves on; AutoGraph leaves files
                assert case["second"] == close_to(case["first"]), where
                assert case["left"] == [], where
            if case["reference"]:
                reference = cases[f"{name.partition('[')[0]}[{case['reference'][0]}]"]
                assert case["first"], where
                assert case["first"] == close_to(reference["first"]), where

    # Child number n was saved as a 2x2 matrix of n, and starts as one of -1.
    saved = [2.0 * number for number in range(1, 11) for _row in range(2)]
    assert baseline["checkpoints.Restore.time_after_create[small]"]["first"] == saved
    assert baseline["checkpoints.LazyRestore.time_on_create[small]"]["first"] == saved
    assert baseline["checkpoints.Build.time_no_restore[small]"]["first"] == [-2.0] * 20
