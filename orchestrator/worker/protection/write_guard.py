"""Refuses writes outside the allowed folders, with Landlock and by wrapping built-in functions."""

import builtins
import contextlib
import errno
import fcntl
import functools
import io
import os
import struct
import sys
from abc import ABCMeta
from typing import Any, Callable, List, Optional, Sequence, cast

from ..after_import import when_loaded
from ..protocol import WRITES_SUFFIX
from . import isolation

_SYS_LANDLOCK_CREATE_RULESET = 444
_SYS_LANDLOCK_ADD_RULE = 445
_SYS_LANDLOCK_RESTRICT_SELF = 446
_ASK_VERSION = 1
_RULE_PATH_BENEATH = 1
# Writing, removing and making files; version 2 adds moving them, and version 3 truncating.
_WRITING_RIGHTS = {1: 0x1FF2, 2: 0x3FF2, 3: 0x7FF2}

_notes: List[str] = []

_F_GETPATH = 50  # macOS
_WRITING_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC


def landlock_version() -> int:
    """Returns the version of the kernel's Landlock, or 0 where there is none."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            return isolation.system_call(_SYS_LANDLOCK_CREATE_RULESET, 0, 0, _ASK_VERSION)
    return 0


def install(writable: Sequence[str], kept: Sequence[str]) -> None:
    """Refuses this process's writes outside the `writable` folders, and to the `kept` paths.

    Landlock also restricts native code and other programs. What Landlock misses is checked in
    Python. That includes writes to the `kept` paths, since they lie inside the writable folders.
    """
    check_in_python(writable, kept)
    if landlock_version():
        restrict(writable)


def check_in_python(writable: Sequence[str], kept: Sequence[str]) -> None:
    """Wraps those of Python's functions whose writes this kernel's Landlock would not refuse."""
    checks = _Checks(writable, kept)
    changes = ["chmod", "chown", "chflags", "setxattr", "removexattr", "truncate", "utime"]
    wrap(os, [name for name in changes if hasattr(os, name)], checks.change)
    if landlock_version() and not kept:  # the kernel refuses these, and they only need noting
        wrap(os, ["mkdir"], functools.partial(_if_denied, checks.entry))
        wrap(os, ["open"], functools.partial(_if_denied, checks.open_descriptor))
        for module in (builtins, io):
            wrap(module, ["open"], functools.partial(_if_denied, checks.open_file))
        return
    entries = ["mkdir", "mkfifo", "mknod", "remove", "rmdir", "unlink", "lchown", "lchmod"]
    wrap(os, [name for name in entries if hasattr(os, name)], checks.entry)
    wrap(os, ["link"], checks.rename)  # the new name could be written to
    wrap(os, ["symlink"], checks.symlink)
    wrap(os, ["rename", "replace"], checks.rename)
    wrap(os, ["open"], checks.open_descriptor)
    for module in (builtins, io):
        wrap(module, ["open"], checks.open_file)
    vars(io)["FileIO"] = _checked_file_class(checks)
    for name, guard in [
        ("readline", checks.history),
        ("ssl", checks.keys),
        ("socket", checks.bind),
    ]:
        when_loaded(name, guard)
    if kept and sys.version_info >= (3, 8):
        wrap(__import__("_posixshmem"), ["shm_open", "shm_unlink"], checks.shared_memory)


def _if_denied(*args: Any, **options: Any) -> Any:
    """Takes a check, a function and its arguments, and runs the check only if the call fails."""
    try:
        return args[1](*args[2:], **options)
    except PermissionError:
        pass
    return args[0](*args[1:], **options)


def note_in(path: str) -> None:
    """Sets the file that gets the path of the first write that this execution is refused."""
    _notes[:] = [path + WRITES_SUFFIX]


def _note(refused: str) -> None:
    with contextlib.suppress(OSError, IndexError), open(_notes.pop(), "wb") as file:
        file.write(os.fsencode(refused))


def restrict(writable: Sequence[str]) -> None:
    rights = _WRITING_RIGHTS[min(landlock_version(), max(_WRITING_RIGHTS))]
    handled = struct.pack("Q", rights)
    rules = isolation.system_call(_SYS_LANDLOCK_CREATE_RULESET, handled, len(handled), 0)
    for folder in filter(os.path.isdir, writable):
        descriptor = os.open(folder, isolation.O_PATH)
        rule = struct.pack("=Qi", rights, descriptor)
        isolation.system_call(_SYS_LANDLOCK_ADD_RULE, rules, _RULE_PATH_BENEATH, rule, 0)
        os.close(descriptor)
    isolation.gain_no_privileges()
    isolation.system_call(_SYS_LANDLOCK_RESTRICT_SELF, rules, 0)
    os.close(rules)


def _folder_of(descriptor: Optional[int]) -> str:
    if descriptor is None:
        return ""
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, _F_GETPATH, bytes(1024)).rstrip(b"\0"))
    return f"/proc/self/fd/{descriptor}"


class _Checks:
    """Checks the paths that Python's own functions write to.

    These are wrappers, since an audit hook needs Python 3.8 and slows every call of `id`.
    """

    def __init__(self, writable: Sequence[str], kept: Sequence[str]) -> None:
        self._kept = tuple(os.path.join(path, "") for path in kept)
        self._writable = tuple(os.path.join(os.path.realpath(path), "") for path in writable)

    def _check(self, path: Any, follows_link: bool, dir_fd: Optional[int] = None) -> None:
        if isinstance(path, int):
            return
        folder, name = os.path.split(os.path.join(_folder_of(dir_fd), os.fsdecode(path)))
        real = os.path.join(os.path.realpath(folder), name)
        real = os.path.join(os.path.realpath(real) if follows_link else real, "")
        if not real.startswith(self._writable) or real.startswith(self._kept):
            _note(os.path.dirname(real))
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), os.fspath(path))

    def change(self, call: Callable[..., Any], path: Any, *args: Any, **options: Any) -> Any:
        self._check(path, options.get("follow_symlinks", True), options.get("dir_fd"))
        return call(path, *args, **options)

    def entry(self, call: Callable[..., Any], path: Any, *args: Any, **options: Any) -> Any:
        exists_already = call.__name__ == "mkdir" and os.path.lexists(path)
        if not exists_already:
            self._check(path, False, options.get("dir_fd"))
        return call(path, *args, **options)

    def rename(self, call: Callable[..., Any], src: Any, dst: Any, **options: Any) -> Any:
        self._check(src, False, options.get("src_dir_fd"))
        self._check(dst, False, options.get("dst_dir_fd"))
        return call(src, dst, **options)

    def symlink(self, call: Callable[..., Any], src: Any, dst: Any, *args: Any, **more: Any) -> Any:
        self._check(dst, False, more.get("dir_fd"))
        return call(src, dst, *args, **more)

    def open_descriptor(
        self, call: Callable[..., Any], path: Any, flags: int, *args: Any, **options: Any
    ) -> Any:
        if flags & _WRITING_FLAGS:
            self._check(path, True, options.get("dir_fd"))
        return call(path, flags, *args, **options)

    def open_file(
        self, call: Callable[..., Any], file: Any, mode: str = "r", *args: Any, **options: Any
    ) -> Any:
        if mode.strip("rbtU"):
            self._check(file, True)
        return call(file, mode, *args, **options)

    def shared_memory(self, call: Callable[..., Any], name: str, *args: Any, **options: Any) -> Any:
        self._check("/dev/shm/" + name.lstrip("/"), False)
        return call(name, *args, **options)

    def history(self, readline: Any) -> None:
        def write(call: Callable[..., Any], *args: Any) -> Any:
            named = [each for each in args if each is not None and not isinstance(each, int)]
            self._check(named[0] if named else os.path.expanduser("~/.history"), True)
            return call(*args)

        names = ["write_history_file", "append_history_file"]
        wrap(readline, [name for name in names if hasattr(readline, name)], write)

    def keys(self, ssl: Any) -> None:
        log = getattr(ssl.SSLContext, "keylog_filename", None)

        def set_log(context: Any, path: Any) -> None:
            if path is not None:
                self._check(path, True)
            cast(Any, log).__set__(context, path)

        if log is not None:
            ssl.SSLContext.keylog_filename = property(log.__get__, set_log)

    def bind(self, socket: Any) -> None:
        plain = socket.socket.bind

        def bind(own: Any, address: Any) -> None:
            if own.family == socket.AF_UNIX and os.fsdecode(address)[:1].strip("\0"):
                self._check(address, False)
            plain(own, address)

        socket.socket.bind = bind


def _checked_file_class(checks: _Checks) -> type:
    """Returns a stand-in for `io.FileIO` that checks its path. Every raw file is its instance."""
    plain = io.FileIO

    class Alike(ABCMeta):
        def __instancecheck__(cls, instance: Any) -> bool:
            return type.__instancecheck__(plain if cls is FileIO else cls, instance)

    class FileIO(io.FileIO, metaclass=Alike):
        def __init__(self, file: Any, mode: str = "r", *args: Any, **options: Any) -> None:
            checks.open_file(super().__init__, file, mode, *args, **options)

    return FileIO


class _Wrapped:
    """A wrapped built-in. Like the original, it pickles by name and never binds as a method."""

    def __init__(self, original: Any, wrapper: Callable[..., Any], module: str) -> None:
        self._call = functools.partial(wrapper, original)
        functools.update_wrapper(self, original, updated=())
        self.__module__ = module

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(*args, **options)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def wrap(module: Any, names: Sequence[str], wrapper: Callable[..., Any]) -> None:
    """Replaces a module's functions. `wrapper` gets the original, then the call's arguments."""
    for name in names:
        original = getattr(module, name)
        wrapped = _Wrapped(original, wrapper, module.__name__)
        setattr(module, name, wrapped)
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            if original in able:
                able.add(wrapped)
