"""A resumed run measures what it began with, though its folder no longer says what that was."""

import json
import os
import shutil
import stat
import time
from pathlib import Path

import pytest

from orchestrator import api
from orchestrator.errors import InputError
from orchestrator.experiments import resume as resuming
from orchestrator.experiments.resume import has_placeholder, may_be_redacted
from orchestrator.model.run import Manifest
from orchestrator.progress import Progress
from tests.driving import side

SECRET = "correct-horse-battery"
SIDES = [side(MODE="plain"), side(MODE="careful")]
ONCE = ["--budget", "0.1", "--no-profile"]
# It fails unless it gets exactly what it was first given.
SCRIPT = """
    import os, sys
    assert os.environ["MODE"] in ("plain", "careful")
    assert os.environ["OMP_NUM_THREADS"] == "3" and "MKL_NUM_THREADS" not in os.environ
    assert open(sys.argv[1]).read() == open(sys.argv[2]).read() == "data"
    assert len(sys.argv[3]) == 21 and os.fsencode(sys.argv[4]) == b"caf\\xe9"
"""


@pytest.fixture
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("VERDIFF_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    return tmp_path / "state"


def manifest_of(folder):
    return json.loads((folder / "run.json").read_text())


def samples(folder):
    lines = (folder / "samples.jsonl").read_text().splitlines()
    return [sample for line in lines for sample in json.loads(line)["samples"]]


def lose_samples(folder):
    """Resuming must then run the workload, however small the budget."""
    (folder / "samples.jsonl").unlink()


def as_released(folder):
    manifest = manifest_of(folder)
    del manifest["id"]
    (folder / "run.json").write_text(json.dumps(manifest))


def test_a_moved_run_resumes_from_anywhere_as_it_began(verdiff, state, tmp_path):
    verdiff.write("script.py", SCRIPT)
    verdiff.write("near.txt", "data")
    far = verdiff.write(tmp_path / "home" / "far.txt", "data")
    home = {"HOME": str(far.parent), "VERDIFF_CACHE_DIR": str(tmp_path / "cache")}
    verdiff.variables = home | {"OMP_NUM_THREADS": "3", "DB_PASSWORD": SECRET}
    arguments = ["--", far, "near.txt", SECRET, os.fsdecode(b"caf\xe9")]
    begun = verdiff.compare("script.py", *ONCE, *arguments, sides=SIDES).folder
    assert manifest_of(begun)["machines"][0]["variables"]["OMP_NUM_THREADS"] == "3"
    (kept,) = state.rglob("*.json")
    assert stat.S_IMODE(kept.stat().st_mode) == 0o600

    before = samples(begun)
    other = [*arguments[:3], SECRET[::-1], arguments[4]]
    verdiff.variables["OTHER_PASSWORD"] = SECRET[::-1]  # so that the two are stored alike
    refused = verdiff.compare("script.py", *ONCE, "--resume", *other, sides=SIDES, expect=2)
    assert "arguments" in refused.stderr
    verdiff.variables["OMP_NUM_THREADS"] = "2"
    refused = verdiff.compare("script.py", *ONCE, "--resume", *arguments, sides=SIDES, expect=2)
    assert "OMP_NUM_THREADS" in refused.stderr
    assert samples(begun) == before

    elsewhere = verdiff.write(tmp_path / "other" / "pyproject.toml", "[tool.verdiff]\ncpus = 1")
    moved = begun.rename(elsewhere.parent / "moved")
    lose_samples(moved)
    verdiff.variables = home | {"MKL_NUM_THREADS": "1"}
    resumed = verdiff.run("compare", "--resume", "--out", "moved", cwd=moved.parent)
    assert resumed.code == 0, resumed.stdout + resumed.stderr
    assert {sample.get("status", "ok") for sample in samples(moved)} == {"ok"}
    for path in filter(Path.is_file, moved.rglob("*")):
        assert SECRET.encode() not in path.read_bytes(), path


def test_a_bundle_is_resumed_without_its_output_and_a_late_secret_stays_hidden(verdiff, state):
    verdiff.write(
        "script.py",
        """
        import os, sys
        print(sys.argv[1], os.environ["MODE"] == "plain")
        print({"password": sys.argv[1]})
        """,
    )
    begun = verdiff.compare("script.py", *ONCE, "--", SECRET, sides=SIDES)
    assert begun.only["output"] == "unchecked"
    verdiff.run("report", "out/bundle.zip", "--out", "sent")
    for folder in ("out", "sent"):
        options = ["--resume", "--no-profile", "--quick", "--out", folder]
        resumed = verdiff.compare("script.py", *options, "--", SECRET, sides=SIDES)
        assert resumed.only["output"] == "differs"
        for path in filter(Path.is_file, resumed.folder.rglob("*")):
            assert SECRET.encode() not in path.read_bytes(), path


def test_a_variable_that_is_not_published_is_still_checked(verdiff, state):
    verdiff.write("script.py", "pass")
    verdiff.variables = {"TF_UNLISTED": "1"}
    begun = verdiff.compare("script.py", *ONCE, sides=SIDES)
    assert "TF_UNLISTED" not in begun.summary["machines"][0]["variables"]
    verdiff.variables = {"TF_UNLISTED": "2"}
    refused = verdiff.compare("script.py", *ONCE, "--resume", sides=SIDES, expect=2)
    assert "TF_UNLISTED" in refused.stderr


def test_a_run_whose_command_is_not_kept_asks_for_it_if_any_is_lost(verdiff, state):
    verdiff.write("script.py", "import os\nassert os.environ['MODE'] in ('plain', 'careful')")
    folder = verdiff.compare("script.py", *ONCE, sides=SIDES).folder
    as_released(folder)
    bare = ["compare", "--resume", "--out", "out"]
    refused = verdiff.run(*bare)
    assert (refused.code, "Give the full command" in refused.stderr) == (2, True)
    wrong = [SIDES[0], side(MODE="other")]
    verdiff.compare("script.py", *ONCE, "--resume", sides=wrong, expect=2)
    verdiff.compare("script.py", *ONCE, "--resume", sides=SIDES)
    lose_samples(folder)
    assert verdiff.run(*bare).code == 0


def test_a_command_that_lost_nothing_needs_no_record(verdiff, state):
    verdiff.write("script.py", "import sys\nassert sys.argv[1:] == ['--epochs', '3']")
    (verdiff.folder / "venv").symlink_to(Path(side()).parents[1])
    words = ["script.py", *ONCE, "--resume", "--", "--epochs", "3"]
    folder = verdiff.compare(*words, sides=["venv", "venv"]).folder  # as a batch script starts it
    lose_samples(folder)
    shutil.rmtree(state)
    resumed = verdiff.run("compare", "--resume", "--out", "out")
    assert resumed.code == 0, resumed.stderr
    assert len(samples(folder)) >= 2
    assert verdiff.run("compare", "--resume", "--out", "out", "--", "--epochs", "4").code == 2


@pytest.mark.parametrize("command", ["compare", "bisect", "blame"])
def test_a_bare_resume_needs_a_run(verdiff, command):
    outcome = verdiff.run(command, "--resume", "--out", "typo")
    assert (outcome.code, "no run in typo" in outcome.stderr) == (2, True)
    assert not outcome.folder.exists()


def test_a_run_of_the_api_is_resumed_by_the_command(verdiff, state, monkeypatch):
    verdiff.write("script.py", "import os\nassert os.environ['MODE'] in ('plain', 'careful')")
    monkeypatch.chdir(verdiff.folder)
    with pytest.raises(InputError, match="no run in out"):
        api.compare(out="out", resume=True)
    options = {"out": "out", "budget": 0.1, "quick": True}
    api.compare("script.py", SIDES, script_args=["--token", SECRET], **options)
    with pytest.raises(InputError, match="arguments"):
        api.compare("script.py", SIDES, script_args=["--token", "another"], resume=True, **options)
    lose_samples(verdiff.folder / "out")
    assert verdiff.run("compare", "--resume", "--no-profile", "--out", "out").code == 0


def test_a_search_is_resumed_with_its_hidden_values(verdiff, state):
    cost = "{'plain': 1, 'careful': 3}[os.environ['MODE']]"
    verdiff.write("bench.py", f"import os\ndef track_cost():\n    return {cost}")
    ends = ["--good", SIDES[0], "--bad", SIDES[1]]
    assert verdiff.run("blame", "bench.py", *ends, "--no-profile", "--out", "out").code == 0
    shutil.rmtree(verdiff.folder / "out" / "trials")
    resumed = verdiff.run("blame", "--resume", "--out", "out")
    assert resumed.code == 0, resumed.stderr
    assert resumed.only["time"]["ratio"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("word", "placeholder", "redacted"),
    [
        *(
            (word, True, True)
            for word in ("env:A=<hidden-1a2b>", "--in=~/x", "/<user>/x", "<0xE9>")
        ),
        *((word, False, True) for word in (".", "./data", "--in=./data")),
        *(
            (word, False, False)
            for word in ("../a.csv", "numpy~=1.2", "six>1,<2", "HEAD~1", ".env")
        ),
    ],
)
def test_traces_of_redaction(word, placeholder, redacted):
    assert (has_placeholder(word), may_be_redacted(word)) == (placeholder, redacted)


def begin(run_id, folder, progress):
    invocation = resuming.Invocation.of(["verdiff", "compare"], [], [])
    with resuming.remembered(invocation, Manifest.model_construct(id=run_id), folder, progress):
        return resuming.load_invocation(run_id)


def test_old_and_surplus_commands_are_removed(state, tmp_path, monkeypatch):
    def age(name, days):
        then = time.time() - days * 24 * 3600
        os.utime(next(state.rglob(f"{name}.json")), (then, then))

    monkeypatch.setattr(resuming, "MOST_KEPT", 2)
    for name, days in (("stale", resuming.KEPT_DAYS + 1), ("a", 2)):
        begin(name, tmp_path, Progress())
        age(name, days)
    assert not resuming.load_invocation("stale")
    for name in "bc":
        begin(name, tmp_path, Progress())
    assert {path.stem for path in state.rglob("*.json")} == {"b", "c"}


def test_a_state_folder_that_cannot_be_written_stops_no_run(state, tmp_path):
    state.touch()
    said, progress = [], Progress()
    progress.say = said.append
    assert begin("a", tmp_path, progress) is None
    assert "VERDIFF_STATE_DIR" in said[0]
