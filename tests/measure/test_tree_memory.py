"""The memory of a tree of real processes."""

import subprocess
import sys
import time

import pytest

from orchestrator.measure.processes import tree_memory
from orchestrator.measure.processes.tree_memory import TreeMemory
from tests.driving import wait_for

# Each line that it is sent is a statement, which it runs and then acknowledges.
OBEDIENT = """
import os, subprocess, sys, time
MB = 2**20

def forked(work):
    reading, writing = os.pipe()
    if not os.fork():
        kept = work()
        os.write(writing, b".")
        sys.stdin.close()
        while os.getppid() == root:
            time.sleep(0.05)
        os._exit(0)
    os.read(reading, 1)

def touch(data):
    data[::4096] = bytes(len(data) // 4096)

root = os.getpid()
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Family:
    def __init__(self, process):
        self._process, self.tree = process, TreeMemory(process.pid)
        self.do("data = bytearray(b'x') * (60 * MB)")
        self._start = self.level().total

    def do(self, statement):
        print(statement, file=self._process.stdin, flush=True)
        self._process.stdout.readline()

    def level(self):
        return wait_for(self.tree.read, 10)

    def growth(self):
        return self.level().total - self._start

    def peak(self):
        return self.level().peak - self._start


@pytest.fixture
def family():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", OBEDIENT], text=True, **pipes) as process:
        yield Family(process)


def test_shared_pages_count_once_and_a_forks_own_count(family):
    family.do("for _ in range(3): forked(lambda: b'y' * (20 * MB))")
    assert family.growth() == pytest.approx(60, abs=8)


@pytest.mark.parametrize(
    "copying", ["forked(lambda: touch(data))", "forked(lambda: None); touch(data)"]
)
def test_a_page_that_either_side_writes_to_counts_twice(family, copying):
    family.do(copying)
    assert family.growth() == pytest.approx(60, abs=8)


def test_what_only_the_forks_still_share_counts_once(family):
    family.do("for _ in range(3): forked(lambda: None)")
    family.level()
    family.do("del data")
    wait_for(lambda: family.growth() == pytest.approx(0, abs=8), 10)


def test_a_spike_between_two_readings_counts(family):
    family.do("forked(lambda: len(b'y' * (80 * MB)))")
    assert family.peak() == pytest.approx(80, abs=10)
    assert family.growth() == pytest.approx(0, abs=8)


def test_a_program_under_a_shell_counts_until_it_ends(family):
    program = "x = b'y' * 50 * 2**20; print(flush=True); input()"
    command = f'{sys.executable} -S -c "{program}"; true'
    family.do(f"p = subprocess.Popen({command!r}, shell=True, stdin=-1, stdout=-1)")
    family.do("p.stdout.readline()")
    assert family.growth() == pytest.approx(54, abs=6)
    family.do("p.communicate(b'\\n')")
    assert family.growth() == pytest.approx(0, abs=3)


def test_readings_keep_to_their_share_of_the_time_whatever_they_cost(monkeypatch):
    clock = {"now": 0.0, "spent": 0.0}
    monkeypatch.setattr(time, "monotonic", lambda: clock["now"])
    monkeypatch.setattr(time, "thread_time", lambda: clock["spent"])
    allowance = tree_memory._Allowance(0.01)
    for _ in range(50_000):
        clock["now"] += 0.02
        if allowance.is_left:
            with allowance.spending():
                clock["spent"] += clock["now"] / 5000  # the job keeps growing
    assert clock["spent"] == pytest.approx(0.01 * clock["now"], rel=0.05)
