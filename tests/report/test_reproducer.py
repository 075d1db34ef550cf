import subprocess
import sys

import pytest

from orchestrator.model.sample import Sample, Visit
from orchestrator.report.markdown import reproducer


@pytest.mark.parametrize("each_call", [True, False])
def test_it_sets_up_before_each_call_where_the_run_did(example, tmp_path, each_call):
    run, findings = example
    run.sources["suite.py"] = (
        "class Stack:\n"
        "    def setup(self): self.items = [1]\n"
        "    def time_pop(self): self.items.pop()\n"
    )
    run.manifest.workloads[1].files = ["suite.py"]
    findings.comparisons = findings.comparisons[4:]
    name = findings.comparisons[0].case.name = "suite.Stack.time_pop"
    baseline = run.manifest.environments[0].name
    sample = Sample(case=name, env=baseline, round=0, machine="", setup_each_call=each_call)
    run.add(Visit(samples=[sample]))
    standalone = reproducer(run, findings)
    for path, text in standalone.files.items():
        (tmp_path / path).write_text(text)
    command = [sys.executable, *standalone.command.split()[1:]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert ("seconds per call" in done.stdout) == each_call
    assert ("pop from empty list" in done.stderr) != each_call


def test_a_kind_that_this_version_lacks_has_none(example):
    run, findings = example
    run.manifest.workloads[0].kind = "from-the-future"
    assert reproducer(run, findings) is None
