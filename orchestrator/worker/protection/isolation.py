"""Kernel calls that pin processes to CPUs, keep them off the network, and end them with us."""

import contextlib
import ctypes
import errno
import fcntl
import os
import signal
import socket
import struct
import sys
from typing import Any, Dict, List, Sequence

from ..readings.gauges import has_children

O_PATH = 0o10000000  # builds of Python against an old glibc, as conda's 3.7, lack `os.O_PATH`
CLONE_NEWNS = 0x20000

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_PR_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION = 0x20080522
_ALL_USERS = ["0", "0", "4294967295"]
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def call(function: str, *arguments: Any) -> int:
    """Calls a function of the C library, and returns its result. Raises OSError if it fails."""
    result: int = getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments)
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def system_call(*arguments: Any) -> int:
    """Makes a system call by its number, since an older C library may have no function for it."""
    return call("syscall", *(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def signal_when_orphaned(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def gain_no_privileges() -> None:
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)


def adopt_orphans() -> None:
    """Makes orphaned descendants become children of this process.

    A process that the workload detaches can then still be found.
    """
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def volunteer_for_oom_kill() -> None:
    with contextlib.suppress(OSError):
        _write("/proc/self/oom_score_adj", "1000")


def _write(path: str, text: str) -> None:
    with open(path, "w") as file:
        file.write(text)


def _threads(pid: int) -> List[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{pid}/task")]
    except OSError:
        return []


def descendants() -> List[int]:
    """Returns the ids of this process's descendants."""
    if not has_children() or not os.path.isdir("/proc"):
        return []
    children: Dict[int, List[int]] = {}
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(name))
    found = [os.getpid()]
    for pid in found:
        found += children.get(pid, [])
    return found[1:]


def kill(pids: Sequence[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, signal.SIGKILL)


def pin(cpus: Sequence[int]) -> None:
    """Moves every thread and descendant of this process to `cpus`."""
    if not hasattr(os, "sched_setaffinity"):
        return
    for pid in [os.getpid(), *descendants()]:
        for thread in _threads(pid) or [pid]:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cpus)


def unshare(namespace: int) -> None:
    """Enters a new namespace of the given kind.

    Without the right to make one, it enters a new user namespace too, which needs a single thread.
    """
    try:
        call("unshare", namespace)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        call("unshare", _CLONE_NEWUSER | namespace)
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{user} {user} 1")
        _write("/proc/self/gid_map", f"{group} {group} 1")


def in_user_namespace() -> bool:
    with contextlib.suppress(OSError), open("/proc/self/uid_map") as file:
        return file.read().split() != _ALL_USERS
    return False


def drop_capabilities() -> None:
    """Gives up the capabilities that a user namespace has granted.

    A user namespace grants all capabilities, which would let the workload write to the user's
    read-only files.
    """
    if sys.platform == "linux" and os.geteuid() != 0 and in_user_namespace():
        header, sets = struct.pack("Ii", _CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
        # perf may not watch a thread that is permitted more than it is, and nor may we pin one.
        # So where a library's threads still hold them, only the effective ones can go.
        if len(_threads(os.getpid())) > 1:
            call("capget", header, sets)
            sets[0] = sets[3] = 0
        call("capset", header, sets)


def _unshare_network() -> None:
    unshare(_CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def enter_private_network() -> None:
    """Moves this process into a network namespace that has only the loopback interface.

    If that is not possible, it raises OSError and the process stays as it was.
    """
    if sys.platform != "linux":
        raise OSError("network namespaces exist only on Linux")
    # Ubuntu 24.04 grants the namespace and denies its loopback, and there is no way back out.
    pid = os.fork()
    if pid == 0:
        code = errno.EPERM
        try:
            _unshare_network()
            code = 0
        except OSError as error:
            code = error.errno or code
        finally:
            os._exit(code)
    status = os.waitpid(pid, 0)[1]
    if status:
        code = os.WEXITSTATUS(status) or errno.EPERM
        raise OSError(code, os.strerror(code))
    _unshare_network()
    # A proxy cannot be reached from here, and gRPC would send even localhost through one.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
