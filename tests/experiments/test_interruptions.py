"""Signals at each stage, with real processes."""

import json
import resource
import signal

import psutil
import pytest
from filelock import FileLock

from orchestrator.errors import InputError
from orchestrator.experiments.resume import same_environment
from orchestrator.model.environment import EnvironmentRecord, Provenance
from tests.driving import side, wait_for

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGKILL]
SCRIPT = """
import os, subprocess
if os.path.exists(os.environ["TF_TEST_HOLD"]):
    subprocess.Popen(["sleep", "600"], start_new_session=True)
    while True:
        pass
sum(range(2_000_000))
"""


def living(processes):
    def is_alive(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return list(filter(is_alive, processes))


@pytest.fixture
def arguments(verdiff, tmp_path):
    verdiff.write("script.py", SCRIPT)
    verdiff.variables["TF_TEST_HOLD"] = str(tmp_path / "hold")
    return verdiff.comparing("script.py", "--quick", "--no-profile")


def lines(verdiff):
    samples = verdiff.folder / "out" / "samples.jsonl"
    return samples.read_text().splitlines() if samples.exists() else []


@pytest.mark.parametrize("number", SIGNALS)
def test_during_a_measurement(verdiff, arguments, tmp_path, number):
    process = verdiff.start(*arguments)
    wait_for(lambda: lines(verdiff))
    (tmp_path / "hold").touch()
    command = psutil.Process(process.pid)
    wait_for(lambda: any(_name(p) == "sleep" for p in command.children(recursive=True)))
    workers, finished = command.children(recursive=True), lines(verdiff)
    process.send_signal(number)
    outcome = verdiff.finish(process)
    wait_for(lambda: not living(workers), 20)
    if number == signal.SIGKILL:
        assert verdiff.run("report", "out").code == 0
    else:
        assert outcome.code == 130
    assert outcome.summary["complete"] is False
    assert "Partial" in (outcome.folder / "report.html").read_text()

    (tmp_path / "hold").unlink()
    resumed = verdiff.run(*arguments, "--resume")
    assert (resumed.code, resumed.summary["complete"]) == (0, True)
    assert lines(verdiff)[: len(finished)] == finished
    rounds = [json.loads(line)["samples"][0]["round"] for line in lines(verdiff)]
    assert rounds == sorted(set(rounds))
    assert len(rounds) >= 3


def _name(process):
    try:
        return process.name()
    except psutil.NoSuchProcess:
        return ""


def stop_at(verdiff, process, words, number):
    for line in process.stderr:
        if words in line:
            break
    else:
        pytest.fail(f"it never said {words!r}")
    children = psutil.Process(process.pid).children(recursive=True)
    process.send_signal(number)
    outcome = verdiff.finish(process)
    wait_for(lambda: not living(children), 30)
    return outcome


@pytest.mark.parametrize("number", SIGNALS)
def test_during_a_build(verdiff, tmp_path, number):
    verdiff.write("script.py", "import six\nsum(range(100_000))")
    verdiff.variables["VERDIFF_CACHE_DIR"] = str(tmp_path / "cache")
    sides = ["six==1.15.0", "six==1.16.0"]
    arguments = verdiff.comparing("script.py", "--budget", "0.1", sides=sides)
    outcome = stop_at(verdiff, verdiff.start(*arguments), "six-1.15.0: ", number)
    if number != signal.SIGKILL:
        assert (outcome.code, outcome.summary["complete"]) == (130, False)
    resumed = verdiff.run("compare", "--resume", "--out", "out")
    assert (resumed.code, resumed.summary["complete"]) == (0, True)
    assert resumed.summary["environments"][1]["packages"]["six"] == "1.16.0"


@pytest.mark.parametrize("number", SIGNALS)
def test_during_rendering(verdiff, arguments, number):
    stop_at(verdiff, verdiff.start(*arguments), "Writing the report", number)
    resumed = verdiff.run(*arguments, "--resume")
    assert (resumed.code, resumed.summary["complete"]) == (0, True)
    assert not list(resumed.folder.glob(".*"))


def test_resume_refuses_what_has_changed(verdiff):
    verdiff.write("helper.py", "N = 1000")
    verdiff.write("script.py", "import helper\nsum(range(helper.N))")
    once = ["script.py", "--budget", "0.1", "--no-profile"]
    verdiff.compare(*once)
    kept = lines(verdiff)
    assert "already holds a run" in verdiff.compare(*once, expect=2).stderr
    other = [side(TF_TEST_SIDE="old"), side(TF_TEST_SIDE="newer")]
    assert "its variables" in verdiff.compare(*once, "--resume", sides=other, expect=2).stderr
    assert "--cpus" in verdiff.compare(*once, "--resume", "--cpus", "1", expect=2).stderr
    verdiff.write("helper.py", "N = 2000")
    assert "helper.py has changed" in verdiff.compare(*once, "--resume", expect=2).stderr
    assert lines(verdiff) == kept


def test_out_never_takes_a_users_folder(verdiff, arguments):
    notes = verdiff.write("out/notes.txt", "mine")
    for extra in ([], ["--resume"]):
        assert verdiff.run(*arguments, *extra).code == 2
    assert list(notes.parent.iterdir()) == [notes]


def test_a_second_run_waits_for_the_first(verdiff, arguments, tmp_path):
    verdiff.variables["VERDIFF_MACHINE_LOCK"] = str(tmp_path / "lock")
    with FileLock(tmp_path / "lock"):
        process = verdiff.start(*arguments)
        assert any("Another verdiff run" in line for line in process.stderr)
        assert not lines(verdiff)
    assert verdiff.finish(process).code == 0


def test_a_full_disk_is_named_and_loses_no_round(verdiff, arguments):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (48_000, 48_000))  # more than run.json

    verdiff.run("envs", "build", side(TF_TEST_SIDE="old"))
    outcome = verdiff.run(*arguments, preexec_fn=limit_files)
    assert outcome.code == 3
    assert "Cannot write" in outcome.stderr
    finished = lines(verdiff)
    assert verdiff.run(*arguments, "--resume").code == 0
    assert finished
    assert lines(verdiff)[: len(finished)] == finished


def test_an_environment_that_cannot_be_built_fails_alone(verdiff):
    verdiff.write("script.py", "sum(range(100_000))")
    sides = [
        side(TF_TEST_SIDE="old"),
        side(TF_TEST_SIDE="new"),
        "six==1.16.0 numpy==1.19.5 scipy==1.11.4",
    ]
    outcome = verdiff.compare("script.py", "--budget", "0.1", sides=sides, expect=3)
    ratios = sorted(each["time"]["ratio"] is not None for each in outcome.summary["comparisons"])
    assert ratios == [False, True]


def test_resume_refuses_a_package_whose_code_changed_under_one_version():
    def record(contents):
        private = {"mine": Provenance(kind="folder", contents=contents)}
        return EnvironmentRecord(name="a", python="3.11", packages={"mine": "1"}, private=private)

    assert same_environment(record("ab"), record("ab")) == record("ab")
    with pytest.raises(InputError, match="the code of mine"):
        same_environment(record("ab"), record("cd"))
