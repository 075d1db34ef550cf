"""The same suite under asv_runner and under verdiff."""

import json
import math
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from orchestrator.store.folder import load_run
from tests.driving import Verdiff

SUITE = {
    "__init__.py": "",
    "common.py": """
        import abc, os

        NEW = os.environ["TF_TEST_SIDE"] == "new"

        def note(case, event):
            with open(os.path.join(os.environ["TF_TEST_JOURNAL"], case), "a") as file:
                print(os.getpid(), event, file=file)

        class Sized(abc.ABC):
            @abc.abstractmethod
            def size(self): ...
            def track_size(self): return self.size()

        class Shared:
            def track_shared(self): return 3
        """,
    "inheriting.py": """
        from suite.common import Sized

        class Small(Sized):
            def size(self): return 1
        """,
    "importing.py": "from .common import Shared\n",
    "generated.py": """
        for size in (1, 2):
            globals()[f"Size{size}"] = type(f"Size{size}", (), {"track_it": lambda _, n=size: n})

        def renamed(): return 4
        renamed.benchmark_name = "custom.track_renamed"
        """,
    "values.py": """
        from asv_runner.benchmarks.mark import SkipNotImplemented, skip_for_params
        from .common import note
        print("loading")

        def track_samples(): return {"samples": [9.0, 1.0, 2.0], "number": 1}
        def track_infinite(): return float("inf")
        def track_nothing(): pass
        def track_unwritten(): raise NotImplementedError
        def track_declined(): raise SkipNotImplemented

        @skip_for_params([(2,)])
        def track_some(n): return n
        track_some.params = [1, 2]

        class Failing:
            def track_it(self): raise ValueError
            def teardown(self): note("failing", "t")

        class Skipping:
            def setup(self): raise NotImplementedError
            def track_it(self): return 1
            def teardown(self): note("skipping", "t")
        """,
    "caching.py": """
        import os, tempfile, time

        ready = []
        def setup(*_): ready.append(True)

        class Cached:
            timeout = 2
            touched = 0
            def setup_cache(self):
                self.touched = 1
                time.sleep(4.5)  # past the limit for two sides that start together
                return len(ready), tempfile.mkdtemp()
            setup_cache.timeout = 100
            def track_it(self, cache):
                return 100 * cache[0] + 10 * os.path.isdir(cache[1]) + self.touched

        class Broken:
            def setup_cache(self): raise ValueError
            def track_it(self): return 1
        """,
    "timing.py": """
        import itertools, time
        from .common import NEW, note

        class FirstUse:
            def setup(self): self.used = False
            def time_it(self):
                if not self.used:
                    self.used = True
                    time.sleep(0.05 if NEW else 0.01)

        class Consuming:
            def setup(self):
                note("consuming", "s")
                self.items = list(range(20))
            def time_it(self):
                self.items.pop()
                note("consuming", "c")
            def teardown(self): note("consuming", "t")

        class Numbered:
            def setup(self):
                note("numbered", "s")
                self.number = 3
            def time_it(self): note("numbered", "c")
            def teardown(self): note("numbered", "t")

        class Clocked:
            '''Its own clock makes the times exact: each call waits, and adds `cost` to it.'''
            now = 0.0
            def timer(self): return self.now
            def setup(self): self.calls = 0
            def cost(self): return 0.001
            def time_it(self):
                time.sleep(0.001)
                self.now += self.cost()
                self.calls += 1

        class Growing(Clocked):
            def cost(self): return 0.001 if self.calls < 10 else 0.003

        class Steady(Clocked):
            verdiff_setup_once = True
            def cost(self): return 0.001 if self.calls else 0.1

        def timeraw_it():
            return (
                "time.sleep(next(waits))",
                "import os, time; waits = iter([0, float(os.environ['WAIT'])])",
            )
        timeraw_it.env = {"WAIT": 0.1}
        timeraw_it.number = 2
        """,
}


def journal(folder, case):
    """What each process did: s for a setup, c for a call, t for a teardown."""
    events = defaultdict(str)
    for line in (folder / case).read_text().splitlines():
        pid, event = line.split()
        events[pid] += event
    return list(events.values())


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    driver = Verdiff(tmp_path_factory.mktemp("work"))
    for name, text in SUITE.items():
        driver.write(f"suite/{name}", text)
    yield driver
    driver.end_processes()


@pytest.fixture(scope="module")
def journals(tmp_path_factory):
    return {name: tmp_path_factory.mktemp(name) for name in ("asv", "verdiff")}


@pytest.fixture(scope="module")
def theirs(driver, journals, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runner")
    variables = {"TF_TEST_SIDE": "new", "TF_TEST_JOURNAL": journals["asv"], "TMPDIR": folder}
    command = [Path(__file__).with_name("run_asv.py"), driver.folder / "suite", folder / "results"]
    subprocess.run([sys.executable, *command], cwd=folder, env=os.environ | variables, check=True)
    results = json.loads((folder / "results").read_text())
    return {
        name: statistics.median(result["samples"]) if isinstance(result, dict) else result
        for name, result in results.items()
    }


@pytest.fixture(scope="module")
def ours(driver, journals):
    driver.variables["TF_TEST_JOURNAL"] = str(journals["verdiff"])
    return driver.compare(
        "suite", "--quick", "--no-profile", "--cpus", "1", "--allow-writes", expect=3
    )


@pytest.fixture(scope="module")
def samples(ours):
    run = load_run(ours.folder)
    new = run.manifest.environments[1].name
    return {case.name: run.samples(case.name, new) for case in run.manifest.cases}


def test_the_same_cases_are_found_and_end_alike(theirs, samples):
    def status(result):
        return "failed" if result in ("failed", None) else "skipped" if math.isnan(result) else "ok"

    expected = {name: {status(result)} for name, result in theirs.items()}
    assert {name: {s.status for s in found} for name, found in samples.items()} == expected
    assert {"inheriting.Small.track_size", "importing.Shared.track_shared"} < set(expected)


def test_tracked_values_are_the_same(theirs, samples):
    values = {name: {s.value for s in found} for name, found in samples.items()}
    values = {name: found for name, found in values.items() if found != {None}}
    assert values == {name: {theirs[name]} for name in values}
    assert values["values.track_samples"] == {2}
    assert values["values.track_infinite"] == {math.inf}
    assert values["caching.Cached.track_it"] == {110}


def test_a_slower_first_use_is_found(ours):
    assert ours.cases["timing.FirstUse.time_it"]["time"]["verdict"] == "slower"
    assert ours.cases["timing.FirstUse.time_it"]["time"]["ratio"] > 2
    said = [text for text in ours.summary["warnings"] if text.startswith("timing.FirstUse")]
    assert "verdiff_setup_once" in said[0]


@pytest.mark.parametrize("case", ["numbered", "consuming"])
def test_each_call_has_its_own_setup_and_teardown(theirs, ours, journals, case):
    assert all(re.fullmatch("(sct){2,}", each) for each in journal(journals["asv"], case))
    processes = journal(journals["verdiff"], case)
    # Without a `number`, each side first tries one setup.
    assert processes[2 * (case == "consuming") :]
    assert all(re.fullmatch("(sct){2,}", each) for each in processes[2 * (case == "consuming") :])


@pytest.mark.parametrize("case", ["failing", "skipping"])
def test_a_case_that_ends_early_is_torn_down(theirs, ours, journals, case):
    assert set(journal(journals["asv"], case)) == set(journal(journals["verdiff"], case)) == {"t"}


@pytest.mark.parametrize(("owner", "each_call"), [("Clocked", False), ("Growing", True)])
def test_one_setup_is_kept_only_where_it_gives_asvs_time(theirs, ours, samples, owner, each_call):
    name = f"timing.{owner}.time_it"
    assert ours.cases[name]["time"]["seconds"] == pytest.approx(theirs[name], rel=1e-3)
    assert {sample.setup_each_call for sample in samples[name]} == {each_call}


def test_a_case_may_ask_for_its_steady_time(theirs, ours):
    assert theirs["timing.Steady.time_it"] == pytest.approx(0.1)
    assert ours.cases["timing.Steady.time_it"]["time"]["seconds"] == pytest.approx(0.001, rel=1e-3)


def test_timeraw_has_its_variables_and_its_number(theirs, ours):
    assert theirs["timing.timeraw_it"] > 0.04
    assert ours.cases["timing.timeraw_it"]["time"]["seconds"] > 0.04


def test_a_setup_that_cannot_be_repeated_is_run_once_and_said(verdiff):
    verdiff.write(
        "bench.py",
        """
        import time
        started = []

        def setup():
            assert not started, "already started"
            started.append(True)

        def time_it():
            time.sleep(0.02 if len(started) == 1 else 0)
            started.append(True)
        """,
    )
    outcome = verdiff.compare("bench.py", "--quick", "--no-profile", "--budget", "0.1")
    assert any("cannot be set up twice" in text for text in outcome.summary["warnings"])
