"""A wait behind the process's own threads is not taken off a sleep."""

import subprocess
import sys

import pytest

from orchestrator.analysis.pairs import own_time, region_seconds
from orchestrator.model.sample import RegionSample
from orchestrator.worker.readings.queueing import ForeignTime, ThreadTimes, queued_seconds
from tests.driving import ROOT

CROWDED = """
import hashlib, os, time
from concurrent.futures import ThreadPoolExecutor
from orchestrator.worker.readings import gauges

os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
pool, data = ThreadPoolExecutor(8), bytes(20_000_000)
usage, began = gauges.UsageGauge(), time.monotonic()
list(pool.map(hashlib.md5, [data] * 8))
time.sleep(0.4)
wall, used = time.monotonic() - began, usage.stop()
print(wall, used["cpu"], used["queued"])
"""


def test_eight_threads_on_one_cpu_leave_a_sleep_whole():
    printed = subprocess.check_output([sys.executable, "-c", CROWDED], cwd=ROOT, timeout=60)
    wall, cpu, queued = map(float, printed.split())
    assert own_time(wall, cpu, queued, slept=True, contended=True) > cpu + 0.3


@pytest.mark.parametrize(
    ("threads", "expected"),
    [
        ({"main": (1, 1)}, 1),
        ({"main": (1, 1), "a": (1, 1), "b": (0.5, 0.5)}, 2.5),  # they take turns beside a hog
        ({"main": (0, 0), "a": (1, 2), "b": (1, 2), "c": (1, 2)}, 0),  # at once, and alone
        ({"main": (0, 0), "a": (1, 3), "b": (1, 3), "c": (1, 3)}, 1),  # at once, beside a hog
    ],
)
def test_only_the_wait_behind_others_counts(threads, expected):
    times = {name: ThreadTimes(*each) for name, each in threads.items()}
    assert queued_seconds(times, "main", wall=5) == expected


def test_a_tick_of_idleness_covers_several_batches():
    foreign = ForeignTime()
    found = [foreign.within(spare=0.004, idle=idle) for idle in (0.01, 0, 0, 0)]
    assert found == pytest.approx([0, 0, 0.002, 0.004])


def test_a_sleep_that_was_seen_stays():
    part = RegionSample(index=0, wall=3.5, cpu=1, queued=3, idle=2)
    assert region_seconds(part, contended=True) == 3
