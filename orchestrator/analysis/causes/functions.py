"""A function as one profile saw it, and what kind of function it is."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from orchestrator.model.profile import COLLECTOR, ROOTS, STATEMENT, Origin

_FORWARDING = re.compile(r"(?<!def )\b\w+\((?:[\w.]+,\s*)*\*\w+,\s*\*\*\w+\)(?!\s*(?::|->))")
_LONGEST_FORWARDER = 45  # lines
_LOOP = re.compile(r"\b(?:for|while)\b[^\n]*(?::\s*$|\bin\b)|\bwhile\b", re.MULTILINE)
_SLOWEST_LINE = 2e-6  # seconds; bytecode alone takes less on any machine
# C functions of these modules are the interpreter at work, not a library's native code.
_INTERPRETER = frozenset(
    {
        *("builtins", "sys", "gc", "re", "_sre", "marshal", "itertools", "collections"),
        *("_abc", "_collections", "_functools", "_imp", "_operator", "_weakref"),
    }
)


@dataclass(frozen=True, eq=False)
class Function:
    path: str
    origin: Origin
    line: int
    name: str  # qualified
    parts: tuple[tuple[int, str], ...] = ()  # its source, if that was stored
    checksum: int = 0  # of its bytecode
    python: str = ""  # the version of that bytecode
    error: float = 0.0  # the relative standard error of its own time, where known

    @cached_property
    def plain_name(self) -> str:
        return self.name.rpartition(".")[2]

    @cached_property
    def source(self) -> str:
        return "".join(text for _, text in self.parts)

    @property
    def identifier(self) -> str:
        return f"{self.path}:{'<module>' if self.name == STATEMENT else self.plain_name}"

    @property
    def title(self) -> str:
        """What a sentence calls it."""
        if self.name == STATEMENT:
            return f"{self.path}:{self.line}" if self.line else self.path
        name = self.name.replace(".<locals>", "")
        if self.name in (*ROOTS, COLLECTOR):
            return name
        if self.origin == "stdlib":
            return f"{PurePosixPath(self.path).parts[0].removesuffix('.py')}.{name}"
        if self.origin == "native" and "." not in name and self.path != "builtins":
            return name if "." in self.path or "_" in self.path else f"{self.path}.{name}"
        return name

    @property
    def place(self) -> str:
        """Where to look, if it has a file."""
        has_file = self.origin in ("user", "library", "stdlib") and self.name != STATEMENT
        return f"{self.path}:{self.line}" if has_file else ""

    @property
    def label(self) -> str:
        """Its title and a short place, for paths and flame graphs."""
        return f"{self.title} ({PurePosixPath(self.place).name})" if self.place else self.title

    @cached_property
    def is_generic(self) -> bool:
        """It works on its caller's behalf, so naming it would not say which file to open."""
        if self.name in (STATEMENT, COLLECTOR):
            return False
        if self.origin == "generated":
            return not self.plain_name.startswith("tf__")  # AutoGraph's copy of a function
        return self.origin in ("stdlib", "native") or self.plain_name in ("<lambda>", "<genexpr>")

    @cached_property
    def is_forwarder(self) -> bool:
        """A decorator's wrapper or a dispatcher, which merges the calls to many functions."""
        nested = "<locals>" in self.name
        if not self.source:
            return nested and bool(re.search("wrap|decorat|handler|inner", self.plain_name))
        short = self.source.count("\n") <= _LONGEST_FORWARDER
        return (nested or (short and self.plain_name == "__call__")) and bool(
            _FORWARDING.search(self.source)
        )

    @property
    def is_native(self) -> bool:
        return self.origin == "native" and self.path not in _INTERPRETER

    def beyond_bytecode(self, calls: float, own: float) -> float:
        """cProfile books operators, ufuncs and Cython to their Python caller.

        A function without a loop cannot spend long in bytecode, so the rest of its time is theirs.
        """
        seconds = own - calls * self.source.count("\n") * _SLOWEST_LINE
        return seconds if seconds > 0 and self.source and not _LOOP.search(self.source) else 0.0

    def mentions(self, other: "Function") -> bool:
        """Whether its source names the other function, or the class of a special method."""
        words = other.name.split(".")
        word = words[-2] if other.plain_name.startswith("__") and words[:-1] else words[-1]
        return word in self._words

    @cached_property
    def _words(self) -> frozenset[str]:
        """For generated code, which has no source, the name of what it stands in for."""
        return frozenset(re.findall(r"\w+", self.source or self.plain_name))
