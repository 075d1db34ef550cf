"""One profile as a call graph: seconds per call of the case, with cProfile's overhead taken out."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from orchestrator.model.profile import (
    BRANCHES,
    CASE,
    COLLECTOR,
    ROOTS,
    STATEMENT,
    FileOrigin,
    Profile,
    Section,
)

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

T = TypeVar("T", bound=Hashable)

_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>")
_WAITS = frozenset({"acquire", "__enter__", "get", "select", "poll", "_accept", "waitpid", "sleep"})
_WAITING_MODULES = frozenset(
    {"_thread", "_queue", "_multiprocessing", "select", "_socket", "posix", "time"}
)
_PIPE_WAITS = ("Connection._recv", "Connection._send")  # a pool's worker that has no task
_LONG_CALL = 10_000  # nanoseconds; a shorter C call cannot be waiting for another thread
_SWEEPS = 4  # over cycles; a graph without any needs one


@dataclass(frozen=True, eq=False)
class Function:
    path: str
    origin: FileOrigin
    line: int
    name: str  # qualified
    parts: tuple[tuple[int, str], ...] = ()  # its source, if that was stored
    checksum: int = 0  # of its bytecode
    python: str = ""  # the version of that bytecode
    error: float = 0.0  # the relative standard error of its own time, where known
    is_exit: bool = False  # the statement that stands for what Python does after the last line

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
        if self.is_exit:
            return f"{self.path} at exit"
        if self.name == STATEMENT:
            return f"{self.path}:{self.line}" if self.line else self.path
        name = self.name.replace(".<locals>", "")
        if self.name in (*ROOTS, COLLECTOR):
            return name
        if self.origin == "stdlib":
            return f"{self.path.partition('/')[0].removesuffix('.py')}.{name}"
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
        return f"{self.title} ({self.place.rpartition('/')[2]})" if self.place else self.title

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


@dataclass(slots=True)
class Cost:
    calls: float = 0.0
    own: float = 0.0
    total: float = 0.0


@dataclass
class CallGraph:
    root: Function
    costs: dict[Function, Cost] = field(default_factory=lambda: defaultdict(Cost))
    callees: dict[Function, dict[Function, Cost]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(Cost))
    )

    @property
    def seconds(self) -> float:
        return sum(cost.own for cost in self.costs.values())

    def scale(self, calls: float, time: float) -> None:
        edges = [cost for callees in self.callees.values() for cost in callees.values()]
        for cost in [*self.costs.values(), *edges]:
            cost.calls *= calls
            cost.own *= time
            cost.total *= time


def postorder(root: T, children: Callable[[T], Iterable[T]]) -> list[T]:
    """Callees before their callers, cycles apart."""
    order, seen, stack = [], {root}, [(root, iter(children(root)))]
    while stack:
        for child in stack[-1][1]:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children(child))))
                break
        else:
            order.append(stack.pop()[0])
    return order


def build_graph(
    profile: Profile, line: int | None = None, exit_line: int | None = None
) -> CallGraph:
    """`line` keeps one statement of a script."""
    functions = _list_functions(profile, exit_line)
    root = next((f for f in functions if f.name == CASE), Function("", "generated", 0, CASE))
    graph = CallGraph(root)
    sections = [section for section in profile.corrected_sections() if line in (None, section.line)]
    owns = [_own_times(section, functions, profile) for section in sections]
    for section, own in zip(sections, owns, strict=True):
        for main, main_own in zip(sections, owns, strict=True):
            if section.other_threads and not main.other_threads and main.line == section.line:
                _replace_waiting(main, main_own, section, own, functions)
    for section, own in zip(sections, owns, strict=True):
        _add_section(graph, section, own, functions, profile.calls)
    graph.costs[root].calls = profile.calls
    graph.costs[root].total = graph.seconds
    graph.scale(1 / max(profile.calls, 1), 1e-9 / max(profile.calls, 1))
    return graph


def _list_functions(profile: Profile, exit_line: int | None) -> list[Function]:
    parts = {source.function: tuple(source.parts) for source in profile.sources}
    python = profile.python.rpartition(".")[0]
    errors = dict(profile.errors)
    functions = []
    for index, (file_index, line, name, checksum) in enumerate(profile.functions):
        file, source = profile.files[file_index], parts.get(index, ())
        error, is_exit = errors.get(index, 0.0), (name, line) == (STATEMENT, exit_line)
        functions.append(
            Function(file.path, file.origin, line, name, source, checksum, python, error, is_exit)
        )
    return functions


def _own_times(section: Section, functions: list[Function], profile: Profile) -> dict[int, float]:
    overhead = profile.overhead
    own = {tally.function: float(tally.own) for tally in section.tallies}
    waited: dict[int, int] = defaultdict(int)
    for edge in section.edges:
        native = functions[edge.callee].origin == "native"
        for index, cost in (
            (edge.callee, overhead.native_callee if native else overhead.python_callee),
            (edge.caller, overhead.native_caller if native else overhead.python_caller),
        ):
            own[index] = own.get(index, 0.0) - edge.calls * cost
        if section.other_threads and native and functions[edge.caller].name in _PIPE_WAITS:
            own[edge.callee] -= edge.own
            waited[edge.callee] += edge.own
    for tally in section.tallies:
        # The overhead is itself an estimate, and no call is free.
        own[tally.function] = max(own[tally.function], (tally.own - waited[tally.function]) / 10)
        function = functions[tally.function]
        # The user's loops are left alone: their time is as likely to be in operators.
        if function.origin in ("library", "stdlib"):
            unseen = 1e9 * function.beyond_bytecode(tally.calls, own[tally.function] / 1e9)
            own[tally.function] = unseen + (own[tally.function] - unseen) / overhead.bytecode
        if section.other_threads and _is_wait(function):
            own[tally.function] = 0.0
    return {index: max(time, 0.0) for index, time in own.items()}


def _is_wait(function: Function) -> bool:
    return function.path in _WAITING_MODULES and function.plain_name in _WAITS


def _replace_waiting(
    main: Section,
    main_own: dict[int, float],
    threads: Section,
    thread_own: dict[int, float],
    functions: list[Function],
) -> None:
    """Other threads' time stands in for the main thread's waiting, or it would count twice."""
    blocking = [
        tally.function
        for tally in main.tallies
        if functions[tally.function].is_native and tally.own > tally.calls * _LONG_CALL
    ]
    blocked = sum(main_own[index] for index in blocking)
    spent = {t.function: float(t.own) for t in threads.tallies if thread_own[t.function]}
    # A native call on another thread, such as a read, delays nothing while the main one runs on.
    native = {index: time for index, time in spent.items() if functions[index].is_native}
    delaying = min(1.0, blocked / max(sum(native.values()), 1))
    for index in native:
        thread_own[index] *= delaying
        spent[index] *= delaying
    busy = sum(spent.values())
    # Threads that queue for the interpreter's lock add up to more than the clock allows.
    room = max(blocked, sum(main_own.values()) / 2)
    if busy > room:
        for index in thread_own:
            thread_own[index] *= room / busy
        busy = room
    for waits in (True, False):
        group = [index for index in blocking if _is_wait(functions[index]) == waits]
        available = sum(main_own[index] for index in group)
        taken = min(busy, available)
        busy -= taken
        for index in group:
            main_own[index] *= 1 - taken / available if available else 1


def _total_factors(section: Section, own: dict[int, float], roots: list[int]) -> dict[int, float]:
    """For each function, its corrected total time over the recorded one."""
    callees: dict[int, dict[int, int]] = defaultdict(dict)
    for edge in section.edges:
        callees[edge.caller][edge.callee] = edge.total
    tallies = {tally.function: tally for tally in section.tallies}
    overall = sum(own.values()) / max(sum(tally.own for tally in section.tallies), 1)
    factors: dict[int, float] = defaultdict(lambda: overall)
    order = postorder(-1, lambda index: roots if index < 0 else callees[index])
    for index in [index for index in order if index in tallies] * _SWEEPS:
        tally, below = tallies[index], callees[index]
        corrected = own[index] + sum(total * factors[callee] for callee, total in below.items())
        # Under recursion, the parts add up to more than the whole.
        factors[index] = corrected / max(tally.total, tally.own + sum(below.values()), 1)
    return factors


def _hosts(section: Section, functions: list[Function]) -> dict[int, int]:
    """The function that each comprehension is written in. Python 3.12 inlines most of them."""
    by_name = defaultdict(list)
    for tally in section.tallies:
        function = functions[tally.function]
        name = "" if function.name == STATEMENT else function.name
        by_name[function.path, name].append(tally.function)
    hosts = {}
    for tally in section.tallies:
        function = functions[tally.function]
        if function.plain_name not in _COMPREHENSIONS:
            continue
        words = function.name.split(".")
        while words and words[-1] in (*_COMPREHENSIONS, "<locals>"):
            words.pop()
        candidates = by_name.get((function.path, ".".join(words)), [])
        above = [index for index in candidates if functions[index].line <= function.line]
        if above:
            hosts[tally.function] = max(above, key=lambda index: functions[index].line)
    return hosts


def _add_section(
    graph: CallGraph, section: Section, own: dict[int, float], functions: list[Function], calls: int
) -> None:
    roots = [tally.function for tally in section.tallies if functions[tally.function].name in ROOTS]
    factors = _total_factors(section, own, roots)
    hosts = _hosts(section, functions)
    for tally in section.tallies:
        function = functions[hosts.get(tally.function, tally.function)]
        cost = graph.costs[function]
        cost.own += own[tally.function]
        if tally.function in hosts:
            continue
        total = tally.total * factors[tally.function]
        cost.calls = calls if function.name in ROOTS else cost.calls + tally.calls
        cost.total += total
        if function.name in (STATEMENT, *BRANCHES):
            entry = graph.callees[_parent(graph, function, section, functions)][function]
            entry.calls = calls
            entry.total += total
    for edge in section.edges:
        if edge.callee not in hosts:
            caller = functions[hosts.get(edge.caller, edge.caller)]
            cost = graph.callees[caller][functions[edge.callee]]
            cost.calls += edge.calls
            cost.total += edge.total * factors[edge.callee]
    if section.other_threads and roots:
        statement = _parent(graph, functions[roots[0]], section, functions)
        if statement is not graph.root:
            graph.costs[statement].total += sum(own.values())
            graph.callees[graph.root][statement].total += sum(own.values())


def _parent(
    graph: CallGraph, root: Function, section: Section, functions: list[Function]
) -> Function:
    """Other threads hang under the statement during which they ran."""
    if root.name == STATEMENT:
        return graph.root
    return next((f for f in functions if (f.name, f.line) == (STATEMENT, section.line)), graph.root)
