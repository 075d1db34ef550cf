"""Turns one profile into a call graph, in seconds per call and without cProfile's overhead."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from orchestrator.model.profile import (
    BRANCHES,
    CASE,
    CHILDREN,
    COLLECTOR,
    ROOTS,
    STATEMENT,
    FileOrigin,
    Profile,
    Section,
)

_FORWARDING = re.compile(r"(?<!def )\b\w+\((?:[\w.]+,\s*)*\*\w+,\s*\*\*\w+\)(?!\s*(?::|->))")
_MOST_FORWARDER_LINES = 45  # a longer `__call__` does work of its own
_LOOP = re.compile(r"\b(?:for|while)\b[^\n]*(?::\s*$|\bin\b)|\bwhile\b", re.MULTILINE)
_MOST_SECONDS_PER_LINE = 2e-6  # a line's bytecode alone takes less on any machine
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
_RECEIVES = frozenset({"recv", "recv_into", "recvfrom", "recvmsg"})
_SHORTEST_WAIT_NANOSECONDS = 10_000  # a shorter C call cannot be waiting for another thread
_SWEEPS_OVER_CYCLES = 4  # a graph without any cycle needs only one


@dataclass(frozen=True, eq=False)
class Function:
    """A profiled function on one side, with its source if that was stored."""

    path: str
    origin: FileOrigin
    line: int
    name: str  # qualified
    parts: tuple[tuple[int, str], ...] = ()  # its source, if that was stored
    checksum: int = 0  # of its bytecode
    python: str = ""  # the version of that bytecode
    error: float = 0.0  # the relative standard error of its own time, where known
    is_exit: bool = False  # the statement that stands for what Python does after the last line
    is_coroutine: bool = False

    @cached_property
    def plain_name(self) -> str:
        return self.name.rpartition(".")[2]

    @cached_property
    def source(self) -> str:
        return "".join(text for _, text in self.parts)

    @property
    def identifier(self) -> str:
        """Returns the `path:name` by which `summary.json` and known fixes refer to the function."""
        return f"{self.path}:{'<module>' if self.name == STATEMENT else self.plain_name}"

    @property
    def title(self) -> str:
        """Returns the name by which a sentence of the report refers to the function."""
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
        """Returns the function's `path:line`, or "" if it has no file to open."""
        has_file = self.origin in ("user", "library", "stdlib") and self.name != STATEMENT
        return f"{self.path}:{self.line}" if has_file else ""

    @property
    def label(self) -> str:
        """Returns the function's title with its file name and line, for paths and flame graphs."""
        return f"{self.title} ({self.place.rpartition('/')[2]})" if self.place else self.title

    @cached_property
    def is_generic(self) -> bool:
        """Returns whether the function is a general-purpose helper, such as a builtin or a lambda.

        Naming such a function as a cause would not tell the reader which file to open.
        """
        if self.name in (STATEMENT, COLLECTOR):
            return False
        if self.origin == "generated":
            return not self.plain_name.startswith("tf__")  # AutoGraph's copy of a function
        return self.origin in ("stdlib", "native") or self.plain_name in ("<lambda>", "<genexpr>")

    @cached_property
    def is_forwarder(self) -> bool:
        """Returns whether the function only passes calls on, as a decorator's wrapper does.

        A profile merges the calls that go through one wrapper, even if they are meant for many
        different functions.
        """
        nested = "<locals>" in self.name
        if not self.source:
            return nested and bool(re.search("wrap|decorat|handler|inner", self.plain_name))
        short = self.source.count("\n") <= _MOST_FORWARDER_LINES
        return (nested or (short and self.plain_name == "__call__")) and bool(
            _FORWARDING.search(self.source)
        )

    @property
    def is_native(self) -> bool:
        """Returns whether this is a C function of a library, rather than of the interpreter."""
        return self.origin == "native" and self.path not in _INTERPRETER

    def beyond_bytecode(self, calls: float, own: float) -> float:
        """Returns how many seconds of the self time `own` must have been spent in native code.

        cProfile counts operators, ufuncs and Cython as self time of their Python caller. A function
        without a loop cannot spend long in bytecode, so the rest of its self time belongs to such
        native code. Returns 0 if the function has a loop, or no stored source.
        """
        seconds = own - calls * self.source.count("\n") * _MOST_SECONDS_PER_LINE
        return seconds if seconds > 0 and self.source and not _LOOP.search(self.source) else 0.0

    def mentions(self, other: "Function") -> bool:
        """Returns whether this function's source contains the name of `other`.

        If `other` is a special method, such as `__call__`, the name of its class is looked for.
        """
        words = other.name.split(".")
        word = words[-2] if other.plain_name.startswith("__") and words[:-1] else words[-1]
        return word in self._words

    @cached_property
    def _words(self) -> frozenset[str]:
        """Returns the words of the function's source, or of its name if it has no source.

        Generated code has no source, but is named after the function that it replaces.
        """
        return frozenset(re.findall(r"\w+", self.source or self.plain_name))


@dataclass(slots=True)
class Cost:
    """A number of calls, their self time (`own`), and their time with callees (`total`)."""

    calls: float = 0.0
    own: float = 0.0
    total: float = 0.0

    def add(self, other: "Cost") -> None:
        self.calls += other.calls
        self.own += other.own
        self.total += other.total


@dataclass
class CallGraph:
    """The cost of each function on one side, and of the calls from each function to another."""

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
    """Returns every node that `root` reaches, children before their parents except in cycles."""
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
    """Builds the call graph of a profile, in seconds per call of the case.

    If `line` is given, only the script's statement that starts there is kept. `exit_line` is the
    line number that stands for the script's exit.
    """
    functions = _list_functions(profile, exit_line)
    root = next((f for f in functions if f.name == CASE), Function("", "generated", 0, CASE))
    graph = CallGraph(root)
    sections = [section for section in profile.sections if line in (None, section.line)]
    owns = [_own_times(section, functions, profile) for section in sections]
    timed = list(zip(sections, owns, strict=True))
    mains = [(section, own) for section, own in timed if not section.other_threads]
    for section, own in sorted(timed, key=lambda each: each[0].asleep):
        if section.other_threads:
            _replace_waiting(mains, section, own, functions)
    for section, own in timed:
        _add_section(graph, section, own, functions, profile.calls)
    graph.costs[root].calls = profile.calls
    graph.costs[root].total = graph.seconds
    graph.scale(1 / max(profile.calls, 1), 1e-9 / max(profile.calls, 1))
    return graph


def _list_functions(profile: Profile, exit_line: int | None) -> list[Function]:
    parts = {source.function: tuple(source.parts) for source in profile.sources}
    python = profile.python.rpartition(".")[0]
    errors, coroutines = dict(profile.errors), set(profile.coroutines)
    functions = []
    for index, (file_index, line, name, checksum) in enumerate(profile.functions):
        file, source = profile.files[file_index], parts.get(index, ())
        error, is_exit = errors.get(index, 0.0), (name, line) == (STATEMENT, exit_line)
        kind = is_exit, index in coroutines
        functions.append(
            Function(file.path, file.origin, line, name, source, checksum, python, error, *kind)
        )
    return functions


def _own_times(section: Section, functions: list[Function], profile: Profile) -> dict[int, float]:
    """Returns each function's self time in nanoseconds, keyed by the function's index.

    The profiler's overhead is subtracted, and so is the time that background threads spent waiting.
    """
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
    has_server = section.other_threads and _has_server([functions[index] for index in own])
    for tally in section.tallies:
        # The overhead is itself an estimate, and no call is free.
        own[tally.function] = max(own[tally.function], (tally.own - waited[tally.function]) / 10)
        function = functions[tally.function]
        # The user's loops are left alone: their time is as likely to be in operators.
        if function.origin in ("library", "stdlib"):
            unseen = 1e9 * function.beyond_bytecode(tally.calls, own[tally.function] / 1e9)
            own[tally.function] = unseen + (own[tally.function] - unseen) / overhead.bytecode
        if (section.other_threads and _is_wait(function)) or (has_server and _awaits(function)):
            own[tally.function] = 0.0
    return {index: max(time, 0.0) for index, time in own.items()}


def _is_wait(function: Function) -> bool:
    return function.path in _WAITING_MODULES and function.plain_name in _WAITS


def _has_server(functions: list[Function]) -> bool:
    """Returns whether these functions are those of child processes, of which one is a server.

    uvloop listens in native code, where the profiler does not see it.
    """
    listens = any(f.name == "socket.listen" or f.path.startswith("uvloop/") for f in functions)
    return listens and any(function.name == CHILDREN for function in functions)


def _awaits(function: Function) -> bool:
    """Returns whether a function's self time is a client's wait for a server, or the reverse.

    The server's work is in the same profile, and would otherwise count twice.
    """
    if function.path in ("asyncio/runners.py", "uvloop/__init__.py"):  # around a native event loop
        return function.plain_name == "run"
    return function.path == "_socket" and function.plain_name in _RECEIVES


def _awaits_threads(function: Function) -> bool:
    """Returns whether a function does nothing but start threads and wait for them.

    The self time of those in `threading` is their wait for the interpreter's lock.
    """
    return function.origin != "user" and function.path in ("_thread", "_queue", "threading.py")


_SelfTimes = dict[int, float]
_Calls = list[tuple[_SelfTimes, int]]  # each is a section's self times, and a function in them


def _blocking_calls(
    mains: list[tuple[Section, _SelfTimes]], threads: Section, functions: list[Function]
) -> tuple[_Calls, _Calls]:
    """Returns the main thread's waits for these threads, and its other calls that may hide one.

    Threads that slept may have been listening, with nobody waiting for them. Only a wait for
    threads counts as a wait for those.
    """
    waits: _Calls = []
    others: _Calls = []
    for main, own in mains:
        is_beside = main.line == threads.line
        for tally in main.tallies if is_beside or main.line in threads.through else ():
            function = functions[tally.function]
            if tally.own <= tally.calls * _SHORTEST_WAIT_NANOSECONDS:
                continue
            if _awaits_threads(function) or (is_beside and function.is_coroutine):
                waits.append((own, tally.function))
            elif is_beside and function.is_native and not threads.asleep:
                (waits if _is_wait(function) else others).append((own, tally.function))
    return waits, others


def _replace_waiting(
    mains: list[tuple[Section, _SelfTimes]],
    threads: Section,
    thread_own: _SelfTimes,
    functions: list[Function],
) -> None:
    """Subtracts the time that other threads worked from the main thread's blocking calls.

    Otherwise that time would count twice, once as work and once as waiting. `mains` are the main
    thread's sections, each with its self times. Those and `thread_own` are changed in place.
    """
    waits, others = _blocking_calls(mains, threads, functions)
    beside = [own for main, own in mains if main.line == threads.line]
    if not beside:
        return
    # Other threads have not delayed the main one while it worked, as in native code.
    during = (main for main, _ in mains if main.line in (threads.line, *threads.through))
    slept = sum(math.inf if main.slept is None else main.slept for main in during)
    waited, native_calls = (sum(own[index] for own, index in each) for each in (waits, others))
    blocked = waited + min(native_calls, slept)
    if threads.asleep:  # the main thread may be waiting for one that waits in its turn
        blocked = max(
            0.0, blocked - sum(t.own for t in threads.tallies if not thread_own[t.function])
        )
    spent = {t.function: float(t.own) for t in threads.tallies if thread_own[t.function]}
    # A native call on another thread, such as a read, delays nothing while the main one runs on.
    native = {index: time for index, time in spent.items() if functions[index].is_native}
    delaying = min(1.0, blocked / max(sum(native.values()), 1))
    for index in native:
        thread_own[index] *= delaying
        spent[index] *= delaying
    busy = sum(spent.values())
    # Threads that queue for the interpreter's lock add up to more than the clock allows.
    room = max(blocked, 0.0 if threads.asleep else sum(sum(o.values()) for o in beside) / 2)
    room = min(room, max(blocked, slept))
    if busy > room:
        for index in thread_own:
            thread_own[index] *= room / busy
        busy = room
    for group in (waits, others):
        available = sum(own[index] for own, index in group)
        taken = min(busy, available)
        busy -= taken
        for own, index in group:
            own[index] *= 1 - taken / available if available else 1


def _total_factors(section: Section, own: dict[int, float], roots: list[int]) -> dict[int, float]:
    """Returns, for each function, the factor that corrects its cumulative time.

    The factor is the cumulative time that follows from the corrected self times in `own`, divided
    by the cumulative time that cProfile recorded.
    """
    callees: dict[int, dict[int, int]] = defaultdict(dict)
    for edge in section.edges:
        callees[edge.caller][edge.callee] = edge.total
    tallies = {tally.function: tally for tally in section.tallies}
    overall = sum(own.values()) / max(sum(tally.own for tally in section.tallies), 1)
    factors: dict[int, float] = defaultdict(lambda: overall)
    order = postorder(-1, lambda index: roots if index < 0 else callees[index])
    for index in [index for index in order if index in tallies] * _SWEEPS_OVER_CYCLES:
        tally, below = tallies[index], callees[index]
        corrected = own[index] + sum(total * factors[callee] for callee, total in below.items())
        # Under recursion, the parts add up to more than the whole.
        factors[index] = corrected / max(tally.total, tally.own + sum(below.values()), 1)
    return factors


def _hosts(section: Section, functions: list[Function]) -> dict[int, int]:
    """Maps the index of each comprehension to that of the function in which it is written.

    Python 3.12 inlines most comprehensions, so they are merged into their enclosing functions on
    every version.
    """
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
    """Returns the function in the graph under which the root of one part of a profile belongs.

    A statement belongs under the case, and other threads under the statement during which they ran.
    """
    if root.name == STATEMENT:
        return graph.root
    return next((f for f in functions if (f.name, f.line) == (STATEMENT, section.line)), graph.root)
