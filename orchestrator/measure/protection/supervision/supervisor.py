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
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import psutil

from orchestrator.measure.protection.supervision import writes
from orchestrator.measure.protection.supervision.held_calls import (
    NETWORK_RULES,
    Listener,
    can_hold_calls,
    can_raise_barrier,
    raise_barrier,
)
from orchestrator.measure.protection.supervision.lookout import Lookout
from orchestrator.measure.protection.supervision.network import Network
from orchestrator.measure.protection.supervision.refusals import NotedStack, Refusal, Refusals
from orchestrator.model.records import Notice
from orchestrator.model.sample import Permission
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

    def __init__(
        self, offline: bool, write_rule: writes.WriteRule | None, stops_writers: bool = False
    ) -> None:
        """Starts supervising. Writes are checked only if there is a `write_rule`.

        `stops_writers` says that nothing can refuse the writes of native code.
        """
        self.offline = offline
        self.calls = 0  # that have been answered
        self.seconds = 0.0  # for which the workload has waited for those answers
        self.stopped_by: Refusal | None = None  # what this system cannot guard
        self._followed: dict[int, _Followed] = {}
        self._strays = _Followed(Refusals(Path(os.devnull), []))  # imports, and detached processes
        self.refuses_unseen = False  # connections may be refused without our learning of them
        self._unguarded: set[Permission] = {"writes"} if stops_writers else set()
        self._lookout: Lookout | None = None
        self._thread: threading.Thread | None = None
        self._stopped, self._stop = os.pipe()
        # A filter belongs to a thread, and passes to the processes which that thread starts.
        self._launcher = ThreadPoolExecutor(1)
        rules = [*NETWORK_RULES] if offline else []
        rules += writes.RULES if write_rule else ()
        if rules and can_hold_calls():
            listener = self._launcher.submit(Listener, rules).result()
            if write_rule:
                self._files = writes.Writes(listener, write_rule, self._made)
            self._start(self._answer_calls, listener)
        elif offline or stops_writers:
            if offline and can_raise_barrier():
                self._launcher.submit(raise_barrier).result()
                self.refuses_unseen = True
            elif offline:
                self._unguarded.add("network")
            self._lookout = Lookout(frozenset(self._unguarded), self._refused, self._stop_the_run)
            self._start(self._lookout.serve, self._stopped)

    def _start(self, work: Callable[..., None], *arguments: Any) -> None:
        self._thread = threading.Thread(target=work, args=arguments, daemon=True)
        self._thread.start()

    def notice(self) -> Notice | None:
        """Returns a warning if this system can guard only Python's sockets well, and else None."""
        if not (self.offline and self._lookout):
            return None
        if self.refuses_unseen:
            return Notice(
                message="This system does not show verdiff where native code and other programs "
                "connect. So all their connections are refused, even to the workload's own "
                "servers, and one that carries on is measured as it would run offline.",
                remedy="If its work needs those, and repeats are harmless, pass --allow-network.",
            )
        what, acts = (
            ("sockets and files", "connect or write")
            if "writes" in self._unguarded
            else ("sockets", "connect")
        )
        return Notice(
            message=f"This system lets verdiff guard only Python's own {what}. So the run stops if "
            f"the workload starts another program, or loads native code that could {acts}."
        )

    def orders(self) -> Confinement:
        """Returns the orders that make a worker cooperate with the supervisor."""
        port = self._lookout.port if self._lookout else None
        orders = Confinement(offline={"ask_at": port}) if self.offline else Confinement()
        if port and self._unguarded:
            orders["report_native_code_to"] = port
        return orders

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

    def _stop_the_run(self, pid: int, cause: Refusal, stack: NotedStack) -> None:
        place = self._execution_of(pid)[1].refusals.place_in(stack)
        self.stopped_by = self.stopped_by or replace(cause, place=place)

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
