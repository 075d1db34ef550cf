"""Makes a process that a test starts find the system that other users have. For `preexec_fn`."""

import ctypes
import errno
import os
import platform
import struct
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from orchestrator.worker.protection import isolation

_CALLS = {
    "x86_64": {
        "unshare": 272,
        "mount": 165,
        "ioctl": 16,
        "landlock": 444,
        "seccomp": 317,
        "prctl": 157,
    },
    "aarch64": {
        "unshare": 97,
        "mount": 40,
        "ioctl": 29,
        "landlock": 444,
        "seccomp": 277,
        "prctl": 167,
    },
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _FAIL = 0x7FFF0000, 0x50000
_SIOCSIFFLAGS = 0x8914
_PR_SET_SECCOMP = 22
_NEW_USERS = 0x10000000
_ALL_PRIVATE = 0x44000  # MS_REC and MS_PRIVATE


def _deny(call, argument=None, position=1):
    """A seccomp filter, as a container's."""
    number = _CALLS[platform.machine()][call]
    also = [(_LOAD, 0, 0, 16 + 8 * position), (_JUMP_IF_EQUAL, 0, 1, argument)] if argument else []
    steps = [(_LOAD, 0, 0, 0), (_JUMP_IF_EQUAL, 0, 1 + len(also), number), *also]
    steps += [(_RETURN, 0, 0, _FAIL | errno.EPERM), (_RETURN, 0, 0, _ALLOW)]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    isolation.gain_no_privileges()
    description = struct.pack("HP", len(steps), ctypes.addressof(program))
    isolation.call("prctl", _PR_SET_SECCOMP, ctypes.c_ulong(2), description, 0, 0)


def as_it_is():
    pass


def unprivileged():
    """Root becomes a user who owns root's files and has no other right."""
    if os.geteuid() == 0:
        isolation.call("unshare", _NEW_USERS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text("1000 0 1")
        Path("/proc/self/gid_map").write_text("1000 0 1")


def container():
    _deny("unshare")


def ubuntu_24_04():
    """Namespaces are granted, and nothing may be done in them."""
    _deny("mount")
    _deny("ioctl", _SIOCSIFFLAGS)


def without_landlock():
    container()
    _deny("landlock")


def under_a_supervisor():
    container()
    _deny("seccomp")


def without_held_calls():
    """Its /dev/shm is empty, whatever other tests have there."""
    with suppress(OSError):
        isolation.unshare(isolation.CLONE_NEWNS)
        isolation.call("mount", None, b"/", None, ctypes.c_ulong(_ALL_PRIVATE), None)
        isolation.call("mount", b"tmpfs", b"/dev/shm", b"tmpfs", ctypes.c_ulong(0), None)
    under_a_supervisor()


def without_filters():
    without_held_calls()
    _deny("prctl", _PR_SET_SECCOMP, position=0)


def old_linux():
    """A plain filter is all that it has."""
    without_held_calls()
    _deny("landlock")


def macos():
    """Nothing in the kernel can guard a workload."""
    old_linux()
    _deny("prctl", _PR_SET_SECCOMP, position=0)


def own_network():
    """Nothing that it sends can leave, whatever the product does."""
    isolation.enter_private_network()


def require_namespaces():
    command = [
        "unshare",
        "--user",
        "--map-root-user",
        "--mount",
        "mount",
        "-t",
        "tmpfs",
        "x",
        "/tmp",
    ]
    if subprocess.run(command, capture_output=True, check=False).returncode:
        pytest.skip("this system allows no user and mount namespace")
