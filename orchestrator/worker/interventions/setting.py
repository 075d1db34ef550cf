"""Runs `code` right after the user's import of `module`."""

from typing import Dict, Sequence

from ..after_import import after_import


def apply(arguments: Dict[str, str], roots: Sequence[str]) -> None:
    code = compile(arguments["code"], "<setting>", "exec")
    after_import(arguments["module"], roots, lambda: exec(code, {"__name__": "setting"}))
