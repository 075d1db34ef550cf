"""TensorFlow's profiler, in each of the forms that it has had, as seconds by op type."""

import glob
import gzip
import importlib
import json
import os
import re
import shutil
import tempfile
from collections import defaultdict
from typing import Any, Callable, Dict, Iterable, Iterator, List, Optional, Tuple

Event = Tuple[float, float, str]  # start and length in seconds, and a name
Stop = Callable[[], Dict[str, float]]

_KERNEL = re.compile(r"[\w./>-]+(?<!:):(_{0,2}[A-Z]\w*)(?:#.*)?")  # "dense/MatMul:_FusedMatMul"
_EAGER_OP = re.compile(r"EagerLocalExecute: (\w+)")
_EAGER_KERNEL = "EagerKernelExecute"
_PLUMBING = {"_Arg", "_Retval", "_Send", "_Recv", "_HostSend", "_HostRecv", "NoOp"}


def start(folder: str) -> Optional[Stop]:
    """Starts tracing and returns what ends it, or None where this version has no profiler."""
    profiler = _first_module("tensorflow.python.profiler.profiler_v2")
    if profiler is not None:
        return _start_profiler(profiler, tempfile.mkdtemp(dir=folder))
    native = _first_module("tensorflow.python.pywrap_tensorflow")
    return _start_eager_profiler(native) if hasattr(native, "TFE_NewProfiler") else None


def is_op(name: str) -> bool:
    return name not in _PLUMBING and not name.startswith(
        "__"
    )  # a function's ops count by themselves


def _start_profiler(profiler: Any, logs: str) -> Stop:
    """2.2 and later."""
    profiler.start(logs)

    def stop() -> Dict[str, float]:
        try:
            profiler.stop()
            for suffix, read in (("xplane.pb", _read_xspace), ("trace.json.gz", _read_json)):
                for path in glob.glob(os.path.join(glob.escape(logs), "*/*/*/*" + suffix)):
                    return _by_op(read(path))
            return {}
        finally:
            shutil.rmtree(logs, ignore_errors=True)

    return stop


def _start_eager_profiler(native: Any) -> Optional[Stop]:
    """1.15 to 2.1. Its Python wrapper is avoided, as that would freeze the thread settings."""
    try:
        handle = native.TFE_NewProfiler()
    except TypeError:  # before 1.15 it needed a context
        return None

    def stop() -> Dict[str, float]:
        buffer = native.TF_NewBuffer()
        try:
            native.TFE_ProfilerSerializeToString(handle, buffer)
            return _by_op(_read_trace(native.TF_GetBuffer(buffer)))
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
            for line in plane.lines:
                yield [
                    (event.offset_ps / 1e12, event.duration_ps / 1e12, names[event.metadata_id])
                    for event in line.events
                    if event.metadata_id in names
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
    return name == _EAGER_KERNEL or bool(_KERNEL.fullmatch(name) or _EAGER_OP.match(name))


def _by_op(threads: Iterable[List[Event]]) -> Dict[str, float]:
    """Each op's own time, without the ops that it ran on its thread."""
    seconds: Dict[str, float] = defaultdict(float)
    for events in threads:
        running: List[Tuple[float, str]] = []
        for start, length, op in _op_events(events):
            while running and running[-1][0] <= start:
                running.pop()
            if running:
                seconds[running[-1][1]] -= min(length, running[-1][0] - start)
            seconds[op] += length
            running.append((start + length, op))
    return {op: total for op, total in seconds.items() if total > 0 and is_op(op)}


def _op_events(events: List[Event]) -> Iterator[Event]:
    """Recent versions leave no event for an eager op's kernel, only for the steps around it."""
    eager_op = None
    for start, length, name in sorted(events, key=lambda event: (event[0], -event[1])):
        dispatch, kernel = _EAGER_OP.match(name), _KERNEL.fullmatch(name)
        if dispatch:
            eager_op = dispatch.group(1)
        elif kernel:
            yield start, length, kernel.group(1)
        elif name == _EAGER_KERNEL and eager_op:
            yield start, length, eager_op
            eager_op = None


def _first_module(*names: str) -> Any:
    for name in names:
        try:
            return importlib.import_module(name)
        except ImportError:
            continue
    return None
