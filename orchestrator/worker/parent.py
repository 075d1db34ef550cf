"""The process that imports the libraries once, forks a child per case, and clears up after them."""

import array
import contextlib
import gc
import os
import signal
import socket
import sys
import traceback
from time import process_time
from typing import Any, List, Set

from . import child, confinement, heap, isolation
from .channel import Channel, Message


def serve(descriptor: int) -> None:
    isolation.signal_when_orphaned(signal.SIGKILL)
    child.load_runners()
    channel = Channel(descriptor)
    start = channel.receive()
    isolation.pin(start["cpus"])
    if not confinement.before_imports(start):
        channel.send({"can_fork": False, "cpu": 0.0})  # it is started again, without the imports
        return
    channel.send(_preload(start["preload"], start["seed"]))
    # From here on there are children to clear up, and the channel's end tells us when.
    isolation.signal_when_orphaned(0)
    isolation.adopt_orphans()
    signal.signal(signal.SIGTERM, _leave)
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
    children: Set[int] = set()
    try:
        while True:
            request = channel.receive()
            if request["do"] == "fork":
                channel.send({})
                pid = _fork(connection)
                children.add(pid)
                channel.send({"pid": pid})
            else:
                channel.send({"status": _reap(request["pid"], children)})
    except (EOFError, ConnectionError):
        pass
    except Exception:
        traceback.print_exc()
    finally:
        for pid in list(children):
            _reap(pid, children)
        os._exit(0)


def _leave(*_: Any) -> None:
    raise EOFError


def _preload(modules: List[str], seed: int) -> Message:
    heap.scatter(seed)  # moves all that the imports allocate, and the gaps that they leave
    gc.disable()  # imports make many objects and little garbage
    for name in modules:
        # The child meets the same error again, and reports it with the user's line.
        with contextlib.suppress(Exception):
            __import__(name)
    # Otherwise each child inherits, by chance, a full collection that is nearly due.
    gc.collect()
    gc.enable()
    heap.scatter(seed + 1)  # changes which gaps a case fills
    sys.stdout.flush()
    sys.stderr.flush()
    threading = sys.modules.get("threading")
    return {"can_fork": threading is None or threading.active_count() == 1, "cpu": process_time()}


def _fork(connection: socket.socket) -> int:
    descriptors = array.array("i")
    _, ancillary, _, _ = connection.recvmsg(1, socket.CMSG_LEN(descriptors.itemsize))
    if not ancillary:
        raise EOFError
    descriptors.frombytes(ancillary[0][2])
    pid = os.fork()
    if pid == 0:
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            isolation.signal_when_orphaned(signal.SIGKILL)
            connection.close()
            child.serve(Channel(descriptors[0]))
        finally:
            os._exit(0)
    # Set on both sides, so that the group exists whichever of the two runs first.
    with contextlib.suppress(OSError):
        os.setpgid(pid, pid)
    os.close(descriptors[0])
    return pid


def _reap(pid: int, children: Set[int]) -> int:
    """Ends a child and its group, and returns its wait status. The last takes the strays along."""
    isolation.kill([-pid, pid])
    _, status = os.waitpid(pid, 0)
    children.discard(pid)
    while not children:
        adopted = isolation.descendants()
        if not adopted:
            break
        isolation.kill(adopted)
        with contextlib.suppress(ChildProcessError):
            os.wait()
    return status
