"""The rules that find costly set-up which a loop repeats on every pass.

The set-up is a new Session, a new trace of a `tf.function`, or the input pipeline of `predict`.
"""

import ast
import re
from collections.abc import Iterator

from orchestrator.advice.finding import Hit
from orchestrator.advice.program import Program
from orchestrator.advice.repetition import Reach, Route, is_element, routes_to
from orchestrator.advice.values import Attribute, Call, Constant, Instance, Loop, Parameter, Value

SESSION = re.compile(
    r"tensorflow\.(.*\.)?(Interactive|Monitored|MonitoredTraining|SingularMonitored)?Session"
)
_MODEL = re.compile(
    r"keras\.(.*\.)?(Model|Sequential|load_model|clone_model|model_from_\w+|multi_gpu_model)"
    r"|keras\.applications\.(\w+\.)?[A-Z]\w+"
)

_TF_FUNCTION = re.compile(r"tensorflow\.(function|python\.eager\..*\.function|contrib\..*\.defun)")
# Longer chains end in library code that is itself being traced, or on a branch not taken.
_MOST_CALLS_IN_A_CHAIN = 4
_PLAIN_DECORATORS = frozenset({"staticmethod", "classmethod", "wraps"})

_PREDICT_METHODS = frozenset({"predict", "predict_classes", "predict_proba"})
_BATCH_SOURCES = frozenset({"batch", "prefetch", "flow", "flow_from_directory"})
_KERAS = frozenset({"tensorflow", "keras", "tf_keras"})
_OTHER_PREDICTORS = frozenset(
    {"sklearn", "xgboost", "lightgbm", "catboost", "statsmodels", "torch", "stable_baselines3"}
)
_EVALUATION = re.compile(r"(\b|_)(test|eval|validat)")
_MODEL_NAME = re.compile(r"(model|net|network)\w*\.predict", re.IGNORECASE)


def session_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    for call in program.calls:
        if program.makes(call, SESSION) and (route := next(routes_to(program, call, rule), None)):
            yield Hit(
                call,
                f"A Session is made {route.how()}. Each new one sets up its devices and "
                "optimises the graph again before it runs anything.",
                "Make the graph and the Session once, before the loop, and pass the Session in. "
                "Feed what changes through placeholders. Only a pass that needs a different "
                "graph needs a Session of its own.",
                route.chain(),
            )


def function_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    made = [c for c in program.calls if any(map(_TF_FUNCTION.fullmatch, program.names(c.callee)))]
    if not made:
        return
    new_model = Reach(program, lambda call: program.makes(call, _MODEL))
    for call in made:
        for route in routes_to(program, call, rule):
            if len(route.calls) > _MOST_CALLS_IN_A_CHAIN:
                break
            # A new model needs a new trace: its variables are part of the old one.
            if not (new_model.within(route.loop.calls) or _is_needed_or_rare(call, route)):
                yield Hit(
                    call,
                    f"A tf.function is made {route.how()}. Each new one is traced again, "
                    "which usually costs far more than calling it.",
                    "Make the tf.function once, before the loop, and pass what changes as "
                    "tensor arguments.",
                    route.chain(),
                )
                break


def _is_needed_or_rare(call: Call, route: Route) -> bool:
    """Returns whether making a `tf.function` in a loop is probably intended or seldom repeated.

    One function for each of several callables or objects is not one function made twice.
    """
    if any(step.function.name.endswith(".__init__") for step in route.calls[1:]):
        return True
    # Another library's decorator may trace the function, and never run its Python again.
    if any(step.function.decorators - _PLAIN_DECORATORS for step in route.calls[1:]):
        return True
    wrapped = call.argument(0, "func")
    is_factory = call in call.function.returns or wrapped in call.function.returns
    if is_factory and any(is_element(given, route.loop) for given in route.calls[0].args):
        return True
    return wrapped is not None and is_element(_passed_in(wrapped, route), route.loop)


def predict_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    calls = [
        call
        for call in program.calls
        if call.name in _PREDICT_METHODS
        and _is_keras(program, call)
        and not _takes_many_batches(program, call)
    ]
    if not calls:
        return
    new_model = Reach(program, lambda call: program.makes(call, _MODEL))
    for call in calls:
        for route in routes_to(program, call, rule):
            if not _is_whole_evaluation(call, route, new_model):
                yield Hit(
                    call,
                    f"Keras {call.name} is called {route.how()}. Every call builds a new input "
                    "pipeline, which on a small input costs more than the model does.",
                    "Collect the inputs and call predict once. Where each input depends on the "
                    "last result, call model(x, training=False) or model.predict_on_batch(x).",
                    route.chain(),
                )
                break


def _is_keras(program: Program, call: Call) -> bool:
    if call.receiver is None or program.functions(call.callee):
        return False
    origins = program.origins(call.receiver)
    if any(_is_model(program, origin) for origin in origins):
        return True
    if any(_is_something_else(program, origin) for origin in origins):
        return False
    # The model comes from code that was not given.
    imports = call.function.module.imports
    if not imports & _KERAS or "input_fn" in call.keywords:
        return False
    return "verbose" in call.keywords or (
        not imports & _OTHER_PREDICTORS and bool(_MODEL_NAME.search(ast.unparse(call.node)))
    )


def _is_model(program: Program, origin: Value) -> bool:
    if isinstance(origin, Instance):
        return any(map(_MODEL.fullmatch, program.base_names(origin.of)))
    if isinstance(origin, Parameter) and origin.annotation:
        return any(name.startswith("keras.") for name in program.names(origin.annotation))
    return isinstance(origin, Call) and program.makes(origin, _MODEL)


def _is_something_else(program: Program, origin: Value) -> bool:
    if isinstance(origin, Instance):
        return True
    if not isinstance(origin, Call):
        return False
    if origin.name == "fit" and origin.receiver:
        return True
    return any(
        name.partition(".")[0] in {*_OTHER_PREDICTORS, "tensorflow", "pickle", "joblib", "tflearn"}
        or name.rpartition(".")[2][:1].isupper()
        for name in program.names(origin.callee)
    )


def _takes_many_batches(program: Program, call: Call) -> bool:
    inputs = program.origins(call.argument(0, "x") or call)
    if any(isinstance(data, Call) and data.name in _BATCH_SOURCES for data in inputs):
        return True
    size = call.argument(1, "batch_size") or call.keywords.get("steps")
    return size is not None and not (isinstance(size, Constant) and size.value in (1, None))


def _is_whole_evaluation(call: Call, route: Route, new_model: Reach) -> bool:
    """Returns whether a `predict` in a loop evaluates a whole data set, which is its intended use.

    That is one call for each model, or one over the same data after each epoch.
    """
    loop, first = route.loop, route.calls[0]
    model = _passed_in(call.receiver or call, route)
    if is_element(model, loop):
        return True
    trains = any(other.name in ("fit", "fit_generator") for other in loop.calls)
    if trains and new_model.within(loop.calls):
        return True
    if first is not call and _EVALUATION.search(call.function.name) and _updates_weights(loop):
        return True
    if isinstance(model, Call) and loop.encloses(model.loop):
        return True
    same_input = not _arguments_change(first, loop) and (first is call or bool(first.args))
    return same_input and (trains or _counts_epochs(loop))


def _updates_weights(loop: Loop) -> bool:
    return any(call.name in ("fit", "train_on_batch", "apply_gradients") for call in loop.calls)


def _counts_epochs(loop: Loop) -> bool:
    node = loop.node
    header = [node.target, node.iter] if isinstance(node, ast.For) else []
    return any("epoch" in ast.unparse(part).lower() for part in header)


def _passed_in(value: Value, route: Route) -> Value:
    """Traces a parameter back along a chain of calls, and returns the value that was passed for it.

    `value` is a parameter, or `self`, of the last function in the chain. Any other value is
    returned unchanged.
    """
    for call in reversed(route.calls[:-1]):
        root = value
        while isinstance(root, Attribute):
            root = root.base
        if isinstance(root, Parameter):
            value = call.argument(root.position, root.name) or value
        elif isinstance(root, Instance):
            value = call.receiver or value
    return value


def _arguments_change(call: Call, loop: Loop) -> bool:
    """Returns whether a call's arguments may differ between the passes of a loop.

    They may if they contain another call, or use a name that the loop assigns.
    """
    assigned = {
        node.id
        for node in ast.walk(loop.node)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    arguments = call.node.args if isinstance(call.node, ast.Call) else []
    return any(
        isinstance(node, ast.Call) or (isinstance(node, ast.Name) and node.id in assigned)
        for argument in arguments
        for node in ast.walk(argument)
    )
