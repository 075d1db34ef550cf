"""Tells which words occur in the code of the libraries, and so say nothing about the user."""

import gc
import re
import sys
import types
from typing import Any, Iterator, Set

from ...origins import LIBRARY, STANDARD, WORKER
from .kinds import Kinds

WORD = re.compile(r"\w+")

_LONGEST_CONSTANT = 40  # a longer one is prose, which has every word


def library_words(wanted: Set[str], kinds: Kinds) -> Set[str]:
    """Returns those of the `wanted` words that a loaded library uses as a name or a short text."""
    getattr(gc, "unfreeze", lambda: None)()
    texts: Set[str] = set()
    for each in gc.get_objects():
        if type(each) is types.FunctionType and kinds.origin(each) in (LIBRARY, STANDARD):
            texts.update(_texts(each.__code__))
            texts.update(_constants(each.__defaults__ or ()))
    for name, module in list(sys.modules.items()):
        is_built_in = name in sys.builtin_module_names
        origin = kinds.origin(module) if isinstance(module, types.ModuleType) else WORKER
        if is_built_in or origin in (LIBRARY, STANDARD):
            texts.update(_offered(module, kinds), [name])
    return wanted.intersection(WORD.findall(" ".join(texts)))


def _offered(module: types.ModuleType, kinds: Kinds) -> Iterator[str]:
    for name, value in list(vars(module).items()):
        if isinstance(name, str):
            yield name
        if issubclass(type(value), type) and not kinds.is_users_code(value):
            yield from (key for key in vars(value) if isinstance(key, str))


def _texts(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    yield from code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    yield from _constants(code.co_consts)


def _constants(values: Any) -> Iterator[str]:
    for value in values:
        if type(value) is str and len(value) <= _LONGEST_CONSTANT:
            yield value
        elif type(value) in (tuple, frozenset):
            yield from _constants(value)
        elif type(value) is types.CodeType:
            yield from _texts(value)
