"""The commands that a report prints work as they are printed."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from orchestrator.model.case import Case
from orchestrator.model.environment import EnvironmentRecord
from orchestrator.model.run import Manifest
from orchestrator.report.next_command import investigate_command
from orchestrator.workloads import find_workloads
from tests.published import run_reproducer

TEST = "import os, time\ndef test_it():\n    time.sleep({})\n"
SLOWER = "0.1 if os.environ['TF_TEST_SIDE'] == 'new' else 0.01"
BENCHMARK = "def time_it():\n    pass\n"
FILES = {
    **dict.fromkeys(["test_a.py", "tests/test_a.py", "../other/test_b.py"], TEST.format(0)),
    **dict.fromkeys(["train.py", "train_more.py"], "print(1)\n"),
    **dict.fromkeys(["a/bench.py", "b/bench.py", "b/c+d.py", "b/inner/bench.py"], BENCHMARK),
    "net.h5": b"\x89HDF",
    "net.tflite": b"0000TFL3",
}


def test_every_command_of_a_report_on_several_test_files_runs(verdiff, tmp_path):
    verdiff.write("tests/test_a.py", TEST.format(0.01))
    verdiff.write("tests/test_b.py", TEST.format(SLOWER))
    sides = [f"pytest name={name} env:TF_TEST_SIDE={name}" for name in ("old", "new")]
    options = ["--python", sys.executable, "--quick", "--no-profile"]
    outcome = verdiff.compare("tests/test_a.py", "tests/test_b.py", *options, sides=sides)
    summary = (outcome.folder / "summary.md").read_text()
    printed = re.findall(r"(?m)(?:^ *|`)(verdiff [a-z]+ [^`\n]+)", f"{outcome.stdout}\n{summary}")
    commands = {words[1]: words[1:] for words in map(shlex.split, printed)}
    assert sorted(commands) == ["compare", "fix", "investigate", "rerun"]
    (verdiff.folder / "bundle.zip").symlink_to(outcome.folder / "bundle.zip")
    for verb, words in commands.items():
        again = verdiff.run(*words, "--out", verb, typed="y\n")
        assert again.code == 0, again.stdout + again.stderr
        assert again.cases["tests/test_b.py::test_it"]["time"]["verdict"] == "slower", verb
    assert "1 passed" in run_reproducer(summary, tmp_path, sys.executable, TF_TEST_SIDE="new")


@pytest.mark.parametrize("arguments", ["tests", "tests/test_a.py tests/test_b.py"])
def test_the_next_commands_follow_a_suite_that_is_slower_only_as_a_whole(verdiff, arguments):
    fixture = "import pytest\n@pytest.fixture(scope='module')\n"
    fixture += f"def data():\n    time.sleep(3 * ({SLOWER}))\n"
    verdiff.write("tests/test_a.py", TEST.format(0.01))
    verdiff.write("tests/test_b.py", fixture + TEST.format(0.01).replace("it()", "it(data)"))
    sides = [f"pytest name={name} env:TF_TEST_SIDE={name}" for name in ("old", "new")]
    options = ["--python", sys.executable, "--quick", "--no-profile"]
    outcome = verdiff.compare(*arguments.split(), *options, sides=sides)
    printed = outcome.stdout + (outcome.folder / "summary.md").read_text()
    for verb in ("fix", "investigate"):
        words = shlex.split(re.search(f"verdiff {verb} .*", printed)[0])
        quicker = ["--no-ticket"] if verb == "investigate" else []
        again = verdiff.run(*words[1:], *quicker, "--out", verb)
        assert again.code == 0, again.stdout + again.stderr
        assert [each["time"]["verdict"] for each in again.summary["totals"]] == ["slower"], verb


@pytest.mark.parametrize(
    ("arguments", "name", "ending", "expected"),
    [
        ("test_a.py tests/test_a.py", "tests.test_a", "", "tests/test_a.py"),
        ("test_a.py tests", "tests", "", "tests"),
        ("test_a.py ../other/test_b.py", "test_b", "", "../other/test_b.py"),
        ("train.py train_more.py", "train_more", ".time_it", "train_more.py"),
        ("a/bench.py b/bench.py", "b.bench", ".time_it", "b/bench.py"),
        ("a b", "b.bench", ".time_it", "b"),
        ("b a", "a.bench", ".time_it", "a"),
        ("a b", "c+d", ".time_it", "b"),
        ("net.h5 net.tflite", "net.tflite", ".Batch.time_predict[8]", "net.tflite"),
    ],
)
def test_next_names_the_argument_and_the_case_as_it_is_called_then(
    verdiff, monkeypatch, arguments, name, ending, expected
):
    for path, content in FILES.items():
        data = content.encode() if isinstance(content, str) else content
        verdiff.write(path, "").write_bytes(data)
    monkeypatch.chdir(verdiff.folder)
    workloads = find_workloads([*map(Path, arguments.split())])
    case = Case(name=name + ending if ending else "x.py::test_it", workload=name, kind="time")
    manifest = Manifest.model_construct(
        command=["verdiff", "compare", *arguments.split(), "-e", "old", "-e", "new"],
        environments=[EnvironmentRecord(name="old"), EnvironmentRecord(name="new")],
        workloads=[each.record() for each in workloads],
        cases=[case],
    )
    words = shlex.split(investigate_command(manifest, SimpleNamespace(case=case, env="new")))
    assert words[2:-1] == [expected, "--good", "old", "--bad", "new", "-k"]
    (own,) = (each.path for each in workloads if each.name == name)
    names = {each.path: each.name + ending for each in find_workloads([Path(expected)])}
    chosen = [path for path in names if re.search(words[-1], names[path] if ending else case.name)]
    assert chosen == [own]


@pytest.mark.parametrize(
    ("workload", "source", "said"),
    [
        (["jobs/job.py", "--", "a b"], "import sys, helper\nprint(sys.argv, helper.N)", "'a b'] 3"),
        (["-m", "jobs.job"], "from . import helper\nprint(sum(range(helper.N)))", "3"),
        (["jobs/job.py"], "import helper\ndef time_it(): helper.N", "seconds per call"),
    ],
)
def test_the_standalone_code_runs_in_an_empty_folder(verdiff, tmp_path, workload, source, said):
    verdiff.write("jobs/job.py", source)
    verdiff.write("jobs/helper.py", "N = 3")
    outcome = verdiff.compare("--budget", "0.01", "--no-profile", *workload)
    summary = (outcome.folder / "summary.md").read_text()
    assert said in run_reproducer(summary, tmp_path, sys.executable)
