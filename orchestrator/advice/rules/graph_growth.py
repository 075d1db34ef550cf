"""Ops that are added to a graph by the same loop that runs it.

A loop that only builds (layers, unrolled steps) or only runs is fine, and so is one that starts a
new graph on each pass. Eager code runs no Session, so it is never reported.
"""

import re
from collections.abc import Iterator

from orchestrator.advice.program import Program
from orchestrator.advice.repetition import Reach, Route
from orchestrator.advice.rules.graphs import adds_op, fetches_new_op, runs_graph
from orchestrator.advice.rules.hit import Hit
from orchestrator.advice.rules.variation import is_element
from orchestrator.advice.silencing import is_silenced, silences
from orchestrator.advice.values import (
    Call,
    Collection,
    Constant,
    External,
    Function,
    Loop,
    Value,
    ingredients,
)

_NEW_GRAPH = re.compile(r"tensorflow\.(.*\.)?(Graph|reset_default_graph)|keras\..*clear_session")
_PARTS = re.compile(r"(iter)?(items|keys|values)|\w+_variables|get_collection")
# A loop that builds a whole model gets one finding, not one for every layer.
_MAX_PER_LOOP = 3
# Deeper down lies library code that serves eager and graph callers alike.
_MAX_HOPS = 3


def graph_growth_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    runs = {call for call in program.calls if runs_graph(program, call)}
    runs = {run for run in runs if not _serves_eager_too(run.function)}
    if not runs:
        return
    running = Reach(program, runs.__contains__, _MAX_HOPS)
    renewing = Reach(program, lambda call: any(map(_NEW_GRAPH.fullmatch, program.names(call))))
    growing = Reach(
        program,
        lambda call: (
            (adds_op(program, call) or (call in runs and fetches_new_op(program, call)))
            and not is_silenced(call, rule)
        ),
        _MAX_HOPS,
    )
    reported: set[tuple[object, ...]] = set()
    # Inner loops first: they are where the growth is felt.
    for loop in reversed(program.loops):
        if not running.within(loop.calls) or renewing.within(loop.calls):
            continue
        if _visits_parts(program, loop.iterable) or _in_test_case(program, loop):
            continue
        routes = _growing_statements(loop, growing, running, runs, rule)
        crowded = len(routes) > _MAX_PER_LOOP
        fresh = [route for route in routes if _statement(route.calls[-1]) not in reported]
        for route in fresh[:1] if crowded else fresh:
            yield _hit(route, runs, len(fresh) - 1 if crowded else 0)
        reported.update(_statement(route.calls[-1]) for route in routes)


def _visits_parts(program: Program, iterable: Value | None) -> bool:
    """A loop over named things, variables or tensors builds a different op for each, once."""
    if isinstance(iterable, Call) and iterable.name in ("enumerate", "zip", "sorted", "list"):
        return any(_visits_parts(program, argument) for argument in iterable.args)
    for origin in program.origins(iterable) if iterable else ():
        if isinstance(origin, Call) and _PARTS.fullmatch(origin.name):
            return True
        if isinstance(origin, Collection) and any(
            isinstance(part, Constant) and isinstance(part.value, str) for part in origin.parts
        ):
            return True
    return False


def _in_test_case(program: Program, loop: Loop) -> bool:
    """A unit test that loops over examples is there to build the op anew for each."""
    owner = loop.function.owner
    bases = program.ancestry(owner) if owner else []
    return any(isinstance(base, External) and base.dotted.endswith("TestCase") for base in bases)


def _statement(call: Call) -> tuple[object, ...]:
    return call.function.module, call.statement


def _growing_statements(
    loop: Loop, growing: Reach, running: Reach, runs: set[Call], rule: str
) -> list[Route]:
    routes: dict[object, Route] = {}
    if silences(loop.function.module, loop.line, rule):
        return []
    # A run in some other file is too weak a sign that these ops go into its graph.
    run_in = {way[-1].function.module for call in loop.calls if (way := running.way_from(call))}
    for call in loop.calls:
        way = growing.way_from(call)
        # One assignment for each variable, as when loading weights, repeats no op.
        target = call.receiver if call.receiver and len(call.args) < 2 else call.argument(0, "ref")
        if call.name == "assign" and target and is_element(target, loop):
            continue
        if way and not any(is_silenced(step, rule) for step in way):
            # The line to change is the call of a builder, not some op deep inside it.
            while len(way) > 1 and not running.within(way[-1].function.calls):
                way = way[:-1]
            is_builder = len(growing.way_from(way[-1])) > 1
            is_near = not run_in.isdisjoint(step.function.module for step in way)
            if is_near and (not is_builder or _is_fetched(way[-1], runs)):
                routes.setdefault(_statement(way[-1]), Route(loop, way))
    return list(routes.values())


def _serves_eager_too(function: Function) -> bool:
    return function.node is not None and any(c.name == "executing_eagerly" for c in function.calls)


def _is_fetched(builder: Call, runs: set[Call]) -> bool:
    """Whether the function that calls the builder goes on to run what it built."""
    values: list[Value] = []
    for run in runs.intersection(builder.function.calls):
        values += run.args[:1] or [run.receiver or run]
    seen: set[Value] = set()
    for value in values:
        if value not in seen:
            seen.add(value)
            values += ingredients(value)
    return builder in seen


def _hit(route: Route, runs: set[Call], others: int) -> Hit:
    call = route.calls[-1]
    what = "An operator on a tensor" if call in runs else f"Calling {call.name}"
    more = f" So do {others} more statements of this loop." if others else ""
    return Hit(
        call,
        f"{what} adds ops to the graph {route.how()}.{more} The loop also runs that graph, so "
        "each pass is slower than the last and memory grows.",
        "Build the op once, before the loop, and feed what changes through a placeholder. "
        "graph.finalize() turns any further growth into an error.",
        route.chain(),
    )
