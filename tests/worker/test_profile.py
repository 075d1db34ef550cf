"""The profile probe, on this Python and on the oldest and newest others that the machine has."""

import re
import sys
from pathlib import Path

import pytest

from orchestrator.analysis.causes.explain import explain
from orchestrator.analysis.verdicts import Timing
from tests.analysis.causes.recording import calls_by_name, record


def other_pythons():
    found = {}
    for path in Path.home().glob(".pyenv/versions/3.*/bin/python"):
        version = re.fullmatch(r"3\.(\d+)\.\d+", path.parts[-3])
        if version and int(version[1]) >= 6:
            found[int(version[1])] = str(path)
    return [found[minor] for minor in sorted({min(found), max(found)})] if found else []


PYTHONS = [sys.executable, *other_pythons()]

LIBRARY = '''
import abc, collections.abc, contextlib

class Stack:
    @contextlib.contextmanager
    def get_controller(self):
        """A docstring

        def of_several_lines():
        """
        yield [
            isinstance(n, collections.abc.Sized) for n in range(2)
        ]

class GraphStack(Stack):
    def get_controller(self):
        def inner():
            return object.__new__(Stack)
        with inner().get_controller(), Stack().get_controller():
            pass

def run():
    GraphStack().get_controller()
'''

THREADS = """
import concurrent.futures, threading
pool = concurrent.futures.ThreadPoolExecutor(1)

def pooled(): pass
def fresh(): pass
def here(): pass

class Job(threading.Thread):
    def run(self):
        fresh()

def case():
    pool.submit(pooled).result()
    job = Job()
    job.start()
    here()
    job.join()
"""


@pytest.fixture(scope="module")
def profiles(tmp_path_factory):
    return {
        python: record(tmp_path_factory.mktemp("p"), packages={"lib.py": LIBRARY}, python=python)
        for python in PYTHONS
    }


@pytest.mark.parametrize("python", PYTHONS)
def test_counts_are_exact_and_names_qualified(profiles, python):
    calls = calls_by_name(profiles[python])
    assert calls["case"] == calls["GraphStack.get_controller"] == 100
    assert calls["GraphStack.get_controller.<locals>.inner"] == 100
    assert calls["Stack.get_controller"] == 400  # a generator is entered again at each resumption


@pytest.mark.parametrize("python", PYTHONS)
def test_nothing_of_the_machine_or_the_worker_is_stored(profiles, python):
    profile = profiles[python]
    origins = {file.path: file.origin for file in profile.files}
    assert origins["workload.py"] == "user"
    assert origins["lib.py"] == "library"
    assert origins["contextlib.py"] == origins["abc.py"] == "stdlib"
    assert not [path for path in origins if Path(path).is_absolute() or "profil" in path]
    names = " ".join(function.name for function in profile.functions)
    assert not re.search("0x|disable|setprofile|set_events|loop|pause", names)
    assert profile.overhead.python_callee + profile.overhead.python_caller > 0


@pytest.mark.parametrize("python", PYTHONS)
def test_source_is_cut_out_without_its_docstring(profiles, python):
    profile = profiles[python]
    sources = {profile.functions[source.function].name: source for source in profile.sources}
    (first, head), (second, body) = sources["Stack.get_controller"].parts
    assert (first, second) == (5, 11)
    assert head.split() == ["@contextlib.contextmanager", "def", "get_controller(self):"]
    assert body.split()[0] + body.split()[-1] == "yield]"
    public = profile.without_user_source()
    assert "lib.run()" in profile.model_dump_json()
    assert "lib.run()" not in public.model_dump_json()
    assert sources["run"] in public.sources


def test_profiles_from_different_pythons_match_up(profiles):
    first, *others = profiles.values()
    for other in others or [first]:
        rows = explain(first, other, Timing(verdict="same")).functions
        ours = [row for row in rows if row.function.startswith("lib.py")]
        assert len(ours) == 4
        assert all(row.calls == row.baseline_calls for row in ours)


@pytest.mark.parametrize("python", PYTHONS)
def test_other_threads_are_recorded_apart(tmp_path, python):
    profile = record(tmp_path, THREADS, calls=20, python=python)
    main, others = calls_by_name(profile), calls_by_name(profile, other_threads=True)
    assert (others["pooled"], others["fresh"], others["Job.run"], main["here"]) == (20,) * 4
    assert "pooled" not in main
    assert "here" not in others


@pytest.mark.parametrize("python", PYTHONS)
def test_each_statement_roots_its_own_calls(tmp_path, python):
    script = "import json\ndef f(): len('')\nf()\nfor _ in range(3):\n    f()\n    abs(1)\n"
    profile = record(tmp_path, script, calls=0, python=python)
    names = profile.functions
    assert {
        (section.line, names[edge.callee].name): edge.calls
        for section in profile.sections
        for edge in section.edges
        if names[edge.caller].name == "<statement>"
    } == {(3, "f"): 1, (4, "f"): 3, (4, "abs"): 3}


def test_one_statement_can_be_explained_alone(tmp_path):
    script = "import lib\nlib.work(30000)\nlib.step()\n" + "x = 1\n" * 20
    text = "def work(n):\n    sum(range(n * 100))\ndef extra():\n    work(9000)\ndef step():\n    "
    old = record(tmp_path / "a", script, {"lib.py": text + "work(200)"}, calls=0)
    new = record(tmp_path / "b", script, {"lib.py": text + "work(200); extra()"}, calls=0)
    assert len(new.sections) == 9  # the cheap statements share one
    explanation = explain(old, new, Timing(verdict="slower"), line=3)
    assert explanation.causes[0].function == "lib.py:extra"
    assert explanation.causes[0].path[0] == "workload.py:3"
    assert explain(old, new, Timing(verdict="slower"), line=99).weak


def test_a_long_collection_is_not_charged_to_the_function_it_struck(tmp_path):
    script = "import gc\nheap = [[] for _ in range(400000)]\ndef f():\n    gc.collect()\nf()\n"
    profile = record(tmp_path, script, calls=0)
    (section,) = [section for section in profile.sections if section.line == 5]
    assert "<garbage collection>" in [profile.functions[t.function].name for t in section.tallies]


TENSORFLOW = """
import tensorflow as tf
tf1 = tf.compat.v1
tf1.disable_eager_execution()

def produce():
    return 1

def rows():
    while True:
        yield produce()

def double(x):
    return x * 2

@tf.function
def traced(x):
    return x + 1

dataset = tf.data.Dataset.from_generator(rows, tf.int64, ())
value = tf1.data.make_one_shot_iterator(dataset).get_next()
value = traced(tf1.py_func(double, [value], tf.int64))
session = tf1.Session(config=tf1.ConfigProto(inter_op_parallelism_threads=2))
for _ in range(50):
    session.run(value)
"""


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["tf1.15", "tf2.22"])
def test_tensorflows_threads_and_counters(named_environment, tmp_path, name):
    profile = record(tmp_path, TENSORFLOW, calls=0, python=named_environment(name).executable)
    main, others = calls_by_name(profile), calls_by_name(profile, other_threads=True)
    assert main.get("double", 0) + others["double"] == 50
    assert main.get("produce", 0) + others["produce"] >= 50
    counters = {s.line: s.counters for s in profile.sections if not s.other_threads}
    assert counters[20]["datasets built"] > 0
    assert counters[21]["iterators built"] == 1
    assert counters[22]["tf.function traces"] == 1
    assert counters[22]["graph nodes added"] > 0
    assert counters[23]["Sessions created"] == 1
    assert not [f.path for f in profile.files if re.search("^/|tmp|generated_file", f.path)]


def test_a_module_of_the_users_called_profile_is_still_theirs(tmp_path):
    workload = "import profile\ndef case():\n    profile.mine()\n"
    profile = record(tmp_path, workload, {"../mine/profile.py": "def mine(): pass\n"})
    assert calls_by_name(profile)["mine"] == 100


def test_code_without_a_file_name_is_counted(tmp_path):
    workload = 'exec(compile("def made(): pass", "", "exec"))\ndef case():\n    made()\n'
    assert calls_by_name(record(tmp_path, workload))["made"] == 100
