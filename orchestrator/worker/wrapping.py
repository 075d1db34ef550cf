"""Putting a check in front of a built-in function."""

import functools
import os
from typing import Any, Callable


class _Wrapped:
    """Like a built-in, it pickles by name and is no method of a class that stores it."""

    def __init__(self, original: Any, wrapper: Callable[..., Any], module: str) -> None:
        self._call = functools.partial(wrapper, original)
        functools.update_wrapper(self, original, updated=())
        self.__module__ = module

    def __call__(self, *args: Any, **options: Any) -> Any:
        return self._call(*args, **options)

    def __reduce__(self) -> str:
        return str(vars(self)["__name__"])


def wrap(module: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets the original function, and then the arguments of the call."""
    original = getattr(module, name)
    wrapped = _Wrapped(original, wrapper, module.__name__)
    setattr(module, name, wrapped)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if original in able:
            able.add(wrapped)
