"""Runs a script as `python script.py` would, waiting for the word before each statement."""

import atexit
import builtins
import linecache
import os
import sys
import types
from importlib.machinery import SourceFileLoader
from time import monotonic
from typing import Any, Optional

from . import gauges, inventory, statements
from .channel import Channel, Message
from .probes import Probe


def serve_outline(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    return {"cuts": statements.outline(task["source"])}


def become_main(task: Message) -> types.ModuleType:
    """Give this process the `__main__`, arguments and path that the script would have had."""
    path = task["path"]
    module = types.ModuleType("__main__")
    vars(module).update(
        __file__=path,
        __builtins__=builtins,
        __cached__=None,
        __loader__=SourceFileLoader("__main__", path),
    )
    # Python 3.6 empties the globals of a module that nothing refers to.
    sys.modules["_verdiff_launch"] = sys.modules["__main__"]
    sys.modules["__main__"] = module
    sys.argv = [path, *task["args"]]
    sys.path.insert(0, os.path.dirname(path))
    # For a notebook, or a file that Python itself could not decode, the file is not the source.
    linecache.cache[path] = (len(task["source"]), None, task["source"].splitlines(True), path)
    return module


class _Stopwatch:
    """Reports each stretch between two marks, and waits there for the other sides."""

    def __init__(self, channel: Channel, task: Message, probe: Optional[Probe]) -> None:
        self._channel = channel
        self._probe = probe
        self._imports = set(task["imports"])
        self._pid = os.getpid()
        self._index: Optional[int] = None
        self._peak = gauges.PeakGauge()
        self._usage = gauges.Usage()
        self._began = monotonic()

    def mark(self, index: int) -> None:
        if index == self._index or os.getpid() != self._pid:
            return
        ended = self.stop()
        if not self._probe:  # a watched run is not timed, and waits for nobody
            self._channel.send({"ended": ended, "next": index})
            self._channel.receive()
        self._index = index
        self._memory_before = gauges.resident_mb()
        self._usage = gauges.Usage()
        if self._probe and index not in self._imports:
            self._probe.resume()
        self._began = monotonic()

    def stop(self) -> Optional[Message]:
        ended = monotonic()
        index, self._index = self._index, None
        if index is None or os.getpid() != self._pid:
            return None
        if self._probe and index not in self._imports:
            self._probe.pause(index)
        usage = self._usage.stop()
        if index in self._imports:
            gauges.release_free_heap()
        return dict(
            usage,
            index=index,
            began=self._began,
            ended=ended,
            memory_before=self._memory_before,
            memory_after=gauges.resident_mb(),
            memory_peak=self._peak.read(),
        )


def serve(channel: Channel, task: Message, probe: Optional[Probe]) -> Message:
    tree = statements.with_marks(task["source"], task["path"], task["indexes"])
    code = compile(tree, task["path"], "exec", dont_inherit=True)
    module = become_main(task)
    stopwatch = _Stopwatch(channel, task, probe)
    setattr(builtins, statements.MARK, stopwatch.mark)
    try:
        exec(code, vars(module))
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
    _wait_for_threads(stopwatch, task["exit_index"])
    reply = {"ended": stopwatch.stop()}
    # What the probe reads may be a file that an exit handler deletes.
    watched = probe.result(1) if probe else None
    atexit._run_exitfuncs()
    return dict(reply, probe=watched, **inventory.take(task["roots"]))


def _wait_for_threads(stopwatch: _Stopwatch, exit_index: int) -> None:
    """Python waits for non-daemon threads before it exits, and so does the user."""
    threading: Any = sys.modules.get("threading")
    if threading and sum(not thread.daemon for thread in threading.enumerate()) > 1:
        stopwatch.mark(exit_index)
        if sys.version_info < (3, 9):
            for name in ("concurrent.futures.thread", "concurrent.futures.process"):
                if name in sys.modules:
                    sys.modules[name]._python_exit()
        threading._shutdown()
