"""A loop that makes very many calls is profiled in a few of its steps, if those are typical."""

import pytest

from orchestrator.environments.spec import known_pythons
from orchestrator.store.folder import load_run
from tests.analysis.causes.recording import calls_by_name
from tests.driving import Verdiff, library_sides

LIBRARY = """
import time

def leaf(value):
    return value

def check(count):
    for value in range(count):
        leaf(value)

def convert(count):
    began = time.monotonic()
    check(count * (20 if {is_new} else 1))
    # Without a profiler each call then takes the same time, whatever the machine's speed.
    time.sleep(max(0, count * (3e-6 if {is_new} else 3e-7) + began - time.monotonic()))

def digest():
    sum(range(600_000 if {is_new} else 60_000))

def save():
    pass
"""

STEPS = 128
LOOP = """import lib
def train():
    for step in range({steps}):
        {body}
    lib.save()
def main():
    train()
    lib.save()
main()
"""
BODIES = {
    "even": "lib.convert(4_000)",
    "late": "lib.convert(16_000 if step >= 96 else 40)",
    "native": "lib.digest()",
}


@pytest.fixture(scope="module", params=[known_pythons()[0], "3.11", known_pythons()[-1]])
def outcome(request, named_environment, tmp_path_factory):
    python = named_environment(f"six python={request.param}").executable
    old, new = (LIBRARY.format(is_new=each) for each in (False, True))
    verdiff = Verdiff(tmp_path_factory.mktemp("work"))
    texts = {name: LOOP.format(steps=STEPS, body=body) for name, body in BODIES.items()}
    scripts = [verdiff.write(f"{name}.py", text) for name, text in texts.items()]
    yield verdiff.compare(*scripts, sides=library_sides(tmp_path_factory, old, new, python))
    verdiff.end_processes()


def profile_of(outcome, script):
    return load_run(outcome.folder).diagnoses[script, "new"].records["profile"]


def share_of(profile):
    return min(section.profiled_share for section in profile.sections)


def test_even_steps_give_the_counts_and_the_callers_of_the_whole(outcome):
    profile, found = profile_of(outcome, "even"), outcome.cases["even"]
    calls = calls_by_name(profile)
    assert [calls[name] for name in ("main", "train", "convert", "save")] == [1, 1, STEPS, 2]
    assert calls["leaf"] == STEPS * 80_000
    names = [function.name for function in profile.functions]
    edges = [edge for section in profile.sections for edge in section.edges]
    assert [names[each.caller] for each in edges if names[each.callee] == "convert"] == ["train"]
    assert "Counts are scaled up" in found["why"]["text"]
    assert share_of(profile) <= 0.55


@pytest.mark.parametrize("script", ["late", "native"])
def test_uneven_steps_and_those_with_few_calls_are_all_profiled(outcome, script):
    assert share_of(profile_of(outcome, script)) == 1
    assert "scaled" not in outcome.cases[script]["why"]["text"]
