"""Scripts and notebooks through the real command."""

import json
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.workloads import find_workloads
from tests.driving import side

CASES = Path(__file__).parents[1] / "cases"
ONCE = ["--budget", "0.01", "--no-profile"]


def stored(outcome):
    lines = (outcome.folder / "samples.jsonl").read_text().splitlines()
    return [sample for line in lines for sample in json.loads(line)["samples"]]


def statements(comparison):
    return {each["line"]: each["time"] for each in comparison["statements"]}


def test_a_real_regression_points_at_its_loop_and_cause(verdiff):
    sides = ["numpy==1.16.4", "numpy==1.17.0"]
    source = (CASES / "np_clip.py").read_text().replace("200000", "30000")
    verdiff.write("np_clip.py", source)
    found = verdiff.compare("np_clip.py", sides=sides).only
    assert found["time"]["verdict"] == statements(found)[9]["verdict"] == "slower"
    assert any("_clip" in cause["function"] for cause in found["causes"][:3])


def test_it_behaves_as_under_python_and_leaves_nothing(verdiff):
    verdiff.write("sub/helper.py", "VALUE = 7")
    verdiff.write("data.txt", "input")
    verdiff.write(
        "sub/script é.py",
        '''
        """Its docstring."""
        from __future__ import print_function
        import multiprocessing, os, subprocess, sys, threading, time
        import helper

        def late():
            time.sleep(0.05)
            print("thread finished")

        def double(x):
            return 2 * x

        if __name__ == "__main__":
            assert __doc__ == "Its docstring."
            assert sys.argv[1:] == ["--size", "a b"]
            assert os.path.samefile(sys.argv[0], __file__)
            assert not os.path.exists("cache.bin")
            with open("data.txt", "r+") as data, open("cache.bin", "w"):
                assert data.read() == "input"
                data.write("changed")
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [helper.VALUE]))
            threading.Thread(target=late).start()
            sys.exit(0)
            print("not reached")
        ''',
    )
    before = sorted(verdiff.folder.rglob("*"))
    outcome = verdiff.compare("sub/script é.py", "--quick", "--", "--size", "a b")
    assert {sample["printed"] for sample in stored(outcome)} == {"[14]\nthread finished\n"}
    assert [p for p in sorted(verdiff.folder.rglob("*")) if "out" not in p.parts[-4:]] == before
    assert (verdiff.folder / "data.txt").read_text() == "input"
    assert {18, 19, 20, 22} <= statements(outcome.only).keys()
    assert "sub/helper.py" in outcome.stdout
    assert "only the servers that it starts itself" in outcome.stderr


def test_a_slow_statement_is_not_hidden_by_the_whole(verdiff):
    verdiff.write(
        "script.py",
        """
        import os
        new = os.environ["TF_TEST_SIDE"] == "new"
        sum(range(10_000_000 if not new else 7_500_000))
        sum(range(3_000_000 if new else 500_000))
        """,
    )
    arguments = ["--cpus", "1", "--threshold", "25", "--no-profile", "--fail-on", "slower"]
    outcome = verdiff.compare("script.py", *arguments, expect=1)
    assert outcome.only["time"]["verdict"] != "slower"
    assert statements(outcome.only)[4]["verdict"] == "slower"
    assert "line 4" in outcome.stdout
    assert any(sample.get("sliced") for sample in stored(outcome))


def test_a_script_that_sleeps_is_never_sliced(verdiff):
    verdiff.write("script.py", "import time\ntime.sleep(0.1)\nsum(range(3_000_000))")
    outcome = verdiff.compare("script.py", "--quick", "--no-profile")
    assert not any(sample.get("sliced") for sample in stored(outcome))
    assert all(s["regions"][1]["wall"] >= 0.1 for s in stored(outcome))


def test_a_script_that_works_until_a_deadline_keeps_its_time(verdiff):
    verdiff.write(
        "script.py",
        """
        import time
        end = time.monotonic() + 0.4
        while time.monotonic() < end:
            pass
        """,
    )
    outcome = verdiff.compare("script.py", "--quick", "--no-profile")
    assert not any(sample.get("sliced") for sample in stored(outcome))


def test_one_pair_gives_a_ratio_and_no_verdict(verdiff):
    verdiff.write("script.py", "sum(range(1_000_000))")
    outcome = verdiff.compare("script.py", *ONCE, "--fail-on", "inconclusive", expect=1)
    assert outcome.only["time"]["ratio"] > 0
    assert (outcome.only["time"]["verdict"], outcome.only["time"]["low"]) == ("inconclusive", None)


def test_changed_output_trips_the_gate(verdiff):
    verdiff.write("script.py", "import os\nprint('loss', os.environ['TF_TEST_SIDE'])")
    outcome = verdiff.compare("script.py", "--quick", "--fail-on", "output", expect=1)
    assert outcome.only["output"] == "differs"


def test_a_failure_on_one_side_gives_the_users_line(verdiff):
    verdiff.write("script.py", "import os\n{'old': 1}[os.environ['TF_TEST_SIDE']]")
    outcome = verdiff.compare("script.py", "--fail-on", "slower", expect=3)
    assert outcome.only["reason"] == "KeyError: 'new'"
    (failed,) = [sample for sample in stored(outcome) if sample.get("status") == "failed"]
    assert 'script.py", line 2' in failed["detail"]
    assert "worker" not in failed["detail"]


def test_a_syntax_error_is_bad_input_and_leaves_no_folder(verdiff):
    verdiff.write("script.py", "x = 1\nprint 'old'")
    outcome = verdiff.compare("script.py", expect=2)
    assert "line 2" in outcome.stderr
    assert not outcome.folder.exists()


def test_a_script_saved_as_utf16_is_refused_as_python_refuses_it(verdiff):
    (verdiff.folder / "script.py").write_bytes("print(1)\r\n".encode("utf-16"))
    with pytest.raises(InputError, match="saved as UTF-16, and Python cannot read it"):
        find_workloads([verdiff.folder / "script.py"])


def test_a_script_saved_by_notepad_runs(verdiff):
    (verdiff.folder / "script.py").write_bytes("x = 'é'\r\nprint(x)\r\n".encode("utf-8-sig"))
    outcome = verdiff.compare("script.py", *ONCE, sides=[side(PYTHONUTF8=1)] * 2)
    assert stored(outcome)[0]["printed"] == "é\n"


def test_a_notebook_is_timed_by_cell(verdiff):
    cells = ["!pip install nothing\nimport json", "%%time\na = 1\nb = 2", "print(a + b)"]
    notebook = {"nbformat": 4, "cells": [{"cell_type": "code", "source": cell} for cell in cells]}
    verdiff.write("Analysis.IPYNB", json.dumps(notebook))
    outcome = verdiff.compare("Analysis.IPYNB", *ONCE)
    assert sorted({each["cell"] for each in outcome.only["statements"]}) == [1, 2, 3]
    assert stored(outcome)[0]["printed"] == "3\n"
    assert any("pip" in warning for warning in outcome.summary["warnings"])


def test_an_earlier_loop_that_got_slower_is_no_cost_that_is_paid_once(verdiff):
    verdiff.write(
        "script.py",
        """
        import os, time
        NEW = os.environ["TF_TEST_SIDE"] == "new"
        for row in range(5):
            time.sleep(0.04 if NEW else 0.008)
        for step in range(50):
            time.sleep(0.008 if NEW else 0.02)
        """,
    )
    found = verdiff.compare("script.py", "--quick", "--no-profile").only
    assert (found["steps"]["line"], found["steps"]["startup"]["verdict"]) == (5, "slower")
    assert (found["lines"][0]["line"], found["steps"]["break_even"]) == (4, None)
