"""Forks children on request, and clears up after them."""

import array
import contextlib
import os
import signal
import socket
import traceback
from typing import Any, Set, cast

from ..channel import Channel
from ..protection import isolation
from ..protocol import Forked, ForkReady, ParentRequest, Reaped


def serve(channel: Channel) -> None:
    """Serves the orchestrator's requests to fork a child or to end one.

    This function returns only in a newly forked child, where `channel` has become the child's own
    connection.
    """
    # From here on there are children to clear up, and the channel's end tells us when.
    isolation.signal_when_orphaned(0)
    isolation.adopt_orphans()
    on_termination = signal.signal(signal.SIGTERM, _leave)
    children: Set[int] = set()
    try:
        while True:
            request = cast(ParentRequest, channel.receive())
            if request["do"] == "reap":
                status = _reap(request["pid"], children)
                channel.send(Reaped(wait_status=status))
                continue
            channel.send(ForkReady())
            descriptor = _receive_descriptor(channel)
            pid = _fork_group()
            if pid == 0:
                children.clear()
                signal.signal(signal.SIGTERM, on_termination or signal.SIG_DFL)
                isolation.signal_when_orphaned(signal.SIGKILL)
                channel.switch_to(descriptor)
                return
            os.close(descriptor)
            children.add(pid)
            channel.send(Forked(pid=pid))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        traceback.print_exc()
    try:
        for pid in list(children):
            _reap(pid, children)
        _end_strays()
    finally:
        os._exit(0)


def _fork_group() -> int:
    """Forks as `os.fork` does, and makes the new process lead a group of its own."""
    pid = os.fork()
    # Set on both sides, so that the group exists whichever of the two runs first.
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    return pid


def _leave(*_: Any) -> None:
    raise EOFError


def _receive_descriptor(channel: Channel) -> int:
    descriptors = array.array("i")
    room = socket.CMSG_LEN(descriptors.itemsize)
    with socket.fromfd(channel.descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as connection:
        connection.setblocking(True)  # a library may have set a default timeout
        _, ancillary, _, _ = connection.recvmsg(1, room)
    if not ancillary:
        raise EOFError
    descriptors.frombytes(ancillary[0][2])
    return descriptors[0]


def _reap(pid: int, children: Set[int]) -> int:
    """Kills a child and its process group, and returns the child's wait status.

    After the last child, it also kills all remaining descendants.
    """
    isolation.kill([-pid, pid])
    _, status = os.waitpid(pid, 0)
    children.discard(pid)
    if not children:
        _end_strays()
    return status


def _end_strays() -> None:
    while True:
        adopted = isolation.descendants()
        if not adopted:
            return
        isolation.kill(adopted)
        with contextlib.suppress(ChildProcessError):
            os.wait()
