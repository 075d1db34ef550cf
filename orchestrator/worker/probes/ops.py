"""Time by op type: step stats for `Session.run`, and TensorFlow's profiler for everything else."""

import functools
import re
import sys
import threading
from collections import defaultdict
from time import monotonic
from typing import Any, Dict, Optional

from . import Probe, op_traces

# A trace takes about 100 bytes an event, so a long statement is judged from its start.
LONGEST_TRACE_SECONDS = 5.0
MOST_TRACED_BATCHES = 20

_STEP_LABEL = re.compile(r"= (\w+)\(")  # "dense/MatMul = MatMul(x, kernel)"


def create(options: Dict[str, Any]) -> Probe:
    return Ops(options["folder"], options["script"])


class StepStats:
    """Has every `Session.run` report its ops while `seconds` is there to take them."""

    def __init__(self) -> None:
        self.seconds: Optional[Dict[str, float]] = None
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


def _add_steps(step_stats: Any, seconds: Dict[str, float]) -> None:
    for device in step_stats.dev_stats:
        for node in device.node_stats:
            label = _STEP_LABEL.search(node.timeline_label)
            if label and op_traces.is_op(label.group(1)):
                nanoseconds = node.op_end_rel_nanos - node.op_start_rel_nanos
                microseconds = node.op_end_rel_micros - node.op_start_rel_micros
                seconds[label.group(1)] += nanoseconds / 1e9 or microseconds / 1e6


class Window:
    """One batch or statement being traced."""

    def __init__(self, steps: StepStats, folder: str) -> None:
        self._steps = steps
        self._stepped = steps.seconds = defaultdict(float)
        self._stop = op_traces.start(folder)
        self._traced: Dict[str, float] = {}
        self._error: Optional[Exception] = None
        self._cut_at: Optional[float] = None
        self._timer = threading.Timer(LONGEST_TRACE_SECONDS, self._cut)
        self._timer.daemon = True
        self._timer.start()
        self._began = monotonic()

    def close(self) -> Dict[str, float]:
        ended = monotonic()
        self._timer.cancel()
        self._timer.join()
        scale = 1.0
        if self._cut_at is None:
            self._cut()
        else:
            scale = max(1.0, (ended - self._began) / (self._cut_at - self._began))
        if self._error:
            raise self._error
        # The profiler sees a Session's costlier ops as well, so the two are not added.
        return {
            op: scale * max(self._stepped.get(op, 0.0), self._traced.get(op, 0.0))
            for op in {*self._stepped, *self._traced}
        }

    def _cut(self) -> None:
        self._cut_at = monotonic()
        self._steps.seconds = None
        try:
            self._traced = self._stop() if self._stop else {}
        except Exception as error:  # raised by `close`, as this may be the timer's thread
            self._error = error


class Ops(Probe):
    def __init__(self, folder: str, script: bool) -> None:
        self._folder = folder
        self._script = script
        self._steps: Optional[StepStats] = None
        self._window: Optional[Window] = None
        self._windows = 0
        self._traced_calls = 0
        self._seconds: Dict[str, float] = defaultdict(float)

    def resume(self) -> None:
        # TensorFlow is never imported for a case that has not imported it.
        if self._steps is None and "tensorflow.python.client.session" in sys.modules:
            self._steps = StepStats()
        if self._steps and (self._script or self._windows < MOST_TRACED_BATCHES):
            self._window = Window(self._steps, self._folder)
            self._windows += 1

    def pause(self, position: int) -> None:
        window, self._window = self._window, None
        if window:
            self._traced_calls = 1 if self._script else position
            for op, seconds in window.close().items():
                self._seconds[op] += seconds

    def result(self, calls: int) -> Any:
        return {"seconds": {op: s / self._traced_calls for op, s in self._seconds.items()}}
