"""Follows a callee to the functions that get its arguments, without running any of its code."""

import functools
import inspect
import types
from typing import Any, Dict, Iterator, List, Optional

from ...readings.function_names import Namer
from .sites import Arguments

_MOST_CALLS_FOLLOWED = 20
_SPREAD = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def token_of(callee: Any) -> object:
    """Returns a key that is the same object for equivalent callables, or None if there is none.

    The key does not keep any instance alive.
    """
    kind = type(callee)
    if kind is types.MethodType:
        return token_of(callee.__func__)
    if kind is types.FunctionType or issubclass(kind, type):
        return callee
    if kind is types.BuiltinFunctionType:
        return callee if isinstance(callee.__self__, types.ModuleType) else kind
    is_wrapper = kind is functools.partial or _wrapped(callee) is not None
    return None if is_wrapper else _inherited(kind, "__call__")


def described(callee: Any, arguments: Arguments, namer: Namer) -> Dict[str, Any]:
    """Returns the functions that a call reaches, as the JSON of a `model.calls.CallTarget`."""
    reached = []
    for function, omitted in _reached(callee, arguments, _MOST_CALLS_FOLLOWED):
        code = getattr(function, "__code__", None)
        if code is None:
            path, name = function.__module__ or "", function.__qualname__
        else:
            path, origin = namer.place(code.co_filename)
            if origin == "user":
                path, name = "", f"{path}:{code.co_firstlineno}"
            else:
                name = namer.name(code).name
        reached.append({"path": path, "name": name, "omitted": omitted})
    named = callee.__func__ if type(callee) is types.MethodType else callee
    has_name = issubclass(type(named), (type, types.FunctionType, types.BuiltinFunctionType))
    name = named.__qualname__ if has_name else _own(named).get("__qualname__", "")
    return {"name": name, "reached": reached}


def _reached(callee: Any, arguments: Arguments, depth: int) -> Iterator[Any]:
    """Yields each function that a call reaches, starting with the outermost wrapper.

    Each comes with the names of the parameters that the call leaves at their defaults.
    """
    kind = type(callee)
    if not depth:
        return
    if kind is types.MethodType:
        yield from _reached(callee.__func__, _after(arguments, 1), depth - 1)
    elif kind is functools.partial:
        given = _after(arguments, len(callee.args))
        given = given._replace(keywords={*given.keywords, *callee.keywords})
        yield from _reached(callee.func, given, depth - 1)
    elif issubclass(kind, type):
        yield from _constructors(callee, _after(arguments, 1), depth - 1)
    else:
        inner = _wrapped(callee)
        if kind in (types.FunctionType, types.BuiltinFunctionType):
            yield callee, _omitted(callee, arguments)
        if inner is not None:
            yield from _reached(inner, arguments, depth - 1)
        elif type(_inherited(kind, "__call__")) is types.FunctionType:
            yield from _reached(_inherited(kind, "__call__"), _after(arguments, 1), depth - 1)


def _constructors(made: type, arguments: Arguments, depth: int) -> Iterator[Any]:
    """Yields the constructors that calling a class reaches, as `_reached` yields functions.

    A constructor that takes `**keywords` is assumed to pass them on to that of its base class.
    """
    for base in made.__mro__[:-1]:
        found = list(_reached(vars(base).get("__init__"), arguments, depth))
        yield from found
        if found:
            signature = _signature(found[-1][0])
            if not any(each.kind == each.VAR_KEYWORD for each in signature):
                return
            named = {*arguments.keywords, *(each.name for each in signature)}
            passes_all = any(each.kind == each.VAR_POSITIONAL for each in signature)
            is_hidden = arguments.positional is None
            arguments = Arguments(arguments.positional if passes_all or is_hidden else 1, named)


def _wrapped(callee: Any) -> Any:
    """Returns the function that a decorator's wrapper calls, or None.

    That is the wrapper's `__wrapped__`. Without one, it is the only function in the closure of a
    wrapper that takes `*args` and `**kwargs`.
    """
    inner = _own(callee).get("__wrapped__")
    if inner is not None or type(callee) is not types.FunctionType:
        return inner
    if callee.__code__.co_flags & _SPREAD != _SPREAD:
        return None
    contents = map(_content, callee.__closure__ or ())
    held = [each for each in contents if type(each) is types.FunctionType]
    return held[0] if len(held) == 1 else None


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is yet to be assigned
        return None


def _own(value: Any) -> Dict[str, Any]:
    try:
        found: Dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def _inherited(kind: type, name: str) -> Any:
    return next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)


def _after(arguments: Arguments, count: int) -> Arguments:
    positional: Optional[int] = arguments.positional
    return arguments if positional is None else arguments._replace(positional=positional + count)


def _signature(function: Any) -> List[inspect.Parameter]:
    try:
        return list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError):  # written in C
        return []


def _omitted(function: Any, arguments: Arguments) -> List[str]:
    if arguments.positional is None:
        return []
    return [
        each.name
        for position, each in enumerate(_signature(function))
        if each.kind in _BY_NAME
        and each.default is not each.empty
        and each.name not in arguments.keywords
        and (each.kind == each.KEYWORD_ONLY or position >= arguments.positional)
    ]
