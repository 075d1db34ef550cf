"""Profiles the Python processes that a script starts. Each writes its profile to a file at exit.

A fork inherits the hooks. A new interpreter gets them from a `sitecustomize` on its PYTHONPATH.
"""

import atexit
import contextlib
import marshal
import os
import signal
import sys
from typing import Any, Iterator, List, NamedTuple, Optional, Union

from ...clocks import monotonic, sleep
from ...processes import startup
from .one_line import Focus, LineRecorder
from .recorders import CallRecorder, create_recorder

Recorder = Union[CallRecorder, LineRecorder]

_SECONDS_TO_REACH_A_WAIT = 0.002


class Entry(NamedTuple):
    """One function's totals, with the same fields as an entry of cProfile's."""

    code: Any
    callcount: int
    reccallcount: int
    totaltime: float
    inlinetime: float
    calls: Optional[List[Any]] = None


class Child(NamedTuple):
    began: float
    ended: float
    entries: List[Entry]
    seconds: float  # in the one line, if only that was recorded


def follow(recorder: Recorder, scratch: str, focus: Optional[Focus] = None) -> str:
    """Makes future child processes write their profiles to a folder, and returns that folder.

    `finished` reads the profiles from there.
    """
    folder = os.path.join(scratch, f"verdiff-children-{os.getpid()}")
    target = "probes.profile.children.record_new_interpreter"
    startup.call_in_new_interpreters(
        folder, f"sys.version == {sys.version!r}", target, folder, focus
    )
    _Hooks(recorder, folder)
    return folder


def record_new_interpreter(folder: str, focus: Optional[Focus]) -> None:
    _Hooks(LineRecorder(focus) if focus else create_recorder(), folder).begin()


def finished(folder: str) -> Iterator[Child]:
    for name in sorted(os.listdir(folder)):
        if name.endswith(".profile"):
            with open(os.path.join(folder, name), "rb") as file:
                began, ended, rows, seconds = marshal.load(file)
            entries = [
                Entry(*row)._replace(calls=[Entry(*c) for c in calls]) for row, calls in rows
            ]
            yield Child(began, ended, entries, seconds)


class _Hooks:
    def __init__(self, recorder: Recorder, folder: str) -> None:
        self._recorder, self._folder = recorder, folder
        self._pid = 0  # of the child that has yet to write
        self._began = 0.0
        # Python 3.6 has no `register_at_fork`, and multiprocessing's forks skip exit handlers.
        self._fork, self._exit = os.fork, os._exit
        os.fork, os._exit = self.fork, self.exit  # type: ignore[assignment]
        self._kill, os.kill = os.kill, self.kill

    def kill(self, pid: int, number: int) -> None:
        """Sends a signal, and after SIGTERM a harmless one that wakes the child.

        A child that is about to wait for a lock would otherwise never run its Python handler.
        """
        self._kill(pid, number)
        if number == signal.SIGTERM:
            sleep(_SECONDS_TO_REACH_A_WAIT)
            with contextlib.suppress(OSError):
                self._kill(pid, signal.SIGURG)

    def fork(self) -> int:
        pid = self._fork()
        if not pid and self._recorder.recording:
            self.begin()
        return pid

    def exit(self, status: int) -> None:
        self._write()
        self._exit(status)

    def begin(self) -> None:
        self._pid, self._began = os.getpid(), monotonic()
        atexit.register(self._write)
        # Leaving `with Pool()` ends the workers by this signal.
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminate)
            if signal.getsignal(signal.SIGURG) == signal.SIG_DFL:
                signal.signal(signal.SIGURG, lambda *_: None)
        self._recorder.start_in_child()

    def _terminate(self, number: int, _: Any) -> None:
        self._write()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def _write(self) -> None:
        if self._pid != os.getpid():
            return
        with contextlib.suppress(ValueError):  # not on the main thread
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # it is about to end in any case
        self._pid, ended = 0, monotonic()
        entries, seconds = self._recorder.take_all_threads()
        rows = [(_row(entry), [_row(call) for call in entry.calls or ()]) for entry in entries]
        path = os.path.join(self._folder, f"{os.getpid()}-{self._began}")
        # ValueError: some code object holds a constant that marshal does not know.
        with contextlib.suppress(OSError, ValueError):
            with open(path, "wb") as file:
                marshal.dump((self._began, ended, rows, seconds), file)
            os.replace(path, path + ".profile")


def _row(entry: Any) -> Any:
    return entry.code, entry.callcount, entry.reccallcount, entry.totaltime, entry.inlinetime
