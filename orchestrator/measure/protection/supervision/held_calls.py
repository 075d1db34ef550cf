"""System calls that the kernel holds until we have answered them. See seccomp_unotify(2)."""

import errno
import fcntl
import os
import platform
import re
import socket
import struct
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import addressof, c_ulong, create_string_buffer
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from orchestrator.worker.protection import barrier, isolation

# A filter cannot see whether a `sendmsg` names an address, and to hold every one would slow down
# gRPC. So datagram sockets get descriptors from here up, and only sends on those are held.
FIRST_DATAGRAM_DESCRIPTOR = 512

_OLDEST_KERNEL = (5, 9)  # the first that lets us add a descriptor
_ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
# fmt: off
_NUMBERS = {
    "x86_64": {
        "socket": 41, "connect": 42, "sendto": 44, "sendmsg": 46, "bind": 49, "listen": 50,
        "sendmmsg": 307, "seccomp": 317, "io_uring_setup": 425,
        "open": 2, "truncate": 76, "rename": 82, "mkdir": 83, "rmdir": 84, "creat": 85, "link": 86,
        "unlink": 87, "symlink": 88, "openat": 257, "mkdirat": 258, "unlinkat": 263,
        "renameat": 264, "linkat": 265, "symlinkat": 266, "renameat2": 316, "openat2": 437,
    },
    "aarch64": {
        "socket": 198, "connect": 203, "sendto": 206, "sendmsg": 211, "bind": 200, "listen": 201,
        "sendmmsg": 269, "seccomp": 277, "io_uring_setup": 425,
        "truncate": 45, "openat": 56, "mkdirat": 34, "unlinkat": 35, "renameat": 38, "linkat": 37,
        "symlinkat": 36, "renameat2": 276, "openat2": 437,
    },
}.get(platform.machine(), {})
# fmt: on
_NAMES = {number: name for name, number in _NUMBERS.items()}

_LOAD, _AND, _RETURN = 0x20, 0x54, 0x06
_IF_EQUAL, _IF_AT_LEAST, _IF_ANY_BIT = 0x15, 0x35, 0x45
_ALLOW, _HOLD, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_SOCKET_TYPE_MASK = 0xF
_AF_NETLINK = 16
_MSG_FASTOPEN = 0x20000000

_PR_SET_SECCOMP, _FILTER_MODE = 22, 2
_SET_FILTER = 1
_KEEP_SPECULATION = 4  # older kernels otherwise turn on a mitigation that slows all code
_NEW_LISTENER = 8
_IGNORE_SIGNALS_ONCE_RECEIVED = 32  # Linux 5.19
_RECEIVE, _SEND, _ADD_DESCRIPTOR, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40182103, 0x40082104
_WAKE_ON_THE_SAME_CPU = 1  # Linux 6.6
_CONTINUE = 1
_AT_THIS_NUMBER = 1

_TRIAL = (
    "import sys; sys.path.append(sys.argv[1]); "
    "import orchestrator.measure.protection.supervision.held_calls as held; "
    "{}; print(flush=True); sys.stdin.read()"
)

Step = tuple[int, int, int, int]  # the code, the jumps if true and if false, and the operand


@dataclass(frozen=True)
class CallRule:
    """Says when the filter acts on a system call: always, or if its arguments pass a test."""

    call: str
    tests: Sequence[Sequence[tuple[int, int]]] = ()
    action: int = _HOLD
    otherwise: int = _ALLOW  # if there are tests, and none passes

    def steps(self) -> list[Step]:
        body: list[Step] = []
        for *before, (comparison, operand) in self.tests:
            body += [(code, 0, 0, value) for code, value in before]
            body += [(comparison, 0, 1, operand), (_RETURN, 0, 0, self.action)]
        body.append((_RETURN, 0, 0, self.otherwise if self.tests else self.action))
        return [(_IF_EQUAL, 0, len(body), _NUMBERS[self.call]), *body]


def _argument(position: int) -> tuple[int, int]:
    return _LOAD, _ARGUMENTS_OFFSET + 8 * position


def has_bits(position: int, bits: int) -> list[tuple[int, int]]:
    """Returns a seccomp test that passes if the call's argument at `position` has any of `bits`."""
    return [_argument(position), (_IF_ANY_BIT, bits)]


def _of_type(kind: int) -> list[tuple[int, int]]:
    return [_argument(1), (_AND, _SOCKET_TYPE_MASK), (_IF_EQUAL, kind)]


_ON_A_DATAGRAM_SOCKET = [_argument(0), (_IF_AT_LEAST, FIRST_DATAGRAM_DESCRIPTOR)]
# A ring connects without a system call. Its users do without, as they must in Docker.
_NO_RINGS = CallRule("io_uring_setup", action=_FAIL | errno.ENOSYS)
NETWORK_RULES = (
    CallRule("socket", [_of_type(socket.SOCK_DGRAM)]),
    CallRule("bind"),
    CallRule("listen"),
    CallRule("connect"),
    CallRule("sendto", [[_argument(5), (_IF_AT_LEAST, 1)]]),
    CallRule("sendmsg", [_ON_A_DATAGRAM_SOCKET, has_bits(2, _MSG_FASTOPEN)]),
    CallRule("sendmmsg", [_ON_A_DATAGRAM_SOCKET]),
    _NO_RINGS,
)

_UNREACHABLE = _FAIL | errno.ENETUNREACH
_HAS_THE_PASS = [(_LOAD, _ARGUMENTS_OFFSET + 4), (_IF_EQUAL, barrier.PASS)]
_TO_THE_KERNEL = [_argument(0), (_IF_EQUAL, _AF_NETLINK)]
_MUST_CONNECT = [_of_type(socket.SOCK_STREAM), _of_type(socket.SOCK_SEQPACKET)]
_BARRIER_RULES = (
    CallRule("socket", [_HAS_THE_PASS, _TO_THE_KERNEL, *_MUST_CONNECT], _ALLOW, _UNREACHABLE),
    CallRule("connect", [_HAS_THE_PASS], _ALLOW, _UNREACHABLE),
    CallRule("sendto", [has_bits(3, _MSG_FASTOPEN)], _UNREACHABLE),
    CallRule("sendmsg", [has_bits(2, _MSG_FASTOPEN)], _UNREACHABLE),
    CallRule("sendmmsg", [has_bits(3, _MSG_FASTOPEN)], _UNREACHABLE),
    _NO_RINGS,
)


@dataclass(frozen=True)
class HeldCall:
    id: int
    thread: int
    name: str
    arguments: Sequence[int]

    def place(self, name: str) -> str:
        """Returns the path of an entry of the calling thread's folder in /proc."""
        return f"/proc/{self.thread}/{name}"

    def descriptor(self, position: int) -> str:
        return self.place(f"fd/{self.arguments[position] & 0xFFFFFFFF}")

    def read(self, address: int, size: int) -> bytes:
        """Returns `size` bytes of the calling process's memory. Raises OSError.

        The result is shorter if the mapped memory ends sooner.
        """
        memory = os.open(self.place("mem"), os.O_RDONLY)
        try:
            return os.pread(memory, size, address)
        finally:
            os.close(memory)


class Listener:
    """Installs a seccomp filter, and receives the system calls that the filter pauses.

    The filter applies permanently to the calling thread, and to every thread and process that it
    starts afterwards. Another thread must answer the paused calls. Once the listener is closed,
    those calls fail.
    """

    def __init__(self, rules: Sequence[CallRule]) -> None:
        flags = _NEW_LISTENER | _KEEP_SPECULATION
        if _kernel() >= (5, 19):
            flags |= _IGNORE_SIGNALS_ONCE_RECEIVED
        isolation.gain_no_privileges()
        with _program(rules) as program:
            seccomp = _NUMBERS["seccomp"]
            self._descriptor = isolation.system_call(seccomp, _SET_FILTER, flags, program)
        with suppress(OSError):
            fcntl.ioctl(self._descriptor, _SET_FLAGS, _WAKE_ON_THE_SAME_CPU)

    def fileno(self) -> int:
        return self._descriptor

    def receive(self) -> HeldCall:
        """Returns the next held call.

        Like the other methods, it raises OSError if the caller has died.
        """
        notification = bytearray(80)
        fcntl.ioctl(self._descriptor, _RECEIVE, notification)
        identity, thread, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", notification)
        return HeldCall(identity, thread, _NAMES[number], arguments)

    def let_through(self, call: HeldCall) -> None:
        fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", call.id, 0, 0, _CONTINUE))

    def fail(self, call: HeldCall, error: int) -> None:
        fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", call.id, 0, -error, 0))

    def give(self, call: HeldCall, ours: int, theirs: int, inheritable: bool) -> None:
        """Copies our descriptor `ours` into the calling process as number `theirs`.

        The paused system call then returns `theirs`.
        """
        flags = 0 if inheritable else os.O_CLOEXEC
        request = struct.pack("QIIII", call.id, _AT_THIS_NUMBER, ours, theirs, flags)
        fcntl.ioctl(self._descriptor, _ADD_DESCRIPTOR, request)
        fcntl.ioctl(self._descriptor, _SEND, struct.pack("QqiI", call.id, theirs, 0, 0))

    def close(self) -> None:
        os.close(self._descriptor)


def raise_barrier() -> None:
    """Installs a filter that holds nothing, but fails every connection that lacks the pass.

    Like a listener's, it applies to the calling thread and to all that it starts afterwards.
    """
    isolation.gain_no_privileges()
    with _program(_BARRIER_RULES) as program:
        try:
            isolation.system_call(_NUMBERS["seccomp"], _SET_FILTER, _KEEP_SPECULATION, program)
        except OSError:  # gVisor, and Linux before 4.17, lack that flag
            isolation.call("prctl", _PR_SET_SECCOMP, c_ulong(_FILTER_MODE), program, 0, 0)


@contextmanager
def _program(rules: Sequence[CallRule]) -> Iterator[bytes]:
    """Yields a `struct sock_fprog` for the rules, and keeps the code that it points to alive."""
    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_IF_EQUAL, 1, 0, _ARCHITECTURES[platform.machine()]),
        (_RETURN, 0, 0, _ALLOW),
        (_LOAD, 0, 0, _NUMBER_OFFSET),
        *(step for rule in rules if rule.call in _NUMBERS for step in rule.steps()),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    yield struct.pack("HP", len(steps), addressof(code))


def _kernel() -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", platform.release())[:2]))


@cache
def can_hold_calls() -> bool:
    """Returns whether this kernel lets us pause and answer another process's system calls."""
    if sys.platform != "linux" or not _NUMBERS or _kernel() < _OLDEST_KERNEL:
        return False
    with _trial("held.Listener([])") as pid:
        if pid is None:
            return False
        try:  # an address is read from its caller's memory, which Yama may forbid
            os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
        except OSError:
            return False
        return True


@cache
def can_raise_barrier() -> bool:
    """Returns whether the barrier's filter can be installed here, and does what it should."""
    if sys.platform != "linux" or not _NUMBERS:
        return False
    with _trial("held.raise_barrier(); assert held.barrier.is_raised()") as pid:
        return pid is not None


@contextmanager
def _trial(code: str) -> Iterator[int | None]:
    """Runs the code in a process of its own, and yields its id if the code worked.

    A sandbox may kill the process that tries to install a filter.
    """
    root = str(Path(__file__).parents[4])
    command = [sys.executable, "-I", "-S", "-B", "-c", _TRIAL.format(code), root]
    pipe, silence = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=silence) as trial:
        assert trial.stdout
        yield trial.pid if trial.stdout.readline() else None
