"""The defaults of the parameters that a call leaves out."""

import enum
import inspect
import types
from typing import Any, Dict, Iterable, Iterator, Optional

_MOST_DEFAULT_CHARACTERS = 60
_LITERALS = (type(None), bool, int, float, str, bytes)
_FUNCTIONS = (type, types.FunctionType, types.MethodType, types.BuiltinFunctionType)


def has_signature(callee: Any) -> bool:
    """Returns whether the callee is a function, a method or a class.

    Asking any other callable object for its signature could run its `__getattr__`.
    """
    kind = type(callee)
    return issubclass(kind, _FUNCTIONS) or kind.__name__ == "_ArrayFunctionDispatcher"


def left_out(callee: Any, positional: Optional[int]) -> Dict[str, str]:
    """Returns the default of each parameter that is not given by position.

    `positional` is None for a call with `*arguments`.
    """
    found: Dict[str, str] = {}
    named = set()
    for parameters in _parameter_lists(callee):
        for position, each in enumerate(parameters):
            given = each.kind != each.KEYWORD_ONLY and (positional is None or position < positional)
            if not given and each.default is not each.empty and each.name not in named:
                found[each.name] = _spelt(each.default)
            named.add(each.name)
        positional = 0
    return found


def takes_any_keyword(callee: Any) -> bool:
    """Returns whether the callee may accept arguments that `left_out` does not list."""
    lists = list(_parameter_lists(callee))
    return not lists or any(each.kind == each.VAR_KEYWORD for each in lists[-1])


def _parameter_lists(callee: Any) -> Iterator[Iterable[inspect.Parameter]]:
    """Yields the parameters of each function that gets the call's keywords.

    A constructor hands its `**keywords` on to that of its base class.
    """
    bases = callee.__mro__[:-1] if isinstance(callee, type) else ()
    constructors = [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]
    for function in constructors or [callee]:
        try:
            parameters = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # written in C
            return
        yield parameters[1:] if constructors else parameters
        if not any(each.kind == each.VAR_KEYWORD for each in parameters):
            return


def _spelt(default: Any) -> str:
    """Returns a default as text, in angle brackets unless it is a short literal.

    The text never holds an address, which would always differ.
    """
    items = default if type(default) in (tuple, list) else [default]
    is_literal = all(type(item) in _LITERALS for item in items)
    if is_literal and len(repr(default)) <= _MOST_DEFAULT_CHARACTERS:
        return repr(default)
    if isinstance(default, enum.Enum):
        return f"<{default.name}>"
    return f"<{default.__name__}>" if has_signature(default) else "<object>"
