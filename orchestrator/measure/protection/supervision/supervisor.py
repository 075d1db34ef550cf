"""Starts a run's interpreters under supervision, and knows what each execution was refused."""

import errno
import os
import select
import struct
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from orchestrator.measure.protection.supervision import shared_memory
from orchestrator.measure.protection.supervision.held_calls import (
    NETWORK_RULES,
    Listener,
    can_hold_calls,
)
from orchestrator.measure.protection.supervision.lookout import Lookout
from orchestrator.measure.protection.supervision.network import Network
from orchestrator.measure.protection.supervision.refusals import Refusal, Refusals
from orchestrator.model.records import Notice
from orchestrator.worker.protocol import Confinement

_OF_THE_NETWORK = {rule.call for rule in NETWORK_RULES}


@dataclass
class _Followed:
    refusals: Refusals
    made: list[Path] = field(default_factory=list)  # in /dev/shm


class Supervisor:
    """Allows or refuses the system calls of a run's workers that the kernel has paused.

    It does that in a thread of its own.
    """

    def __init__(self, offline: bool, guards_shared_memory: bool, writable: Sequence[Path]) -> None:
        """Starts supervising.

        With `guards_shared_memory`, the user's entries in /dev/shm cannot be changed, except within
        the `writable` folders.
        """
        self.offline = offline
        self.calls = 0  # that have been answered
        self.seconds = 0.0  # for which the workload has waited for those answers
        self.escaped_to: str | None = None  # an outside address that was reached all the same
        self._followed: dict[int, _Followed] = {}
        self._strays = _Followed(Refusals(Path(os.devnull), []))  # imports, and detached processes
        self._lookout: Lookout | None = None
        self._thread: threading.Thread | None = None
        self._stopped, self._stop = os.pipe()
        # A filter belongs to a thread, and passes to the processes which that thread starts.
        self._launcher = ThreadPoolExecutor(1)
        rules = [*NETWORK_RULES] if offline else []
        rules += shared_memory.RULES if guards_shared_memory else ()
        if rules and can_hold_calls():
            listener = self._launcher.submit(Listener, rules).result()
            self._files = shared_memory.SharedMemory(listener, writable, self._made)
            self._start(self._answer_calls, listener)
        elif offline:
            self._lookout = Lookout(self._refused, self._escaped)
            self._start(self._lookout.serve, self._stopped)

    def _start(self, work: Callable[..., None], *arguments: Any) -> None:
        self._thread = threading.Thread(target=work, args=arguments, daemon=True)
        self._thread.start()

    def notice(self) -> Notice | None:
        """Returns a warning if this system lets some connections through, and else None."""
        if not self._lookout:
            return None
        return Notice(
            message="This system does not let verdiff hold a program's connections. Those of "
            "Python's own sockets are refused. One that native code or another program makes "
            "stops the run if it is seen, but a short one, or one to a Unix socket, may repeat.",
            remedy="Point the workload at a copy of any service that it could change.",
        )

    def orders(self) -> Confinement:
        """Returns the orders that make a worker's Python sockets cooperate with the supervisor."""
        if not self.offline:
            return {}
        return {"offline": {"ask_at": self._lookout.port if self._lookout else None}}

    def launch(self, command: Sequence[str | Path], **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a process as `subprocess.Popen` does."""
        process = self._launcher.submit(lambda: subprocess.Popen(command, **options)).result()
        if self._lookout:
            self._lookout.launched.add(process.pid)
        return process

    def follow(self, pid: int, refusals: Refusals) -> None:
        """From now on, adds to `refusals` each connection refused to `pid` or its descendants."""
        self._followed[pid] = _Followed(refusals)

    def forget(self, pid: int) -> None:
        """Stops following a process that has ended, and removes what it made in /dev/shm."""
        for path in self._followed.pop(pid).made:
            self._files.remove(path)

    def strays(self) -> list[Refusal]:
        return self._strays.refusals.survived()

    def close(self) -> None:
        """Stops supervising.

        A worker that is still running ends too, because the thread that started it ends.
        """
        self._launcher.shutdown()
        os.close(self._stop)
        if self._thread:
            self._thread.join()
        os.close(self._stopped)
        for path in self._strays.made:
            self._files.remove(path)

    def _answer_calls(self, listener: Listener) -> None:
        network = Network(listener, self._refused)
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        waiting.register(self._stopped, select.POLLIN)
        try:
            while dict(waiting.poll()) == {listener.fileno(): select.POLLIN}:
                began = time.monotonic()
                with suppress(OSError):  # the caller was killed meanwhile
                    call = listener.receive()
                    try:
                        (network if call.name in _OF_THE_NETWORK else self._files).answer(call)
                    except (ValueError, OverflowError, struct.error):  # its arguments are wrong
                        listener.fail(call, errno.EINVAL)
                self.calls += 1
                self.seconds += time.monotonic() - began
        finally:
            listener.close()

    def _refused(self, thread: int, address: str) -> None:
        program = ""
        pid, followed = self._execution_of(thread)
        with suppress(psutil.Error):
            caller = psutil.Process(thread)
            if pid and caller.exe() != psutil.Process(pid).exe():
                program = caller.name()
        followed.refusals.add(Refusal(address, program))

    def _made(self, thread: int, path: Path) -> None:
        self._execution_of(thread)[1].made.append(path)

    def _escaped(self, address: str) -> None:
        self.escaped_to = address

    def _execution_of(self, thread: int) -> tuple[int | None, _Followed]:
        for pid in _groups_above(thread):
            if followed := self._followed.get(pid):
                return pid, followed
        return None, self._strays


def _groups_above(thread: int) -> Iterator[int]:
    """Yields the process group of a thread, and then that of each of its ancestor processes.

    Each execution leads a process group of its own, so these groups identify the execution.
    """
    with suppress(OSError, psutil.Error):
        while thread and thread != os.getpid():
            yield os.getpgid(thread)
            thread = psutil.Process(thread).ppid()
