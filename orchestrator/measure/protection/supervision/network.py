"""Allows or refuses each system call that names a network address.

Only the workload's own servers can be reached.
"""

import errno
import itertools
import os
import socket
import struct
from collections.abc import Callable
from contextlib import suppress

from orchestrator.measure.protection.supervision import addresses
from orchestrator.measure.protection.supervision.addresses import Address, Endpoint
from orchestrator.measure.protection.supervision.held_calls import (
    FIRST_DATAGRAM_DESCRIPTOR,
    HeldCall,
    Listener,
)
from orchestrator.measure.protection.supervision.servers import Servers, protocol_of

_LONGEST_ADDRESS = 128
_MESSAGE_HEADER_BYTES = 64  # of a `struct mmsghdr`
_MOST_MESSAGES = 1024  # that the kernel takes in one call
_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)


class Network:
    def __init__(self, listener: Listener, on_refusal: Callable[[int, str], None]) -> None:
        """`on_refusal` is called with the calling thread's id and the refused address."""
        self._listener, self._on_refusal = listener, on_refusal
        self._servers = Servers()

    def answer(self, call: HeldCall) -> None:
        if call.name == "socket":
            self._make_datagram_socket(call)
        elif call.name in ("bind", "listen"):
            with suppress(OSError):  # the kernel finds the same fault in it
                self._servers.note_bind(call, next(iter(_addresses(call)), None))
            self._listener.let_through(call)
        elif error := self._objection(call):
            self._listener.fail(call, error)
        else:
            self._listener.let_through(call)

    def _objection(self, call: HeldCall) -> int | None:
        """Returns the error number with which the call must fail, or None to allow the call.

        The error is the one that an offline machine would give.
        """
        try:
            for address in _addresses(call):
                owner = self._servers.owner(call, address)
                if owner == "outside":
                    self._on_refusal(call.thread, str(address))
                    return errno.ENETUNREACH
                # A firewall rule may lead from a port without a socket into a container.
                is_port = isinstance(address, Endpoint)
                if owner == "nobody" and is_port and protocol_of(call) == "tcp":
                    return errno.ECONNREFUSED
        except FileNotFoundError:
            return errno.EBADF
        except OSError:
            self._on_refusal(call.thread, "an address that could not be read")
            return errno.ENETUNREACH
        return None

    def _make_datagram_socket(self, call: HeldCall) -> None:
        """Creates a datagram socket for the calling process, with a high descriptor number.

        The seccomp filter pauses sends only on such high descriptors. If this cannot be done, the
        call goes on to the kernel, which makes the socket as usual or reports the error.
        """
        family, kind, protocol = (each & 0x7FFFFFFF for each in call.arguments[:3])
        with suppress(OSError):
            used = set(map(int, os.listdir(call.place("fd"))))
            # A process that has filled the lower numbers may take ours in another thread.
            has_room = len(used) < FIRST_DATAGRAM_DESCRIPTOR
            if has_room and family in _FAMILIES and not self._servers.has_private_network(call):
                free = next(n for n in itertools.count(FIRST_DATAGRAM_DESCRIPTOR) if n not in used)
                with socket.socket(family, kind, protocol) as made:
                    os.set_blocking(made.fileno(), not kind & socket.SOCK_NONBLOCK)
                    inode = os.fstat(made.fileno()).st_ino
                    self._servers.note_socket(inode, call.place(f"fd/{free}"))
                    self._listener.give(call, made.fileno(), free, not kind & socket.SOCK_CLOEXEC)
                return
        self._listener.let_through(call)


def _addresses(call: HeldCall) -> list[Address]:
    places: list[tuple[int, ...]] = []
    if call.name in ("bind", "connect"):
        places = [tuple(call.arguments[1:3])]
    elif call.name == "sendto":
        places = [tuple(call.arguments[4:6])]
    elif call.name in ("sendmsg", "sendmmsg"):
        count = 1 if call.name == "sendmsg" else min(call.arguments[2], _MOST_MESSAGES)
        headers = call.read(call.arguments[1], count * _MESSAGE_HEADER_BYTES)
        starts = range(0, len(headers), _MESSAGE_HEADER_BYTES)
        places = [struct.unpack_from("PI", headers, start) for start in starts]
    found = (
        addresses.parse(call.read(pointer, min(size & 0xFFFFFFFF, _LONGEST_ADDRESS)))
        for pointer, size in places
        if pointer
    )
    return [address for address in found if address]
