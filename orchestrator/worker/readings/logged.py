"""Notes what is logged at the level of a warning, since the printed line may not show its level.

Only a message that a handler formats is noted, so one that the program silenced is not. The hook is
not on the stack while a handler runs, and `logging` is not imported before the program imports it.
"""

import contextlib
import functools
import json
import os
import sys
from importlib.machinery import PathFinder
from typing import Any, Set

NOTES_SUFFIX = ".logged"  # of the notes' file, after the name of the file of standard error

_MOST_NOTES = 2000  # of a program, or of one test
_LONGEST_MESSAGE = 2000
_WITHOUT_DIGITS = str.maketrans("", "", "0123456789")


class _Notes:
    """The file of notes. Each line is JSON: a test's name or "", a category and a message."""

    def __init__(self) -> None:
        self.path = self._test = ""
        self._noted: Set[int] = set()

    def begin_test(self, name: str) -> None:
        self._test, self._noted = name, set()

    def add(self, category: str, message: str) -> None:
        message = message[:_LONGEST_MESSAGE]
        key = hash(message.translate(_WITHOUT_DIGITS))
        if not self.path or key in self._noted or len(self._noted) >= _MOST_NOTES:
            return
        self._noted.add(key)
        with contextlib.suppress(OSError):
            descriptor = os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            try:
                os.write(descriptor, json.dumps([self._test, category, message]).encode() + b"\n")
            finally:
                os.close(descriptor)


notes = _Notes()


def note_warnings(stderr: str) -> None:
    """Notes each warning that is logged from now on, in a file beside `stderr`."""
    notes.path = stderr + NOTES_SUFFIX
    if "logging" in sys.modules:
        _hook(sys.modules["logging"])
    else:
        sys.meta_path.insert(0, _Finder())


class _Finder:
    """An import hook that has `logging` hooked as soon as it is loaded."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> Any:
        spec: Any = PathFinder.find_spec(name) if name == "logging" else None
        if spec and spec.loader:

            def exec_module(module: Any) -> None:
                del spec.loader.exec_module
                spec.loader.exec_module(module)
                _hook(module)

            spec.loader.exec_module = exec_module
        return spec


def _hook(logging: Any) -> None:
    if not hasattr(logging, "LogRecord"):  # it is a file of the user's
        return
    original = logging.LogRecord.getMessage

    @functools.wraps(original)
    def get_message(record: Any) -> Any:
        message = original(record)
        if record.levelno == logging.WARNING:
            notes.add(str(record.name), message)
        return message

    logging.LogRecord.getMessage = get_message
