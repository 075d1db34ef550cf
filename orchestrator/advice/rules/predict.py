"""Keras' `predict` on a small input, again and again."""

import ast
import re
from collections.abc import Iterator

from orchestrator.advice.program import Program
from orchestrator.advice.repetition import Reach, Route, routes_to
from orchestrator.advice.rules.hit import Hit
from orchestrator.advice.rules.models import is_model, makes_model
from orchestrator.advice.rules.variation import arguments_change, is_element, passed_in
from orchestrator.advice.values import Call, Constant, External, Instance, Loop, Parameter, Value

_METHODS = frozenset({"predict", "predict_classes", "predict_proba"})
_BATCH_SOURCES = frozenset({"batch", "prefetch", "flow", "flow_from_directory"})
_KERAS = frozenset({"tensorflow", "keras", "tf_keras"})
_OTHER_PREDICTORS = frozenset(
    {"sklearn", "xgboost", "lightgbm", "catboost", "statsmodels", "torch", "stable_baselines3"}
)
_EVALUATION = re.compile(r"(\b|_)(test|eval|validat)")
_MODEL_NAME = re.compile(r"(model|net|network)\w*\.predict", re.IGNORECASE)


def predict_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    calls = [
        call
        for call in program.calls
        if call.name in _METHODS
        and _is_keras(program, call)
        and not _takes_many_batches(program, call)
    ]
    if not calls:
        return
    new_model = Reach(program, lambda call: makes_model(program, call))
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
    if call.receiver is None or program.callees(call):
        return False
    origins = program.origins(call.receiver)
    if any(is_model(program, origin) or _is_annotated(program, origin) for origin in origins):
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


def _is_annotated(program: Program, origin: Value) -> bool:
    if not isinstance(origin, Parameter) or origin.annotation is None:
        return False
    kinds = program.origins(origin.annotation)
    return any(isinstance(kind, External) and kind.dotted.startswith("keras.") for kind in kinds)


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
        for name in program.names(origin)
    )


def _takes_many_batches(program: Program, call: Call) -> bool:
    inputs = program.origins(call.argument(0, "x") or call)
    if any(isinstance(data, Call) and data.name in _BATCH_SOURCES for data in inputs):
        return True
    size = call.argument(1, "batch_size") or call.keywords.get("steps")
    return size is not None and not (isinstance(size, Constant) and size.value in (1, None))


def _is_whole_evaluation(call: Call, route: Route, new_model: Reach) -> bool:
    """One `predict` for each model, or over the same data after each epoch, is the intended use."""
    loop, first = route.loop, route.calls[0]
    model = passed_in(call.receiver or call, route)
    if is_element(model, loop):
        return True
    trains = any(other.name in ("fit", "fit_generator") for other in loop.calls)
    if trains and new_model.within(loop.calls):
        return True
    if first is not call and _EVALUATION.search(call.function.name) and _updates_weights(loop):
        return True
    if isinstance(model, Call) and loop.encloses(model.loop):
        return True
    same_input = not arguments_change(first, loop) and (first is call or bool(first.args))
    return same_input and (trains or _counts_epochs(loop))


def _updates_weights(loop: Loop) -> bool:
    return any(call.name in ("fit", "train_on_batch", "apply_gradients") for call in loop.calls)


def _counts_epochs(loop: Loop) -> bool:
    node = loop.node
    header = [node.target, node.iter] if isinstance(node, ast.For) else []
    return any("epoch" in ast.unparse(part).lower() for part in header)
