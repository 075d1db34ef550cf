"""Times TensorFlow's ops, and traces each to the Python that made it.

The times are step stats for `Session.run`, and come from TensorFlow's profiler for everything else.
"""

import functools
import re
import sys
import threading
from collections import defaultdict
from typing import Any, Dict, List, NamedTuple, Optional

from ...clocks import monotonic
from ...protocol import ProbeSetup
from .. import Probe
from .makers import Makers
from .peaks import Peaks
from .profiler import Node, Traced, is_op, start_tracing

# A trace takes about 100 bytes an event, so a long statement is sampled after its start. Its start
# alone would not do: `main()` prepares its data first, and trains later.
FIRST_TRACE_SECONDS = 5.0
GAP_SECONDS = 3.0
LATER_TRACE_SECONDS = 1.0
MOST_TRACED_BATCHES = 20

_STEP_LABEL = re.compile(r"= (\w+)\(")  # "dense/MatMul = MatMul(x, kernel)"


def create(options: ProbeSetup) -> Probe:
    return Ops(options)


class StepStats:
    """Wraps `Session.run` so that it adds the time of each op to `seconds`.

    Nothing is traced while `seconds` is None.
    """

    def __init__(self) -> None:
        self.seconds: Optional[Dict[Node, float]] = None
        self._lock = threading.Lock()
        self._messages = sys.modules["tensorflow.core.protobuf.config_pb2"]
        sessions = sys.modules["tensorflow.python.client.session"].BaseSession
        run = sessions.run

        @functools.wraps(run)
        def traced_run(
            session: Any,
            fetches: Any,
            feed_dict: Any = None,
            options: Any = None,
            run_metadata: Any = None,
        ) -> Any:
            seconds = self.seconds
            if seconds is None:
                return run(session, fetches, feed_dict, options, run_metadata)
            if run_metadata is None:
                run_metadata = self._messages.RunMetadata()
            result = run(session, fetches, feed_dict, self._tracing(options), run_metadata)
            with self._lock:
                _add_steps(run_metadata.step_stats, seconds)
            return result

        sessions.run = traced_run

    def _tracing(self, options: Any) -> Any:
        tracing = self._messages.RunOptions()
        if options is not None:
            tracing.CopyFrom(options)
        # FULL_TRACE would start a second profiler for each step.
        tracing.trace_level = tracing.trace_level or tracing.SOFTWARE_TRACE
        return tracing


def _add_steps(step_stats: Any, seconds: Dict[Node, float]) -> None:
    for device in step_stats.dev_stats:
        for node in device.node_stats:
            label = _STEP_LABEL.search(node.timeline_label)
            if label and is_op(label.group(1)):
                nanoseconds = node.op_end_rel_nanos - node.op_start_rel_nanos
                microseconds = node.op_end_rel_micros - node.op_start_rel_micros
                took = nanoseconds / 1e9 or microseconds / 1e6
                seconds[Node(node.node_name, label.group(1))] += took


class Trace(NamedTuple):
    began: float
    ended: float
    seconds: Dict[Node, float]


class Window:
    """Traces TensorFlow's ops during one batch or statement. A long one is traced at intervals."""

    def __init__(self, steps: StepStats, folder: str, peaks: Optional[Peaks]) -> None:
        self._peaks = peaks
        self._steps = steps
        self._folder = folder
        self._traces: List[Trace] = []
        self._error: Optional[Exception] = None
        self._closing = threading.Event()
        self._start_trace()
        self._sampler = threading.Thread(target=self._sample, daemon=True)
        self._sampler.start()

    def close(self) -> Dict[Node, float]:
        """Ends the tracing, and returns the estimated seconds of each op.

        The estimate covers the whole batch or statement. Each trace is scaled up to cover the
        untraced gap before it. The last trace also covers the gap after it.
        """
        ended = monotonic()
        self._closing.set()
        self._sampler.join()
        if self._error:
            raise self._error
        if self._steps.seconds is not None:
            self._stop_trace()
            # Cut short, it is too small a sample to stand for a gap.
            if len(self._traces) > 1 and ended - self._began < LATER_TRACE_SECONDS / 2:
                self._traces.pop()
        edges = [self._traces[0].began, *(trace.ended for trace in self._traces[:-1]), ended]
        seconds: Dict[Node, float] = defaultdict(float)
        for trace, start, end in zip(self._traces, edges, edges[1:]):
            scale = max(1.0, (end - start) / (trace.ended - trace.began))
            for op, traced in trace.seconds.items():
                seconds[op] += scale * traced
        return seconds

    def _sample(self) -> None:
        length = FIRST_TRACE_SECONDS
        try:
            while not self._closing.wait(length):
                self._stop_trace()
                if self._closing.wait(GAP_SECONDS):
                    return
                self._start_trace()
                length = LATER_TRACE_SECONDS
        except Exception as error:  # raised by `close`
            self._error = error

    def _start_trace(self) -> None:
        self._stop = start_tracing(self._folder)
        if self._peaks:
            self._peaks.start()
        self._steps.seconds = defaultdict(float)
        self._began = monotonic()

    def _stop_trace(self) -> None:
        ended = monotonic()
        stepped, self._steps.seconds = self._steps.seconds or {}, None
        if self._peaks:
            self._peaks.stop()
        traced = self._stop() if self._stop else Traced({}, [])
        if self._peaks:
            self._peaks.credit(traced.spans)
        # The profiler sees a Session's costlier ops as well, so the two are not added.
        both = {*stepped, *traced.seconds}
        seconds = {op: max(stepped.get(op, 0.0), traced.seconds.get(op, 0.0)) for op in both}
        self._traces.append(Trace(self._began, ended, seconds))


class Ops(Probe):
    def __init__(self, options: ProbeSetup) -> None:
        self._folder = options["folder"]
        self._script = options["script"]
        self._makers = Makers(options["roots"])
        self._peaks = Peaks() if options.get("follows_memory") else None
        self._steps: Optional[StepStats] = None
        self._window: Optional[Window] = None
        self._windows = 0
        self._traced_calls = 0
        self._resumed = self._watched = 0.0
        self._seconds: Dict[Node, float] = defaultdict(float)

    def resume(self) -> None:
        # TensorFlow is never imported for a case that has not imported it.
        if self._steps is None and "tensorflow.python.client.session" in sys.modules:
            self._steps = StepStats()
        if self._steps and (self._script or self._windows < MOST_TRACED_BATCHES):
            self._window = Window(self._steps, self._folder, self._peaks)
            self._windows += 1
            self._resumed = monotonic()

    def pause(self, position: int) -> None:
        window, self._window = self._window, None
        if window:
            self._watched += monotonic() - self._resumed
            self._traced_calls = 1 if self._script else position
            for node, seconds in window.close().items():
                self._seconds[node] += seconds

    def result(self, calls: int) -> Any:
        by_node = {node: seconds / self._traced_calls for node, seconds in self._seconds.items()}
        peak_mb = self._peaks.megabytes if self._peaks else {}
        return {
            "seconds": _by_type(by_node),
            "peak_mb": _by_type(peak_mb),
            "largest_rise_mb": self._peaks.largest if self._peaks else {},
            "watched": self._watched / max(self._traced_calls, 1),
            "made": self._makers.counts,
            "makers": self._makers.of(by_node, peak_mb),
        }


def _by_type(by_node: Dict[Node, float]) -> Dict[str, float]:
    found: Dict[str, float] = defaultdict(float)
    for node, amount in by_node.items():
        found[node.op] += amount
    return found
