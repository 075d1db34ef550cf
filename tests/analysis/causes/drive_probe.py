"""Profiles a file as the worker does: `python drive_probe.py FILE CALLS [LINE...]`.

With CALLS above zero the file's `case` is called that many times; otherwise the file is a script.
With lines, only those are profiled.
"""

import ast
import importlib
import json
import os
import sys
import types


def load_probe(options):
    package = types.ModuleType("_verdiff_worker")
    checkout = os.path.abspath(os.path.join(__file__, *[os.pardir] * 4))
    package.__path__ = [os.path.join(checkout, "orchestrator", "worker")]
    sys.modules[package.__name__] = package
    name = "line_profile" if options["focus_lines"] else "profile"
    return importlib.import_module("_verdiff_worker.probes." + name).create(options)


def watch_case(path, tree, calls, probe):
    scope = {"__name__": "workload"}
    exec(compile(tree, path, "exec"), scope)
    exec(compile("def loop(n):\n for _ in range(n): case()", "<verdiff>", "exec"), scope)
    scope["loop"](2)
    for batch in range(10):
        probe.resume()
        scope["loop"](calls // 10)
        probe.pause((batch + 1) * calls // 10)


def watch_script(path, tree, probe):
    body = []
    for index, node in enumerate(tree.body):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            body.append(node)
        else:
            resume, pause = ast.parse(f"resume(); pause({index})").body
            for part in (*ast.walk(resume), *ast.walk(pause)):
                ast.copy_location(part, node)
            body += [resume, node, pause]
    tree.body = body
    scope = {"__name__": "__main__", "resume": probe.resume, "pause": probe.pause}
    exec(compile(tree, path, "exec"), scope)


def main(path, calls, *focus):
    sys.path[0] = os.path.dirname(path)
    with open(path, "rb") as file:
        tree = ast.parse(file.read())
    lines = [node.lineno for node in tree.body]
    options = {"roots": sys.path[:1], "script": not calls, "path": path, "statement_lines": lines}
    options.update(folder=os.path.dirname(path), focus_file=None, focus_lines=focus)
    probe = load_probe(options)
    if calls:
        watch_case(path, tree, calls, probe)
    else:
        watch_script(path, tree, probe)
    with open(path + ".json", "w") as file:
        json.dump(probe.result(calls or 1), file)


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
