"""Runs a script under the `calls` probe, and writes what that saw to a file."""

import ast
import json
import os
import sys
import tempfile

from orchestrator.worker.probes import calls

path, result = sys.argv[1:]
sys.path.insert(0, os.path.dirname(path))
with tempfile.TemporaryDirectory() as folder, open(path, "rb") as script:
    probe = calls.create({"roots": [os.path.dirname(path)], "folder": folder})
    tree = ast.parse(script.read(), path)
    probe.rewrite(tree, path)
    exec(compile(tree, path, "exec"), {"__name__": "__main__", "__file__": path})
    with open(result, "w") as file:
        json.dump(probe.result(1), file)
