"""The rule that finds a loop which both adds ops to a TensorFlow graph and runs that graph.

A loop that only builds ops (layers, unrolled steps) or only runs them is fine. So is a loop that
starts a new graph on each pass. Eager code runs no Session, so it is never reported.
"""

import ast
import re
from collections.abc import Iterator

from orchestrator.advice.finding import Hit
from orchestrator.advice.program import Program
from orchestrator.advice.repetition import Reach, Route, is_element
from orchestrator.advice.rules.repeated_setup import SESSION
from orchestrator.advice.values import (
    Call,
    Collection,
    Computed,
    Constant,
    Element,
    Item,
    Loop,
    SourceFunction,
    Value,
    ingredients,
)

_NEW_GRAPH = re.compile(r"tensorflow\.(.*\.)?(Graph|reset_default_graph)|keras\..*clear_session")
_PARTS = re.compile(r"(iter)?(items|keys|values)|\w+_variables|get_collection")
# A loop that builds a whole model gets one finding, not one for every layer.
_MOST_FINDINGS_PER_LOOP = 3
# Deeper down lies library code that serves eager and graph callers alike.
_MOST_CALL_DEPTH = 3

# Most of TensorFlow's functions add ops, so the exceptions are listed. Most of its classes do not.
_ADDS_NO_OP = re.compile(
    r"\.(logging|gfile|app|flags|compat|errors|test|python_io|config|profiler|estimator|lite"
    r"|saved_model|graph_util|python|nest|tpu|distribute|feature_column|dtypes\.as_dtype|sysconfig"
    r"|io\.(tf_record_iterator|write_graph)|contrib\.(?!layers|slim|rnn|seq2seq|image|losses))\b"
    r"|\.train\.(?!import_meta_graph|\w+_decay|(shuffle_)?batch|\w+_producer|Saver$)"
    r"|\.(get_(?!variable$)\w+|\w+_scope|\w+_variables|device|control_dependencies|\w*set_\w*seed"
    r"|set_\w+|add_to_collections?|\w+able_\w+|executing_eagerly|is_tensor|as_dtype|function"
    r"|make_tensor_proto|make_ndarray|(constant|normal|uniform|zeros|ones|xavier)_initializer"
    r"|reset_default_graph|as_numpy_dtype)$"
)
_OP_CLASSES = frozenset({"Variable", "Saver", "Print", "Assert"})
_OP_METHODS = frozenset(
    {"assign", "assign_add", "assign_sub", "minimize", "apply_gradients", "compute_gradients"}
    | {"get_next", "make_one_shot_iterator", "make_initializable_iterator", "make_initializer"}
    | {"enqueue", "enqueue_many", "dequeue", "dequeue_many", "initialized_value", "read_value"}
)
_SESSION_NAME = re.compile(r"sess(ion)?\w*(\(\))?$", re.IGNORECASE)


def graph_growth_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    runs = {call for call in program.calls if _runs_graph(program, call)}
    runs = {run for run in runs if not _serves_eager_too(run.function)}
    if not runs:
        return
    running = Reach(program, runs.__contains__, _MOST_CALL_DEPTH)
    renewing = Reach(program, lambda c: any(map(_NEW_GRAPH.fullmatch, program.names(c.callee))))
    growing = Reach(
        program,
        lambda call: (
            (_adds_op(program, call) or (call in runs and _fetches_new_op(program, call)))
            and not call.is_silenced(rule)
        ),
        _MOST_CALL_DEPTH,
    )
    reported: set[tuple[object, ...]] = set()
    # Inner loops first: they are where the growth is felt.
    for loop in reversed(program.loops):
        if not running.within(loop.calls) or renewing.within(loop.calls):
            continue
        if _visits_parts(program, loop.iterable) or _in_test_case(program, loop):
            continue
        routes = _growing_statements(loop, growing, running, runs, rule)
        crowded = len(routes) > _MOST_FINDINGS_PER_LOOP
        fresh = [route for route in routes if _statement(route.calls[-1]) not in reported]
        for route in fresh[:1] if crowded else fresh:
            yield _hit(route, runs, len(fresh) - 1 if crowded else 0)
        reported.update(_statement(route.calls[-1]) for route in routes)


def _visits_parts(program: Program, iterable: Value | None) -> bool:
    """Returns whether a loop iterates over names, a dictionary or a model's variables.

    Such a loop builds a different op for each item, and builds each op only once.
    """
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
    """Returns whether a loop is in a method of a `TestCase` class.

    A unit test builds a new op for each example on purpose.
    """
    owner = loop.function.owner
    bases = program.base_names(owner) if owner else []
    return any(base.endswith("TestCase") for base in bases)


def _statement(call: Call) -> tuple[object, ...]:
    return call.function.module, call.statement


def _growing_statements(
    loop: Loop, growing: Reach, running: Reach, runs: set[Call], rule: str
) -> list[Route]:
    routes: dict[object, Route] = {}
    if loop.function.module.silences(loop.line, rule):
        return []
    # A run in some other file is too weak a sign that these ops go into its graph.
    run_in = {way[-1].function.module for call in loop.calls if (way := running.way_from(call))}
    for call in loop.calls:
        way = growing.way_from(call)
        # One assignment for each variable, as when loading weights, repeats no op.
        target = call.receiver if call.receiver and len(call.args) < 2 else call.argument(0, "ref")
        if call.name == "assign" and target and is_element(target, loop):
            continue
        if way and not any(step.is_silenced(rule) for step in way):
            # The line to change is the call of a builder, not some op deep inside it.
            while len(way) > 1 and not running.within(way[-1].function.calls):
                way = way[:-1]
            is_builder = len(growing.way_from(way[-1])) > 1
            is_near = not run_in.isdisjoint(step.function.module for step in way)
            if is_near and (not is_builder or _is_fetched(way[-1], runs)):
                routes.setdefault(_statement(way[-1]), Route(loop, way))
    return list(routes.values())


def _serves_eager_too(function: SourceFunction) -> bool:
    return function.node is not None and any(c.name == "executing_eagerly" for c in function.calls)


def _is_fetched(builder: Call, runs: set[Call]) -> bool:
    """Returns whether the op that the call `builder` creates is run by the calling function."""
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


def _runs_graph(program: Program, call: Call) -> bool:
    if call.name not in ("run", "eval", "save", "restore") or call.receiver is None:
        return False
    if call.name in ("save", "restore"):
        return any(_is_session(program, argument) for argument in call.args[:1])
    if "feed_dict" in call.keywords or "session" in call.keywords:
        return True
    if call.name == "run" and call.args:
        written = call.node.func if isinstance(call.node, ast.Call) else call.node
        return _is_session(program, call.receiver) or (
            isinstance(written, ast.Attribute)
            and bool(_SESSION_NAME.search(ast.unparse(written.value)))
        )
    return _is_tensor(program, call.receiver)


def _is_session(program: Program, value: Value) -> bool:
    return any(isinstance(o, Call) and program.makes(o, SESSION) for o in program.origins(value))


def _adds_op(program: Program, call: Call) -> bool:
    names = program.names(call.callee)
    if names:
        return any(_is_op(name) for name in names)
    if call.name not in _OP_METHODS or call.receiver is None or program.functions(call.callee):
        return False
    if any(_from_tensorflow(program, origin) for origin in program.origins(call.receiver)):
        return True
    # pandas has an `assign` too, which takes keywords only.
    return "tensorflow" in call.function.module.imports and (
        call.name.startswith(("assign", "make_", "apply_")) and not call.keywords
    )


def _is_op(name: str) -> bool:
    last = name.rpartition(".")[2]
    return (
        name.startswith("tensorflow.")
        and (last in _OP_CLASSES or name.islower() or ".data." in name)
        and not _ADDS_NO_OP.search(name)
    )


def _from_tensorflow(program: Program, origin: Value, steps: int = 8) -> bool:
    """Returns whether a value is a TensorFlow object, or the result of calling methods on one.

    The result of `run`, `eval` or `numpy` does not count, because it has already been computed.
    """
    if not isinstance(origin, Call) or origin.name in ("run", "eval", "numpy") or not steps:
        return False
    if names := program.names(origin.callee):
        return any(name.startswith("tensorflow.") for name in names)
    return origin.receiver is not None and any(
        _from_tensorflow(program, base, steps - 1) for base in program.origins(origin.receiver)[:2]
    )


def _is_tensor(program: Program, value: Value, steps: int = 4) -> bool:
    for origin in program.origins(value):
        if isinstance(origin, Call) and _adds_op(program, origin):
            return True
        inner = origin.parts if isinstance(origin, Computed) and origin.arithmetic else []
        inner = [origin.base] if isinstance(origin, Item) else inner
        if steps and any(_is_tensor(program, part, steps - 1) for part in inner):
            return True
    return False


def _fetches_new_op(program: Program, run: Call) -> bool:
    """Returns whether a `run` or `eval` call in a loop creates a new op in the value it fetches.

    For example, `sess.run(x * 2)` and `sess.run(x[i])` add an op without calling a function.
    """
    fetched = run.receiver if run.name == "eval" else run.argument(0, "fetches")
    for part in fetched.parts if isinstance(fetched, Collection) else [fetched]:
        if isinstance(part, Computed) and part.arithmetic and part.loop is run.loop:
            operands = part.parts
        elif isinstance(part, Item) and isinstance(part.key, Element):
            operands = [part.base]
        else:
            continue
        if run.loop and any(_is_tensor(program, operand) for operand in operands):
            return True
    return False
