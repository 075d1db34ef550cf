"""`--compat-v1`: the user's `import tensorflow` gives `tensorflow.compat.v1`, v2 behaviour off.

Only the user's files are redirected, since Keras and TensorFlow itself need the real module. It
happens at their import, so variables that a script sets beforehand still take effect.
"""

import builtins
import sys
from typing import Any, Dict, List, Sequence

from ..origins import users_file

_NOT_REDIRECTED = ("compat", "contrib", "core", "python")


def apply(arguments: Dict[str, str], roots: Sequence[str]) -> None:
    real_import = builtins.__import__
    switched: List[Any] = []

    def v1() -> Any:
        if not switched:
            switched.append(real_import("tensorflow").compat.v1)
            switched[0].disable_v2_behavior()
        return switched[0]

    def redirecting_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        if level == 0 and name.partition(".")[0] == "tensorflow":
            importer = str(sys._getframe(1).f_globals.get("__file__"))
            if users_file(importer, roots):
                module = _find(v1(), name.split(".")[1:], fromlist or ())
                if module is not None:
                    return module
        return real_import(name, globals, locals, fromlist, level)

    builtins.__import__ = redirecting_import


def _find(top: Any, parts: Sequence[str], fromlist: Sequence[str]) -> Any:
    if parts and parts[0] in _NOT_REDIRECTED:
        return None
    module = top
    for part in parts:
        module = getattr(module, part, None)
    if module is None or not all(name == "*" or hasattr(module, name) for name in fromlist):
        return None
    return module if fromlist else top
