"""Runs TensorFlow's profiler, in each of the forms that it has had, and reads the ops from it."""

import functools
import glob
import gzip
import importlib
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from typing import Any, Callable, Dict, Iterable, Iterator, List, NamedTuple, Optional, Tuple

from ...clocks import monotonic

_KERNEL = re.compile(r"([\w./>-]+)(?<!:):(_{0,2}[A-Z]\w*)(?:#.*)?")  # "dense/MatMul:_FusedMatMul"
_EAGER_OP = re.compile(r"EagerLocalExecute: (\w+)")
_EAGER_KERNEL = "EagerKernelExecute"
_MARK = "verdiff-mark"  # an event that ties the profiler's clock to ours
_WAITS = re.compile(r"IteratorGetNext|\w*PartitionedCall|(?:Stateless)?(?:While|If)$")  # for others
_PLUMBING = {"_Arg", "_Retval", "_Send", "_Recv", "_HostSend", "_HostRecv", "NoOp"}

Event = Tuple[float, float, str]  # start and length in seconds, and a name


class Node(NamedTuple):
    name: str  # in its graph; empty for an op that ran eagerly
    op: str


class Traced(NamedTuple):
    seconds: Dict[Node, float]  # self time
    spans: List[Tuple[float, float, Node]]  # by `monotonic`, of those that ran no other op


Stop = Callable[[], Traced]


def start_tracing(folder: str) -> Optional[Stop]:
    """Starts TensorFlow's profiler, and returns a function that stops it.

    Returns None if this version has no profiler.
    """
    profiler = _first_module("tensorflow.python.profiler.profiler_v2")
    if profiler is not None:
        return _start_profiler(profiler, tempfile.mkdtemp(dir=folder))
    native = _first_module("tensorflow.python.pywrap_tensorflow")
    return _start_eager_profiler(native) if hasattr(native, "TFE_NewProfiler") else None


def is_op(name: str) -> bool:
    """Returns whether a name is that of an op that does work.

    A TensorFlow function, whose name starts with `__`, does not count. The ops inside it are
    counted separately.
    """
    return name not in _PLUMBING and not name.startswith("__")


def _start_profiler(profiler: Any, logs: str) -> Stop:
    """Starts the profiler of TensorFlow 2.2 and later, and returns a function that stops it."""
    profiler.start(logs)
    marked = monotonic()
    if hasattr(_first_module("tensorflow.python.profiler.trace"), "Trace"):
        with _first_module("tensorflow.python.profiler.trace").Trace(_MARK):
            marked = monotonic()

    def stop() -> Traced:
        try:
            profiler.stop()
            for suffix, read in (("xplane.pb", _read_xspace), ("trace.json.gz", _read_json)):
                for path in glob.glob(os.path.join(glob.escape(logs), "*/*/*/*" + suffix)):
                    return _by_node(read(path), marked)
            return Traced({}, [])
        finally:
            shutil.rmtree(logs, ignore_errors=True)

    return stop


def _start_eager_profiler(native: Any) -> Optional[Stop]:
    """Starts the profiler of TensorFlow 1.15 to 2.1, and returns a function that stops it.

    Its Python wrapper is avoided, as that would freeze the thread settings.
    """
    try:
        handle = native.TFE_NewProfiler()
    except TypeError:  # before 1.15 it needed a context
        return None

    def stop() -> Traced:
        buffer = native.TF_NewBuffer()
        try:
            native.TFE_ProfilerSerializeToString(handle, buffer)
            return _by_node(_read_trace(native.TF_GetBuffer(buffer)), 0.0)
        finally:
            native.TF_DeleteBuffer(buffer)
            native.TFE_DeleteProfiler(handle)

    return stop


def _read_xspace(path: str) -> Iterator[List[Event]]:
    homes = ("tensorflow.core", "tensorflow.tsl", "tsl")
    messages = _first_module(*(home + ".profiler.protobuf.xplane_pb2" for home in homes))
    with open(path, "rb") as file:
        space = messages.XSpace.FromString(file.read())
    for plane in space.planes:
        if plane.name.startswith("/host:"):
            names = {key: found.name for key, found in plane.event_metadata.items()}
            names = {key: name for key, name in names.items() if _is_wanted(name)}
            first = min((line.timestamp_ns for line in plane.lines), default=0)
            for line in plane.lines:
                began = (line.timestamp_ns - first) / 1e9
                yield [
                    (
                        began + each.offset_ps / 1e12,
                        each.duration_ps / 1e12,
                        names[each.metadata_id],
                    )
                    for each in line.events
                    if each.metadata_id in names
                ]


def _read_json(path: str) -> Iterable[List[Event]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        events = json.load(file)["traceEvents"]
    threads = defaultdict(list)
    for event in events:
        if event.get("ph") == "X":
            name = event.get("args", {}).get("long_name", event["name"])
            threads[event["pid"], event["tid"]].append(
                (event["ts"] / 1e6, event["dur"] / 1e6, name)
            )
    return threads.values()


def _read_trace(data: bytes) -> Iterable[List[Event]]:
    homes = ("tensorflow.core.protobuf", "tensorflow.core.profiler.protobuf")
    messages = _first_module(*(home + ".trace_events_pb2" for home in homes))
    threads = defaultdict(list)
    for event in messages.Trace.FromString(data).trace_events:
        name = event.args.get("long name", event.name)
        if ":" not in name and "device=" in event.args.get("label", ""):
            name = "kernel:" + name  # 2.0 keeps only the op type
        threads[event.device_id, event.resource_id].append(
            (event.timestamp_ps / 1e12, event.duration_ps / 1e12, name)
        )
    return threads.values()


def _is_wanted(name: str) -> bool:
    return name in (_EAGER_KERNEL, _MARK) or bool(_KERNEL.fullmatch(name) or _EAGER_OP.match(name))


def _by_node(threads: Iterable[List[Event]], marked: float) -> Traced:
    """Returns each op's self time, which leaves out the ops that it ran on its thread.

    `marked` is the time at which the event `_MARK` was written.
    """
    seconds: Dict[Node, float] = defaultdict(float)
    spans, marks, outer = [], [], set()
    for events in threads:
        marks += [start for start, _, name in events if name == _MARK]
        running: List[Tuple[float, Node]] = []
        for start, length, node in _op_events(events):
            while running and running[-1][0] <= start:
                running.pop()
            if running:
                seconds[running[-1][1]] -= min(length, running[-1][0] - start)
                outer.add(running[-1][1])
            seconds[node] += length
            running.append((start + length, node))
            spans.append((start, start + length, node))
    inner = {n for n in seconds if n not in outer and is_op(n.op) and not _WAITS.match(n.op)}
    shift = marked - marks[0] if marks else 0.0
    return Traced(
        {node: total for node, total in seconds.items() if total > 0 and is_op(node.op)},
        [(a + shift, b + shift, node) for a, b, node in spans if marks and node in inner],
    )


def _op_events(events: List[Event]) -> Iterator[Tuple[float, float, Node]]:
    """Yields one thread's ops in order.

    Recent versions leave no event for an eager op's kernel, only for the steps around it.
    """
    eager_op = None
    for start, length, name in sorted(events, key=lambda event: (event[0], -event[1])):
        dispatched, kernel = _meaning(name)
        if dispatched:
            eager_op = dispatched
        elif kernel:
            yield start, length, kernel
        elif name == _EAGER_KERNEL and eager_op:
            yield start, length, Node("", eager_op)
            eager_op = None


@functools.lru_cache(maxsize=None)
def _meaning(name: str) -> Tuple[Optional[str], Optional[Node]]:
    """Returns the eager op that an event of this name dispatches, and the kernel that it is."""
    dispatch, kernel = _EAGER_OP.match(name), _KERNEL.fullmatch(name)
    return dispatch.group(1) if dispatch else None, Node(*kernel.groups()) if kernel else None


def _first_module(*names: str) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None
