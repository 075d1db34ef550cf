"""Recognises the calls that add ops to a graph, and those that run one."""

import ast
import re

from orchestrator.advice.program import Program
from orchestrator.advice.rules.sessions import makes_session
from orchestrator.advice.values import (
    Call,
    Collection,
    Computed,
    Element,
    Item,
    Value,
)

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


def runs_graph(program: Program, call: Call) -> bool:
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
    return any(isinstance(o, Call) and makes_session(program, o) for o in program.origins(value))


def adds_op(program: Program, call: Call) -> bool:
    names = program.names(call)
    if names:
        return any(_is_op(name) for name in names)
    if call.name not in _OP_METHODS or call.receiver is None or program.callees(call):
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
    """Made by TensorFlow, or by a method of something that was, and not yet run."""
    if not isinstance(origin, Call) or origin.name in ("run", "eval", "numpy") or not steps:
        return False
    if names := program.names(origin):
        return any(name.startswith("tensorflow.") for name in names)
    return origin.receiver is not None and any(
        _from_tensorflow(program, base, steps - 1) for base in program.origins(origin.receiver)[:2]
    )


def _is_tensor(program: Program, value: Value, steps: int = 4) -> bool:
    for origin in program.origins(value):
        if isinstance(origin, Call) and adds_op(program, origin):
            return True
        inner = origin.parts if isinstance(origin, Computed) and origin.arithmetic else []
        inner = [origin.base] if isinstance(origin, Item) else inner
        if steps and any(_is_tensor(program, part, steps - 1) for part in inner):
            return True
    return False


def fetches_new_op(program: Program, run: Call) -> bool:
    """`sess.run(x * 2)` and `sess.run(x[i])` add an op without naming one."""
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
