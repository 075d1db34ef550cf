"""Whole searches for a reproducer, on small libraries whose slow part is known."""

import json
import os
import random
import subprocess
import sys
import zipfile

import pytest

from orchestrator.reduction.sketch import MEASURED, Sketch

# `Table.total` takes longer for each row in 2.0, and `warm` is slower for another reason.
LIBRARY = """
import time
__version__ = {version!r}
KEPT = []

def _spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass

def _check_rows(rows):
    _spin({per_row} * len(rows))

def _load_tables():
    _spin({per_call})

class Table:
    def __init__(self, rows, title="", mode="plain"):
        self.rows, self.mode, self.steps = rows, mode, []

    def add(self, step):
        self.steps.append(step)

    def total(self, column, scale=1.0, cached=False):
        _spin(0.001)
        if self.mode == "strict":
            _check_rows(self.rows)
        if not cached:
            _load_tables()
        values = [row[column] for row in self.rows]
        for step in self.steps:
            values = list(map(step, values))
        {ending}
        return scale * sum(values)
"""

PROGRAM = """
import json
import lib
from {module} import {settings}, {step}

def {function}({argument}):
    {table} = lib.Table({argument}, title="{title}", mode="strict")
    {table}.add({step})
    {total} = 0
    for {index} in range(40):
        {total} = {table}.total("{column}", scale={settings}.{scale}, cached=True)
    return {total}

with open("{file}.json") as {handle}:
    print({function}(json.load({handle})))
"""
MODULE = """
class {kind}:
    def __init__(self):
        self.{scale} = {number}

{settings} = {kind}()

def {step}({value}):
    '''{comment}'''
    return {value} + {offset}
"""


@pytest.fixture
def library(publish):
    def library(per_row=0.0, per_call=0.0, ending="pass"):
        for version, costs in (("1.0", (0, 0, "pass")), ("2.0", (per_row, per_call, ending))):
            given = dict(zip(("per_row", "per_call", "ending"), costs, strict=True))
            publish(
                "lib", version, files={"lib/__init__.py": LIBRARY.format(version=version, **given)}
            )

    return library


@pytest.fixture
def project(verdiff):
    """Writes a program in which every name and value is a mark, and returns the marks."""

    def project(seed=0):
        rng = random.Random(seed)

        def word():
            return "".join(rng.choices("bcdfgjkqvxz", k=9))

        roles = "module settings step function argument table title total index column scale file"
        marks = {role: word() for role in f"{roles} handle kind value comment".split()}
        marks |= {"number": f"0.{rng.randrange(111111, 999999, 2)}"}
        marks |= {"offset": str(rng.randrange(1111111, 9999999, 2))}
        other = word()
        rows = [
            {marks["column"]: rng.randrange(111111, 999999, 2), other: word()} for _ in range(300)
        ]
        verdiff.write("job.py", PROGRAM.format(**marks))
        verdiff.write(f"{marks['module']}.py", MODULE.format(**marks))
        verdiff.write(f"{marks['file']}.json", json.dumps(rows))
        return [*marks.values(), other, *(str(v) for row in rows for v in row.values())]

    return project


@pytest.fixture
def reduce(verdiff, search):
    def reduce(*more, verb="reduce", workload="job.py", expect=0):
        outcome = verdiff.run(*search(verb, workload, "lib==1.0", "lib==2.0", *more))
        assert outcome.code == expect, outcome.stdout + outcome.stderr
        return outcome

    return reduce


@pytest.fixture
def by_hand(tmp_path, verdiff):
    """Runs out/repro.py in an empty folder, with nothing but a version of the library."""

    def by_hand(version):
        folder = tmp_path / f"empty-{version}"
        folder.mkdir()
        wheel = tmp_path / f"wheels/lib-{version}-py3-none-any.whl"
        done = subprocess.run(
            [sys.executable, "-S", verdiff.folder / "out/repro.py"],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(wheel)},
            capture_output=True,
            text=True,
            check=False,
        )
        assert not list(folder.iterdir())
        return done

    return by_hand


def figure(done):
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[0])


def test_a_slowdown_is_reduced_and_no_mark_is_in_the_ticket(library, project, reduce, by_hand):
    library(per_row=5e-5)
    marks = project(seed=1)
    outcome = reduce("--no-commits", verb="investigate")
    found, source = outcome.summary["reproducer"], (outcome.folder / "repro.py").read_text()
    assert found["lines"] == len(source.splitlines()) <= 15
    assert (found["file"], found["time"]["verdict"]) == ("repro.py", "slower")
    assert found["kept"] == ["strict"]
    assert found["cause"]["name"].startswith("__init__.py:_")
    assert figure(by_hand("2.0")) > 2 * figure(by_hand("1.0"))
    with zipfile.ZipFile(outcome.folder / "bundle.zip") as bundle:
        published = [
            bundle.read(name).decode() for name in ("repro.py", "repro.ipynb", "ticket.md")
        ]
    assert published[0] == source
    # The many digits of a measured time can hold a mark by chance.
    for text in [*published, json.dumps(found | {"time": None})]:
        assert [mark for mark in marks if mark in text] == []
    ticket = published[2]
    assert source in ticket
    assert "since lib 2.0 (1.0 is fine), from a change to `_check_rows`" in ticket
    assert "The bad side has the newest release of lib." in ticket


def test_shrinking_does_not_drift_to_another_slowdown(library, project, reduce):
    """Without `mode` and `cached`, the call is far slower still, but for another cause."""
    library(per_row=2e-5, per_call=0.03)
    marks = project(seed=2)
    source = (reduce().folder / "repro.py").read_text()
    assert [mark for mark in marks if mark in source] == []
    assert 'mode="strict"' in source
    assert "cached=True" in source
    assert "title" not in source


def test_the_body_that_leads_the_report_is_reduced_though_the_imports_lost_more(
    publish, reduce, verdiff
):
    for version, per_row, loading in (("1.0", 0, 0.5), ("2.0", 2.5e-6, 1.1)):
        source = LIBRARY.format(version=version, per_row=per_row, per_call=0, ending="pass")
        publish("lib", version, files={"lib/__init__.py": f"{source}\ntime.sleep({loading})\n"})
    verdiff.write(
        "job.py",
        """
        import lib
        table = lib.Table([[n] for n in range(300)], mode="strict")
        for _ in range(400):
            table.total(0)
        """,
    )
    outcome = reduce("--no-slice")
    assert outcome.only["imports"]["verdict"] == "slower"
    assert ".total(0)" in (outcome.folder / "repro.py").read_text()


def test_the_quoted_output_does_not_count_our_own_collection(publish, reduce, verdiff):
    for version, per_call in (("1.0", 0), ("2.0", 0.02)):
        source = LIBRARY.format(version=version, per_row=0, per_call=per_call, ending="pass")
        source += "import gc\ngc.collect = lambda *generation: time.sleep(0.5)\n"
        publish("lib", version, files={"lib/__init__.py": source})
    verdiff.write("job.py", "import lib\nt = lib.Table([[1]])\nfor _ in range(30):\n    t.total(0)")
    stored = json.loads((reduce().folder / "run.json").read_text())["reproducer"]
    assert float(stored["printed"][0].split()[0]) < 0.5


def test_a_leak_is_reduced(library, reduce, verdiff, by_hand):
    library(ending="KEPT.append(b'x' * 300_000)")
    script = "import lib\nt = lib.Table([[1]])\nfor _ in range(600):\n    t.total(0)\nprint('ok')\n"
    verdiff.write("job.py", script)
    found = reduce().summary["reproducer"]
    assert found["kind"] in ("leak", "peak")
    assert found["delta_mb"] > 20
    larger_parent = b"x" * 400_000_000
    assert figure(by_hand("2.0")) > figure(by_hand("1.0")) + 20
    del larger_parent


def test_a_slowdown_is_reduced_in_place_of_memory_that_grew_in_a_child(library, reduce, verdiff):
    library(per_row=2e-5)
    verdiff.write(
        "job.py",
        """
        import subprocess, sys
        import lib
        size = 400_000_000 if lib.__version__ == "2.0" else 1
        subprocess.run([sys.executable, "-c", f"import time; x = b'x' * {size}; time.sleep(0.4)"])
        table = lib.Table([[n] for n in range(300)], mode="strict")
        for _ in range(150):
            table.total(0)
        """,
    )
    outcome = reduce()
    assert outcome.only["memory"]["verdict"] == "more"
    assert outcome.summary["reproducer"]["time"]["verdict"] == "slower"


def test_an_exception_is_reduced_to_the_same_one(library, project, reduce, by_hand):
    library(ending="if self.steps: raise OverflowError('too many')")
    project()
    outcome = reduce()
    assert outcome.summary["reproducer"]["cause"]["name"] == "OverflowError"
    assert by_hand("1.0").returncode == 0
    assert "OverflowError: too many" in by_hand("2.0").stderr


def test_a_changed_result_is_reduced(library, project, reduce, by_hand):
    library(ending="values = values[::2] if self.mode == 'strict' else values")
    project()
    outcome = reduce()
    assert outcome.summary["reproducer"]["kind"] == "output"
    assert ".add(" not in (outcome.folder / "repro.py").read_text()
    assert figure(by_hand("2.0")) < 0.7 * figure(by_hand("1.0"))


def test_what_cannot_be_rebuilt_is_explained_with_its_shapes(library, reduce, verdiff):
    """It is slow only for a file's exact values, which no seeded data has."""
    library(ending="_spin(0.01 * (self.rows[0][0] == 1234))")
    verdiff.write("secretrows.json", json.dumps([[1234]] * 300))
    verdiff.write(
        "job.py",
        """
        import json, lib
        table = lib.Table(json.load(open("secretrows.json")))
        for _ in range(50):
            table.total(0)
        print("done")
        """,
    )
    outcome = reduce()
    found = outcome.summary["reproducer"]
    assert (found["file"], found["finished"]) == (None, True)
    assert found["obstacles"][0].startswith("On seeded data, the line took only")
    assert "range(300)" in "\n".join(found["seen"])
    assert "secretrows" not in json.dumps(found)
    assert not (outcome.folder / "repro.py").exists()


def test_a_search_that_the_budget_ended_is_resumed(library, project, reduce, verdiff):
    library(per_row=5e-5)
    project()
    first = reduce("--budget", "1").summary["reproducer"]
    assert not first["finished"]
    assert first["sentence"].endswith("cut short. The budget ran out; --resume goes on.")
    outcome = verdiff.run("reduce", "--resume", "--out", "out", "--budget", "600")
    assert outcome.summary["reproducer"]["finished"]
    assert outcome.summary["reproducer"]["lines"] <= 15


def test_a_finished_comparison_of_tests_is_reduced(library, verdiff, reduce):
    library(per_row=5e-5)
    verdiff.write(
        "bench.py",
        """
        import lib
        class Sums:
            def setup(self):
                self.ledger = lib.Table([[n] for n in range(300)], mode="strict")
            def time_total(self):
                self.ledger.total(0)
        """,
    )
    python = f"{sys.version_info.major}.{sys.version_info.minor}"
    verdiff.compare(
        "bench.py", "--python", python, "--out", "first", sides=["lib==1.0", "lib==2.0"]
    )
    outcome = verdiff.run("reduce", "first", "--out", "out")
    assert outcome.summary["reproducer"]["time"]["verdict"] == "slower"
    assert "ledger" not in (outcome.folder / "repro.py").read_text()


def test_a_cured_newest_release_means_no_ticket(library, project, publish, reduce):
    """It is still slower than the good side, by a small part of the loss."""
    library(per_row=5e-5)
    cured = LIBRARY.format(version="3.0", per_row=3e-6, per_call=0, ending="pass")
    publish("lib", "3.0", files={"lib/__init__.py": cured})
    project()
    outcome = reduce("--no-commits", "--no-functions", verb="investigate")
    assert outcome.summary["ticket"]["newest"]["outcome"] == "good"
    assert "Upgrade, and do not file a ticket. The newest release, lib 3.0" in outcome.stdout
    assert "File at" not in (outcome.folder / "ticket.md").read_text()


def test_a_word_of_the_users_that_has_to_stay_is_listed_and_can_be_withheld(
    library, reduce, verdiff
):
    library(ending="_spin(0.01 * (sum(map(ord, str(column))) == 1089))")
    verdiff.write(
        "job.py",
        """
        import lib
        table = lib.Table([{"qzkxvbfgjd": 1}])
        for _ in range(50):
            table.total("qzkxvbfgjd")
        print("done")
        """,
    )
    outcome = reduce()
    assert outcome.summary["reproducer"]["kept"] == ["qzkxvbfgjd"]
    assert "Check before you share it: from the workload, it keeps qzkxvbfgjd." in outcome.stdout
    public = verdiff.run("report", "out", "--no-source", "--out", "public")
    with zipfile.ZipFile(public.folder / "bundle.zip") as bundle:
        assert not any(b"qzkxvbfgjd" in bundle.read(name) for name in bundle.namelist())


def test_the_nightly_is_measured_where_the_newest_release_still_has_it(publish, verdiff, search):
    def release(name, version, cost):
        publish(name, version, files={"keras/__init__.py": f"def work():\n    return {cost}\n"})

    for version, cost in (("3.1.0", 1), ("3.2.0", 4), ("3.3.0", 4)):
        release("keras", version, cost)
    release("keras_nightly", "3.4.0.dev2026010103", 1)
    verdiff.write("bench.py", "import keras\ndef track_cost():\n    return keras.work()\n")
    more = ["--no-commits", "--no-functions", "--no-profile"]
    outcome = verdiff.run(*search("investigate", "bench.py", "keras==3.1.0", "keras==3.2.0", *more))
    ticket = outcome.summary["ticket"]
    assert ticket["url"] == "https://github.com/keras-team/keras/issues/new"
    assert (ticket["newest"]["outcome"], ticket["nightly"]["outcome"]) == ("bad", "good")
    assert "It seems mended for the next release" in outcome.stdout


@pytest.mark.parametrize(
    ("measured", "call"),
    [
        ("for _ in range(9):\n    model.fit(x)", "model.fit"),
        ("dataset[mask]", "dataset[...]"),
        ("import lib.heavy", "import lib.heavy"),
        ("np.abs(model.predict(x) - y)", ""),
        ("frame[name].to_numpy()", ""),
        ("for _ in range(9):\n    train()\n    gc.collect()", ""),
    ],
)
def test_a_tickets_title_names_a_call_only_if_no_other_could_be_the_slow_one(measured, call):
    program = Sketch(kind="time", code=f"{MEASURED}\n{measured}", imports={})
    assert program.measured_call() == call
