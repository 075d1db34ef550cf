"""cProfile within child processes, and within one line, on old and new Pythons."""

import pytest

from orchestrator.environments.spec import known_pythons
from orchestrator.model.profile import CHILDREN
from tests.analysis.causes.recording import calls_by_name, record

LIBRARY = {
    "lib.py": """
        def leaf():
            return abs(-1)
        def work(count):
            for _ in range(count):
                leaf()
    """
}

CHILDREN_SCRIPT = """
import multiprocessing, os, subprocess, sys
import lib

def main():
    with multiprocessing.get_context("fork").Pool(2) as pool:
        pool.map(lib.work, [1, 2])
    if not os.fork():
        lib.work(10)
        os._exit(0)
    os.wait()
    subprocess.run([sys.executable, "-Bc", "import lib; lib.work(100); lib.marked"], check=True)
    lib.work(1000)

main()
"""

LINE_SCRIPT = """
import multiprocessing, threading
import lib

def other_line():
    lib.work(1000)
    return 0

def job(count):
    lib.work(1000)
    lib.work(  # line 11
        count + other_line() + sum(len(str(n)) for n in range(0))
    )
    lib.work(1000)

job(1)
for kind, count in ((threading.Thread, 10), (multiprocessing.get_context("fork").Process, 100)):
    worker = kind(target=job, args=[count])
    worker.start()
    worker.join()
lib.work(2); lib.work(3)  # line 21
lib.work(1000)
"""


@pytest.fixture(params=[known_pythons()[0], "3.11", known_pythons()[-1]])
def python(request, named_environment):
    return named_environment(f"six python={request.param}").executable


def test_forks_pools_and_new_interpreters_are_counted_exactly(tmp_path, python):
    packages = LIBRARY | {"sitecustomize.py": "import lib\nlib.marked = True"}
    profile = record(tmp_path, CHILDREN_SCRIPT, packages, calls=0, python=python)
    assert calls_by_name(profile)["leaf"] == 1000
    apart = calls_by_name(profile, other_threads=True)
    assert (apart["leaf"], apart[CHILDREN]) == (113, 1)
    assert profile.problem() is None


@pytest.mark.parametrize(("lines", "leaves"), [([11, 12, 13], 111), ([21], 5)])
def test_a_line_is_profiled_alone_wherever_it_runs(tmp_path, python, lines, leaves):
    profile = record(tmp_path, LINE_SCRIPT, LIBRARY, calls=0, python=python, lines=lines)
    calls = calls_by_name(profile)
    assert (calls["leaf"], calls["abs"]) == (leaves, leaves)
    assert "other_line" not in calls
