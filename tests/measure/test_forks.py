"""A script's repeats and probes, in forks made after its imports."""

import subprocess
import sys

import pytest

from orchestrator.measure.programs import fork_plan
from orchestrator.model.case import Region
from orchestrator.model.sample import RegionSample, Sample
from orchestrator.worker.processes import pages
from tests.driving import ROOT, side
from tests.measure import systems
from tests.workloads.test_scripts import stored

pytestmark = pytest.mark.skipif(sys.platform != "linux" or not pages.can_touch(), reason="no forks")

LIBRARY = """
import random, time
time.sleep(0.3)
random.seed(1)
calls = []
"""
WORK = "total = sum(n * n for n in range(200_000 * int(os.environ['TF_SIZE'])))\n"


def compare(verdiff, script, *options, library=LIBRARY, system=systems.as_it_is, size=5):
    verdiff.write("library.py", library)
    verdiff.write("script.py", script)
    sides = [side(TF_SIZE=1, TF_SIDE="old"), side(TF_SIZE=size, TF_SIDE="new")]
    arguments = verdiff.comparing(
        "script.py", "--threshold", "50", "--no-slice", *options, sides=sides
    )
    outcome = verdiff.run(*arguments, preexec_fn=system)
    assert outcome.code == 0, outcome.stderr
    assert all("status" not in sample for sample in stored(outcome))
    return outcome


def sample_of(seconds):
    parts = [RegionSample(index=index, wall=each, cpu=each) for index, each in enumerate(seconds)]
    return Sample(case="script", env="old", round=0, regions=parts)


def logs(outcome):
    return "".join(path.read_text() for path in outcome.folder.rglob("*.log"))


def test_each_fork_finds_what_a_fresh_process_does(verdiff, tmp_path):
    record = tmp_path / "executions"
    script = f"""
import os, random, tempfile
import library
library.calls.append(1)
library.time.sleep(0.2)  # so that a busy machine cannot make the sides look far apart
{WORK}
try:
    children = os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    children = None
seen = len(library.calls), round(random.random(), 3), os.listdir(tempfile.gettempdir()), children
tempfile.mkstemp()
with open({str(record)!r}, "a") as file:
    print(seen, library.pid != os.getpid(), sep=";", file=file)
print("once")
"""
    library = LIBRARY + "import os\npid = os.getpid()\nprint('imported')"
    samples = stored(compare(verdiff, script, "--allow-writes", library=library, size=1))
    seen, forked = zip(*(line.split(";") for line in record.read_text().splitlines()), strict=True)
    assert set(seen) == {"(1, 0.134, [], None)"}
    assert forked.count("False") == len(samples)
    repeats = [repeat for sample in samples for repeat in sample.get("repeats", [])]
    assert repeats
    assert forked.count("True") >= len(repeats) + 2  # and a profile of each side
    assert all(repeat[0]["index"] == 2 for repeat in repeats)
    assert {sample["printed"] for sample in samples} == {"imported\nonce\n"}


@pytest.mark.parametrize("system", [systems.unprivileged, systems.container])
def test_a_script_that_writes_files_never_meets_its_own(verdiff, system):
    script = f"import os\nimport library\n{WORK}os.mkdir('cache')"
    outcome = compare(verdiff, script, system=system)
    assert "it writes files" in logs(outcome)
    assert outcome.only["causes"]
    assert not (verdiff.folder / "cache").exists()


@pytest.mark.parametrize(
    ("body", "why"),
    [
        (f"assert os.getpid() == library.pid\n{WORK}", "a fork failed"),
        ("while time.time() < library.deadline:\n    pass", "a fork did far less work"),
    ],
)
def test_a_fork_that_behaves_differently_counts_for_nothing(verdiff, body, why):
    library = LIBRARY + "import os\npid = os.getpid()\n"
    library += "deadline = time.time() + 0.1 * int(os.environ['TF_SIZE'])"
    outcome = compare(verdiff, f"import os, time, library\n{body}", library=library)
    assert why in logs(outcome)
    assert not any(sample.get("repeats") for sample in stored(outcome))
    assert outcome.only["causes"]  # from a fresh process


LEAVING = """
import ctypes, mmap, os, signal, socket, subprocess, threading, time
from orchestrator.worker import channel
from orchestrator.worker.processes import standby
ours, far = socket.socketpair()
{setup}
task = dict(standby_descriptor=os.dup(1), place=dict(tmp="/nonexistent"), mirrors=[])
ours.close()
standby.leave(channel.Channel(far.fileno()), task, most_mb=500)
os._exit(0)
"""
NATIVE_THREAD = (
    "c = ctypes.CDLL(None); c.pthread_create(ctypes.byref(ctypes.c_long()), 0, c.pause, 0)"
)


@pytest.mark.parametrize(
    ("setup", "hazard"),
    [
        ("file = open('/dev/urandom')", '"hazard": null'),
        ("threading.Thread(target=time.sleep, args=[9]).start()", "a thread"),
        (NATIVE_THREAD, "native threads"),
        ("child = subprocess.Popen(['true'])", "child processes"),
        ("signal.alarm(9)", "a timer"),
        ("file = open(os.__file__)", "is open"),
        ("memory = mmap.mmap(-1, 4096)", "shared memory"),
    ],
)
def test_what_a_fork_would_lose_or_share_rules_it_out(setup, hazard):
    program = [sys.executable, "-c", LEAVING.format(setup=setup)]
    done = subprocess.run(program, cwd=ROOT, capture_output=True, text=True, timeout=60, check=True)
    assert hazard in done.stdout


@pytest.mark.parametrize(
    ("kinds", "seconds", "indexes", "expected"),
    [
        ("iib", [0, 2, 1], [0, 1, 2], 2),
        ("ibib", [0, 0, 2, 1], [0, 1, 2, 3], 3),  # a variable is set before the import
        ("ibib", [2, 1, 2, 1], [0, 1, 2, 3], 1),  # real work is never shared
        ("ibib", [0, 1, 2, 1], [0, 1, 2, 3], None),
        ("ib", [0.1, 1], [0, 1], None),
        ("ibb", [2, 0, 1], [0, 1, 0, 2], 2),  # a notebook's cell
        ("ib", [2, 1], [0, 1, 0, 1], None),
    ],
)
def test_the_fork_follows_the_last_import_that_can_be_shared(kinds, seconds, indexes, expected):
    regions = [Region(line=1, end_line=1, is_import=kind == "i") for kind in kinds]
    assert fork_plan.fork_point([[sample_of(seconds)]] * 2, regions, indexes) == expected


@pytest.mark.parametrize(
    ("bodies", "seconds_left", "expected"),
    [((1, 1), 100, 2), ((0.1, 0.1), 100, 4), ((9, 9), 100, 0), ((1, 2), 100, 0), ((1, 1), 20, 0)],
)
def test_repeats_go_where_they_are_cheap_and_of_use(bodies, seconds_left, expected):
    sides = [[sample_of([2, body])] for body in bodies]
    assert fork_plan.repeats(sides, 1, seconds_left) == expected
