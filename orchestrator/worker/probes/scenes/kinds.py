"""Sorts a program's values by how they can be made again."""

import inspect
import io
import os
import sys
import types
from typing import Any, Dict, Optional, Sequence

from ...origins import LIBRARY, USER, origin_of

PLAIN = "plain"  # a number, a text or a path
CONTAINER = "container"
DATA = "data"  # an array, a tensor or a frame, for which seeded data can stand
OWN = "own"  # an instance of a class of the user's that builds on no library
MADE = "made"  # by a library, which must be asked for it again

_PLAIN_TYPES = (type(None), bool, int, float, complex, str, bytes, slice, range, type(...))
_DATA_TYPES = {
    "numpy": {"ndarray", "generic"},
    "pandas": {"DataFrame", "Series", "Index"},
    "scipy": {"spmatrix", "sparray"},
    "tensorflow": {"EagerTensor"},
    "torch": {"Tensor"},
    "jaxlib": {"ArrayImpl"},
    "jax": {"ArrayImpl"},
}


class Kinds:
    def __init__(self, roots: Sequence[str], main_path: str) -> None:
        self._roots, self._main_path = roots, main_path
        self._kinds: Dict[type, str] = {}
        self._origins: Dict[str, Optional[str]] = {}

    def of(self, value: Any) -> str:
        kind = type(value)
        if kind not in self._kinds:
            self._kinds[kind] = self._sorted(kind)
        return self._kinds[kind]

    def _sorted(self, kind: type) -> str:
        if package_of_data(kind):
            return DATA
        if kind in _PLAIN_TYPES or issubclass(kind, (os.PathLike, io.IOBase)):
            return PLAIN
        origins = {self.origin(base) for base in kind.__mro__}
        if LIBRARY in origins:
            return MADE
        if issubclass(kind, (list, tuple, dict, set, frozenset)):
            return CONTAINER
        is_namespace = kind.__name__ in ("Namespace", "SimpleNamespace")
        return OWN if is_namespace or (USER in origins and not issubclass(kind, type)) else MADE

    def origin(self, value: Any) -> Optional[str]:
        """Returns whose code defines a module, a class or a function, as `origin_of` does."""
        if isinstance(value, types.MethodType):
            value = value.__func__
        if isinstance(value, types.FunctionType):
            path = value.__code__.co_filename
            module = sys.modules.get(str(value.__module__)) if path.startswith("<") else None
            is_generated = module and self.origin(module) == LIBRARY  # as NumPy's wrappers are
            return LIBRARY if is_generated else self.origin_of_file(path)
        if not inspect.ismodule(value):
            value = sys.modules.get(str(getattr(value, "__module__", "")))
        names = vars(value) if inspect.ismodule(value) else {}
        folders = list(names.get("__path__") or []) if not names.get("__file__") else []
        return self.origin_of_file(names.get("__file__") or os.path.join(*folders[:1] or [""], "_"))

    def origin_of_file(self, path: str) -> Optional[str]:
        if path not in self._origins:
            self._origins[path] = USER if path == self._main_path else origin_of(path, self._roots)
        return self._origins[path]

    def is_users_code(self, value: Any) -> bool:
        is_code = isinstance(value, (type, types.FunctionType, types.MethodType, types.ModuleType))
        return is_code and self.origin(value) == USER


def package_of_data(kind: type) -> Optional[str]:
    """Returns the package whose arrays or frames have this type, or None for any other type."""
    for base in kind.__mro__:
        package = str(base.__module__).partition(".")[0]
        if base.__name__ == "Parameter":
            return None  # it belongs to a model
        if base.__name__ in _DATA_TYPES.get(package, ()):
            return package
    return None
