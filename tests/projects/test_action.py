"""The GitHub Action's script, in a shallow clone and without a private view, as in a job."""

import json
import os
import subprocess
import sys

import yaml

from tests.driving import ROOT
from tests.measure.systems import ubuntu_24_04

TEST = "def test_work():\n    sum(range({}))\n"


def step(name, clone, **inputs):
    declared = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
    files = {
        "GITHUB_OUTPUT": clone.parent / "output",
        "GITHUB_STEP_SUMMARY": clone.parent / "summary",
    }
    variables = {key: str(path) for key, path in files.items()}
    variables["INPUTS"] = json.dumps({key: e["default"] for key, e in declared.items()} | inputs)
    variables |= {"RUNNER_TEMP": str(clone.parent), "PYTHONPATH": str(ROOT)}
    for path in files.values():
        path.write_text("")
    command = [sys.executable, ROOT / "action" / "gate.py", name]
    subprocess.run(
        command, cwd=clone, env=os.environ | variables, check=True, preexec_fn=ubuntu_24_04
    )
    output, summary = (path.read_text() for path in files.values())
    return dict(line.split("=", 1) for line in output.splitlines()), summary


def test_only_a_dependency_bump_is_compared_and_a_slower_test_fails_the_gate(
    verdiff, git, commit, tmp_path
):
    verdiff.write("requirements.txt", "six==1.15.0\n")
    verdiff.write("tests/test_work.py", TEST.format(3_000_000))
    base = commit()
    verdiff.write("requirements.txt", "six==1.16.0\n")
    bumped = commit()
    verdiff.write("tests/test_work.py", TEST.format(15_000_000))
    commit()
    git("clone", "--quiet", "--depth=1", verdiff.folder.as_uri(), clone := tmp_path / "clone")

    outputs, summary = step("plan", clone, base=bumped)
    assert (outputs, "no dependency file changed" in summary) == ({}, True)
    assert step("plan", clone, base=base)[0]["key"]
    options = f"--no-profile --python {sys.executable}"
    outputs, summary = step("compare", clone, base=base, options=options)
    assert outputs["exit-code"] == "1"
    assert "test_work` is slower" in summary
    assert os.path.isfile(os.path.join(outputs["report"], "report.html"))
