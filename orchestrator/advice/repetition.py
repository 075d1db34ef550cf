"""Which calls a loop repeats, directly or through the functions that it calls."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from orchestrator.advice.finding import ChainStep
from orchestrator.advice.program import Program
from orchestrator.advice.values import (
    Attribute,
    Call,
    Constant,
    Element,
    Item,
    Loop,
    SourceFunction,
    Value,
)

# A tf.function runs its Python only while it is traced.
_MEMOISERS = frozenset(
    {
        "function",
        "lru_cache",
        "cache",
        "cached",
        "cached_property",
        "memoize",
        "cache_resource",
        "lazy_property",
    }
)


@dataclass(frozen=True)
class Route:
    """A chain of calls that leads from a loop to a call that the loop repeats.

    The first of `calls` is in the loop's body, and the last is the repeated call.
    """

    loop: Loop
    calls: tuple[Call, ...]

    def chain(self) -> list[ChainStep]:
        if len(self.calls) == 1:
            return []
        links = [step_at(self.loop, "the loop")]
        for index, call in enumerate(self.calls):
            caller = call.function.name if index else "its body"
            following = self.calls[index + 1 : index + 2]
            callee = following[0].function.name if following else call.name
            links.append(step_at(call, f"{caller} calls {callee}"))
        return links

    def how(self) -> str:
        """Returns a phrase for how the call is repeated, such as "on every pass of a loop"."""
        through = " -> ".join(call.function.name for call in self.calls[1:])
        return "on every pass of a loop" + (f", through {through}" if through else "")


def step_at(place: Call | Loop, text: str) -> ChainStep:
    return ChainStep(path=place.function.module.path, line=place.line, text=text)


def routes_to(program: Program, call: Call, rule: str) -> Iterator[Route]:
    """Yields each chain of calls that leads from a loop to `call`, shortest first.

    A chain is left out if a `# verdiff: ignore` comment turns `rule` off on one of its lines.
    """
    seen: set[SourceFunction] = set()
    paths: list[tuple[Call, ...]] = [(call,)]
    for calls in paths:
        first = calls[0]
        function = first.function
        if first.is_silenced(rule):
            continue
        if first.loop:
            if not function.module.silences(first.loop.line, rule):
                yield Route(first.loop, calls)
        elif function not in seen and not function.decorators & _MEMOISERS:
            callers = [c for c in program.callers.get(function, ()) if _leads_to(c, first)]
            if callers:
                seen.add(function)
            paths += [(caller, *calls) for caller in callers]


def _leads_to(caller: Call, call: Call) -> bool:
    """Returns whether `call` runs every time that `caller` calls the function which contains it.

    A call that only does lazy initialisation does not run every time.
    """
    if call.unless_given is None:
        return not call.once
    given = caller.argument(call.unless_given.position, call.unless_given.name)
    return given is None or (isinstance(given, Constant) and given.value is None)


def is_element(value: Value, loop: Loop) -> bool:
    """Returns whether a value comes from a loop's variable.

    For the variable `x`, examples are `x`, `x[0]`, `x.name` and `models[x]`.
    """
    match value:
        case Element():
            return value.loop is loop
        case Item(base=base, key=key):
            return is_element(base, loop) or (isinstance(key, Value) and is_element(key, loop))
        case Attribute(base=base):
            return is_element(base, loop)
    return False


class Reach:
    """The set of calls in a program that match a condition, or that lead to a matching call.

    `is_wanted` is the condition. `hops` limits the number of function calls on the way.
    """

    def __init__(
        self, program: Program, is_wanted: Callable[[Call], bool], hops: float = math.inf
    ) -> None:
        pending = [call for call in program.calls if is_wanted(call)]
        seen: set[SourceFunction] = set()
        # For each call, the next one on a shortest way to a wanted call.
        self._next: dict[Call, Call | None] = dict.fromkeys(pending)
        for call in pending:
            function = call.function
            if call.once or function in seen or function.decorators & _MEMOISERS:
                continue
            if len(self.way_from(call)) > hops:
                break
            seen.add(function)
            for caller in program.callers.get(function, ()):
                if caller not in self._next:
                    self._next[caller] = call
                    pending.append(caller)

    def within(self, calls: Iterable[Call]) -> bool:
        return any(call in self._next for call in calls)

    def way_from(self, call: Call) -> tuple[Call, ...]:
        """Returns the shortest chain of calls from `call` to a call that matches the condition.

        If there is no such chain, it returns an empty tuple.
        """
        if call not in self._next:
            return ()
        way = [call]
        while step := self._next[way[-1]]:
            way.append(step)
        return tuple(way)
