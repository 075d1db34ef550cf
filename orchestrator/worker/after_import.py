"""Does something once a module has been imported, without importing it."""

import builtins
import importlib.util
import sys
from typing import Any, Callable, Sequence

from .origins import users_file


def after_import(module: str, roots: Sequence[str], action: Callable[[], None]) -> None:
    """Calls `action` right after the user's `import` statement that loads the module.

    That is where the user would put such a line. If the module is already loaded, `action` is
    called at once.
    """
    if _is_ready(module):
        action()
        return
    inner = builtins.__import__
    waiting = [action]

    def watching_import(name: str, globals: Any = None, *arguments: Any, **keywords: Any) -> Any:
        imported = inner(name, globals, *arguments, **keywords)
        if waiting and _is_ready(module):
            # A notebook's cells have no file.
            importer = str((globals or {}).get("__file__"))
            if users_file(importer, roots) or (globals or {}).get("__name__") == "__main__":
                if builtins.__import__ is watching_import:
                    builtins.__import__ = inner
                waiting.pop()()
        return imported

    builtins.__import__ = watching_import


def _is_ready(module: str) -> bool:
    spec = getattr(sys.modules.get(module), "__spec__", None)
    return module in sys.modules and not getattr(spec, "_initializing", False)


def when_loaded(name: str, action: Callable[[Any], None]) -> None:
    """Passes a module to `action` as soon as it has run, before any importer can use it."""
    if name in sys.modules:
        action(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Awaited(name, action))


class _Awaited:
    """Finds one module as the other finders would, and stands in for its loader."""

    def __init__(self, name: str, action: Callable[[Any], None]) -> None:
        self._name, self._action = name, action
        self._is_finding = False
        self._loader: Any = None

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != self._name or self._is_finding or name in sys.modules:
            return None
        self._is_finding = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_finding = False
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self
        return spec

    def create_module(self, spec: Any) -> Any:
        return self._loader.create_module(spec)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._action(module)
