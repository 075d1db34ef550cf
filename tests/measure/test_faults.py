"""A workload that misbehaves fails alone, with the cause."""

import psutil

from tests.driving import side

FAULTS = """
import ctypes, os, subprocess, sys, time

def time_fine(): pass
def time_raises(): raise ValueError("<b>bad</b>")
def time_segfaults(): ctypes.string_at(0)
def time_exits(): os._exit(0)
def time_sys_exit(): sys.exit(4)
def time_reads_stdin(): input()
def time_closes_descriptors(): os.closerange(3, 1000); time.sleep(60)

def time_hangs(): time.sleep(600)
time_hangs.timeout = 1

def time_floods():
    while True:
        os.write(1, b"x" * 2**20)
        time.sleep(0.001)

def time_exhausts_memory():
    blocks = []
    while len(blocks) < 200:
        blocks.append(b"x" * 10_000_000)
        time.sleep(0.005)

def time_prints_invalid_bytes(): os.write(1, b"\\xff\\xfe\\0")

class ClosesStdout:
    def setup(self):
        sys.stdout.close()
    def time_it(self): pass

class LeavesChildren:
    def setup(self):
        for detached in (False, True):
            subprocess.Popen(["sleep", "{marker}"], start_new_session=detached)
    def time_it(self): pass
"""


def test_only_the_faulty_case_fails(verdiff):
    marker = f"9{psutil.Process().pid}"
    verdiff.write("faults.py", FAULTS.replace("{marker}", marker))
    arguments = ["--budget", "0.1", "--no-profile", "--memory-limit", "300"]
    cases = verdiff.compare("faults.py", *arguments, expect=3).cases
    expected = {
        "time_raises": "ValueError: <b>bad</b>",
        "time_segfaults": "SIGSEGV",
        "time_exits": "os._exit",
        "time_sys_exit": "sys.exit(4)",
        "time_reads_stdin": "standard input",
        "time_closes_descriptors": "closed the descriptor",
        "time_hangs": "timed out after 1 s",
        "time_floods": "flooded",
        "time_exhausts_memory": "out of memory",
    }
    for name, cause in expected.items():
        failed = cases.pop(f"faults.{name}")
        assert failed["time"]["verdict"] == "failed"
        assert cause in failed["reason"]
    assert len(cases) == 4
    assert all(each["time"]["ratio"] > 0 for each in cases.values())
    assert not [
        p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", marker]
    ]


def test_a_script_that_hangs_shows_where(verdiff):
    verdiff.write("script.py", "import time\nx = 1\ntime.sleep(600)")
    outcome = verdiff.compare("script.py", "--timeout", "1", expect=3)
    assert "--timeout" in outcome.only["reason"]
    assert "line 3" in (outcome.folder / "samples.jsonl").read_text()


def test_a_case_that_needs_the_hidden_gpu_is_told_so_and_nothing_else(verdiff):
    verdiff.write(
        "bench.py", "def time_it(): raise RuntimeError('no CUDA-capable device is detected')"
    )
    outcome = verdiff.compare("bench.py", expect=3)
    assert "--device gpu" in outcome.only["reason"]
    assert outcome.summary["warnings"] == []


def test_device_gpu_asks_the_driver_where_there_is_no_tensorflow(verdiff):
    verdiff.write("bench.py", "def time_it(): pass")
    sides = [side(CUDA_VISIBLE_DEVICES=-1)] * 2
    outcome = verdiff.compare("bench.py", "--device", "gpu", sides=sides, expect=3)
    assert "NVIDIA's driver sees no GPU" in outcome.stderr
