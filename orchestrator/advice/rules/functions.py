"""A `tf.function` that is made, and so traced, again and again."""

import re
from collections.abc import Iterator

from orchestrator.advice.program import Program
from orchestrator.advice.repetition import Reach, Route, routes_to
from orchestrator.advice.rules.hit import Hit
from orchestrator.advice.rules.models import makes_model
from orchestrator.advice.rules.variation import is_element, passed_in
from orchestrator.advice.values import Call

_TF_FUNCTION = re.compile(r"tensorflow\.(function|python\.eager\..*\.function|contrib\..*\.defun)")
# Longer chains end in library code that is itself being traced, or on a branch not taken.
_MAX_CHAIN = 4
_PLAIN_DECORATORS = frozenset({"staticmethod", "classmethod", "wraps"})


def function_in_loop(program: Program, rule: str) -> Iterator[Hit]:
    made = [c for c in program.calls if any(map(_TF_FUNCTION.fullmatch, program.names(c)))]
    if not made:
        return
    new_model = Reach(program, lambda call: makes_model(program, call))
    for call in made:
        for route in routes_to(program, call, rule):
            if len(route.calls) > _MAX_CHAIN:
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
    """One function for each of several callables or objects is not one function made twice."""
    if any(step.function.name.endswith(".__init__") for step in route.calls[1:]):
        return True
    # Another library's decorator may trace the function, and never run its Python again.
    if any(step.function.decorators - _PLAIN_DECORATORS for step in route.calls[1:]):
        return True
    wrapped = call.argument(0, "func")
    is_factory = call in call.function.returns or wrapped in call.function.returns
    if is_factory and any(is_element(given, route.loop) for given in route.calls[0].args):
        return True
    return wrapped is not None and is_element(passed_in(wrapped, route), route.loop)
