"""Who is behind an address: a server of the workload's own, another program, or nobody."""

import os
import re
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from orchestrator.measure.protection.supervision.addresses import (
    Address,
    Endpoint,
    UnixName,
    host_of,
)
from orchestrator.measure.protection.supervision.held_calls import HeldCall

Owner = Literal["workload", "outside", "nobody"]

# The C library asks these for accounts, and CUDA for the GPU. They change nothing of the user's.
_OF_THE_SYSTEM = re.compile(
    r"(/var)?/run/(nscd|nslcd|systemd/userdb|nvidia-[\w-]+)/|/var/lib/sss/pipes/nss"
    r"|/tmp/nvidia-mps/|\0cuda-|\0nvidia"
)
_NAME_SERVICE_PORT = 53  # Docker answers it by a firewall rule, with no socket to be seen
_LISTENING = "0A"
_FILE_CLOCK_LAG = 1.0  # seconds by which a file's time may trail the clock
_MOST_LINKS = 40


class Servers:
    """Knows which sockets the workload has bound, and so who is behind an address."""

    def __init__(self) -> None:
        self._own_network = os.readlink("/proc/self/ns/net")
        self._holders: dict[int, str] = {}  # a descriptor of each socket, by its inode
        self._files: dict[tuple[int, int, str], float] = {}  # when each was bound
        self._known: dict[tuple[str, Address], int] = {}  # the socket last found at an address

    def note_socket(self, inode: int, descriptor: str) -> None:
        self._holders[inode] = descriptor

    def note_bind(self, call: HeldCall, address: Address | None) -> None:
        self.note_socket(os.stat(call.descriptor(0)).st_ino, call.descriptor(0))
        if isinstance(address, UnixName) and not address.is_abstract:
            path = _as_seen_by(call, address.name)
            if not os.path.lexists(path):  # else the bind fails, and the file is not theirs
                self._files[_identity(path)] = time.time()

    def has_private_network(self, call: HeldCall) -> bool:
        return os.readlink(call.place("ns/net")) != self._own_network

    def owner(self, call: HeldCall, address: Address) -> Owner:
        """Returns who would get what the call's socket sends to the address."""
        if isinstance(address, UnixName):
            if _OF_THE_SYSTEM.match(address.name):
                return "workload"
            if not address.is_abstract:
                return self._owner_of_file(_as_seen_by(call, address.name))
        if self.has_private_network(call):
            return "workload"
        if isinstance(address, UnixName):
            return self._owner_of("unix", address, _abstract_sockets(address))
        if not isinstance(address, Endpoint) or not address.is_on_this_machine:
            return "outside"
        table = protocol_of(call)
        owner = self._owner_of(table, address, _sockets_at(table, address))
        return "outside" if owner == "nobody" and address.port == _NAME_SERVICE_PORT else owner

    def _owner_of(self, table: str, address: Address, inodes: Iterator[int]) -> Owner:
        """Returns whether the sockets in `inodes` belong to the workload, an outsider or nobody.

        The kernel's socket tables are slow to read. So `inodes` is not read while the workload's
        socket that was last found at this address is still open.
        """
        with suppress(KeyError, OSError):
            inode = self._known[table, address]
            if os.readlink(self._holders[inode]) == f"socket:[{inode}]":
                return "workload"
        found = list(inodes)
        if not found:
            return "nobody"
        if not all(inode in self._holders for inode in found):
            return "outside"
        self._known[table, address] = found[0]
        return "workload"

    def _owner_of_file(self, path: str) -> Owner:
        try:
            for _ in range(_MOST_LINKS):
                if not os.path.islink(path):
                    break
                path = os.path.join(os.path.dirname(path), os.readlink(path))
            made = os.stat(path).st_mtime
        except (FileNotFoundError, NotADirectoryError):
            return "nobody"
        bound = self._files.get(_identity(path))
        return "workload" if bound and made >= bound - _FILE_CLOCK_LAG else "outside"


def protocol_of(call: HeldCall) -> str:
    """Returns the protocol of the call's socket as /proc/net names it, such as "tcp"."""
    name = os.getxattr(call.descriptor(0), "system.sockprotoname")
    return name.rstrip(b"\0").decode().lower().removesuffix("v6")


def _as_seen_by(call: HeldCall, path: str) -> str:
    """Returns a path to the file that the caller means, which may be in its private view."""
    if path.startswith("/proc/self/"):  # how programs get round the limit on a socket's path
        return call.place(path.removeprefix("/proc/self/"))
    return call.place(f"root{path}" if path.startswith("/") else f"cwd/{path}")


def _identity(path: str) -> tuple[int, int, str]:
    folder, name = os.path.split(path)
    status = os.stat(folder)
    return status.st_dev, status.st_ino, name


def _sockets_at(table: str, address: Endpoint) -> Iterator[int]:
    """Yields the inodes of the sockets that would receive what is sent to the address.

    A socket that is bound to a specific host wins over one that is bound to all hosts.
    """
    port = f":{address.port:04X}"
    found = [
        (bound, int(fields[9]))
        for name in (table, f"{table}6")
        for fields in _rows(name)
        if fields[1].endswith(port) and address.reaches(bound := _endpoint(fields[1]))
    ]
    named = [inode for bound, inode in found if not bound.host.is_unspecified]
    yield from named or [inode for _, inode in found]


def _rows(table: str) -> Iterator[list[str]]:
    """Yields the rows of a socket table in /proc/net. For TCP it yields only listening sockets.

    The listening sockets come first. Reading further would walk the kernel's whole hash table.
    """
    with suppress(FileNotFoundError), open(f"/proc/net/{table}", "rb", buffering=256) as file:
        next(file)
        for line in file:
            fields = line.decode().split()
            if table.startswith("tcp") and fields[3] != _LISTENING:
                return
            yield fields


def _endpoint(written: str) -> Endpoint:
    host, _, port = written.partition(":")
    words = [int(host[start : start + 8], 16) for start in range(0, len(host), 8)]
    return Endpoint(host_of(struct.pack(f"{len(words)}I", *words)), int(port, 16))


def _abstract_sockets(address: UnixName) -> Iterator[int]:
    """Yields the inodes of the servers that have this abstract name."""
    name = os.fsencode(address.name).replace(b"\0", b"@")
    with open("/proc/net/unix", "rb") as file:
        for line in file:
            _, _, _, flags, kind, _, inode, *path = line.rstrip(b"\n").split(None, 7)
            is_server = flags == b"00010000" or kind == b"0002"  # it listens, or takes datagrams
            if path == [name] and is_server:
                yield int(inode)
