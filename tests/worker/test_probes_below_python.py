"""The growth, ops and symbols probes, each watching real code in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import orchestrator
from orchestrator.analysis.leaks import new_leaks
from orchestrator.model.diagnosis import Growth, NativeTimes
from orchestrator.probes.memory import grown_sites

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="they read /proc and use perf")

# Runs `setup` unwatched, and then each step as a statement or as a batch of one call.
DRIVER = """
import importlib, json, os, sys
home, name, script, setup, *steps = sys.argv[1:]
sys.path.append(home)
options = {"roots": [os.getcwd()], "script": bool(script), "folder": os.getcwd()}
options["follows_memory"] = True
probe = importlib.import_module("worker.probes." + name).create(options)
sys.path.remove(home)
scope = {}
exec(setup, scope)
for number, step in enumerate(steps):
    probe.resume()
    exec(step, scope)
    probe.pause(number if script else number + 1)
with open("result.json", "w") as file:
    json.dump(probe.result(1 if script else len(steps)), file, allow_nan=False)
"""

LIBRARY = """\
import collections, ctypes, gc, zlib
kept, data = [], bytes(200000)
cache = collections.deque(maxlen=100)
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p

def work():
    zlib.crc32(data)

def leak():
    kept.append(b"x" * (10000 + len(kept) % 2))

def leak_small_objects():
    kept.extend(float(n) for n in range(100))

def leak_natively():
    ctypes.memset(malloc(10000), 1, 10000)

def make_cycles():
    gc.disable()
    cycle = [bytearray(10000)]
    cycle.append(cycle)

def fill_cache():
    cache.append(bytearray(100000))
"""


@pytest.fixture
def watch(tmp_path):
    (tmp_path / "library.py").write_text(LIBRARY)

    def run(probe, setup, steps, script=True, python=sys.executable, variables=None):
        home = Path(orchestrator.__file__).parent
        done = subprocess.run(
            [python, "-B", "-c", DRIVER, home, probe, "1" if script else "", setup, *steps],
            cwd=tmp_path,
            env={**os.environ, **(variables or {})},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        if done.returncode:
            raise ChildProcessError(done.stderr)
        return json.loads((tmp_path / "result.json").read_text())

    return run


def grow(watch, function, script, then=()):
    loop = f"for _ in range({2000 if script else 200}): work(); {function}()"
    steps = [loop, *then] if script else [loop] * 10
    return Growth.model_validate(watch("growth", "from library import *", steps, script))


@pytest.mark.parametrize("script", [True, False], ids=["script", "asv"])
@pytest.mark.parametrize(
    ("function", "leaks"),
    [("leak", True), ("leak_natively", True), ("make_cycles", False), ("fill_cache", False)],
)
def test_a_leak_is_told_from_garbage_and_a_cache(watch, script, function, leaks):
    assert bool(new_leaks(grow(watch, "work", script), grow(watch, function, script))) == leaks


@pytest.mark.parametrize("script", [True, False], ids=["script", "asv"])
@pytest.mark.parametrize(("function", "is_native"), [("leak", False), ("leak_natively", True)])
def test_a_native_leak_is_told_from_one_of_python_objects(watch, script, function, is_native):
    (leak,) = new_leaks(grow(watch, "work", script), grow(watch, function, script))
    assert leak.is_native == is_native


def test_what_a_later_statement_frees_is_no_leak(watch):
    old, new = (grow(watch, name, True, then=["kept.clear()"]) for name in ("work", "leak"))
    assert new_leaks(old, new) == []


def test_one_large_array_is_no_leak(watch):
    old, new = (
        Growth.model_validate(watch("growth", "import numpy", [f"array = numpy.ones({size})"]))
        for size in (1, 3 * 10**7)
    )
    assert new_leaks(old, new) == []


def test_a_leak_is_still_seen_after_tracing_has_run_out_of_time(watch):
    setup = "from library import *; import worker.probes.growth as g; g.LONGEST_TRACING_SECONDS = 0"
    old, new = (
        Growth.model_validate(watch("growth", setup, [f"for _ in range(2000): work(); {name}()"]))
        for name in ("work", "leak")
    )
    assert new_leaks(old, new)[0].kept == pytest.approx(2000 * 10000 / 2**20, rel=0.2)
    assert not new_leaks(old, new)[0].is_native


def test_the_allocating_line_is_named(watch):
    site = grown_sites(grow(watch, "work", False), grow(watch, "leak", False))[0]
    assert (site.site, site.function) == ("library.py:11", "leak")
    assert site.mb == pytest.approx(2000 * 10000 / 2**20, rel=0.05)


def test_the_global_that_holds_a_leak_is_measured_by_letting_go(watch):
    step = "for _ in range(300): kept.append([b'x' * (200_000 + len(kept))])"
    found = Growth.model_validate(watch("growth", "from library import *", [step]))
    assert (found.holders[0].name, found.holders[0].objects) == ("library.kept", 300)
    assert found.holders[0].mb == pytest.approx(300 * 200_000 / 2**20, rel=0.2)


def test_the_cost_of_tracing_is_not_counted(watch):
    first, *_, last = grow(watch, "leak_small_objects", False).spans[0].checkpoints
    floats_and_their_slots = 2000 * 100 * (32 + 8) / 2**20
    assert last.resident - first.resident == pytest.approx(floats_and_their_slots, rel=0.4)


def test_ops_leave_a_case_without_tensorflow_alone(watch):
    assert NativeTimes.model_validate(watch("ops", "", ["pass"])) == NativeTimes()


TENSORFLOW = """
import numpy, tensorflow as tf
tf.compat.v1.enable_eager_execution()
x = tf.ones((300, 300))
function = tf.function(lambda: tf.matmul(x, x + tf.random.normal(())), autograph=False)
graph = tf.Graph()
with graph.as_default():
    fed = tf.compat.v1.placeholder(tf.float32)
    cosine = tf.cos(fed)
session = tf.compat.v1.Session(graph=graph)
"""


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["tf1.15", "tf2.3", "tf2.22"])
def test_ops_of_eager_code_functions_and_sessions(watch, named_environment, name):
    step = "tf.sin(x); function(); assert session.run(cosine, {fed: 0.0}) == 1"
    python = named_environment(name).executable
    found = watch("ops", TENSORFLOW, [step] * 3, script=False, python=python)
    seconds, makers = found["seconds"], NativeTimes.model_validate(found).makers
    assert {each.made_as: each.stack[-1].function for each in makers}["MatMul"] == "matmul"
    assert (found["made"]["MatMul"], found["made"]["Cos"]) == (1, 1)
    assert {"Sin", "Cos"} <= seconds.keys()
    assert any(op.endswith("MatMul") for op in seconds)


PIPELINE = """\
import tensorflow as tf

def encode(ids):
    dense = tf.one_hot(ids, 40_000)
    return tf.reduce_sum(dense)

def main():
    for _ in tf.data.Dataset.range(4000).batch(1000).map(lambda ids: encode(ids)):
        pass
"""


@pytest.mark.tensorflow
def test_an_op_of_a_pipeline_is_traced_to_its_line_with_its_memory(
    watch, named_environment, tmp_path
):
    (tmp_path / "pipeline.py").write_text(PIPELINE)
    python = named_environment("tf2.22").executable
    found = NativeTimes.model_validate(
        watch("ops", "import pipeline", ["pipeline.main()"], python=python)
    )
    maker = max(found.makers, key=lambda each: each.peak_mb)
    assert (maker.op, maker.stack[0].file, maker.stack[0].line) == ("OneHot", "pipeline.py", 4)
    assert maker.peak_mb > 1000 * 40_000 * 4 / 2**20 / 2


@pytest.mark.tensorflow
def test_ops_late_in_a_long_statement_are_seen(watch, named_environment):
    setup = """
import time, worker.probes.ops as ops
ops.FIRST_TRACE_SECONDS = ops.GAP_SECONDS = ops.LATER_TRACE_SECONDS = 0.1
def main():
    time.sleep(1)
    end = time.monotonic() + 2
    while time.monotonic() < end:
        tf.sin(x); session.run(cosine, {fed: 0.0})
"""
    python = named_environment("tf2.22").executable
    seconds = watch("ops", TENSORFLOW + setup, ["main()"], python=python)["seconds"]
    assert {"Sin", "Cos"} <= seconds.keys()


@pytest.mark.tensorflow
@pytest.mark.parametrize("name", ["tf1.15", "tf2.22"])
def test_tensors_are_described_as_their_values(watch, named_environment, name):
    check = """
from worker.readings.outputs import describe
assert describe(x) == describe(tf.Variable(x)) == describe(numpy.ones((300, 300), "float32"))
assert describe(tf.constant(["a"])) == describe(["a"])
assert describe(tf.ones(3, tf.bfloat16))["leaves"][0]["values"] == [1, 1, 1]
assert describe(tf.ragged.constant([[1], [2, 3]]))["leaves"][0]["values"] == [1, 2, 3]
assert describe(tf.SparseTensor([[4]], [7], [9]))["leaves"][1]["values"] == [7]
assert describe(cosine)["leaves"][0]["kind"] == "opaque"
"""
    watch("ops", TENSORFLOW + check, [], python=named_environment(name).executable)


def test_symbols_cover_only_what_was_watched(watch):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    setup = "import os, zlib; data = os.urandom(2**21)"
    try:
        times = NativeTimes.model_validate(watch("symbols", setup, ["zlib.compress(data)"] * 2))
    except ChildProcessError as error:
        if "perf could not sample" not in str(error):
            raise
        pytest.skip("perf is not allowed here")
    costliest = max(times.seconds, key=times.seconds.get)
    assert any(word in costliest for word in ("libz", "deflate", "longest_match", "unnamed code"))
    assert not any("/" in name for name in times.seconds)


def test_without_perf_the_reason_is_given(watch, tmp_path):
    with pytest.raises(ChildProcessError, match="perf is not installed"):
        watch("symbols", "", ["pass"], variables={"PATH": str(tmp_path)})


def test_a_perf_that_is_refused_is_quoted(watch, tmp_path):
    (tmp_path / "perf").write_text("#!/bin/sh\necho 'Access is limited.' >&2\nexit 255\n")
    (tmp_path / "perf").chmod(0o755)
    with pytest.raises(ChildProcessError, match=r"\(Access is limited\).*perf_event_paranoid"):
        watch("symbols", "", ["pass"], variables={"PATH": str(tmp_path)})
