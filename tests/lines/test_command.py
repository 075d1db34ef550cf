"""Lines through the real command, with a library that is planted on each side."""

import pytest

from orchestrator.analysis.contrasts import contrasts
from orchestrator.probes import probe_named
from orchestrator.store.folder import load_run
from tests.driving import Verdiff, library_sides

LIBRARY = """
def spin(n):
    total = 0
    for i in range(n):
        total += i * i

def check(n):
    spin(n)

def convert(kind):
    spin(60_000)
    if kind == {slow!r}:
        for _ in range(20):
            check(100_000)

def tiny():
    {tiny}

def buffer(kind):
    data = b"x" * (300_000_000 if kind == {slow!r} else 1)
    spin(4_000_000)
"""

# The same function is slower on one line and as much faster on the next.
OFFSET = """
import steps
steps.main()
"""
STEPS = """
import lib

def main():
    lib.convert("rows")
    lib.convert("columns")
"""
MEMORY = """
import lib

def main():
    lib.buffer("columns")
    lib.buffer("rows")

main()
"""
MILLION = """
import lib

def main():
    for _ in range(1_000_000):
        lib.tiny()
    lib.spin(2_000_000)

main()
"""


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    old, new = (
        LIBRARY.format(slow=slow, tiny=tiny)
        for slow, tiny in (("columns", "pass"), ("rows", "spin(4)"))
    )
    sides = library_sides(tmp_path_factory, old, new)
    verdiff = Verdiff(tmp_path_factory.mktemp("work"))
    verdiff.write("steps.py", STEPS)
    scripts = {"offset": OFFSET, "memory": MEMORY, "million": MILLION}
    paths = [verdiff.write(f"{name}.py", text) for name, text in scripts.items()]
    options = "--quick", "--budget=600", "--fail-on=line", "--no-source"
    yield verdiff.compare(*paths, *options, sides=sides, expect=1)
    verdiff.end_processes()


def test_a_loss_and_its_cause_are_not_netted_against_a_gain(outcome):
    found = outcome.cases["offset"]
    first, last = found["lines"][0], found["lines"][-1]
    assert (first["file"], first["line"], first["function"]) == ("steps.py", 4, "main")
    assert first["headlined"]
    assert [(each["file"], each["line"]) for each in first["path"]] == [("offset.py", 2)]
    assert (last["line"], last["time"]["verdict"]) == (5, "faster")
    cause = found["causes"][0]
    assert (cause["function"], cause["baseline_calls"], cause["calls"]) == ("lib.py:check", 0, 20)
    assert "line 4 of steps.py" in found["explanation"]


def test_memory_is_not_netted_against_a_saving(outcome):
    found = outcome.cases["memory"]
    assert found["memory"]["verdict"] != "more"
    grown = {each["line"]: each["memory_delta_mb"] for each in found["lines"]}
    assert grown[4] is None
    assert 200 < grown[5] < 320


def test_a_line_that_runs_a_million_times_gets_its_own_loss(outcome):
    found = outcome.cases["million"]
    first, lost = found["lines"][0], found["time"]["seconds"] - found["time"]["baseline_seconds"]
    assert first["line"] == 5
    assert first["lost_seconds"] == pytest.approx(lost, rel=0.35)


def test_the_flame_graph_has_true_stacks_and_no_source_is_published(outcome):
    page = (outcome.folder / "report.html").read_text()
    assert "Stacks were sampled" in page
    assert "main:5 (memory.py)" in page
    assert "columns" not in page.partition("</style>")[2]


def test_no_lines_leaves_the_statements(verdiff):
    verdiff.write("s.py", "def main():\n    sum(range(2_000_000))\nmain()")
    outcome = verdiff.compare("s.py", "--no-lines", "--no-profile", "--budget=1")
    assert outcome.only["lines"] == []
    assert outcome.only["statements"]
    assert not any(s.lines for visit in load_run(outcome.folder).visits for s in visit.samples)


def test_a_line_is_chosen_for_its_profile_even_if_gains_no_longer_offset_one(outcome):
    run = load_run(outcome.folder)
    (found,) = contrasts(run, next(each for each in run.manifest.cases if each.name == "million"))
    assert probe_named("line_profile").options([found])["focus_lines"] == [5]
