"""Checks that packages can be imported. Each argument is a comma-separated list of modules.

At least one module of each list must import. Otherwise the first module's error is raised.
"""

import importlib
import os
import sys


def main() -> None:
    del sys.path[0]  # this folder
    for group in sys.argv[1:]:
        first, *others = group.split(",")
        try:
            importlib.import_module(first)
        except Exception:
            if not any(map(_imports, others)):
                print("cannot import " + first, flush=True)
                raise
    # Tearing TensorFlow down takes a good part of a second.
    os._exit(0)


def _imports(module: str) -> bool:
    try:
        importlib.import_module(module)
    except Exception:
        return False
    return True


if __name__ == "__main__":
    main()
