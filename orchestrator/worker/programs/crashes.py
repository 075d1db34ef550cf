"""Threads and processes of a script that fail without failing the script."""

import contextlib
import re
import signal
import sys
import threading
from typing import Any, List, Optional, Set, Tuple

from ..processes import failures

# The exit codes of a process that finished, or that the program itself ended.
_NO_CRASH = (None, 0, -signal.SIGINT, -signal.SIGTERM, -9, 128 + signal.SIGTERM)


class Crashes:
    """Records the threads and processes that fail from now on.

    It adds no frame to their stacks.
    """

    def __init__(self) -> None:
        self._errors: List[str] = []
        self._processes = _Processes()
        # Before Python 3.8 there is no hook, but this is called as the exception is handled.
        name = "excepthook" if hasattr(threading, "excepthook") else "_format_exc"
        original = getattr(threading, name)

        def hook(*arguments: Any) -> Any:
            error = sys.exc_info()[1]
            if isinstance(error, Exception):
                self._errors.append(failures.describe(error)["reason"])
            return original(*arguments)

        setattr(threading, name, hook)
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        """Starts watching processes when multiprocessing starts its first one.

        This is an import hook that never finds a module. multiprocessing imports a `popen_` module
        when it starts its first process. Importing multiprocessing ahead of the script would take
        that time out of the script's imports.
        """
        if name.startswith("multiprocessing.popen_"):
            module = vars(sys.modules["multiprocessing.process"])
            self._processes.update(module["_children"])
            module["_children"] = self._processes

    def described(self, stderr: str) -> List[str]:
        """Returns a phrase for each crash. A process's exception is read from the file `stderr`."""
        found = [f"a thread ended in {error}" for error in self._errors]
        for name, code in self._processes.failed:
            error = _printed_error(stderr, name)
            found.append(f"a process ended with code {code}" + (f": {error}" if error else ""))
        return found


class _Processes(Set[Any]):
    """Stands in for multiprocessing's set of running processes."""

    def __init__(self) -> None:
        self.failed: List[Tuple[str, int]] = []

    def discard(self, process: Any) -> None:
        if process in self and process._popen and process._popen.returncode not in _NO_CRASH:
            self.failed.append((process.name, process._popen.returncode))
        super().discard(process)


def _printed_error(stderr: str, name: str) -> Optional[str]:
    pattern = rf"Process {re.escape(name)}:\n(?:.*\n)*? +File .*\n(?: .*\n)*([\w.]+(?:: .*)?)\n"
    with contextlib.suppress(OSError), open(stderr, encoding="utf-8", errors="replace") as file:
        match = re.search(pattern, file.read())
        return match.group(1)[:400] if match else None
    return None
