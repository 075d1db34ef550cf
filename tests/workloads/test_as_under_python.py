"""A script's exit, its locks and its clock, and a notebook's awaits and pools."""

import json
import socket
import textwrap

import pytest

from tests.driving import side
from tests.workloads.test_scripts import ONCE, stored

OLDEST, NEWEST = "six==1.16.0 python=3.6", "six==1.16.0 python=3.14"
AWAITING = "six==1.16.0 python=3.7"
TURNS = ["--quick", "--cpus", "1", "--no-profile", "--allow-writes"]


def test_the_exit_is_in_pythons_order_and_is_timed(verdiff):
    verdiff.write(
        "script.py",
        """
        import atexit, multiprocessing, sys, threading, time

        def late(text):
            time.sleep(0.2)
            print(text, flush=True)

        class Resource:
            def __del__(self):
                print("released")

        def main():
            with multiprocessing.get_context("forkserver").Pool(1) as pool:
                pool.map(late, ["pool"])
            atexit.register(late, "handler")
            atexit.register(lambda: 1 / 0)
            threading.Thread(target=late, args=["thread"]).start()
            sys.exit(
                int("0")
            )

        if __name__ == "__main__":
            resource = Resource()
            main()
        """,
    )
    samples = stored(verdiff.compare("script.py", *ONCE, sides=[OLDEST, NEWEST]))
    assert [s["printed"] for s in samples] == ["pool\nthread\nhandler\nreleased\n"] * 2
    assert [s["exit_line"] for s in samples] == [17, 17]
    assert all(s["regions"][-1]["wall"] >= 0.2 for s in samples)


def test_where_each_side_left_is_stored(verdiff):
    verdiff.write(
        "script.py",
        """
        import os, sys
        def main():
            if os.environ["TF_TEST_SIDE"] == "new":
                sys.exit()
        main()
        """,
    )
    samples = stored(verdiff.run(*verdiff.comparing("script.py", *ONCE)))
    assert {s.get("exit_line") for s in samples} == {None, 4}
    assert [[each["index"] for each in s["regions"]] for s in samples] == [[0, 1, 2, 3]] * 2


def test_crashes_and_early_returns_are_stored(verdiff):
    verdiff.write(
        "script.py",
        """
        import sys, threading, time
        def fail():
            raise KeyError("gone")
        def main():
            import multiprocessing
            workers = [threading.Thread(target=fail), threading.Thread(target=sys.exit)]
            for target, args in ((fail, []), (sys.exit, [3]), (time.sleep, [60])):
                workers.append(multiprocessing.Process(target=target, args=args))
            for worker in workers:
                worker.start()
                worker.join(None if worker is not workers[-1] else 0)
            worker.terminate()
            if workers:
                return
            fail()
        if __name__ == "__main__":
            main()
        """,
    )
    for sample in stored(verdiff.compare("script.py", *ONCE, sides=[OLDEST, NEWEST])):
        assert sample["crashes"] == [
            "a thread ended in KeyError: 'gone'",
            "a process ended with code 1: KeyError: 'gone'",
            "a process ended with code 3",
        ]
        assert sample["early_returns"] == {"14": 3}


LATE_WORK = {
    "handler": "atexit.register(work, n)",
    "unjoined": "multiprocessing.get_context('fork').Process(target=work, args=[n]).start()",
    # In a session of its own it is not stopped with the script, and it is over before the script.
    "detached": (
        "if not os.fork():\n        os.setsid(); work(n); os._exit(0)\n    work(n); os.wait()"
    ),
}


@pytest.mark.parametrize("how", LATE_WORK)
def test_work_at_exit_or_in_a_child_is_not_hidden(verdiff, how):
    source = f"""import atexit, multiprocessing, os
def work(n):
    sum(range(n))
def main():
    n = 8_000_000 if os.environ["TF_TEST_SIDE"] == "new" else 500_000
    work(500_000)
    {LATE_WORK[how]}
main()
"""
    verdiff.write("script.py", source)
    outcome = verdiff.compare("script.py", *TURNS)
    assert outcome.only["time"]["ratio"] > 2.5
    assert how == "handler" or not any(sample.get("sliced") for sample in stored(outcome))


def test_what_a_thread_does_between_statements_is_counted(verdiff):
    verdiff.write(
        "script.py",
        """
        import threading, time
        def work():
            while time.thread_time() < 0.2:
                sum(range(1_000_000))
        threading.Thread(target=work).start()
        a = 1
        b = 2
        """,
    )
    for sample in stored(verdiff.compare("script.py", *ONCE, "--cpus", "1")):
        assert sum(each["wall"] for each in sample["regions"][1:]) > 0.19


def test_a_probe_watches_the_exit_and_quotes_a_file_that_it_deletes(verdiff):
    verdiff.write(
        "script.py",
        """
        import atexit, os
        with open("generated.py", "w") as file:
            file.write("def flush(n):\\n    for _ in range(n):\\n        n = n + 0\\n")
        import generated
        atexit.register(os.remove, generated.__file__)
        atexit.register(generated.flush, 4_000_000 if os.environ["TF_TEST_SIDE"] == "new" else 9)
        sum(range(1_000_000))
        """,
    )
    outcome = verdiff.compare("script.py", "--quick", "--cpus", "1")
    assert "flush" in outcome.only["causes"][0]["function"]
    assert any("n = n + 0" in path.read_text() for path in outcome.folder.glob("diagnoses/*"))


LOCKS = {
    "flock until exit": """
        lock = open(SHARED, "w")
        fcntl.flock(lock, fcntl.LOCK_EX)
        work()
    """,
    "lockf within a statement": """
        def main():
            with open(SHARED, "w") as lock:
                fcntl.lockf(lock, fcntl.LOCK_EX)
                work()
        main()
    """,
    "sqlite": """
        database = sqlite3.connect(SHARED, timeout=3600)
        database.execute("begin exclusive")
        work()
    """,
    "polled lock file": """
        while True:
            try:
                os.mkdir(SHARED)
                break
            except FileExistsError:
                time.sleep(0.05)
        atexit.register(os.rmdir, SHARED)
        work()
    """,
    "port": """
        server = socket.create_server(("127.0.0.1", PORT))
        work()
    """,
}


@pytest.mark.parametrize("lock", LOCKS)
def test_a_script_that_needs_what_its_twin_holds_runs_whole(verdiff, tmp_path, lock):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    header = f"""
        import atexit, fcntl, os, socket, sqlite3, time
        SHARED, PORT = {str(tmp_path / "shared")!r}, {port}
        def work():
            sum(range(24_000_000 if os.environ["TF_TEST_SIDE"] == "new" else 8_000_000))
    """
    verdiff.write("script.py", textwrap.dedent(header) + textwrap.dedent(LOCKS[lock]))
    outcome = verdiff.compare("script.py", *TURNS, "--timeout", "60")
    assert outcome.only["time"]["ratio"] > 1.5
    assert not any(sample.get("sliced") for sample in stored(outcome))


@pytest.mark.parametrize("flags", ["fcntl.LOCK_EX", "fcntl.LOCK_EX | fcntl.LOCK_NB"])
def test_probes_that_clash_are_repeated_one_at_a_time(verdiff, tmp_path, flags):
    verdiff.write(
        "script.py",
        f"""
        import fcntl, os, sys
        def work():
            for _ in range(15_000_000 if os.environ["TF_TEST_SIDE"] == "new" else 5_000_000):
                pass
        def main():
            global lock
            lock = open({str(tmp_path / "shared")!r}, "w")
            if "_lsprof" in sys.modules:  # only under the profiler
                fcntl.flock(lock, {flags})
            work()
        main()
        """,
    )
    outcome = verdiff.compare("script.py", "--quick", "--allow-writes")
    assert "work" in outcome.only["causes"][0]["function"]
    assert not any("flock" in cause["function"] for cause in outcome.only["causes"])


def test_turns_need_no_clock_in_common(verdiff, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\n"
        "def shifted(real=time.monotonic, start=time.monotonic()):\n"
        "    return real() - start\n"
        "time.monotonic = shifted\n"
    )
    verdiff.write("script.py", "import time\nassert time.monotonic() < 60\nsum(range(15_000_000))")
    outcome = verdiff.compare("script.py", *TURNS, sides=[side(PYTHONPATH=tmp_path)] * 2)
    sliced = [sample["regions"][2] for sample in stored(outcome) if sample.get("sliced")]
    assert sliced
    # Neither nothing, nor the other side's turns as well.
    assert all(0.8 * s["cpu"] < s["wall"] < 1.6 * (s["cpu"] + s.get("queued", 0)) for s in sliced)


def notebook(verdiff, *cells):
    code = [{"cell_type": "code", "source": textwrap.dedent(cell).strip()} for cell in cells]
    verdiff.write("book.ipynb", json.dumps({"nbformat": 4, "cells": code}))
    return "book.ipynb"


def test_a_notebook_awaits_at_the_top_level(verdiff):
    book = notebook(
        verdiff,
        "import asyncio\nfrom math import *",
        """
        async def numbers():
            yield await task
        task = asyncio.ensure_future(asyncio.sleep(0, 9))
        """,
        """
        total: float = 0
        async with asyncio.Lock():
            async for number in numbers():
                total += sqrt(number)
        """,
        "await asyncio.sleep(0.2)",
        "print(total, globals()['number'])",
    )
    outcome = verdiff.compare(book, *ONCE, sides=[AWAITING, NEWEST, OLDEST], expect=3)
    *working, failed = sorted(stored(outcome), key=lambda sample: "reason" in sample)
    assert [sample["printed"] for sample in working] == ["3.0 9\n"] * 2
    assert all(sample["regions"][3]["wall"] >= 0.19 for sample in working)
    assert "needs Python 3.7" in failed["reason"]


def test_a_script_may_not_await_at_the_top_level(verdiff):
    verdiff.write("script.py", "import asyncio\nawait asyncio.sleep(0)")
    assert "outside function" in verdiff.compare("script.py", *ONCE, expect=3).only["reason"]


def test_a_notebooks_pools_run_what_its_cells_define(verdiff):
    book = notebook(
        verdiff,
        "import math, multiprocessing\nSCALE = 10\nx = list(range(3))\nprint('once', flush=True)",
        """
        class Box:
            def __init__(self, x):
                self.x = math.floor(x * SCALE)
        def main(x):
            return Box(x)
        """,
        """
        for method in ("spawn", "forkserver"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                print(pool.map(abs, [-1]), [box.x for box in pool.map(main, x)])
        """,
    )
    samples = stored(verdiff.compare(book, *ONCE, sides=[OLDEST, NEWEST]))
    assert [sample["printed"] for sample in samples] == ["once\n" + "[1] [0, 10, 20]\n" * 2] * 2


@pytest.mark.parametrize(
    ("data", "start"),
    [
        ("data = []\ndata.append(1)", "context.Pool(1, initializer=work).map(abs, [1])"),
        ("data = ()\ndata = (1,)", "context.Process(target=work).start()"),
    ],
)
def test_a_spawned_process_that_needs_computed_state_fails_clearly(verdiff, data, start):
    book = notebook(
        verdiff,
        "import multiprocessing\ncontext = multiprocessing.get_context('spawn')",
        data,
        "def work():\n    return sum(data)",
        start,
    )
    outcome = verdiff.compare(book, *ONCE, "--timeout", "60", expect=3)
    assert "needs `data`" in outcome.only["reason"]
