"""Counting a loop's passes, in this process."""

import ast
import os

import pytest

from orchestrator.measure.programs.step_log import StepLog
from orchestrator.worker.programs import loops
from orchestrator.worker.programs.steps import Tracker


@pytest.fixture
def counted(tmp_path, monkeypatch):
    def run(source):
        path, log = tmp_path / f"job{len(os.listdir(tmp_path))}.py", tmp_path / "log"
        path.write_text(source)
        with log.open("w") as file:
            task = {"path": str(path), "roots": [], "steps": {}}
            tracker = Tracker(task | {"step_descriptor": file.fileno()})
            tree, names = ast.parse(source), {}
            monkeypatch.setattr(loops, "builtins", type("Builtins", (), {})())
            names.update(loops.mark(tree, str(path), tracker))
            tracker.resume(0)
            exec(compile(tree, str(path), "exec"), names)
        tracks = StepLog(log).read()
        counts = tracker.counts().items()
        return names, {tracks[key].line: (count, tracks[key].total) for key, count in counts}

    return run


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("r = 0\nfor i in range(777):\n    r += i", {2: (777, 777)}),
        ("r = 0\nwhile r < 50:\n    r += 1\nelse:\n    r = -r", {2: (50, None)}),
        ("for i in range(99):\n    r = i\n    if i == 9:\n        break", {1: (10, None)}),
        ("for a in range(3):\n    for b in 'xy':\n        r = a, b", {1: (3, 3), 2: (6, 6)}),
        ("r = [a for a, _ in zip(range(9), range(5))]", {1: (5, 5)}),
        ("def f():\n    for i in range(5):\n        yield i\nr = sum(f())", {}),
        ("i = iter('abcd')\nfor a in i:\n    r = a + next(i)", {2: (2, 4)}),
        ("r = [1]\nfor a in r:\n    if a < 4:\n        r.append(a + 1)", {2: (4, 1)}),
    ],
)
def test_a_counted_loop_does_what_it_did(counted, source, expected):
    plain = {}
    exec(source, plain)
    names, found = counted(source)
    assert (names["r"], found) == (plain["r"], expected)
