"""Run inside an environment: calls each built-in case twice and writes the results as JSON.

Usage: call_cases.py CHECKOUT OUTPUT_FOLDER. Cases that open a port are left out.
"""

import importlib
import itertools
import json
import os
import pkgutil
import sys
import tempfile
import traceback

import numpy as np
import tensorflow  # noqa: F401 (imported once, before the forks)


def cases(package):
    for found in pkgutil.iter_modules(package.__path__):
        module = importlib.import_module(f"workloads.{found.name}")
        for name, cls in vars(module).items():
            if not isinstance(cls, type) or name.startswith("_"):
                continue
            listens = getattr(cls, "verdiff_listens", lambda *params: False)
            for method in (attribute for attribute in dir(cls) if attribute.startswith("time_")):
                for params in itertools.product(*getattr(cls, "params", [])):
                    if not listens(*params):
                        yield f"{found.name}.{name}.{method}", cls, method, params


def row_sums(value):
    if value is None:
        return []
    if isinstance(value, list):
        return [total for item in value for total in row_sums(item)]
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value, np.float64)
    return np.atleast_1d(array).sum(axis=-1).ravel().tolist()


def call_twice(cls, method, params):
    case = cls()
    case.setup(*params)
    first = row_sums(getattr(case, method)(*params))
    second = row_sums(getattr(case, method)(*params))
    if hasattr(case, "teardown"):
        case.teardown(*params)
    reference = list(getattr(cls, "verdiff_reference", {}).values())
    return {"first": first, "second": second, "reference": reference}


def main(checkout, output):
    sys.path.insert(0, checkout)
    for name, cls, method, params in cases(importlib.import_module("workloads")):
        if os.fork():
            assert os.wait()[1] == 0, f"{name}{params} crashed"
            continue
        tempfile.tempdir = tempfile.mkdtemp(dir=output)
        try:
            result = call_twice(cls, method, params)
        except Exception:
            result = {"error": traceback.format_exc()}
        result["left"] = os.listdir(tempfile.tempdir)
        with open(os.path.join(output, f"{name}[{', '.join(params)}].json"), "w") as file:
            json.dump(result, file)
        os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
