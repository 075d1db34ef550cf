"""Compiles Python files to bytecode. The argument is a JSON file that lists their paths."""

import contextlib
import gc
import json
import py_compile
import sys
import warnings


def main() -> None:
    gc.disable()
    warnings.simplefilter("ignore")
    with open(sys.argv[1]) as listing:
        paths = json.load(listing)
    for path in paths:
        # Wheels carry templates, and files for other Pythons, that never get imported.
        with contextlib.suppress(py_compile.PyCompileError):
            py_compile.compile(path, doraise=True)


if __name__ == "__main__":
    main()
