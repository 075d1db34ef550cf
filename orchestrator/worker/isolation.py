"""Asking the kernel to keep processes on their CPUs, off the network, and from outliving us."""

import contextlib
import ctypes
import fcntl
import os
import signal
import socket
import struct
import sys
from typing import Dict, List, Sequence

from .gauges import has_children

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_CLONE_NEWUSER = 0x10000000
_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value), 0, 0, 0)


def signal_when_orphaned(number: int) -> None:
    _prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    """A process that a workload detaches then stays our descendant, where we can find it."""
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
    """Move every thread and child process of this one to `cpus`."""
    if not hasattr(os, "sched_setaffinity"):
        return
    for pid in [os.getpid(), *descendants()]:
        for thread in _threads(pid) or [pid]:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, cpus)


def enter_private_network() -> None:
    """Leave this process with loopback only. Raises OSError where that is not allowed."""
    if sys.platform != "linux":
        raise OSError("network namespaces exist only on Linux")
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(_CLONE_NEWNET) != 0:
        user, group = os.geteuid(), os.getegid()
        if libc.unshare(_CLONE_NEWUSER | _CLONE_NEWNET) != 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        _write("/proc/self/setgroups", "deny")
        _write("/proc/self/uid_map", f"{user} {user} 1")
        _write("/proc/self/gid_map", f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    # A proxy cannot be reached from here, and gRPC would send even localhost through one.
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        del os.environ[name]
