"""Applies one switch, given as JSON, to the installed library, and fails if it does not fit."""

import ast
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import sysconfig
from typing import Any, Dict


def check_code(code: str, names: Dict[str, Any]) -> None:
    """Runs the code. Whatever it sets on a library's object must have been there before."""
    for statement in ast.parse(code).body:
        for target in getattr(statement, "targets", []):
            if isinstance(target, ast.Attribute):
                owner = eval(compile(ast.Expression(target.value), "switch", "eval"), names)
                assert hasattr(owner, target.attr), f"there is no {target.attr} to set"
        module = ast.parse("")
        module.body = [statement]
        exec(compile(module, "switch", "exec"), names)


def check_arguments(switch: Dict[str, Any]) -> None:
    keras = importlib.import_module("tensorflow").keras
    name = re.findall(r"\w+", switch["calls"])[-1]
    function = getattr(keras.Model, name, None) or getattr(keras.models, name)
    lacking = set(switch["arguments"]) - set(inspect.signature(function).parameters)
    assert not lacking, f"{name} takes no {lacking}"


def check_variables(variables: Dict[str, str]) -> None:
    """Looks for each variable and flag in the installed files. Of alternatives, one will do."""
    flags = re.findall(r"--(\w+)", " ".join(variables.values()))
    search = ["grep", "-RqF", sysconfig.get_paths()["purelib"]]
    assert not subprocess.call([*search, *(f"-e{name}" for name in variables)]), "nothing reads it"
    for flag in flags:
        assert not subprocess.call([*search, f"-e{flag}"]), f"there is no flag {flag}"


def main() -> None:
    switch = json.loads(sys.argv[1])
    name = switch["module"]
    names = {name: importlib.import_module(name)} if name else {}
    names.update({alias: names[name] for alias, full in switch["aliases"].items() if full == name})
    check_code(switch["code"], names)
    if switch["calls"]:
        check_arguments(switch)
    if name and switch["variables"]:
        check_variables(switch["variables"])
    if switch["imports"]:
        keras = importlib.import_module("tensorflow").keras
        assert keras.Model.__module__.partition(".")[0] in switch["imports"].values()
    os._exit(0)


main()
