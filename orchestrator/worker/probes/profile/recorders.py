"""Runs cProfile, and measures what it adds to a call.

Each thread has a profiler of its own. Sharing one would tangle their stacks.
"""

import contextlib
import functools
import opcode
import operator
import os
import sys
import threading
from _lsprof import Profiler  # importing cProfile would shadow a user's own profile.py
from types import CodeType, FrameType, MethodType
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Set, Tuple

from ...clocks import monotonic
from ...readings.gauges import awake_seconds

_TRAMPOLINE_MODULE = "tensorflow.python.ops.script_ops"
# A thread whose innermost frame is in one of these is waiting for work.
_IDLE_FILES = {
    os.path.join(os.path.dirname(threading.__file__), *name.split("/")) + ".py"
    for name in (
        *("threading", "queue", "selectors", "concurrent/futures/thread"),
        *("multiprocessing/pool", "multiprocessing/connection"),
    )
}

# For measuring the overhead.
_CALLS_PER_TRIAL = 400
_OVERHEAD_TRIALS = 5
_WARM_UP_CALLS = 8  # after which the interpreter specialises a function
_MOST_BYTECODE_FACTOR = 2.0


class Recording(NamedTuple):
    """The main thread's cProfile entries, and for how long they were recorded."""

    entries: Optional[List[Any]]  # cProfile's; None if another profiler displaced it
    seconds: float  # by the wall clock
    is_anchored: bool  # see `anchor`
    slept: float  # of those seconds


def anchor(depth: int) -> None:
    """Leaves `depth` + 1 calls of itself open on cProfile's stack.

    Frames that were running before profiling began are not on that stack. This function then
    appears as the caller of whatever those frames call.

    Its own time is meaningless. When such a frame returns, cProfile closes one of the open calls.
    It then adds all that ran under that call to the next one, a second time. If the frame's
    function was called again meanwhile, as a decorator's wrapper is, that function gets the time.
    So a recording that starts deep in the user's program must have no anchor.
    """
    if depth:
        anchor(depth - 1)
    else:
        sys.setprofile(None)


def _anchor_depth() -> int:
    """Returns how many open calls of `anchor` the present stack needs.

    Each running frame may return, and so may a C function that it is calling. Each such return
    closes one of the calls.
    """
    frames = 0
    frame: Optional[FrameType] = sys._getframe()
    while frame:
        frames, frame = frames + 1, frame.f_back
    return 2 * frames


class CallRecorder:
    """Records calls up to Python 3.11, where each thread installs its own profiler."""

    def __init__(self) -> None:
        self.main: Any = Profiler()
        self.others: Dict[int, Any] = {}
        self.recording = False
        self.busy: Set[int] = set()  # threads that are recorded on through a pause
        self._began = self._seconds = self._awake = 0.0
        self._displaced = self._is_anchored = False
        self.trace: Any = None  # a trace function that is to count as overhead
        self.follow_threads()

    def follow_threads(self) -> None:
        # The trace hook fires before the profile hook, so the thread's first frame is recorded.
        threading.settrace(self._adopt_thread)
        self._hooked = False
        self.find_spec()
        sys.meta_path.insert(0, self)

    def start(self, anchored: bool = True) -> None:
        for ident, profiler in list(self.others.items()):
            if ident not in self.busy:
                profiler.clear()
        self.recording, self._is_anchored = True, anchored
        self._awake -= awake_seconds()
        if self.trace:
            sys.settrace(self.trace)
        self._enable(_anchor_depth() if anchored else 0)

    def stop(self, keep_busy_threads: bool = False) -> None:
        """Stops recording. With `keep_busy_threads`, other threads that are busy stay recorded.

        cProfile cannot resume in the middle of a call, so a busy thread is best left alone.
        """
        self._disable()
        if self.trace:
            sys.settrace(None)
        self._seconds += monotonic() - self._began
        self._awake += awake_seconds()
        self.recording = False
        self.keep_threads(self._busy_threads() if keep_busy_threads else set())

    def keep_threads(self, busy: Set[int]) -> None:
        self.busy = busy

    def take_main(self) -> Recording:
        entries = None if self._displaced else self.main.getstats()
        slept = max(0.0, self._seconds - self._awake)
        recording = Recording(entries, self._seconds, self._is_anchored, slept)
        self.main, self._displaced = Profiler(), False
        self._seconds = self._awake = 0.0
        return recording

    def take_thread(self, ident: int) -> List[Any]:
        self._close_calls(self.others[ident])
        entries: List[Any] = self.others[ident].getstats()
        return entries

    def start_in_child(self) -> None:
        """Starts a new recording in a child process, without what the parent recorded.

        In a child, every thread is kept in `others`, even the main one.
        """
        self.others, self.recording = {}, True
        self.listen(True)

    def listen(self, on: bool) -> None:
        """Starts or stops recording the calling thread, with its profiler in `others`."""
        profiler = self._this_thread()
        profiler.enable() if on else profiler.disable()

    def take_all_threads(self) -> Tuple[List[Any], float]:
        """Returns the cProfile entries of all threads in `others`, and 0 for their seconds.

        This class does not know for how long those threads were recorded.
        """
        self.keep_threads(set())
        return [entry for ident in list(self.others) for entry in self.take_thread(ident)], 0.0

    def find_spec(self, *_: Any) -> None:
        """Starts following TensorFlow's own threads, once TensorFlow has been loaded.

        This is an import hook only so that it is called at each import. It never finds a module.
        """
        if self._hooked:
            return
        registry = getattr(sys.modules.get(_TRAMPOLINE_MODULE), "FuncRegistry", None)
        if registry is not None:
            self._hooked = True
            self._follow_native_threads(registry)

    def _enable(self, depth: int) -> None:
        self.find_spec()
        self._began = monotonic()
        if depth:
            self.main.enable(builtins=False)
            anchor(depth)
        self.main.enable(builtins=True)

    def _disable(self) -> None:
        self._displaced |= sys.getprofile() is not self.main
        self._close_calls(self.main)

    def _busy_threads(self) -> Set[int]:
        return {
            ident
            for ident, frame in sys._current_frames().items()
            if ident in self.others and frame.f_code.co_filename not in _IDLE_FILES
        }

    def _close_calls(self, profiler: Any) -> None:
        """Makes the profiler count the time of calls that have not returned yet.

        If the profiler belongs to another thread, it stays installed there.
        """
        profiler.disable()

    def _follow_native_threads(self, registry: Any) -> None:
        """Records TensorFlow's own threads, which inherit no hook.

        They all enter Python through the registry's `__call__`.
        """
        original = registry.__call__

        def choose(instance: Any) -> Callable[..., Any]:
            call: Callable[..., Any] = original.__get__(instance)
            if not self.recording or sys.getprofile() is not None:
                return call
            return functools.partial(self._run_recorded, call)

        registry.__call__ = property(choose)

    def _run_recorded(self, call: Callable[..., Any], *args: Any) -> Any:
        profiler = self._this_thread()
        profiler.enable()
        try:
            return call(*args)
        finally:
            profiler.disable()

    def _adopt_thread(self, *_: Any) -> None:
        sys.settrace(None)
        self._this_thread().enable()

    def _this_thread(self) -> Any:
        ident = threading.get_ident()
        if ident not in self.others:
            self.others[ident] = Profiler()
        return self.others[ident]


class _PerThread(threading.local):
    """Forwards a call to the calling thread's own target, without running any Python."""

    def __init__(self, profiler: Callable[[], Any], method: str) -> None:
        self.method = method
        self.target = getattr(profiler(), method)

    __call__ = property(operator.attrgetter("target"))


def _with_methods_unwrapped(hear: _PerThread) -> Callable[..., None]:
    """Returns a callback for calls that lets cProfile hear those of pybind11's methods.

    Python 3.12 and 3.13 report the call of a bound method, and the return of the native function in
    it. cProfile ignores the first, and takes the second for a return of the Python caller. A call
    with `*arguments` reports no return.
    """
    starred = opcode.opmap["CALL_FUNCTION_EX"]

    def call(code: CodeType, offset: int, callee: Any, first: Any) -> None:
        if type(callee) is MethodType and code.co_code[offset] != starred:
            callee, first = callee.__func__, callee.__self__
        hear.target(code, offset, callee, first)

    return call


class MonitoringRecorder(CallRecorder):
    """Records calls from Python 3.12 on, with a profiler for each thread.

    In those versions one cProfile receives the events of every thread, and would put them all on
    one stack.
    """

    _TOOL = 4  # not cProfile's own slot, which the watched code may want
    _EVENTS = (
        ("PY_START", "_pystart_callback"),
        ("PY_RESUME", "_pystart_callback"),
        ("PY_THROW", "_pystart_callback"),
        ("PY_RETURN", "_pyreturn_callback"),
        ("PY_YIELD", "_pyreturn_callback"),
        ("PY_UNWIND", "_pyreturn_callback"),
        ("CALL", "_ccall_callback"),
        ("C_RETURN", "_creturn_callback"),
        ("C_RAISE", "_creturn_callback"),
    )

    def follow_threads(self) -> None:
        self._monitoring = vars(sys)["monitoring"]
        self._main_thread = threading.get_ident()
        if self._monitoring.get_tool(self._TOOL) is None:
            self._monitoring.use_tool_id(self._TOOL, "verdiff")
        self._unread = Profiler()  # hears the main thread during a pause
        self._callbacks: List[_PerThread] = []
        self._events = 0
        for name, method in self._EVENTS:
            if name == "PY_THROW" and hasattr(self.main, "_pythrow_callback"):
                method = "_pythrow_callback"  # noqa: PLW2901
            event = getattr(self._monitoring.events, name)
            self._callbacks.append(_PerThread(self._mine, method))
            callback: Callable[..., None] = self._callbacks[-1]
            if name == "CALL" and sys.version_info < (3, 14):
                callback = _with_methods_unwrapped(self._callbacks[-1])
            self._monitoring.register_callback(self._TOOL, event, callback)
            self._events |= event

    def keep_threads(self, busy: Set[int]) -> None:
        super().keep_threads(busy)
        if not busy:
            self._monitoring.set_events(self._TOOL, 0)

    def listen(self, on: bool) -> None:
        self._monitoring.set_events(self._TOOL, self._events)
        self._send_this_thread_to(self._this_thread() if on else self._unread)

    def _enable(self, depth: int) -> None:
        self._monitoring.set_events(self._TOOL, self._events)
        self._began = monotonic()
        for _ in range(depth):
            self.main._pystart_callback(anchor.__code__, 0)
        # cProfile lists a function only once it has returned, and `_close_calls` may not work.
        self.main._pyreturn_callback(anchor.__code__, 0, None)
        self._send_this_thread_to(self.main)

    def _disable(self) -> None:
        self._send_this_thread_to(self._unread)
        self._close_calls(self.main)

    def _send_this_thread_to(self, profiler: Any) -> None:
        targets = [(callback, getattr(profiler, callback.method)) for callback in self._callbacks]
        # A call in this loop would be heard by one profiler, and its return by the other.
        for callback, target in targets:
            callback.target = target

    def _close_calls(self, profiler: Any) -> None:
        with contextlib.suppress(ValueError):  # the watched code is running cProfile itself
            # `disable` alone does nothing. With no bytecode between them, no other thread is heard.
            list(map(operator.call, (profiler.enable, profiler.disable)))

    def _mine(self) -> Any:
        return self._unread if threading.get_ident() == self._main_thread else self._this_thread()


def create_recorder() -> CallRecorder:
    return MonitoringRecorder() if hasattr(Profiler, "_pystart_callback") else CallRecorder()


def measure_overhead(recorder: CallRecorder) -> Dict[str, float]:
    """Returns the nanoseconds that profiling adds to a call.

    There are separate keys for Python and native calls, and for the parts charged to the caller and
    to the callee. The key "bytecode" holds the factor by which profiling slows code that makes no
    calls.
    """
    overhead = {"bytecode": _bytecode_factor(recorder)}
    for kind, loop in (("python", _call_python), ("native", _call_native)):
        trials = [_trial(recorder, loop) for _ in range(_OVERHEAD_TRIALS)]
        overhead[kind + "_callee"] = _per_call([callee for callee, _ in trials])
        overhead[kind + "_caller"] = _per_call([caller for _, caller in trials])
    return overhead


def _nothing(value: object) -> object:
    return value


def _call_python() -> None:
    for _ in range(_CALLS_PER_TRIAL):
        _nothing(_)


def _call_native() -> None:
    for _ in range(_CALLS_PER_TRIAL):
        callable(_)


def _call_nothing() -> float:
    began = monotonic()
    total = 0
    for number in range(_CALLS_PER_TRIAL * 4):
        total += number & 3
    return monotonic() - began


def _bytecode_factor(recorder: CallRecorder) -> float:
    """Returns how many times slower bytecode runs under a profiler.

    The effect is largest in Python 3.11.
    """
    plain = min(_call_nothing() for _ in range(_WARM_UP_CALLS + _OVERHEAD_TRIALS))
    recorder.start()
    profiled = min(_call_nothing() for _ in range(_OVERHEAD_TRIALS))
    recorder.stop()
    recorder.take_main()
    return round(min(max(profiled / plain, 1.0), _MOST_BYTECODE_FACTOR), 2) if plain else 1.0


def _trial(recorder: CallRecorder, loop: Callable[[], None]) -> Tuple[float, float]:
    began = monotonic()
    loop()
    plain = monotonic() - began
    recorder.start()
    loop()
    recorder.stop()
    entries = recorder.take_main().entries or []
    entry = next(entry for entry in entries if entry.code is loop.__code__)
    # The real cost of the call is taken to fall half on each side of the profiler's clock reading.
    return entry.totaltime - entry.inlinetime - plain / 2, entry.inlinetime - plain / 2


def _per_call(seconds: List[float]) -> float:
    return round(max(0.0, sorted(seconds)[len(seconds) // 2]) / _CALLS_PER_TRIAL * 1e9, 1)
