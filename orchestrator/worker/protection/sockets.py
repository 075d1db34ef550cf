"""Wraps Python's sockets in a workload that may not reach outside servers.

The orchestrator refuses a connection by its numeric address. Only the worker knows the host's name
and the user's line, so it writes those to a file for the orchestrator. Where the orchestrator
cannot pause system calls, the wrappers ask its permission before they connect. Other code is then
stopped by the barrier, or reported where there is none.
"""

import errno
import faulthandler
import functools
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from json import dumps
from typing import Any, Callable, Dict, Optional, Set

from ..origins import WORKER_FOLDER
from ..protocol import RefusalNote
from . import barrier, questions, retries, write_guard

_NOTE = "_verdiff_refusal"  # an attribute of the error
_MOST_NOTES = 100
_MOST_NAMES = 1000
_Plain: Any = socket.socket.__mro__[1]  # the built-in class, whose methods are not wrapped
_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)
_NAMING_AN_ADDRESS = ("socket.connect", "socket.sendto", "socket.sendmsg")  # audit events
_WITH_THE_PASS = {_Plain.connect: barrier.connect, _Plain.connect_ex: barrier.connect_ex}


class _Offline:
    def __init__(self) -> None:
        self.notes: Optional[str] = None
        self.ask_at: Optional[int] = None
        self.has_barrier = False
        self._names: Dict[str, str] = {}  # by the addresses that they stand for
        self._stacks: Optional[int] = None  # a descriptor
        self._noted: Set[object] = set()

    def look_up(self, call: Callable[..., Any], host: Any, *args: Any, **options: Any) -> Any:
        """Stands in for `getaddrinfo` and `gethostbyname`."""
        name = os.fsdecode(host) if isinstance(host, bytes) else str(host)
        try:
            found = call(host, *args, **options)
        except socket.gaierror as error:
            if error.errno == socket.EAI_AGAIN:
                if self.ask_at and self.has_barrier:
                    questions.is_allowed(self.ask_at, "lookup")
                port = args[0] if args else options.get("port")
                self._refused(f"{name}:{port}" if port else name, error)
            raise
        if host and len(self._names) < _MOST_NAMES:
            numbers = [found] if isinstance(found, str) else [each[4][0] for each in found]
            self._names.update(dict.fromkeys(set(numbers) - {name}, name))
        return found

    def reach(self, call: Callable[..., Any], own: Any, address: Any, *args: Any) -> Any:
        """Calls a socket's method that names `address`, and notes a refusal."""
        try:
            allowed = None
            if self.ask_at and address is not None and own.family in _FAMILIES:
                allowed = self._ask(own, address, self.ask_at)
            if allowed is not None and self.has_barrier and call in _WITH_THE_PASS:
                return _WITH_THE_PASS[call](own, allowed)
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

    def audit(self, event: str, args: Any) -> None:
        """Asks for a socket of the built-in class too, which gevent uses without our wrappers."""
        if event not in _NAMING_AN_ADDRESS or not (self.ask_at and args[1]):
            return
        is_ours = sys._getframe(1).f_code.co_filename.startswith(WORKER_FOLDER)
        if args[0].family in _FAMILIES and not is_ours:
            try:
                self._ask(args[0], args[1], self.ask_at)
            except OSError as error:
                self._refused(self._written(args[1]), error)
                raise

    def _ask(self, own: Any, address: Any, port: int) -> Any:
        """Returns the address with a numeric host if it may be reached. Raises OSError if not."""
        if own.family == socket.AF_UNIX:
            name = os.fsdecode(address).replace("\0", "@")
            is_missing = not name.startswith("@") and not os.path.exists(address)
            is_allowed = is_missing or questions.is_allowed(port, "address", name, None)
        else:
            address = socket.getaddrinfo(address[0] or None, address[1], own.family)[0][4]
            is_allowed = questions.is_allowed(port, "address", *address[:2])
        if not is_allowed:
            raise OSError(errno.ENETUNREACH, os.strerror(errno.ENETUNREACH))
        return address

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
        if self.notes and (address, *stack) not in self._noted and len(self._noted) < _MOST_NOTES:
            self._noted.add((address, *stack))
            with suppress(OSError), open(self.notes, "a") as file:
                file.write(dumps(note) + "\n")
                if self._stacks is None:
                    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                    self._stacks = os.open(self.notes + retries.STACKS_SUFFIX, flags)
                    faulthandler.register(signal.SIGURG, self._stacks, all_threads=False)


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
    methods = {
        name: _method(getattr(_Plain, name), position)
        for name, position in (dict(positions, sendmsg=3) if ask_at else positions).items()
    }
    for name, method in methods.items():
        setattr(socket.socket, name, method)
    if ask_at and barrier.is_raised():
        _offline.has_barrier = True
        socket.socket.__init__ = _with_datagrams(socket.socket.__init__)  # type: ignore[method-assign]
    elif ask_at:
        if sys.version_info >= (3, 8):
            sys.addaudithook(_offline.audit)
        else:
            guarded = type("socket", (_Plain,), dict(methods, __slots__=()))
            vars(sys.modules["_socket"]).update(socket=guarded, SocketType=guarded)


def note_in(path: str) -> None:
    """Sets the file to which this execution's refused connections are written."""
    _offline.notes = path


def is_python_only() -> bool:
    """Returns whether only Python's own sockets can reach the workload's servers here."""
    return _offline.ask_at is not None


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


def _with_datagrams(initialise: Callable[..., None]) -> Any:
    """Returns a socket's initialiser that shows the pass to make a datagram socket."""

    @functools.wraps(initialise)
    def wrapper(own: Any, *args: Any, **options: Any) -> None:
        given = dict(zip(("family", "type", "proto", "fileno"), args), **options)
        kind = given.get("type", socket.SOCK_STREAM)
        family = socket.AF_INET if given.get("family", -1) == -1 else given["family"]
        if given.get("fileno") is None and family in _FAMILIES and kind & 0xF == socket.SOCK_DGRAM:
            protocol = max(0, given.get("proto", 0))
            initialise(own, family, kind, protocol, barrier.new_descriptor(family, kind, protocol))
        else:
            initialise(own, *args, **options)

    return wrapper


def _method(call: Callable[..., Any], position: int) -> Callable[..., Any]:
    @functools.wraps(call)
    def method(own: Any, *args: Any) -> Any:
        address = args[position] if args and position < len(args) else None
        return _offline.reach(call, own, address, *args)

    return method
