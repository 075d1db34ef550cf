"""Cases that are measured beside each other."""

import json
import os
import signal
import threading
from collections import Counter

import psutil
import pytest

from orchestrator.measure.host import machine
from orchestrator.measure.scheduling.lanes import lanes_for, side_by_side
from tests.driving import wait_for

needs_two_lanes = pytest.mark.skipif(len(lanes_for(1, 2)) < 2, reason="needs two cores")

# Each call notes its case, its CPU and when it ran.
NOTING = """
import os, time

def time_wait(case):
    began = time.monotonic()
    time.sleep(0.005)
    with open({log!r}, "a") as log:
        print(case, *os.sched_getaffinity(0), began, time.monotonic(), file=log)

time_wait.params = [0, 1, 2, 3]
"""
ONE_ROUND = ["--budget", "0.1", "--no-profile", "--allow-writes"]


def overlaps(verdiff, suite, *options):
    """For each two calls that ran at once: whether they shared their case, and their CPU."""
    log = verdiff.folder / "calls.txt"
    verdiff.write("bench.py", suite.format(log=str(log)))
    outcome = verdiff.compare("bench.py", *ONE_ROUND, *options)
    calls = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    assert len({call[0] for call in calls}) == 4
    at_once = [(a, b) for a in calls for b in calls if a is not b and a[2] <= b[2] < a[3]]
    said = "cases were measured at once" in (outcome.folder / "summary.md").read_text()
    assert said == bool(at_once)
    return {(a[0] == b[0], a[1] == b[1]) for a, b in at_once}


@needs_two_lanes
@pytest.mark.parametrize(
    ("declared", "options", "expected"),
    [
        ("verdiff_cpus = 1", [], {(False, False)}),
        ("", ["--cpus", "1", "--lanes", "2"], {(False, False)}),
        ("verdiff_cpus = 1", ["--lanes", "1"], set()),
        ("", ["--cpus", "1"], set()),
    ],
)
def test_only_different_cases_on_different_cpus_overlap(verdiff, declared, options, expected):
    assert overlaps(verdiff, NOTING + declared, *options) == expected


@needs_two_lanes
def test_a_case_that_fails_in_company_is_measured_alone(verdiff):
    verdiff.write(
        "bench.py",
        f"""
        import fcntl, os, time
        verdiff_cpus = 1

        class Exclusive:
            params = [0, 1]

            def setup(self, case):
                name = {str(verdiff.folder)!r} + "/" + os.environ["TF_TEST_SIDE"]
                self.lock = open(name, "w")
                try:
                    fcntl.flock(self.lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError:
                    open(name + ".refused", "w").close()
                    raise
                time.sleep(1)

            def time_it(self, case): pass
        """,
    )
    outcome = verdiff.compare("bench.py", *ONE_ROUND)
    assert list(verdiff.folder.glob("*.refused"))
    assert [each["time"]["rounds"] for each in outcome.cases.values()] == [1, 1]


@needs_two_lanes
def test_ctrl_c_ends_every_lane(verdiff):
    verdiff.write(
        "bench.py",
        f"""
        import os, time
        verdiff_cpus = 1

        def time_hang(case):
            open({str(verdiff.folder)!r} + f"/{{os.getpid()}}.pid", "w").close()
            time.sleep(100)

        time_hang.params = [0, 1]
        """,
    )
    process = verdiff.start(*verdiff.comparing("bench.py", "--allow-writes"))
    wait_for(lambda: len(list(verdiff.folder.glob("*.pid"))) == 2)
    process.send_signal(signal.SIGINT)
    process.wait(60)
    assert verdiff.finish(process).code == 130
    assert not any(psutil.pid_exists(int(path.stem)) for path in verdiff.folder.glob("*.pid"))
    assert not json.loads((verdiff.folder / "out" / "summary.json").read_text())["complete"]


@needs_two_lanes
def test_a_task_is_drawn_only_after_the_result_that_freed_its_lane():
    results, known_when_drawn = [], []

    def tasks():
        for _ in range(6):
            known_when_drawn.append(len(results))
            yield lambda: tuple(os.sched_getaffinity(0))

    two, before = lanes_for(1, 2), os.sched_getaffinity(0)
    for result in side_by_side(tasks(), two, threading.Event()):
        results += [result]
    assert all(known >= drawn - 1 for drawn, known in enumerate(known_when_drawn))
    assert set(results) == set(two)
    assert os.sched_getaffinity(0) == before


@pytest.mark.parametrize(
    ("cpus", "wanted", "quota", "expected"),
    [
        (1, None, 99, [(11,), (10,), (9,), (8,)]),
        (1, 12, 99, [(11,), (10,), (9,), (8,), (7,), (6,)]),
        (4, None, 99, [(8, 9, 10, 11)]),
        (2, None, 5.5, [(10, 11), (8, 9)]),
        (1, None, 0.5, [(11,)]),
    ],
)
def test_lanes_share_no_core_and_keep_to_the_quota(monkeypatch, cpus, wanted, quota, expected):
    monkeypatch.setattr(machine, "available_cpus", lambda: tuple(range(12)))
    monkeypatch.setattr(machine, "core_of", lambda cpu: str(cpu % 6))
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    assert lanes_for(cpus, wanted) == expected


@needs_two_lanes
def test_parents_that_start_early_still_share_a_seed_that_is_new_each_round(verdiff):
    seeds = verdiff.folder / "seeds.txt"
    verdiff.write(
        "bench.py",
        f"""
        import os
        verdiff_cpus = 1
        verdiff_setup_once = True  # so that the log has a line for each process

        def setup():
            with open({str(seeds)!r}, "a") as log:
                print(os.environ["PYTHONHASHSEED"], os.getppid(), file=log)

        def time_it(): pass
        """,
    )
    outcome = verdiff.compare("bench.py", "--quick", "--no-profile", "--allow-writes")
    rounds = outcome.only["time"]["rounds"]
    seen = [line.split() for line in seeds.read_text().splitlines()]
    assert len({parent for _, parent in seen}) == 2 * rounds
    assert set(Counter(seed for seed, _ in seen).values()) == {2}
    assert not any(psutil.pid_exists(int(parent)) for _, parent in seen)
