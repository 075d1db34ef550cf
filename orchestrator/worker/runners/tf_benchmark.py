"""Runs one method of a `tf.test.Benchmark` file and collects what it reports.

The file runs as `__main__` up to its `tf.test.main()`, because files switch eager mode in their
main block. This module then calls the method itself, because TensorFlow's own flag for choosing
benchmarks changes its name between versions.
"""

import ast
import functools
import importlib
import inspect
import sys
from typing import Any, Callable, Dict, List, Optional

from ..channel import Channel
from ..clocks import monotonic
from ..probes import Probe
from ..processes.failures import Skip
from ..protocol import Account, Entry, Mark, MethodListing, MethodTask, Reply
from ..readings import inventory
from . import script


class _ReachedMain(BaseException):
    pass


def serve(channel: Channel, task: MethodTask, probe: Optional[Probe]) -> Reply:
    """Runs the task's `method`, or lists the file's methods if that is None."""
    entries: List[Entry] = []
    script.become_main(task)
    tree = ast.parse(task["source"], task["path"])
    tracker = script.count_steps(task, tree)
    methods = _load(tree, task["path"], entries)
    if not task["method"]:
        return MethodListing(inventory=inventory.take(task["roots"]), methods=sorted(methods))
    if task["method"] not in methods:
        raise Skip("The file does not define it in this environment.")
    run = methods[task["method"]]()
    stopwatch = script.Stopwatch(channel, task, probe, tracker)

    def last_mark() -> Mark:
        ended, steps = stopwatch.stop(), tracker.finish()
        account = Account(steps=steps, entries=entries, probe=probe.result(1) if probe else None)
        if task.get("watches_files"):
            account["inventory"] = inventory.take(task["roots"])
        return Mark(ended=ended, account=account, clock=monotonic())

    tracker.at_stop = functools.partial(script.stop_here, channel, last_mark)
    if probe:  # the sides are still watched one at a time
        channel.send(Reply())
        channel.receive()
    stopwatch.mark(1)
    run()
    return last_mark()


def _load(tree: ast.Module, path: str, entries: List[Entry]) -> Dict[str, Callable[[], Any]]:
    module = sys.modules["__main__"]
    watcher = _MainWatcher(entries)
    sys.settrace(watcher.trace)
    try:
        exec(compile(tree, path, "exec", dont_inherit=True), vars(module))
    except _ReachedMain:
        pass
    finally:
        sys.settrace(None)
    benchmark = watcher.intercept()
    flags = importlib.import_module("absl.flags").FLAGS
    if not flags.is_parsed():
        flags(sys.argv, known_only=True)
    return {
        f"{owner.__name__}.{name}": _bound_later(owner, name)
        for owner in list(benchmark.GLOBAL_BENCHMARK_REGISTRY)
        if owner.__module__ == "__main__"
        for name in dir(owner)
        if name.startswith("benchmark") and callable(getattr(owner, name))
    }


def _bound_later(owner: Any, name: str) -> Callable[[], Any]:
    return lambda: getattr(owner(), name)


class _MainWatcher:
    """Patches TensorFlow's benchmark module, once the user's file has imported TensorFlow.

    It waits for that import so that environment variables which the file sets first still take
    effect.
    """

    _MODULE = "tensorflow.python.platform.benchmark"

    def __init__(self, entries: List[Entry]) -> None:
        self._entries = entries
        self._benchmark: Any = None

    def trace(self, frame: Any, event: str, argument: Any) -> Any:
        if frame.f_globals.get("__name__") != "__main__":
            return None
        if "tensorflow" in sys.modules:
            sys.settrace(None)
            self.intercept()
        return self.trace

    def intercept(self) -> Any:
        if self._benchmark is None:
            self._benchmark = importlib.import_module(self._MODULE)
            self._benchmark.benchmarks_main = _stop_at_main
            signature = inspect.signature(self._benchmark.Benchmark.report_benchmark)

            def report_benchmark(*args: Any, **keywords: Any) -> None:
                self._entries.append(_entry(signature.bind(*args, **keywords).arguments))

            self._benchmark.Benchmark.report_benchmark = report_benchmark
        return self._benchmark


def _stop_at_main(*_: Any, **__: Any) -> None:
    raise _ReachedMain


def _entry(given: Dict[str, Any]) -> Entry:
    extras = dict(given.get("extras") or {})
    extras.update({key: given.get(key) for key in ("iters", "cpu_time", "throughput")})
    extras.update({metric["name"]: metric["value"] for metric in given.get("metrics") or []})
    wall_time = given.get("wall_time")
    return {
        "name": str(given.get("name") or ""),
        "value": None if wall_time is None else float(wall_time),
        "extras": {str(key): _plain(value) for key, value in extras.items() if value is not None},
    }


def _plain(value: Any) -> Any:
    if isinstance(value, int):
        return value
    if hasattr(value, "__float__") and not getattr(value, "shape", ()):
        number = float(value)
        return number if abs(number) < float("inf") else str(number)
    return str(value)[:500]
