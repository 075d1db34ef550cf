"""Runs a script as `python script.py` would, but pauses before each top-level statement.

The orchestrator says when to go on.
"""

import _thread
import ast
import atexit
import builtins
import contextlib
import functools
import linecache
import os
import sys
import traceback
import types
from importlib.machinery import SourceFileLoader
from typing import Any, Callable, Dict, Optional, Tuple, cast

from ..channel import Channel
from ..clocks import monotonic, thread_time
from ..commands.started_pythons import StartedPythons
from ..devices.waiting import wait_for_devices
from ..origins import LIBRARY, STANDARD, origin_of
from ..probes import Probe
from ..processes import child, failures, pages
from ..programs import loops, statements
from ..programs.crashes import Crashes
from ..programs.early_returns import RETURNED
from ..programs.step_hooks import Hooks
from ..programs.steps import Tracker
from ..programs.unseen import statement_start
from ..protocol import Account, Go, Mark, ProgramTask, RegionEnd, Reply, ScriptTask, Task
from ..readings import gauges, inventory
from ..readings.chance import ChanceWatch

Program = Callable[[Dict[str, Any]], Any]  # runs the code with these globals

_SWITCH_SECONDS = 5e-5


def serve(channel: Channel, task: ScriptTask, probe: Optional[Probe]) -> Mark:
    become_main(task)
    tree, code, tracker = compiled(task, probe)
    return execute(channel, task, probe, tree, functools.partial(exec, code), tracker)


def compiled(
    task: ScriptTask, probe: Optional[Probe]
) -> Tuple[ast.Module, types.CodeType, Tracker]:
    tree = statements.with_marks(task["source"], task["path"], task["indexes"])
    if probe:
        probe.rewrite(tree, task["path"])
    tracker = count_steps(task, tree)
    return tree, compile(tree, task["path"], "exec", dont_inherit=True), tracker


def count_steps(task: Task, tree: ast.Module) -> Tracker:
    """Sets up the counting of steps that the task asks for, and returns the tracker.

    It covers the loops in this syntax tree, those in the user's modules that are imported later,
    and the steps of Keras and TensorFlow.
    """
    tracker = Tracker(task)
    vars(sys.modules["__main__"]).update(loops.mark(tree, task["path"], tracker))
    loops.mark_modules(tracker)
    _leave_out_compiling(tracker)
    Hooks(tracker).install()
    return tracker


def _leave_out_compiling(tracker: Tracker) -> None:
    """Takes the compiling of a library off the clock. Only its first execution pays for that."""
    compile_source = SourceFileLoader.source_to_code

    def source_to_code(loader: Any, data: Any, path: Any, *args: Any, **options: Any) -> Any:
        began = thread_time()
        code = compile_source(loader, data, path, *args, **options)
        if origin_of(str(path)) in (LIBRARY, STANDARD):
            tracker.own_seconds += thread_time() - began
        return code

    SourceFileLoader.source_to_code = source_to_code  # type: ignore[method-assign, assignment]


def execute(
    channel: Channel,
    task: ScriptTask,
    probe: Optional[Probe],
    tree: ast.Module,
    run: Program,
    tracker: Tracker,
    started: Optional[StartedPythons] = None,
) -> Mark:
    """Runs the instrumented script in `__main__`, and then Python's exit handling.

    Returns the last message for the orchestrator.
    """
    module = sys.modules["__main__"]
    crashes = Crashes()
    chance = None if probe else ChanceWatch()
    stopwatch = Stopwatch(channel, task, probe, tracker)

    def last_mark() -> Mark:
        ended = stopwatch.stop()
        account = Account(
            steps=tracker.finish(),
            unseen=tracker.unseen(),
            crashes=crashes.described(task["place"]["stderr"]),
            unreaped_cpu=gauges.unreaped_cpu(),
            inventory=inventory.take(task["roots"]),
            probe=probe.result(1) if probe else None,
            idle_share=stopwatch.idle_share(),
        )
        if chance:
            account["chance"] = chance.finish()
        if started:
            started.complete(account)
        return Mark(ended=ended, account=account, clock=monotonic())

    if probe and probe.watches_body:
        tracker.at_step = probe.reach_step
    tracker.at_stop = functools.partial(stop_here, channel, last_mark)
    setattr(builtins, statements.MARK, stopwatch.mark)
    exit_line = None
    try:
        run(vars(module))
    except SystemExit as request:
        if request.code not in (None, 0):
            raise
        exit_line = _line_of(request, tree, task["path"])
    if task["exit_index"] is not None:
        stopwatch.mark(task["exit_index"])
    _shut_down()
    last = last_mark()
    _finalize(vars(module))
    last["account"]["exit_line"], last["clock"] = exit_line, monotonic()
    return last


def stop_here(channel: Channel, last_mark: Callable[[], Mark]) -> None:
    """Sends the final report and exits at once, when a cut stops the program.

    It does not raise an exception, since the program might catch that, or respond by saving its
    state.
    """
    try:
        reply: Reply = last_mark()
    except Exception as error:
        reply = failures.describe(error)
    child.send_last(channel, reply)
    os._exit(0)


def become_main(task: Task) -> types.ModuleType:
    """Gives this process the `__main__`, arguments and path that the script would have had."""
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
    # A revision's own project is not installed, so its folders stand in for that.
    sys.path.extend(task["last_on_path"])
    # For a notebook, or a file that Python itself could not decode, the file is not the source.
    linecache.cache[path] = (len(task["source"]), None, task["source"].splitlines(True), path)
    return module


class Stopwatch:
    """Measures each region of a program, and sends the readings to the orchestrator.

    Between two regions it waits, so that the other sides can run.
    """

    def __init__(
        self, channel: Channel, task: ProgramTask, probe: Optional[Probe], tracker: Tracker
    ) -> None:
        self._channel = channel
        self._task = task
        self.probe = probe
        self._tracker = tracker
        self._imports = set(task["imports"])
        self._exit_index = task["exit_index"]
        self._globals = vars(sys.modules["__main__"])
        self._index: Optional[int] = None
        self._peak = gauges.PeakGauge()
        self._code = pages.CodeMover()
        self._usage = gauges.UsageGauge()
        self._began = monotonic()
        self._wall = self._idle = 0.0  # of the body
        self._between = 0.0  # what the script's threads did since the last statement

    def idle_share(self) -> float:
        return self._idle / max(self._wall, 1e-3)

    def _is_watched(self, index: int) -> bool:
        if self.probe is None:
            return False
        return self.probe.watches_imports if index in self._imports else self.probe.watches_body

    def mark(self, index: int) -> None:
        if index == self._index or not self._channel.is_ours:
            return
        # Each reading would give a busy thread 5 ms, and what it still gets must be counted.
        threaded, interval = _thread._count() > 0, sys.getswitchinterval()
        if threaded:
            sys.setswitchinterval(_SWITCH_SECONDS)
        worked = gauges.other_threads_cpu()
        ended = self.stop()
        if not self.probe:  # a watched run is not timed, and waits for nobody
            if self._task.get("moves_code") and index not in self._imports:
                self._code.move_new_code()
            self._channel.send(Mark(ended=ended, next=index, clock=monotonic()))
            lead = cast(Go, self._channel.receive()).get("lead")
            if lead:
                self._tracker.follow(lead)
        elif index == self._exit_index:
            _cache_sources()
        self._index = index
        self._memory_before = gauges.resident_mb()
        self._usage = gauges.UsageGauge()
        if self.probe and self._is_watched(index):
            self.probe.resume()
        self._between = 0.0
        if threaded:
            self._between = max(0.0, gauges.other_threads_cpu() - worked)
            sys.setswitchinterval(interval)
        if index not in self._imports:
            self._tracker.resume(index)
        self._began = monotonic()

    def stop(self) -> Optional[RegionEnd]:
        ended = monotonic()
        if self._channel.is_ours and not self.probe:
            ended += wait_for_devices()
        self._tracker.pause()
        index, self._index = self._index, None
        if index is None or not self._channel.is_ours:
            return None
        if self.probe and self._is_watched(index):
            self.probe.pause(index)
        usage = self._usage.stop()
        if index not in self._imports:
            self._wall += ended - self._began
            self._idle += max(0.0, ended - self._began - usage["cpu"] - usage["queued"])
        else:
            gauges.release_free_heap()
        ours, self._tracker.own_seconds = self._tracker.own_seconds, 0.0
        return RegionEnd(
            **usage,
            index=index,
            began=self._began,
            ended=ended,
            between=self._between,
            ours=ours,
            returned=self._globals.pop(RETURNED, None),
            memory_before=self._memory_before,
            memory_after=gauges.resident_mb(),
            memory_peak=self._peak.read(),
            children_peak=self._peak.of_children(),
            moved_code=self._code.megabytes,
            outcome=None,
        )


def _line_of(request: SystemExit, tree: ast.Module, path: str) -> Optional[int]:
    """Returns the first line of the script's innermost statement that was running at the exit.

    Before Python 3.8 a traceback names the last line of a call instead.
    """
    frames = traceback.walk_tb(request.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == path]
    return statement_start(tree, lines[-1]) if lines else None


def _cache_sources() -> None:
    """Reads the source of the user's modules into `linecache`.

    A probe quotes source after the exit handlers, and one may delete a generated module.
    """
    for path in inventory.take([os.sep])["local_files"]:
        linecache.getlines(path)


def _shut_down() -> None:
    """Joins the threads and then calls the exit handlers, as Python does after the last line.

    One of the handlers joins processes. Their errors do not fail a script.
    """
    threading: Any = sys.modules.get("threading")
    if threading:
        try:
            threading._shutdown()
        except Exception:
            traceback.print_exc()
    # Before Python 3.10 this raises a handler's error, after printing it.
    with contextlib.suppress(Exception, SystemExit):
        atexit._run_exitfuncs()


def _finalize(namespace: Dict[str, Any]) -> None:
    """Deletes the script's globals that have a `__del__`, as Python does at the very end.

    That releases open files and lock files. A lock file that stayed would block the next execution.
    """
    for name in reversed(list(namespace)):
        if hasattr(type(namespace.get(name)), "__del__"):
            del namespace[name]
