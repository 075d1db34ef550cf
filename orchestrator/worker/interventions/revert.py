"""Replaces the code of the function `name` in `module` with that of `source`.

`source` is a function definition without decorators or annotations. The code is replaced in place,
so that existing references to the function run the new code too.
"""

import gc
import sys
import types
from typing import Any, Dict, Sequence

from ..after_import import after_import


def apply(arguments: Dict[str, str], roots: Sequence[str]) -> None:
    module = arguments["module"]
    after_import(module, roots, lambda: _revert(module, arguments["name"], arguments["source"]))


def _revert(module: str, name: str, source: str) -> None:
    space = vars(sys.modules[module])
    *classes, own = name.split(".")
    made: Dict[str, Any] = {}
    # Within a class of the same name, `super()` and private names compile as they did.
    text = (
        f"class {classes[-1]}:\n" + "".join(f" {x}\n" for x in source.split("\n"))
        if classes
        else source
    )
    exec(compile(text, f"<old {name}>", "exec"), space, made)
    old = next(
        each
        for each in (vars(made[classes[-1]]) if classes else made).values()
        if isinstance(each, types.FunctionType)
    )
    # Decorators hide a function in many ways, but all keep it alive.
    found = [
        each
        for each in gc.get_objects()
        if type(each) is types.FunctionType
        and each is not old
        and each.__globals__ is space
        and (each.__qualname__, each.__code__.co_name) == (name, own)
    ]
    if len(found) != 1:
        raise LookupError(f"{module} has {len(found)} functions called {name}")
    found[0].__code__ = old.__code__
    found[0].__defaults__, found[0].__kwdefaults__ = old.__defaults__, old.__kwdefaults__
