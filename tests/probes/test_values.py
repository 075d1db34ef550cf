"""Where a changed result begins. Each program marks that line with `# here`."""

import json
import subprocess
import sys
import textwrap
import zipfile

import pytest

from orchestrator.analysis.origin import OriginSearch
from orchestrator.analysis.traces import Trace
from orchestrator.report.wording import sentence
from tests.driving import ROOT, side

LIBRARY = """
    import os
    NEW = os.environ["TF_TEST_SIDE"] == "new"
    __version__ = "2.0.0" if NEW else "1.0.0"

    def scale(x, factor=3 if NEW else 2, verbose=NEW):
        return x * factor

    def mean(xs, exact=NEW):
        return sum(xs) / (len(xs) + NEW)

    def draw(size=2 if NEW else 1):
        return 1.5 if size == 2 else int.from_bytes(os.urandom(4), "big") / 7 if NEW else 2.5

    if NEW:
        def total(xs):
            return sum(xs) + 100
    else:
        def total(xs, reset=True):
            return sum(xs) + (0 if reset else 100)

    def either(old, new):
        return new if NEW else old

    def priced(kind):
        return kind(either(1.234, 5.678))

    def coin():
        return os.environ["TF_TEST_SIDE"] + os.environ.get("RUN", "")

    class Layer:
        def __init__(self, gain=1.5 if NEW else 1.25):
            self.gain = gain

    class Model:
        def __init__(self, layers):
            self.layers, self.bias = layers, 0

        def weights(self):
            return [either(0.123456789, 0.987654321)]

        def learn(self, bias):
            self.bias = bias
            return 1

        def predict(self, x):
            return x * self.layers[0].gain + self.bias

        def __mul__(self, factor):
            return factor + NEW

        def summary(self):
            print(either("Model", "Network"))

        def fit(self):
            print(either("2/2 [==] - 1s", "2/2 - 3s") + f" - loss: {self.predict(1):.4f}")
"""

WATCH = """
import ast, json, os, sys
from orchestrator.worker.probes import values
path = os.path.abspath("main.py")
probe = values.create({"roots": [os.getcwd()]})
tree = ast.parse(open(path).read())
probe.rewrite(tree, path)
exec(compile(tree, path, "exec"), {"__name__": "__main__"})
json.dump(probe.result(1), sys.stderr)
"""


@pytest.fixture
def library(verdiff):
    return verdiff.write("site-packages/lib.py", LIBRARY).parent


@pytest.fixture
def search(verdiff, library):
    def trace(which, run):
        words = [sys.executable, "-c", WATCH]
        variables = {"TF_TEST_SIDE": which, "RUN": str(run), "PYTHONPATH": f"{ROOT}:{library}"}
        done = subprocess.run(
            words, cwd=verdiff.folder, env=variables, capture_output=True, check=False
        )
        assert done.returncode == 0, done.stderr.decode()
        return Trace.model_validate(json.loads(done.stderr))

    def search(program):
        verdiff.write("main.py", "import lib\n" + textwrap.dedent(program).lstrip("\n"))
        old, new = ([trace(which, run) for run in range(2)] for which in ("old", "new"))
        return OriginSearch(old, new, False, lambda file: file or "main.py")

    return search


def marked_line(program):
    lines = program.lstrip("\n").split("\n")
    return 2 + next(number for number, line in enumerate(lines) if line.endswith("# here"))


PROGRAMS = {
    "in a method, not where it is called or printed": """
        class Job:
            def run(self, x):
                self.y = lib.scale(x + 1)  # here
        def main():
            job = Job()
            job.run(4)
            print("y", job.y + 1)
        main()
    """,
    "not at a value that never reaches the output": """
        unused = lib.either(1, 2)
        count = len([unused])
        total = lib.scale(count)  # here
        print(count, total)
    """,
    "not at a version, a path or an unseeded value": """
        import random, time
        version, place, began = lib.__version__, lib.either("/a", "/b"), time.time()
        rows = [random.random() for _ in range(5)]
        total = lib.scale(len(rows))  # here
        print(version, len(place), total, time.time() - began)
    """,
    "not at a coin that fell alike on each side": """
        import zlib
        draw = zlib.crc32(lib.coin().encode())
        heads = lib.either(draw, -draw) > 0
        total = lib.scale(2)  # here
        print(total + 0 * heads)
    """,
    "not at weights that are only read": """
        model = lib.Model([lib.Layer()])
        count = len(model.weights())
        print(model.predict(count))  # here
    """,
    "through an object that cannot be read": """
        model = lib.Model([lib.Layer(1.0)])
        bias = lib.scale(1)  # here
        steps = model.learn(bias)
        print(model.predict(2))
    """,
    "through a file": """
        with open("kept", "w") as file:
            file.write(str(lib.scale(1)))  # here
        print(open("kept").read())
    """,
    "through a branch": """
        if lib.scale(1) > 2:  # here
            print("large")
        print("done")
    """,
    "through a generator and a change in place": """
        def rows():
            for n in range(3):
                yield lib.scale(n)  # here
        kept = []
        for row in rows():
            kept.append(row)
        print(sum(kept))
    """,
    "not at changed wording before it": """
        lib.Model([]).summary()
        print(lib.scale(1))  # here
    """,
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_the_line(search, program):
    assert search(program).origin().line == marked_line(program)


def test_a_line_in_another_module_with_both_values(search, verdiff):
    verdiff.write("steps.py", "import lib\ndef run(x):\n    return lib.scale(x)\n")
    origin = search("import steps\nprint(steps.run(0), steps.run(5))").origin()
    assert sentence(origin) == (
        "The results first differ at line 3 of steps.py, in `run`, on pass 2: `lib.scale(...)` was "
        "`10` and is `15`."
    )


@pytest.mark.parametrize("given", ["2", "factor=2", "**{'factor': 2}", "*[2]"])
def test_a_default_that_is_not_used_is_not_named(search, given):
    origin = search(f"print(lib.scale(lib.Model([]), {given}))").origin()
    assert (origin.values.expression, origin.defaults) == ("lib.scale(...)", [])


def test_a_loss_in_a_bar_begins_at_the_call_that_prints_it(search):
    origin = search(
        "model = lib.Model([lib.Layer()])\nmodel.fit()\nprint(model.predict(1))"
    ).origin()
    assert (origin.line, origin.values.was, origin.values.now) == (3, "1.2500", "1.5000")
    assert [(each.line, each.argument) for each in origin.defaults] == [(2, "gain")]


@pytest.mark.parametrize(
    ("old", "new", "what", "shown"),
    [
        ("np.ones(3)", "np.ones((3, 1))", "shape", ("(3,)", "(3, 1)")),
        ("np.ones(3) / 3", "np.ones(3, 'f4') / 3", "dtype", ("float64", "float32")),
        ("0.1 + 0.2", "0.3", "rounding", ("0.30000000000000004", "0.29999999999999999")),
        ("'cat'", "'dog'", "text", ("", "")),
    ],
)
def test_what_differs(search, old, new, what, shown):
    numpy = "import numpy as np" if "np." in old else "pass"
    program = f"{numpy}\nx = lib.either({old}, {new})\nprint(len(repr(x)), x)"
    origin = search(program).origin()
    assert (origin.line, origin.what, (origin.values.was, origin.values.now)) == (3, what, shown)


def test_one_odd_pass_late_in_a_long_loop(search):
    program = """
        total = 0
        for n in range(5000):
            step = lib.either(1, 1 + 40 * (n == 3000))  # here
            total += step
        print(total)
    """
    origin = search(program).origin()
    assert (origin.line, origin.execution, origin.summed) == (marked_line(program), 2049, True)


def test_watching_leaves_a_program_as_it_was(search):
    program = '''
        import asyncio, dataclasses
        class Base:
            """Doc."""
            def name(self):
                return "base"
        @dataclasses.dataclass
        class Child(Base):
            __size: int = 2
            def name(self):
                return f"{super().name()}{self.__size:>{self.__size}}"
        async def later(x):
            return [y async for y in counting(x) if (z := y)]
        async def counting(x):
            for n in range(x):
                yield n
        lazy = iter([1, 2, 3])
        first, *rest = lazy
        table = {"a": [0, 1], **{"b": 2}}
        table["a"][1:] += rest
        del table["b"]
        match table:
            case {"a": [0, *more]} if more:
                assert more == [1, 2, 3]
        assert (Base.__doc__, Child().name(), first) == ("Doc.", "base 2", 1)
        assert asyncio.run(later(3)) == [1, 2]
        print(lib.coin(), table)
    '''
    assert search(program).origin() is None


SCRIPT = """
    import lib

    def main():
        print("lib", lib.__version__)
        scaled = lib.scale(1234567)
        print("odd:", scaled % 2)

    main()
"""


@pytest.mark.parametrize("withheld", [False, True])
def test_a_comparison_names_the_origin_and_can_withhold_its_values(verdiff, library, withheld):
    verdiff.write("script.py", SCRIPT)
    sides = [side(TF_TEST_SIDE=which, PYTHONPATH=library) for which in ("old", "new")]
    outcome = verdiff.compare("script.py", "--quick", *["--no-source"] * withheld, sides=sides)
    origin = outcome.only["output_origin"]
    assert (origin["file"], origin["line"]) == ("script.py", 5)
    assert [each["argument"] for each in origin["defaults"]] == ["factor"]
    assert "first differ at line 5" in outcome.stdout
    with zipfile.ZipFile(outcome.folder / "bundle.zip") as bundle:
        shared = [bundle.read(name) for name in bundle.namelist()]
    shared += [(outcome.folder / name).read_bytes() for name in ("report.html", "summary.json")]
    assert any(b"3703701" in each for each in shared) != withheld


@pytest.mark.parametrize(
    ("call", "why"),
    [
        ("scale(7)", "changed the default of `factor` from `2` to `3`. Passing the old value gave"),
        ("total([1, 2])", "no longer has the parameter `reset=True`. Passing `reset=False` to the"),
        ("mean([1.5, 2])", "The cause was not found."),  # its changed default does nothing
        ("draw()", "The cause was not found."),  # the old value only makes the result vary
    ],
)
def test_an_argument_is_a_cause_once_passing_it_makes_the_sides_agree(verdiff, library, call, why):
    verdiff.write("script.py", f"import lib\nprint('result', lib.{call})\n")
    sides = [side(TF_TEST_SIDE=which, PYTHONPATH=library) for which in ("old", "new")]
    found = verdiff.compare("script.py", "--quick", sides=sides).only["why"]
    assert why in found["text"]
    assert found["evidence"] == (None if "not found" in why else "measured")


def test_a_changed_file_has_an_origin_and_a_budget_seeks_it_before_a_third_round(verdiff, library):
    verdiff.write(
        "script.py",
        """
        import json, lib
        unwritten = lib.either(1.2345678, 2.3456789)
        scaled = lib.scale(1234567)
        with open("scores.json", "w") as file:
            file.write(json.dumps({"score": scaled + 1, "sum": sum(range(10**6))}))
        """,
    )
    sides = [side(TF_TEST_SIDE=which, PYTHONPATH=library) for which in ("old", "new")]
    outcome = verdiff.compare("script.py", "--budget=30", "--threshold=90", sides=sides)
    assert outcome.only["output_origin"]["line"] == 3
    said = outcome.stderr
    assert said.index("Round 2") < said.index("Following values") < said.index("Round 3")


def test_a_file_that_is_written_by_assigning_to_it_has_an_origin(verdiff, library):
    verdiff.write(
        "script.py",
        """
        import h5py, lib
        scaled = lib.scale(1234567)
        with h5py.File("scores.h5", "w") as file:
            file["score"] = scaled + 1
        """,
    )
    sides = [side(TF_TEST_SIDE=which, PYTHONPATH=library) for which in ("old", "new")]
    outcome = verdiff.compare("script.py", "--quick", sides=sides)
    assert outcome.only["output_origin"]["line"] == 2


@pytest.mark.tensorflow
def test_the_history_of_a_fit_is_read(named_environment):
    program = """
import tensorflow as tf
from orchestrator.worker.probes.values.snapshots import Snapshot
history = tf.keras.callbacks.History()
history.history["loss"] = [0.25]
print(Snapshot(history).described()["returned"]["leaves"])
"""
    command = [named_environment("tf2.3").executable, "-B", "-c", program]
    assert "0.25" in subprocess.check_output(command, cwd=ROOT, text=True)


def test_a_changed_field_begins_where_the_users_record_is_made(search):
    program = """
        import dataclasses
        @dataclasses.dataclass
        class Row:
            price: float
        row = lib.priced(Row)  # here
        print(row.price * 2)
    """
    found = search(program).origin()
    assert found.line == marked_line(program)
    assert (found.values.path, found.values.was, found.values.now) == (".price", "1.234", "5.678")
