"""One regression in a library, under programs of many shapes: the answer is the same for all."""

import json
import random
import textwrap

import pytest

from orchestrator.environments.spec import known_pythons
from orchestrator.store.folder import load_run
from tests.driving import Verdiff, library_sides

SEED = 1

LIBRARY = """
def spin(n):
    total = 0
    for i in range(n):
        total += i * i
    return total

def validate(n):
    return spin({factor} * n)

def each(callback, items):
    for item in items:
        callback(item)

def work(n):
    {planted}
    return spin(n)
"""

JOB = """
import atexit, concurrent.futures, contextlib, multiprocessing, os, sys, threading, time
import lib

SIZES = {sizes}

def job():
    for size in SIZES:
        lib.work(size)
"""

SCRIPTS = {
    "flat": "for size in SIZES:\n    lib.work(size)",
    "main": "if __name__ == '__main__':\n    job()",
    "exit_main": "if __name__ == '__main__':\n    sys.exit(job())",
    "with_block": "with contextlib.suppress(OSError):\n    sys.exit(job())",
    "method": "class App:\n    def run(self):\n        job()\nApp().run()",
    "callback": "lib.each(lambda size: lib.work(size), SIZES)",
    "generator": "def rows():\n    for size in SIZES:\n        yield lib.work(size)\nsum(rows())",
    "thread": """
        thread = threading.Thread(target=job)
        thread.start()
        thread.join()
    """,
    "thread_awaited_twice": """
        thread = threading.Thread(target=job)
        thread.start()
        thread.join(0.02)
        thread.join()
    """,
    "unjoined_thread": "threading.Thread(target=job).start()",
    "exit_handler": "atexit.register(job)",
    "pool": """
        with concurrent.futures.ThreadPoolExecutor(2) as pool:
            list(pool.map(lib.work, SIZES))
    """,
    "second_module": "import helpers\nhelpers.job()",
    "process_pool": """
        def one(size):
            lib.work(5 * size)  # processes are slow to start
        multiprocessing.set_start_method("fork")
        with concurrent.futures.ProcessPoolExecutor(2) as pool:
            list(pool.map(one, SIZES))
    """,
    "idle_threads": """
        def beat():
            while True:
                time.sleep(0.005)
        threading.Thread(target=beat, daemon=True).start()
        source, sink = os.pipe()
        threading.Thread(target=lambda: os.read(source, 1), daemon=True).start()
        threading.Thread(target=lambda: [line for line in open(source)], daemon=True).start()
        job()
    """,
}
NOTEBOOK = "notebook"


def write_programs(verdiff, sizes):
    head = JOB.format(sizes=sizes)
    verdiff.write("helpers.py", head)
    paths = [
        verdiff.write(f"{shape}.py", head + textwrap.dedent(text) + "\n")
        for shape, text in SCRIPTS.items()
    ]
    cells = [{"cell_type": "code", "source": text} for text in (head, "count = 1\njob()")]
    return [*paths, verdiff.write(f"{NOTEBOOK}.ipynb", json.dumps({"nbformat": 4, "cells": cells}))]


@pytest.fixture(scope="module", params=[known_pythons()[0], known_pythons()[-1]])
def outcome(request, named_environment, tmp_path_factory):
    python = named_environment(f"six python={request.param}").executable
    rng = random.Random(SEED)
    factor, sizes = rng.randint(14, 18), [rng.randint(30_000, 50_000) for _ in range(2)]
    old, new = (LIBRARY.format(factor=factor, planted=each) for each in ("pass", "validate(n)"))
    sides = library_sides(tmp_path_factory, old, new, python)
    verdiff = Verdiff(tmp_path_factory.mktemp("work"))
    # The budget is there so that a loaded machine does not cut the rounds short.
    yield verdiff.compare(*write_programs(verdiff, sizes), "--quick", "--budget=600", sides=sides)
    verdiff.end_processes()


@pytest.mark.parametrize("shape", [*SCRIPTS, NOTEBOOK])
def test_verdict_and_first_cause_do_not_depend_on_the_shape(outcome, shape):
    comparison = outcome.cases[shape]
    assert comparison["time"]["verdict"] == "slower"
    first = comparison["causes"][0]
    assert (first["function"], first["caller"]) == ("lib.py:validate", "lib.py:work")
    assert (first["baseline_calls"], first["calls"]) == (0, 2)
    assert first["share"] > 0.7


@pytest.mark.parametrize("shape", [*SCRIPTS, NOTEBOOK])
def test_the_first_line_is_the_call_into_the_library(outcome, shape):
    first = outcome.cases[shape]["lines"][0]
    source = load_run(outcome.folder).sources[first["file"].replace(".ipynb", ".ipynb.py")]
    assert "lib.work" in source.split("\n")[first["line"] - 1]
    assert first["time"]["verdict"] == "slower"
    assert not any(
        each["function"] == "beat" for each in outcome.cases[shape]["lines"] if each["headlined"]
    )


def test_no_probe_fails(outcome):
    diagnoses = load_run(outcome.folder).diagnoses.values()
    assert [diagnosis.problems for diagnosis in diagnoses] == [{}] * 2 * (len(SCRIPTS) + 1)
