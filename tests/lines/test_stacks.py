"""Reading another process's stacks, and dividing time among its threads."""

import inspect
import os
import subprocess
import sys
import textwrap
import time
from types import SimpleNamespace

import pytest

from orchestrator.environments.spec import known_pythons
from orchestrator.measure.stacks import processes
from orchestrator.measure.stacks.layout import layout_of
from orchestrator.measure.stacks.line_tables import line_at
from orchestrator.measure.stacks.processes import Activity
from orchestrator.measure.stacks.reader import Reader
from orchestrator.measure.stacks.sampler import Sampler
from orchestrator.measure.stacks.tally import apportion
from orchestrator.measure.stacks.user_code import SampledFunction, UserCode
from tests.driving import wait_for

PARKED = f"""import sys
def größe():
    {"# a jump of more lines than one entry of a table holds" + chr(10) * 300}
    print(flush=True); sys.stdin.read()
def rows():
    yield größe()
next(rows())
"""


@pytest.mark.parametrize("version", known_pythons())
def test_every_python_gives_its_stack(named_environment, tmp_path, version):
    python = str(named_environment(f"six python={version}").executable)
    (tmp_path / "parked.py").write_text(PARKED, encoding="utf-8")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "parked.py"], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        reader = Reader(process.pid, layout_of(python, os.environ))
        stack = wait_for(lambda: reader.stack(reader.threads()[process.pid]), 10)
        own = [(c.name, reader.line(c, at)) for c, at in stack if c.file.endswith("parked.py")]
        reader.close()
    assert own == [("<module>", 307), ("rows", 306), ("größe", 304)]


def test_lines_agree_with_the_interpreter_at_every_instruction():
    for _, function in inspect.getmembers(textwrap.TextWrapper, inspect.isfunction):
        code = function.__code__
        for start, end, line in code.co_lines():
            for offset in range(start, end, 2) if line else ():
                found = line_at(
                    code.co_linetable, code.co_firstlineno, offset, sys.version_info[:2]
                )
                assert found == line


def _refuse(*_):
    raise PermissionError


@pytest.mark.parametrize(
    ("change", "words"),
    [((sys, "platform", "darwin"), "needs Linux"), ((processes, "Reader", _refuse), "forbidden")],
)
def test_where_stacks_cannot_be_read_it_says_why(monkeypatch, change, words):
    monkeypatch.setattr(*change)
    notices, task = [], {"imports": [], "path": "s.py", "source": "", "cwd": "/"}
    sampler = Sampler(SimpleNamespace(pid=os.getpid()), task, str, notices.append)
    sampler.resume(0, 0.01)
    sampler.pause(in_statement=True)
    assert sampler.finish() == []
    assert [words in notice.message for notice in notices] == [True]


CALL, WORK, BEAT = (SampledFunction("s.py", "f", line) for line in (1, 2, 3))
JOIN, RUN = (
    SampledFunction(file, "wait", waits=True) for file in ("threading.py", "subprocess.py")
)


@pytest.mark.parametrize(
    ("main", "others", "expected"),
    [
        # Two workers at once get the time once.
        ((CALL, JOIN), [(2, WORK, 1.0, 1.0), (3, WORK, 1.0, 1.0)], {WORK: 1.0}),
        # A worker that sleeps in a library holds up the thread that waits for it.
        ((CALL, JOIN), [(1, WORK, 0.0, 0.99), (1, BEAT, 0.0, 0.01)], {WORK: 0.99, BEAT: 0.01}),
        ((CALL,), [(1, BEAT, 0.01, 0.01)], {CALL: 0.99, BEAT: 0.01}),
        ((CALL, RUN), [(1, BEAT, 0.01, 0.01)], {CALL: 0.99, BEAT: 0.01}),
    ],
)
def test_time_goes_to_the_thread_that_holds_the_program_up(main, others, expected):
    threads = [Activity(pid, (frame,), busy, worked) for pid, frame, busy, worked in others]
    shares = dict.fromkeys(expected, 0.0)
    for _, stack, share in apportion(Activity(1, main), threads):
        shares[next(frame for frame in reversed(stack) if frame.line)] += share
    assert shares == pytest.approx(expected)


@pytest.mark.parametrize(("server", "gets_it"), [("sleep", WORK), ("request", CALL)])
def test_a_client_is_given_its_wait_only_while_the_server_is_idle(server, gets_it):
    client = Activity(2, (CALL,), worked=5.0, blocked="answer")
    threads = [client, Activity(3, (WORK,), worked=1.0, blocked=server)]
    ((_, stack, share),) = apportion(Activity(1, (RUN,)), threads)
    assert (stack, share) == ((gets_it,), 1.0)


ENTERED_FROM_C = """
class Point:
    def __new__(cls, *arguments):
        return super().__new__(cls)
    def __init__(self):
        self.parts = list(map(lambda each: each, (1, 2)))
    @property
    def copy(self):
        return Point()
def work(point):
    print(flush=True)
    while True:
        sorted([point] * 50, key=lambda each: each.copy.parts)
work(Point())
"""


def test_a_running_stack_is_read_whole(named_environment, tmp_path):
    python = str(named_environment("six python=3.12").executable)
    script = tmp_path / "busy.py"
    script.write_text(ENTERED_FROM_C)
    layout, cpus = layout_of(python, os.environ), os.sched_getaffinity(0)
    task = {"path": str(script), "source": ENTERED_FROM_C, "cwd": str(tmp_path), "roots": []}
    code = UserCode(task, os.path.basename, layout.standard_library)
    with subprocess.Popen([python, script], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            tree, stacks = processes.ProcessTree(process.pid, layout, code), []
            for _ in range(300):
                time.sleep(0.001)
                stacks += [seen[0].stack] if (seen := tree.look(0.001)) else []
            tree.close()
        finally:
            process.kill()
    # A torn reading fails, or lacks the outer frames.
    assert sum([f.name for f in each[:2]] == ["<module>", "work"] for each in stacks) >= 285
    assert os.sched_getaffinity(0) == cpus
