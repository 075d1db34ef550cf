"""Reports the programs and native libraries that a workload uses, where nothing can guard them.

On some systems, as on macOS, their connections or writes can be neither refused nor reliably seen.
So the orchestrator is asked before a program starts, and when a library has been loaded. If it says
no, this process ends at once.
"""

import ctypes
import os
import sys
import traceback
from importlib.machinery import ExtensionFileLoader
from typing import Any, Callable, Set

from .. import origins
from . import questions, write_guard

# These modules start programs that only describe the system, or that clear up after a pool.
_HARMLESS_CALLERS = {
    *("platform", "uuid", "ctypes.util"),
    *("multiprocessing.resource_tracker", "multiprocessing.semaphore_tracker"),
}
# The standard library's own native code that opens files to write.
_WRITING_MODULES = {
    "_sqlite3": "sqlite3",
    "_dbm": "dbm.ndbm",
    "_gdbm": "dbm.gnu",
    "_tkinter": "tkinter",
}
_MOST_FRAMES = 10  # that fit in a datagram
_MOST_CHARACTERS = 200


class _Reporter:
    def __init__(self, port: int) -> None:
        self._port = port
        self._known = _loaded_libraries()

    def start_program(self, call: Callable[..., Any], command: Any, *args: Any, **more: Any) -> Any:
        callers = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None)}
        if callers.isdisjoint(_HARMLESS_CALLERS):
            first = command[0] if isinstance(command, (list, tuple)) else command
            name = "sh" if call.__name__ == "system" else os.path.basename(os.fsdecode(first))
            self._ask("program", name[:_MOST_CHARACTERS])
        return call(command, *args, **more)

    def find_spec(self, name: str, *details: Any) -> None:
        """Sees each import, as a finder that finds nothing."""
        if name in _WRITING_MODULES:
            self._ask("module", _WRITING_MODULES[name])

    def report_libraries(self, package: str = "") -> None:
        """Asks about all the new libraries before it ends, so that one answer names every flag."""
        paths = sorted(_loaded_libraries() - self._known)
        refused = [path for path in paths if not questions.is_allowed(self._port, "loaded", path)]
        self._known.update(paths)
        if refused:
            self._ask("library", package or os.path.basename(refused[0]))

    def load_extension(self, create: Callable[..., Any], loader: Any, spec: Any) -> Any:
        if origins.origin_of(spec.origin) != origins.STANDARD:
            module = create(loader, spec)
            self.report_libraries(spec.name.partition(".")[0])
            return module
        # What the standard library loads, such as OpenSSL, connects only through Python's sockets.
        self.report_libraries()  # another extension may be importing this one
        module = create(loader, spec)
        self._known = _loaded_libraries()
        return module

    def find_function(self, find: Callable[..., Any], library: Any, name: Any) -> Any:
        caller = next(f for f, _ in traceback.walk_stack(sys._getframe(2)) if not _is_ctypes(f))
        if origins.origin_of(caller.f_code.co_filename) != origins.WORKER:
            self.report_libraries()
            self._ask("function", str(name))
        return find(library, name)

    def _ask(self, topic: str, name: str) -> None:
        frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_stack(None)]
        users = [frame for frame in frames if os.path.isabs(frame[0])]
        users = [frame for frame in users if not origins.origin_of(frame[0])][:_MOST_FRAMES]
        if not questions.is_allowed(self._port, topic, name, users[::-1]):
            os._exit(1)


def _is_ctypes(frame: Any) -> bool:
    return bool(frame.f_globals is vars(ctypes))


def _loaded_libraries() -> Set[str]:
    if sys.platform == "darwin":
        system = ctypes.CDLL(None)
        name_of = system._dyld_get_image_name
        name_of.restype = ctypes.c_char_p
        return {os.fsdecode(name_of(n) or b"") for n in range(system._dyld_image_count())}
    with open("/proc/self/maps", "rb") as file:
        rows = [line.rstrip(b"\n").split(None, 5) for line in file if b" r-xp " in line]
    return {os.fsdecode(row[5]) for row in rows if row[-1].startswith(b"/")}


def report_to(port: int) -> None:
    """Wraps the ways in which Python starts a program, or reaches native code."""
    reporter = _Reporter(port)
    sys.meta_path.insert(0, reporter)
    starters = ["system", "execv", "execve", "posix_spawn", "posix_spawnp"]
    write_guard.wrap(os, [name for name in starters if hasattr(os, name)], reporter.start_program)
    forker = __import__("_posixsubprocess")
    write_guard.wrap(forker, ["fork_exec"], reporter.start_program)
    if hasattr(sys.modules.get("subprocess"), "_fork_exec"):
        vars(sys.modules["subprocess"])["_fork_exec"] = forker.fork_exec
    create, find = ExtensionFileLoader.create_module, ctypes.CDLL.__getitem__

    def create_module(loader: Any, spec: Any) -> Any:
        return reporter.load_extension(create, loader, spec)

    def get_item(library: Any, name: Any) -> Any:
        return reporter.find_function(find, library, name)

    ExtensionFileLoader.create_module = create_module  # type: ignore[method-assign, assignment]
    ctypes.CDLL.__getitem__ = get_item  # type: ignore[method-assign]
