"""Compares the speed of the sides' Python interpreters, where those differ.

The interpreters take turns to run the same pure-Python code.
"""

import os
import random
import subprocess
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from statistics import median
from typing import IO, cast

from orchestrator.analysis.interpreters import only_python_differs
from orchestrator.environments.variables import clean_variables
from orchestrator.locations import WORKER
from orchestrator.measure.host import machine
from orchestrator.measure.recorder import Recorder
from orchestrator.model.environment import Environment
from orchestrator.model.records import Notice
from orchestrator.model.run import InterpreterRatios
from orchestrator.model.variant import Variant

_PROCESSES = 3
_TURNS = 8


def time_interpreters(variants: Sequence[Variant[Environment]], recorder: Recorder) -> None:
    """Times each side's interpreter against the baseline's, and adds the ratios to the manifest.

    An interpreter is left out if it is the same binary as the baseline's, if it has already been
    timed on this machine, or if it is all that differs.
    """
    manifest, here = recorder.run.manifest, machine.identity()
    baseline, *others = variants
    if baseline.name != recorder.baseline:  # it could not be built
        return
    done = {each.env for each in manifest.interpreters if each.machine == here}
    by_binary: dict[str, dict[str, list[float]]] = {}
    for variant in others:
        binary = variant.environment.record.python_id
        if variant.name in done or binary == baseline.environment.record.python_id:
            continue
        if only_python_differs(manifest, variant.name):
            continue
        recorder.progress.step("Timing the interpreters")
        try:
            if binary not in by_binary:
                by_binary[binary] = _ratios(baseline.environment, variant.environment)
        except (OSError, ValueError, ZeroDivisionError) as error:
            message = f"The interpreter of {variant.name} could not be timed by itself ({error})."
            recorder.notice(Notice(message=message))
            continue
        found = InterpreterRatios(env=variant.name, machine=here, loads=by_binary[binary])
        manifest.interpreters.append(recorder.redactor.record(found))


def _ratios(baseline: Environment, other: Environment) -> dict[str, list[float]]:
    ratios = defaultdict(list)
    for _ in range(_PROCESSES):
        with _started(baseline) as old, _started(other) as new:
            new.read()  # the same names
            for name in old.read().split():
                ratios[name].append(round(median(_turn(old, new, name) for _ in range(_TURNS)), 4))
    return dict(ratios)


class _Loads:
    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self._requests, self._replies = process.stdin, cast(IO[str], process.stdout)

    def read(self) -> str:
        if not (line := self._replies.readline()):
            raise OSError("it ended")
        return line

    def seconds(self, name: str) -> float:
        print(name, file=self._requests, flush=True)
        return float(self.read())


def _turn(old: _Loads, new: _Loads, name: str) -> float:
    seconds = {side: side.seconds(name) for side in random.sample([old, new], 2)}
    return seconds[new] / seconds[old]


@contextmanager
def _started(environment: Environment) -> Iterator[_Loads]:
    with subprocess.Popen(
        [environment.executable, "-I", "-S", "-B", WORKER / "standalone/reference_loads.py"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=clean_variables(environment),
        text=True,
    ) as process:
        if machine.CAN_PIN:
            with suppress(OSError):
                os.sched_setaffinity(process.pid, machine.cpu_sets(1)[0])
        yield _Loads(process)
