"""Slowdowns planted in a small package, explained from real profiles of its two versions.

Each is many times the size of the machine's noise, and no test asserts on a time.
"""

import re
import textwrap

import pytest

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.verdicts import Timing
from orchestrator.report.wording import sentence
from tests.analysis.causes.recording import CASE, record

BASE = """
import contextlib, copy, functools, queue, threading, time, zlib

def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)
    return wrapper

@contextlib.contextmanager
def scope():
    BURN(1)
    yield

def parse():
    BURN(2)

def check():
    for value in range(20):
        isinstance(value, str)
    with scope():
        pass

def store():
    BURN(2)

def load():
    parse()
    check()

def run():
    load()
    store()
"""


def package(*definitions):
    """Later definitions replace earlier ones. BURN(n) is n units of a function's own time."""
    text = BASE + "".join(textwrap.dedent(definition) for definition in definitions)
    return re.sub(r"BURN\((\d+)\)", r"for _ in range(\1 * 1000): pass", text)


@pytest.fixture
def diff(tmp_path):
    def diff(old, new, verdict="slower", workload=CASE, calls=100):
        profiles = [
            record(tmp_path / name, workload, files, calls)
            if isinstance(files, dict)
            else record(tmp_path / name, workload, {"lib.py": files}, calls)
            for name, files in (("old", old), ("new", new))
        ]
        explanation = explain(*profiles, Timing(verdict=verdict))
        print(sentence(explanation), *[(c.function, c.share) for c in explanation.causes], sep="\n")
        return explanation

    return diff


def test_slower_leaf(diff):
    explanation = diff(package(), package("def parse():\n    BURN(90)\n"))
    cause = explanation.causes[0]
    assert cause.function == "lib.py:parse"
    assert (cause.baseline_calls, cause.calls, cause.presence) == (1, 1, "both")
    assert [step.split()[0] for step in cause.path] == ["case", "run", "load", "parse"]
    assert "-    for _ in range(2 * 1000): pass\n+    for _ in range(90 *" in cause.source_diff
    assert sentence(explanation).startswith("parse (lib.py:")
    assert not explanation.weak


def test_a_changed_docstring_is_no_evidence(diff):
    parse = 'SIZE = {}\ndef parse():\n    """{}"""\n    for _ in range(SIZE): pass\n'
    old, new = (package(parse.format(*each)) for each in ((2000, "Parses."), (90_000, "Reads.")))
    cause = diff(old, new).causes[0]
    assert (cause.function, cause.source_diff) == ("lib.py:parse", None)


def test_more_calls_name_the_function_and_not_its_leaves(diff):
    load = "def load():\n    parse()\n    for _ in range(60):\n        check()\n"
    cause = diff(package(), package(load)).causes[0]
    assert (cause.function, cause.caller) == ("lib.py:check", "lib.py:load")
    assert "now calls check 60 times per call of the case instead of 1" in sentence(cause)
    assert "+    for _ in range(60):" in cause.source_diff
    assert cause.share > 0.8


def test_new_path(diff):
    new = """
    def audit():
        for _ in range(40):
            parse()
    def store():
        BURN(2)
        audit()
    """
    cause = diff(package(), package(new)).causes[0]
    assert (cause.function, cause.presence) == ("lib.py:audit", "new")
    assert cause.caller == "lib.py:store"


def test_moved_module(diff):
    heavy = "def store():\n    BURN(20)\n"
    old = {"lib/__init__.py": "from lib.engine import run", "lib/engine.py": package(heavy)}
    moved = "\n" * 50 + package(heavy, "def parse():\n    BURN(250)\n")
    new = {"lib.py": "from lib_core.src._core import run", "lib_core/src/_core.py": moved}
    explanation = diff(old, new)
    assert explanation.causes[0].function == "lib_core/src/_core.py:parse"
    assert {function.presence for function in explanation.functions} == {"both"}


def test_renamed_function_is_one_row(diff):
    renamed = package("def parse():\n    BURN(90)\n").replace("load", "_fetch")
    explanation = diff(package(), renamed)
    assert explanation.causes[0].function == "lib.py:parse"
    assert {function.presence for function in explanation.functions} == {"both"}


def test_two_causes_get_their_shares(diff):
    new = """
    def parse():
        BURN(142)
    def audit():
        BURN(60)
    def run():
        load()
        store()
        audit()
    """
    first, second, *_ = diff(package(), package(new), calls=600).causes
    assert (first.function, second.function) == ("lib.py:parse", "lib.py:audit")
    assert first.share == pytest.approx(0.7, abs=0.15)
    assert second.share == pytest.approx(0.3, abs=0.15)


def test_a_call_that_the_user_added_is_its_callers_doing_though_that_runs_more_often(tmp_path):
    old = "import time\ndef fixture():\n    yield\ndef case():\n    next(fixture())\n"
    new = old.replace("yield", "yield\n    time.sleep(0.01)").replace("next(", "list(")
    profiles = [record(tmp_path / name, text) for name, text in (("old", old), ("new", new))]
    first = explain(*profiles, Timing(verdict="slower")).causes[0]
    assert (first.function, first.share > 0.8) == ("workload.py:fixture", True)


def test_speed_up_names_the_vanished_path(diff):
    old = "def audit():\n    BURN(90)\ndef store():\n    BURN(2)\n    audit()\n"
    explanation = diff(package(old), package(), "faster")
    cause = explanation.causes[0]
    assert (cause.function, cause.presence) == ("lib.py:audit", "vanished")
    assert "no longer calls audit" in sentence(explanation)
    assert "speed-up" in sentence(explanation)


def test_same_claims_no_cause_but_mentions_added_calls(diff):
    new = "def audit():\n    BURN(90)\ndef store():\n    audit()\n"
    explanation = diff(package("def store():\n    BURN(90)\n"), package(new), "same")
    assert explanation.causes == []
    assert explanation.unexplained is None
    assert "lib.py:audit" in [function.function for function in explanation.functions]


def test_a_decorator_that_merges_callers_is_looked_through(diff):
    decorated = "parse, check, store, load = map(logged, (parse, check, store, load))\n"
    new = """
    def audit():
        BURN(90)
    audit = logged(audit)
    def store():
        BURN(2)
        audit()
    """
    cause = diff(package(decorated), package(new, decorated)).causes[0]
    assert (cause.function, cause.caller) == ("lib.py:audit", "lib.py:store")


def test_a_new_decorator_does_not_hide_a_slower_leaf(diff):
    new = "def parse():\n    BURN(90)\nparse, load = logged(parse), logged(load)\n"
    assert diff(package(), package(new)).causes[0].function == "lib.py:parse"


def test_a_slower_decorator_is_named(diff):
    decorated = "parse, check, store = map(logged, (parse, check, store))\n"
    new = package(decorated).replace("return function(", "sum(range(40000)); return function(")
    assert diff(package(decorated), new).causes[0].function == "lib.py:wrapper"


def test_a_lost_cache_in_recursion(diff):
    fibonacci = """
    def fibonacci(n, known):
        if n < 2 or n in known:
            return known.get(n, n)
        {store} = sum([fibonacci(n - 1, known), fibonacci(n - 2, known)])
        return value
    def store():
        fibonacci(18, {{}})
    """
    old, new = (package(fibonacci.format(store=text)) for text in ("value = known[n]", "value"))
    explanation = diff(old, new, calls=20)
    assert explanation.causes[0].function == "lib.py:fibonacci"
    assert (explanation.causes[0].baseline_calls, explanation.causes[0].calls) == (35, 8361)


def test_a_call_that_moved_into_a_helper_is_not_the_cause(diff):
    walk = """
    def search():
        BURN(4)
    def walk(depth, width):
        BURN(1)
        {added}
        for _ in range(width * bool(depth)):
            descend(depth - 1, width)
    def descend(depth, width):
        walk(depth, width)
    def helper():
        walk(1, 41)
    def store():
        {call}
    """
    old = package(walk.format(added="pass", call="walk(1, 40)"))
    new = package(walk.format(added="search()", call="helper()"))
    first = diff(old, new, calls=20).causes[0]
    assert (first.function, first.caller) == ("lib.py:search", "lib.py:walk")
    assert first.share > 0.7


def test_mutual_recursion_called_more_is_blamed_on_its_caller(diff):
    walk = """
    def visit(depth):
        BURN(1)
        if depth:
            children(depth)
    def children(depth):
        return [visit(depth - 1) for _ in range(2)]
    """
    old = package(walk, "def store():\n    visit(3)\n")
    new = package(walk, "def store():\n    for _ in range(12):\n        visit(3)\n")
    cause = diff(old, new, calls=40).causes[0]
    assert (cause.function, cause.caller) == ("lib.py:visit", "lib.py:store")
    assert cause.share > 0.8


def test_a_slower_generator(diff):
    rows = """
    def rows():
        for row in range(10):
            BURN({units})
            yield row
    def store():
        return sum(row for row in rows())
    """
    old, new = (package(rows.format(units=units)) for units in (0, 10))
    assert diff(old, new).causes[0].function == "lib.py:rows"


@pytest.mark.parametrize(
    ("before", "after", "helper"),
    [
        ("time.sleep(0.0001)", "time.sleep(0.02)", "time.sleep"),
        ("copy.copy(DATA)", "copy.deepcopy(DATA)", "copy.deepcopy"),
        ("copy.deepcopy(DATA[0])", "copy.deepcopy(DATA)", "copy.deepcopy"),
        ("zlib.compress(b'')", "zlib.compress(bytes(1_000_000))", "zlib.compress"),
    ],
)
def test_the_standard_library_works_for_its_caller(diff, before, after, helper):
    store = "DATA = [[n] for n in range(500)]\ndef store():\n    {}\n"
    cause = diff(package(store.format(before)), package(store.format(after)), calls=40).causes[0]
    assert cause.function == "lib.py:store"
    assert helper in sentence(cause)


@pytest.mark.parametrize("work", ["data.argsort()", "data ** 1.5"])
def test_a_native_slowdown_is_called_native(diff, work):
    store = "import numpy\ndata = numpy.random.rand({})\ndef store():\n    " + work + "\n"
    explanation = diff(package(store.format(10)), package(store.format(300_000)), calls=20)
    assert explanation.native_change > 4 * abs(explanation.python_change)
    assert "native code" in sentence(explanation)
    assert "store" in sentence(explanation.causes[0])


def test_a_thread_that_setup_started(diff):
    pool = """
    import concurrent.futures
    pool = concurrent.futures.ThreadPoolExecutor(1)
    def decode():
        BURN({})
    def store():
        pool.submit(decode).result()
    """
    explanation = diff(package(pool.format(1)), package(pool.format(300)), calls=60)
    assert explanation.causes[0].function == "lib.py:decode"
    assert "<other threads>" in explanation.causes[0].path


def test_a_script_starts_paths_at_the_users_line(diff):
    script = "import lib\nlib.store()\n\nfor _ in range(100):\n    lib.run()\n"
    new = package("def parse():\n    BURN(90)\n")
    cause = diff(package(), new, workload=script, calls=0).causes[0]
    assert cause.function == "lib.py:parse"
    assert cause.path[0] == "workload.py:4"
    assert cause.calls == 100


SHARED_HELPER = """
PARSE, STORE = {constants}
def spin(units):
    for _ in range(units * 1000):
        pass
def parse():
    spin({parse})
def store():
    spin({store})
def check():
    spin(3)
"""


def test_an_unchanged_helper_is_not_blamed_for_its_arguments(diff):
    old = package(SHARED_HELPER.format(constants=(0, 0), parse=2, store=2))
    new = package(SHARED_HELPER.format(constants=(0, 0), parse=142, store=62))
    first, second, *_ = diff(old, new, calls=200).causes
    assert (first.function, second.function) == ("lib.py:parse", "lib.py:store")
    assert first.share == pytest.approx(0.7, abs=0.15)
    assert second.share == pytest.approx(0.3, abs=0.15)


def test_a_helper_that_is_slower_for_one_caller_only(diff):
    old, new = (
        package(SHARED_HELPER.format(constants=(units, 2), parse="PARSE", store="STORE"))
        for units in (2, 250)
    )
    first, second, *_ = diff(old, new).causes
    assert first.function == "lib.py:parse"
    assert (second.function, second.within) == ("lib.py:spin", "lib.py:parse")


def test_one_stall_is_not_a_cause(diff):
    stalling = """
    import itertools
    turn = itertools.count()
    def store():
        for _ in range({} if next(turn) == 50 else 1000):
            pass
    """
    new = package(stalling.format(30_000_000), "def parse():\n    BURN(90)\n")
    explanation = diff(package(stalling.format(0)), new)
    assert explanation.causes[0].function == "lib.py:parse"
    assert explanation.causes[0].share > 0.7
