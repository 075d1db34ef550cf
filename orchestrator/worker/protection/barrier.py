"""Takes Python's own sockets through the barrier.

The barrier is a seccomp filter for systems that cannot hold a call. A filter cannot read an
address, so it fails every connection and every new datagram socket, unless the call shows the pass.
That lies in the upper half of the first argument, which the kernel ignores.
"""

import errno
import os
import select
import socket
import struct
import sys
from typing import Any

from . import isolation

PASS = 0x76657264
_SOCKET, _CONNECT = {"x86_64": (41, 42), "aarch64": (198, 203)}.get(os.uname().machine, (0, 0))


def is_raised() -> bool:
    """Returns whether the barrier fails this thread's calls without the pass, and only those."""
    if sys.platform != "linux" or not _CONNECT:
        return False
    no_descriptor = 0x7FFFFFFF
    errors = [_connect(first, b"") for first in (no_descriptor, _with_pass(no_descriptor))]
    return errors == [errno.ENETUNREACH, errno.EBADF]


def new_descriptor(family: int, kind: int, protocol: int) -> int:
    return isolation.system_call(_SOCKET, _with_pass(family), kind | os.O_CLOEXEC, protocol)


def connect_ex(own: socket.socket, address: Any) -> int:
    """Connects to a path or a numeric address, and returns the error as `connect_ex` does."""
    error = _connect(_with_pass(own.fileno()), _packed(own.family, address))
    timeout = own.gettimeout()
    if error not in (errno.EINPROGRESS, errno.EINTR) or timeout == 0:
        return error
    waiting = select.poll()
    waiting.register(own, select.POLLOUT)
    if not waiting.poll(None if timeout is None else timeout * 1000):
        return errno.EWOULDBLOCK
    return own.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)


def connect(own: socket.socket, address: Any) -> None:
    error = connect_ex(own, address)
    if error == errno.EWOULDBLOCK and own.gettimeout():
        raise socket.timeout("timed out")
    if error:
        raise OSError(error, os.strerror(error))


def _with_pass(argument: int) -> int:
    return PASS << 32 | argument & 0xFFFFFFFF


def _connect(first: int, packed: bytes) -> int:
    try:
        return isolation.system_call(_CONNECT, first, packed, len(packed))
    except OSError as error:
        return error.errno or errno.EIO


def _packed(family: int, address: Any) -> bytes:
    """Returns an address as a `struct sockaddr`."""
    head = struct.pack("H", family)
    if family == socket.AF_UNIX:
        return head + (os.fsencode(address) if isinstance(address, str) else bytes(address))
    head += struct.pack("!H", address[1])
    host = socket.inet_pton(family, address[0].partition("%")[0])
    if family == socket.AF_INET:
        return head + host + bytes(8)
    return head + struct.pack("!I", address[2]) + host + struct.pack("I", address[3])
