"""Whether a value is another one on each pass of a loop."""

import ast

from orchestrator.advice.repetition import Route
from orchestrator.advice.values import (
    Attribute,
    Call,
    Element,
    Instance,
    Item,
    Loop,
    Parameter,
    Value,
)


def passed_in(value: Value, route: Route) -> Value:
    """Follows a parameter or `self` of the route's last function back towards the loop."""
    for call in reversed(route.calls[:-1]):
        root = value
        while isinstance(root, Attribute):
            root = root.base
        if isinstance(root, Parameter):
            value = call.argument(root.position, root.name) or value
        elif isinstance(root, Instance):
            value = call.receiver or value
    return value


def is_element(value: Value, loop: Loop) -> bool:
    """The loop's variable, a part of it, or the item that it selects."""
    match value:
        case Element():
            return value.loop is loop
        case Item(base=base, key=key):
            return is_element(base, loop) or (isinstance(key, Value) and is_element(key, loop))
        case Attribute(base=base):
            return is_element(base, loop)
    return False


def arguments_change(call: Call, loop: Loop) -> bool:
    """Whether the arguments use a name that the loop assigns, or call something."""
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
