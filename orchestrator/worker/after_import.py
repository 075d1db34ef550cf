"""Does something once, as soon as a module has been imported."""

import builtins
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
