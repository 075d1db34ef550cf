"""Stands in for `asv_runner.benchmarks.mark`, which suites import and environments lack."""

import functools
import importlib.util
import inspect
import sys
import types
from typing import Any, Callable, Dict, Sequence

Decorator = Callable[[Any], Any]


class SkipNotImplemented(NotImplementedError):  # noqa: N818 (asv's name)
    pass


def _copy(function: types.FunctionType) -> Any:
    copy = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(copy, function)


def benchmark(**attributes: Any) -> Decorator:
    def decorate(target: Any) -> Any:
        if inspect.isfunction(target):
            target = _copy(target)  # a subclass may mark a method that it shares with its base
        for name, value in attributes.items():
            setattr(target, name, value)
        return target

    return decorate


def skip_benchmark_if(condition: bool) -> Decorator:
    return benchmark(skip_benchmark=True) if condition else benchmark()


def skip_for_params(skipped: Sequence[Any], condition: bool = True) -> Decorator:
    return benchmark(skip_params=skipped) if condition else benchmark()


def parameterize(values: Dict[str, Any]) -> Decorator:
    return benchmark(params=[list(each) for each in values.values()], param_names=list(values))


def timeout_at(seconds: float) -> Decorator:
    return benchmark(timeout=seconds)


skip_benchmark = skip_benchmark_if(True)
skip_params_if = skip_for_params
parameterize_class_with = parameterize_func_with = parameterize
timeout_class_at = timeout_func_at = timeout_at


def install() -> None:
    if "asv_runner" in sys.modules or importlib.util.find_spec("asv_runner"):
        return
    top: Any = types.ModuleType("asv_runner")
    top.benchmarks = types.ModuleType("asv_runner.benchmarks")
    top.benchmarks.mark = sys.modules[__name__]
    sys.modules["asv_runner"] = top
    sys.modules["asv_runner.benchmarks"] = top.benchmarks
    sys.modules["asv_runner.benchmarks.mark"] = top.benchmarks.mark
