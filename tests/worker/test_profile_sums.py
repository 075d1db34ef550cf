"""A profile's own times add up to the time watched, and one whose times do not names no cause."""

import sys

import pytest

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.verdicts import Timing
from orchestrator.environments.spec import known_pythons
from orchestrator.model.profile import STATEMENT
from orchestrator.store.folder import load_run
from tests.analysis.causes.recording import calls_by_name, read_again, record

LIBRARY = """
def spin():
    total = 0
    for i in range(500000):
        total += i * i

def validate():
    spin(); spin(); spin()

def run():
    spin()
"""
OLD, NEW = {"lib.py": LIBRARY}, {"lib.py": LIBRARY + "    validate()\n"}

# `resume` and `pause` are the probe's. Every `descend` returns while it is watching.
UNWINDING = """
import lib
def descend(depth):
    if depth:
        return descend(depth - 1)
    pause(2)
    resume()
    lib.run()
descend({depth})
"""


@pytest.fixture(scope="module", params=[known_pythons()[0], None, known_pythons()[-1]])
def python(request, named_environment):
    if request.param is None:
        return sys.executable
    return named_environment(f"six python={request.param}").executable


def statement_share(profile):
    tallies = [tally for section in profile.sections for tally in section.tallies]
    own = sum(t.own for t in tallies if profile.functions[t.function].name == STATEMENT)
    return own / sum(section.watched for section in profile.sections)


@pytest.mark.parametrize("depth", [0, 60])
def test_frames_that_return_while_watched_are_not_counted_again(tmp_path, python, depth):
    profile = record(tmp_path, UNWINDING.format(depth=depth), NEW, calls=0, python=python)
    assert profile.problem() is None
    assert calls_by_name(profile)["spin"] == 4
    assert statement_share(profile) < 0.4


def test_a_statement_keeps_the_time_of_its_own_operators(tmp_path, python):
    script = "import lib\nfor i in range(1000000): i * i\n"
    profile = record(tmp_path, script, NEW, calls=0, python=python)
    assert profile.problem() is None
    assert statement_share(profile) > 0.6


def test_batches_add_up(tmp_path, python):
    profile = record(tmp_path, packages=OLD, calls=10, python=python)
    (section,) = profile.sections
    assert section.watched > 0
    assert profile.problem() is None


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    script = "import lib\ndef main():\n    lib.run()\nmain()\n"
    return [record(tmp_path_factory.mktemp("p"), script, lib, calls=0) for lib in (OLD, NEW)]


def counted_twice(profile, keep_watched):
    """The last statement's calls are added to its own time."""
    profile = profile.model_copy(deep=True)
    last = max(profile.sections, key=lambda section: section.line)
    for position, tally in enumerate(last.tallies):
        if profile.functions[tally.function].name == STATEMENT:
            called = tally.total - tally.own
            last.tallies[position] = tally._replace(own=tally.total, total=tally.total + called)
    for section in [] if keep_watched else profile.sections:
        section.watched = None
    return profile


def test_time_counted_twice_fails_the_check(profiles):
    assert profiles[1].problem() is None
    assert "names no cause" in counted_twice(profiles[1], keep_watched=True).problem()


def test_time_counted_twice_in_an_older_profile_is_corrected(profiles):
    timing = Timing(verdict="slower", ratio=4, baseline_seconds=1, seconds=4)
    older = [read_again(counted_twice(profile, keep_watched=False)) for profile in profiles]
    assert list(map(read_again, older)) == older
    explanation = explain(*older, timing)
    assert explanation.causes[0].function == "lib.py:validate"
    assert explanation == explain(*profiles, timing)


def test_a_displaced_profile_is_stored_as_a_problem(verdiff, named_environment):
    verdiff.write(
        "profiled.py",
        """
            import cProfile, os
            def main():
                cProfile.Profile().runcall(sum, range(int(os.environ["COUNT"])))
            main()
        """,
    )
    python = named_environment(f"six python={known_pythons()[0]}").executable
    sides = [f"{python} env:COUNT={count}" for count in (1_000_000, 8_000_000)]
    outcome = verdiff.compare("profiled.py", "--quick", sides=sides)
    assert outcome.only["time"]["verdict"] == "slower"
    assert outcome.only["causes"] == []
    old, new = load_run(outcome.folder).diagnoses.values()
    for diagnosis in (old, new):
        assert "profile" not in diagnosis.records
        assert "a profiler of its own" in diagnosis.problems["profile"]


BOUND_NATIVE = """
import types
largest = types.MethodType(max, [1])  # as pybind11 binds its methods
def spin():
    return sum(i * i for i in range(20000))
def run():
    for _ in range(200):
        largest(), largest(*()), largest(default=0)
    spin()
"""


@pytest.mark.parametrize("version", ["3.12", "3.13", "3.14"])
def test_a_bound_native_method_does_not_end_its_caller(tmp_path, named_environment, version):
    python = named_environment(f"six python={version}").executable
    program = "import lib\nresume()\nlib.run()"
    profile = record(tmp_path, program, {"lib.py": BOUND_NATIVE}, calls=0, python=python)
    names = [function.name for function in profile.functions]
    edges = (edge for section in profile.sections for edge in section.edges)
    assert [names[edge.caller] for edge in edges if names[edge.callee] == "spin"] == ["run"]
    assert profile.problem() is None
