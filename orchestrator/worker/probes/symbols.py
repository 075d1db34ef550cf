"""CPU time by native symbol, from Linux's `perf` sampling this process."""

import contextlib
import os
import re
import select
import shutil
import subprocess
from bisect import bisect_right
from collections import Counter
from typing import Any, List, Optional

from ..clocks import monotonic
from ..protocol import ProbeSetup
from . import Probe

# An asv case is watched for a fraction of a second, and a script for as long as it takes.
CALLS_PERIOD_NS = 200_000
SCRIPT_PERIOD_NS = 2_000_000
ANSWER_SECONDS = 15  # for perf to start or to stop
READ_SECONDS = 60
MOST_SYMBOLS = 600
LONGEST_NAME = 1200

_SAMPLE = re.compile(r"\s*(\d+\.\d+):\s+[0-9a-f]+ (.*?) \(([^()]*(?:\(deleted\))?)\)$")
# libopenblasp-r0-2ecf47d5.3.7.dev.so, _multiarray_umath.cpython-37m-x86_64-linux-gnu.so, python3.9
_LIBRARY = re.compile(r"\w*[A-Za-z+_]")


def create(options: ProbeSetup) -> Probe:
    perf = shutil.which("perf")
    if perf is None:
        raise RuntimeError("perf is not installed (Debian: linux-perf, Ubuntu: linux-tools).")
    period = SCRIPT_PERIOD_NS if options["script"] else CALLS_PERIOD_NS
    return Symbols(perf, options["folder"], period)


class Symbols(Probe):
    """Samples this process with `perf`, from the first `resume` on.

    Samples that were taken while the probe was paused are dropped.
    """

    def __init__(self, perf: str, folder: str, period_ns: int) -> None:
        self._perf = perf
        self._data = os.path.join(folder, "perf.data")
        self._log = os.path.join(folder, "perf.log")
        self._period_ns = period_ns
        # No settings of the user's, no cache in their home, and no symbol server.
        self._variables = dict(
            os.environ, PERF_CONFIG=os.devnull, HOME=folder, DEBUGINFOD_URLS="", LC_ALL="C"
        )
        self._recorder: Optional["subprocess.Popen[bytes]"] = None
        self._edges: List[float] = []  # resumed, paused, resumed, ...

    def resume(self) -> None:
        if self._recorder is None:
            self._start()
        self._edges.append(monotonic())

    def pause(self, position: int) -> None:
        self._edges.append(monotonic())

    def result(self, calls: int) -> Any:
        if self._recorder is None:
            return {"seconds": {}}
        self._stop(self._recorder)
        try:
            samples = self._read()
        finally:
            with contextlib.suppress(OSError):
                os.remove(self._data)
        each = self._period_ns / 1e9 / max(calls, 1)
        seconds = {name: count * each for name, count in samples.most_common(MOST_SYMBOLS)}
        return {"seconds": seconds, "resolution": each}

    def _start(self) -> None:
        record = [self._perf, "record", "-e", "cpu-clock", "-c", str(self._period_ns)]
        record += ["-k", "CLOCK_MONOTONIC", "-B", "-N", "-o", self._data, "-p", str(os.getpid())]
        record.append("--no-bpf-event")  # the thread that waits for those takes a second to end
        # perf starts this once it is sampling, and ends with it: when we write a line, or die.
        record += ["--", "/bin/sh", "-c", "echo; read line"]
        with open(self._log, "wb") as log:
            recorder = subprocess.Popen(
                record,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=self._variables,
                bufsize=0,
            )
        assert recorder.stdout is not None
        if not (
            select.select([recorder.stdout], [], [], ANSWER_SECONDS)[0] and recorder.stdout.read(1)
        ):
            self._stop(recorder)
            raise RuntimeError(
                f"perf could not sample this process ({self._complaint()}). It needs "
                "kernel.perf_event_paranoid at 2 or less, and in a container the right to use it."
            )
        self._recorder = recorder

    def _stop(self, recorder: "subprocess.Popen[bytes]") -> None:
        try:
            recorder.communicate(b"\n", timeout=ANSWER_SECONDS)
        except subprocess.TimeoutExpired:
            recorder.kill()
            recorder.wait()

    def _read(self) -> "Counter[str]":
        script = [self._perf, "script", "-i", self._data, "-F", "time,ip,sym,dso"]
        # perf demangles every name in a library, which takes it seconds for TensorFlow's.
        demangler = shutil.which("c++filt")
        script += ["--no-demangle"] if demangler else []
        with open(self._log, "wb") as log:
            try:
                done = subprocess.run(
                    script,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    env=self._variables,
                    timeout=READ_SECONDS,
                    check=False,
                )
            except subprocess.TimeoutExpired:
                raise RuntimeError(f"perf took over {READ_SECONDS} s to name symbols.") from None
        if done.returncode:
            raise RuntimeError(f"perf could not read its samples ({self._complaint()}).")
        text = done.stdout
        if demangler:
            text = subprocess.check_output([demangler, "-p", "-i"], input=text, env=self._variables)
        samples: "Counter[str]" = Counter()
        for line in text.decode("utf-8", "replace").splitlines():
            sample = _SAMPLE.match(line)
            if sample and bisect_right(self._edges, float(sample.group(1))) % 2:
                samples[_name(sample.group(2), sample.group(3))] += 1
        return samples

    def _complaint(self) -> str:
        with open(self._log, errors="replace") as log:
            lines = [line.strip() for line in log if line.strip() not in ("", "Error:")]
        return lines[0].rstrip(".") if lines else "it gave no reason"


def _name(symbol: str, library: str) -> str:
    if library.startswith("[kernel"):
        return "[kernel]" if symbol == "[unknown]" else "[kernel] " + symbol
    if symbol != "[unknown]":
        return symbol[:LONGEST_NAME]
    # oneDNN and XLA write their kernels into anonymous memory as they run.
    if library.startswith(("//anon", "[anon", "[JIT]")) or library.endswith(".map"):
        return "[generated code]"
    stem = _LIBRARY.match(re.sub(r"python\d.*", "python", os.path.basename(library)))
    return f"[unnamed code in {stem.group()}]" if stem else "[unnamed code]"
