"""Runs one cProfile profiler for each thread. Sharing one would tangle their stacks."""

import contextlib
import functools
import operator
import sys
import threading
from _lsprof import Profiler  # importing cProfile would shadow a user's own profile.py
from typing import Any, Callable, Dict, List

# Frames that are running when recording starts each pop one level of the profiler's stack as they
# return. This many levels of `anchor` outlast them.
_ANCHOR_DEPTH = 12
_TRAMPOLINE_MODULE = "tensorflow.python.ops.script_ops"


def anchor(depth: int) -> None:
    """Stays on the profiler's stack, as the caller of whatever an already running frame calls."""
    if depth:
        anchor(depth - 1)
    else:
        sys.setprofile(None)


class Recorder:
    """Up to Python 3.11, where a profiler is installed by the thread that it watches."""

    def __init__(self) -> None:
        self.main: Any = Profiler()
        self.others: Dict[int, Any] = {}
        self.recording = False
        self.follow_threads()

    def follow_threads(self) -> None:
        # The trace hook fires before the profile hook, so the thread's first frame is recorded.
        threading.settrace(self._adopt_thread)
        self._hooked = False
        self.find_spec()
        sys.meta_path.insert(0, self)

    def start(self) -> None:
        self.find_spec()
        self._forget_other_threads()
        self.recording = True
        self.main.enable(builtins=False)
        anchor(_ANCHOR_DEPTH)
        self.main.enable(builtins=True)

    def stop(self) -> None:
        self._close_calls(self.main)
        self.recording = False

    def take_main(self) -> List[Any]:
        entries: List[Any] = self.main.getstats()
        self.main = Profiler()
        return entries

    def take_others(self) -> List[Any]:
        entries = []
        for profiler in list(self.others.values()):
            self._close_calls(profiler)
            entries.extend(profiler.getstats())
        return entries

    def find_spec(self, *_: Any) -> None:
        """Finds no module. As an import hook, it learns when TensorFlow has been loaded."""
        if self._hooked:
            return
        registry = getattr(sys.modules.get(_TRAMPOLINE_MODULE), "FuncRegistry", None)
        if registry is not None:
            self._hooked = True
            self._follow_native_threads(registry)

    def _close_calls(self, profiler: Any) -> None:
        """Books the calls that are under way. Another thread's profiler stays installed."""
        profiler.disable()

    def _follow_native_threads(self, registry: Any) -> None:
        """TensorFlow's own threads enter Python through this one method, and inherit no hook."""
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

    def _forget_other_threads(self) -> None:
        for profiler in list(self.others.values()):
            profiler.clear()


class _PerThread(threading.local):
    """Forwards a call to the calling thread's own target, without running any Python."""

    def __init__(self, profiler: Callable[[], Any], method: str) -> None:
        self.target = getattr(profiler(), method)

    __call__ = property(operator.attrgetter("target"))


class MonitoringRecorder(Recorder):
    """From Python 3.12, where cProfile hears every thread and would put them all on one stack."""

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

    def start(self) -> None:
        self._forget_other_threads()
        events = 0
        for name, method in self._EVENTS:
            if name == "PY_THROW" and hasattr(self.main, "_pythrow_callback"):
                method = "_pythrow_callback"  # noqa: PLW2901
            event = getattr(self._monitoring.events, name)
            self._monitoring.register_callback(self._TOOL, event, _PerThread(self._mine, method))
            events |= event
        for _ in range(_ANCHOR_DEPTH):
            self.main._pystart_callback(anchor.__code__, 0)
        self.recording = True
        self._monitoring.set_events(self._TOOL, events)

    def stop(self) -> None:
        self._monitoring.set_events(self._TOOL, 0)
        super().stop()

    def _close_calls(self, profiler: Any) -> None:
        with contextlib.suppress(ValueError):  # the watched code is running cProfile itself
            profiler.enable()  # `disable` does nothing otherwise
            profiler.disable()

    def _mine(self) -> Any:
        return self.main if threading.get_ident() == self._main_thread else self._this_thread()


def create_recorder() -> Recorder:
    return MonitoringRecorder() if hasattr(Profiler, "_pystart_callback") else Recorder()
