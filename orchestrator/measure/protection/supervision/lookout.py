"""Answers a workload's questions where system calls cannot be paused, as on macOS and gVisor.

Python's sockets ask before they connect, and the barrier refuses the connections of other code.
Where nothing can refuse that code's connections or writes, the workers also ask before they use a
program or a native library, and the run is stopped if that could make them. Without a barrier,
their open connections are listed at intervals too.
"""

import json
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from orchestrator.measure.protection.supervision import symbols
from orchestrator.measure.protection.supervision.addresses import (
    Address,
    Endpoint,
    UnixName,
    host_of,
)
from orchestrator.measure.protection.supervision.refusals import NotedStack, Refusal
from orchestrator.model.sample import Permission

_SECONDS_BETWEEN_LOOKS = 0.5
_LONGEST_QUESTION = 2**16
_A_NAME_SERVER = "a name server:53"


class Lookout:
    def __init__(
        self,
        unguarded: frozenset[Permission],
        on_refusal: Callable[[int, str], None],
        on_stop: Callable[[int, Refusal, NotedStack], None],
    ) -> None:
        """Opens the local port at which the workers ask whether they may go on.

        `unguarded` is what native code must not do, though this system cannot refuse it.
        `on_refusal` is called with the process id and the address when a connection is refused.
        `on_stop` is called with the process id, the cause and the stack when the run must stop.
        """
        self.launched: set[int] = set()  # the processes that all of the workload descends from
        self._unguarded = unguarded
        self._on_refusal, self._on_stop = on_refusal, on_stop
        self._questions = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._questions.bind(("127.0.0.1", 0))
        self.port: int = self._questions.getsockname()[1]
        self._own: set[Address] = set()
        self._of_libraries: frozenset[Permission] = frozenset()  # what those loaded so far need

    def serve(self, until_readable: int) -> None:
        with self._questions:
            looked = time.monotonic()
            while True:
                watched: list[Any] = [self._questions, until_readable]
                ready = select.select(watched, [], [], _SECONDS_BETWEEN_LOOKS)[0]
                if until_readable in ready:
                    return
                if ready:
                    with suppress(OSError, ValueError, TypeError):  # anybody can send to the port
                        self._answer()
                is_due = time.monotonic() - looked >= _SECONDS_BETWEEN_LOOKS
                if is_due and "network" in self._unguarded:
                    self._look()
                    looked = time.monotonic()

    def _answer(self) -> None:
        question, asker = self._questions.recvfrom(_LONGEST_QUESTION)
        is_allowed = False
        match json.loads(question):
            case ["address", int(pid), str(name), port]:
                is_allowed = self._may_reach(pid, name, port)
            case ["lookup", int(pid)]:  # which the barrier has refused
                self._on_refusal(pid, _A_NAME_SERVER)
            case ["loaded", _, str(path)]:
                needs = self._unguarded & symbols.needs_of_library(path)
                self._of_libraries |= needs
                is_allowed = not needs
            case [str(kind), int(pid), str(name), stack]:
                needs = self._unguarded & self._needs(kind, name)
                if needs:
                    user = f"the {kind} {Path(name).name}"
                    self._on_stop(pid, Refusal("", user, outcome="unguarded", needs=needs), stack)
                is_allowed = not needs
        self._questions.sendto(b"yes" if is_allowed else b"no", asker)

    def _needs(self, kind: str, name: str) -> frozenset[Permission]:
        needs: dict[str, frozenset[Permission]] = {
            "program": symbols.EVERYTHING,
            "library": self._of_libraries,
            "function": symbols.needs_of_function(name),
            "module": frozenset({"writes"}),  # native code of the standard library
        }
        return needs.get(kind, frozenset())

    def _may_reach(self, pid: int, name: str, port: int | None) -> bool:
        address = UnixName(name) if port is None else Endpoint(host_of(name), port)
        is_allowed = self._is_own(address) or _is_vacant(address)
        if not is_allowed:
            self._survey()
            is_allowed = self._is_own(address)
        if not is_allowed:
            self._on_refusal(pid, str(address))
        return is_allowed

    def _look(self) -> None:
        for address in self._survey():
            if not self._is_own(address) and not self._is_question(address):
                self._on_stop(0, Refusal(str(address), outcome="reached"), ())

    def _is_question(self, address: Endpoint) -> bool:
        return address.port == self.port and address.host.is_loopback

    def _is_own(self, address: Address) -> bool:
        if not isinstance(address, Endpoint):
            return address in self._own
        bound = (each for each in self._own if isinstance(each, Endpoint))
        return address.is_on_this_machine and any(map(address.reaches, bound))

    def _survey(self) -> list[Endpoint]:
        """Records the workload's own addresses, and returns those that it has connected to."""
        connections = list(self._connections())
        for each in connections:
            if each.family == socket.AF_UNIX:
                self._own |= {UnixName(each.laddr)} if each.laddr else set()
            elif each.laddr:
                self._own.add(Endpoint(host_of(each.laddr.ip), each.laddr.port))
        listening = {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}
        ports = {getattr(each, "port", None) for each in listening}
        return [
            Endpoint(host_of(each.raddr.ip), each.raddr.port)
            for each in connections
            if each.status == psutil.CONN_ESTABLISHED and each.laddr.port not in ports
        ]

    def _connections(self) -> Iterator[Any]:
        self.launched -= {pid for pid in list(self.launched) if not psutil.pid_exists(pid)}
        for pid in list(self.launched):
            with suppress(psutil.Error):
                for process in psutil.Process(pid).children(recursive=True):
                    with suppress(psutil.Error):
                        yield from process.net_connections("all")


def _is_vacant(address: Address) -> bool:
    """Returns whether an address is a port on this machine at which no server listens.

    That happens while a client waits for the workload's own server to start.
    """
    if not isinstance(address, Endpoint) or not address.is_on_this_machine:
        return False
    with suppress(psutil.AccessDenied):  # macOS shows other users' sockets to root only
        servers = [each.laddr for each in psutil.net_connections() if not each.raddr]
        return not any(each and each.port == address.port for each in servers)
    return False
