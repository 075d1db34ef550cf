"""Wraps Python's sockets in a workload that may not reach outside servers.

The orchestrator refuses a connection by its numeric address. Only the worker knows the host's name
and the user's line, so it writes those to a file for the orchestrator. Where the orchestrator
cannot pause system calls, the wrappers ask its permission before they connect.
"""

import errno
import functools
import os
import socket
import sys
import traceback
from contextlib import suppress
from json import dumps
from typing import Any, Callable, Dict, Optional, Set, Tuple

from ..protocol import RefusalNote
from . import retries, write_guard

_NOTE = "_verdiff_refusal"  # an attribute of the error
_MOST_NOTES = 100
_MOST_NAMES = 1000
_SECONDS_FOR_AN_ANSWER = 30.0
_Plain: Any = socket.socket.__mro__[1]  # the built-in class, whose methods are not wrapped


class _Offline:
    def __init__(self) -> None:
        self.notes: Optional[str] = None
        self.ask_at: Optional[int] = None
        self._names: Dict[str, str] = {}  # by the addresses that they stand for
        self._noted: Set[str] = set()

    def look_up(self, call: Callable[..., Any], host: Any, *args: Any, **options: Any) -> Any:
        """Stands in for `getaddrinfo` and `gethostbyname`."""
        name = os.fsdecode(host) if isinstance(host, bytes) else str(host)
        try:
            found = call(host, *args, **options)
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:
                port = args[0] if args else options.get("port")
                self._refused(f"{name}:{port}" if port else name, error)
            raise
        if host and len(self._names) < _MOST_NAMES:
            numbers = [found] if isinstance(found, str) else [each[4][0] for each in found]
            self._names.update(dict.fromkeys(numbers, name))
        return found

    def reach(self, call: Callable[..., Any], own: Any, address: Any, *args: Any) -> Any:
        """Calls a socket's method that names `address`, and notes a refusal."""
        try:
            if self.ask_at and address is not None:
                self._ask(own, address, self.ask_at)
            result = call(own, *args)
            if call is _Plain.connect_ex and result == errno.ENETUNREACH:
                raise OSError(result, os.strerror(result))
            return result
        except OSError as error:
            if error.errno == errno.ENETUNREACH:
                self._refused(self._written(address), error)
                if call is _Plain.connect_ex:
                    return error.errno
            raise

    def _ask(self, own: Any, address: Any, port: int) -> None:
        question: Tuple[Any, Any]
        if own.family == socket.AF_UNIX:
            question = os.fsdecode(address).replace("\0", "@"), None
            if not question[0].startswith("@") and not os.path.exists(address):
                return
        elif own.family in (socket.AF_INET, socket.AF_INET6):
            question = socket.getaddrinfo(address[0] or None, address[1], own.family)[0][4][:2]
        else:
            return
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as line:
            line.settimeout(_SECONDS_FOR_AN_ANSWER)
            _Plain.sendto(line, dumps([os.getpid(), *question]).encode(), ("127.0.0.1", port))
            if line.recv(8) == b"yes":
                return
        raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))

    def _written(self, address: Any) -> str:
        if not isinstance(address, tuple):
            return "the socket " + os.fsdecode(address or "").replace("\0", "@")
        host = self._names.get(address[0], str(address[0]))
        return f"[{host}]:{address[1]}" if ":" in host else f"{host}:{address[1]}"

    def _refused(self, address: str, error: OSError) -> None:
        retries.note_refusal(error, sys._getframe(1))
        frames = traceback.walk_stack(sys._getframe(1))
        stack = [(frame.f_code.co_filename, line) for frame, line in frames][::-1]
        note = vars(error)[_NOTE] = RefusalNote(address=address, stack=stack)
        if self.notes and address not in self._noted and len(self._noted) < _MOST_NOTES:
            self._noted.add(address)
            with suppress(OSError), open(self.notes, "a") as file:
                file.write(dumps(note) + "\n")


_offline = _Offline()


def go_offline(ask_at: Optional[int]) -> None:
    """Wraps Python's sockets, so that refused connections are recorded.

    `ask_at` is the orchestrator's port at which to ask before each connection. It is None if the
    orchestrator can pause the system calls itself.
    """
    _offline.ask_at = ask_at
    # TensorFlow's native code otherwise tries Google's metadata server for a minute.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    write_guard.wrap(socket, ["getaddrinfo", "gethostbyname"], _offline.look_up)
    positions = {"connect": 0, "connect_ex": 0, "sendto": -1}
    for name, position in (dict(positions, sendmsg=3) if ask_at else positions).items():
        setattr(socket.socket, name, _method(getattr(_Plain, name), position))


def note_in(path: str) -> None:
    """Sets the file to which this execution's refused connections are written."""
    _offline.notes = path


def stop_asking() -> None:
    """Stops asking the orchestrator for permission to connect.

    The orchestrator cannot be reached from a private network.
    """
    _offline.ask_at = None


def refusal_behind(error: BaseException) -> Optional[RefusalNote]:
    """Returns the note on the refusal that led to this exception, if one did."""
    chain = [error]
    for each in chain:
        if _NOTE in vars(each):
            note: RefusalNote = vars(each)[_NOTE]
            return note
        earlier = (each.__cause__, each.__context__)
        chain += [e for e in earlier if e is not None and all(e is not seen for seen in chain)]
    return None


def _method(call: Callable[..., Any], position: int) -> Callable[..., Any]:
    @functools.wraps(call)
    def method(own: Any, *args: Any) -> Any:
        address = args[position] if args and position < len(args) else None
        return _offline.reach(call, own, address, *args)

    return method
