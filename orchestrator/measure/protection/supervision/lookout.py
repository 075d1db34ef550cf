"""Watches a workload's connections where system calls cannot be paused, as on macOS and gVisor.

Python's sockets ask the orchestrator before they connect. For other code, the orchestrator lists
the workload's open connections at intervals.
"""

import json
import select
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import psutil

from orchestrator.measure.protection.supervision.addresses import (
    Address,
    Endpoint,
    UnixName,
    host_of,
)

_SECONDS_BETWEEN_LOOKS = 0.5


class Lookout:
    def __init__(
        self, on_refusal: Callable[[int, str], None], on_escape: Callable[[str], None]
    ) -> None:
        """Opens the local port at which the workers ask whether they may connect.

        `on_refusal` is called with the process id and the address when a connection is refused.
        `on_escape` is called with the address when an outside connection is found open.
        """
        self.launched: set[int] = set()  # the processes that all of the workload descends from
        self._on_refusal, self._on_escape = on_refusal, on_escape
        self._questions = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._questions.bind(("127.0.0.1", 0))
        self.port: int = self._questions.getsockname()[1]
        self._own: set[Address] = set()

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
                if time.monotonic() - looked >= _SECONDS_BETWEEN_LOOKS:
                    self._look()
                    looked = time.monotonic()

    def _answer(self) -> None:
        question, asker = self._questions.recvfrom(4096)
        pid, name, port = json.loads(question)
        address = UnixName(name) if port is None else Endpoint(host_of(name), port)
        is_allowed = self._is_own(address) or _is_vacant(address)
        if not is_allowed:
            self._survey()
            is_allowed = self._is_own(address)
        if not is_allowed:
            self._on_refusal(pid, str(address))
        self._questions.sendto(b"yes" if is_allowed else b"no", asker)

    def _look(self) -> None:
        for address in self._survey():
            if not self._is_own(address) and not self._is_question(address):
                self._on_escape(str(address))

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
