"""Gives functions names that are the same on every machine.

The names hold no absolute path, memory address or random name of a temporary file.
"""

import dis
import importlib.machinery
import inspect
import os
import re
import sys
import tempfile
from types import CodeType
from typing import Any, Dict, List, NamedTuple, Optional, Tuple, Union

from .. import origins

_STDLIB = os.path.dirname(os.path.realpath(os.__file__))
_PROGRAMS = os.path.realpath(os.path.dirname(sys.executable))
_TEMPORARY = re.compile(r"(?:tmp|__autograph_generated_file)\w{8}\.py")
_FROZEN = re.compile(r"<frozen ([\w.]+)>")
_ADDRESS = re.compile(r"(?: at)? ?0x[0-9a-fA-F]+")
_METHOD = re.compile(r"<(?:method|slot wrapper) '(.+)' of '(.+)' objects>")
_FUNCTION = re.compile(r"<(?:built-in method |built-in function |\w*function )?([^\s>]+)")


class Name(NamedTuple):
    path: str
    origin: str
    line: int
    name: str


class _ReadOnlyLoader(importlib.machinery.SourceFileLoader):
    def set_data(self, *_: Any, **__: Any) -> None:
        """Writes no bytecode into the environment or the user's folder."""


class Namer:
    def __init__(self, roots: List[str]) -> None:
        self._roots = [os.path.realpath(root) for root in roots]
        self._places: Dict[str, Tuple[str, str]] = {}
        self._outlines: Dict[str, Dict[Tuple[int, str], str]] = {}

    def name(self, code: Union[CodeType, str]) -> Name:
        if isinstance(code, str):
            return _native_name(code)
        path, origin = self.place(code.co_filename)
        name = getattr(code, "co_qualname", None) or self._qualify(code)
        return Name(path, origin, 0 if origin == "generated" else code.co_firstlineno, name)

    def place(self, filename: str) -> Tuple[str, str]:
        """Returns a file's relative path, and whose it is, such as "user" or "library"."""
        if filename not in self._places:
            path, origin = self._locate(source_file(filename))
            self._places[filename] = path.replace(os.sep, "/"), origin
        return self._places[filename]

    def _locate(self, filename: str) -> Tuple[str, str]:
        if filename.startswith("<"):
            plain = re.fullmatch(r"<[A-Za-z_ ]+>", filename)
            return (filename if plain else "<generated>"), "generated"
        real = os.path.realpath(filename)
        folder, base = os.path.split(real)
        if _TEMPORARY.fullmatch(base) and folder == os.path.realpath(tempfile.gettempdir()):
            return "<generated>", "generated"
        if folder == _PROGRAMS and not base.endswith(".py"):  # a console script
            return base, "library"
        # Installers link files into site-packages from a cache, so the path as given counts too.
        for path in (os.path.abspath(filename), real):
            home = origins.home_of(path, self._roots)
            if home and home.origin != origins.WORKER:
                return home.name_of(path), home.origin
        while os.path.isfile(os.path.join(folder, "__init__.py")) and os.path.basename(folder):
            folder = os.path.dirname(folder)
        return os.path.relpath(real, folder), "library"

    def function_at(self, filename: str, line: int) -> str:
        """Returns the name of the innermost function that has code on a line, or ""."""
        waiting = list(filter(None, [_compiled(filename)]))
        for code in waiting:
            waiting += [each for each in code.co_consts if type(each) is CodeType]
        holding = (c for c in reversed(waiting) if line in dict(dis.findlinestarts(c)).values())
        return next((self.name(code).name for code in holding if code.co_name[0] != "<"), "")

    def _qualify(self, code: CodeType) -> str:
        """Returns the qualified name of a function.

        Before 3.11 a code object does not know its class, but its module's code does.
        """
        filename = code.co_filename
        if filename not in self._outlines:
            outline = self._outlines.setdefault(filename, {})
            module = _compiled(filename)
            if module is not None:
                _outline(module, "", outline)
        return self._outlines[filename].get((code.co_firstlineno, code.co_name), code.co_name)


def source_file(filename: str) -> str:
    """Returns the source file of a frozen module, and any other name as it is.

    Which modules are frozen depends on the Python version; their files do not.
    """
    frozen = _FROZEN.fullmatch(filename)
    return os.path.join(_STDLIB, *frozen.group(1).split(".")) + ".py" if frozen else filename


def _compiled(filename: str) -> Optional[CodeType]:
    try:
        return _ReadOnlyLoader("_", source_file(filename)).get_code("_")
    except (OSError, SyntaxError, ValueError, ImportError, EOFError):
        return None


def _outline(code: CodeType, prefix: str, names: Dict[Tuple[int, str], str]) -> None:
    for inner in code.co_consts:
        if type(inner) is CodeType:
            name = names[inner.co_firstlineno, inner.co_name] = prefix + inner.co_name
            comprehension = inner.co_name.startswith("<") and inner.co_name != "<lambda>"
            function = inner.co_flags & inspect.CO_OPTIMIZED and not comprehension
            _outline(inner, name + (".<locals>." if function else "."), names)


def _native_name(label: str) -> Name:
    label = _ADDRESS.sub("", label)
    method = _METHOD.fullmatch(label)
    if method:
        module, _, owner = method.group(2).rpartition(".")
        return Name(module or "builtins", "native", 0, owner + "." + method.group(1))
    function = _FUNCTION.match(label.replace("<locals>.", ""))
    dotted = function.group(1) if function else label
    if label.startswith("<function "):  # a C method, labelled with the Python one that overrides it
        return Name("builtins", "native", 0, dotted)
    module, _, name = dotted.rpartition(".")
    return Name(module or "builtins", "native", 0, name)
