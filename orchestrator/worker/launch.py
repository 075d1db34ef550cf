"""Entry point: `python launch.py DESCRIPTOR`.

Loads the worker package under a private name. So neither the worker nor the packages beside it are
on the import path of the code under test.
"""

import os
import sys


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    package = type(sys)("_verdiff_worker")
    package.__path__ = [folder]
    sys.modules[package.__name__] = package
    writes_bytecode, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    parent = __import__("_verdiff_worker.processes.parent").processes.parent
    sys.dont_write_bytecode = writes_bytecode
    parent.serve(int(sys.argv[1]))


if __name__ == "__main__":
    main()
