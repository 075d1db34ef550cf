"""Recognises Keras models."""

import re

from orchestrator.advice.program import Program
from orchestrator.advice.values import Call, Class, External, Instance, Value

_MODEL = re.compile(
    r"keras\.(.*\.)?(Model|Sequential|load_model|clone_model|model_from_\w+|multi_gpu_model)"
    r"|keras\.applications\.(\w+\.)?[A-Z]\w+"
)


def is_model(program: Program, origin: Value) -> bool:
    if isinstance(origin, Instance):
        return _is_model_class(program, origin.of)
    return isinstance(origin, Call) and makes_model(program, origin)


def makes_model(program: Program, call: Call) -> bool:
    return any(_is_model_class(program, callee) for callee in program.origins(call.callee))


def _is_model_class(program: Program, value: Value) -> bool:
    line = program.ancestry(value) if isinstance(value, Class) else [value]
    return any(isinstance(made, External) and _MODEL.fullmatch(made.dotted) for made in line)
