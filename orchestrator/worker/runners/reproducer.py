"""Runs a reproducer in an empty folder, and measures the lines that it times.

A timer samples the stack meanwhile, to tell how much of the time certain functions take.
"""

import ast
import builtins
import gc
import os
import random
import signal
import sys
import types
from typing import Any, Dict, List, Optional, Set

from ..channel import Channel
from ..clocks import monotonic
from ..probes import Probe
from ..protocol import Reproduced, ReproducerTask
from ..readings import gauges, outputs
from . import script

_MARK = "__verdiff_measure__"
_TRACING_MODULE = "tensorflow.python.framework.func_graph"
_SECONDS_BETWEEN_SAMPLES = 0.004
_SAMPLES_BETWEEN_LEVELS = 10


def serve(channel: Channel, task: ReproducerTask, probe: Optional[Probe]) -> Reproduced:
    names, folder = vars(script.become_main(task)), os.getcwd()
    tree = ast.parse(task["source"])
    _mark(tree, task["measured_lines"])
    meter = _Meter(task["functions"], task["counts_traces"], probe)
    setattr(builtins, _MARK, meter.toggle)
    random.seed()  # a fork would repeat what is meant to be chance
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    try:
        exec(compile(tree, task["path"], "exec", dont_inherit=True), names)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    temporary = os.getcwd() if os.getcwd() != folder else None
    return Reproduced(
        seconds=meter.seconds,
        in_functions=meter.in_functions,
        traces=meter.traces,
        peak_mb=meter.peak_mb,
        late_mb=meter.late_mb(),
        result=outputs.describe(names.get("result")),
        wrote_at_home=bool(os.listdir(folder)),
        wrote_aside=bool(temporary and os.listdir(temporary)),
        modules=[name for name in sys.modules if "." not in name],
        probe=probe.result(1) if probe else None,
    )


def _mark(tree: ast.Module, lines: List[int]) -> None:
    """Inserts a call of the meter before the statements on these lines."""
    last = tree.body[-1]
    block = last.body if isinstance(last, ast.If) else tree.body  # it may have a main guard
    for index in reversed([n for n, node in enumerate(block) if node.lineno in lines]):
        call = ast.parse(f"{_MARK}()").body[0]
        for part in ast.walk(call):
            ast.copy_location(part, block[index])
        block.insert(index, call)


class _Meter:
    def __init__(self, functions: List[str], counts_traces: bool, probe: Optional[Probe]) -> None:
        self.traces, self._counts_traces = 0, counts_traces
        self.in_functions = dict.fromkeys(functions, 0.0)
        self.seconds = self.peak_mb = 0.0
        self._probe = probe
        self._names: Dict[types.CodeType, str] = {}
        self._levels: List[float] = []
        self._began = self._sampled = self._peak_before = 0.0
        self._samples = 0

    def toggle(self) -> None:
        if self._began:
            self._stop()
        else:
            self._start()

    def late_mb(self) -> float:
        """Returns what the second half kept. This is slow, so call it after the program's end."""
        if not self._levels:
            return 0.0
        gc.collect()
        return (gauges.resident_mb() or 0.0) - self._levels[len(self._levels) // 2]

    def _count_traces(self, module: Any) -> None:
        trace = module.func_graph_from_py_func

        def counted(*args: Any, **keywords: Any) -> Any:
            self.traces += 1
            return trace(*args, **keywords)

        module.func_graph_from_py_func = counted

    def _start(self) -> None:
        if self._counts_traces and _TRACING_MODULE in sys.modules:
            self._count_traces(sys.modules[_TRACING_MODULE])
        if self._probe:
            self._probe.resume()
        self._peak_before = _peak_mb()
        signal.signal(signal.SIGALRM, self._sample)
        signal.siginterrupt(signal.SIGALRM, False)
        signal.setitimer(signal.ITIMER_REAL, _SECONDS_BETWEEN_SAMPLES, _SECONDS_BETWEEN_SAMPLES)
        self._began = self._sampled = monotonic()

    def _stop(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        self.seconds = monotonic() - self._began
        self.peak_mb = _peak_mb() - self._peak_before
        if self._probe:
            self._probe.pause(1)

    def _sample(self, number: int, frame: Any) -> None:
        """Credits the time since the last sample, which native code may have put off."""
        now = monotonic()
        found: Set[str] = set()
        while frame and self.in_functions:
            code = frame.f_code
            if code not in self._names:
                self._names[code] = f"{os.path.basename(code.co_filename)}:{code.co_name}"
            found.add(self._names[code])
            frame = frame.f_back
        for name in found.intersection(self.in_functions):
            self.in_functions[name] += now - self._sampled
        self._sampled, self._samples = now, self._samples + 1
        if self._samples % _SAMPLES_BETWEEN_LEVELS == 1:
            self._levels.append(gauges.resident_mb() or 0.0)


def _peak_mb() -> float:
    import resource

    unit = 2**20 if sys.platform == "darwin" else 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / unit
