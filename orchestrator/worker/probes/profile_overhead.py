"""Measures what cProfile adds to a call, here and now."""

import time
from typing import Callable, Dict, List, Tuple

from .profile_recorders import Recorder

_CALLS = 400
_TRIALS = 5
_WARM_UP = 8  # calls, after which the interpreter specialises a function
_SLOWEST_BYTECODE = 2.0


def _nothing(value: object) -> object:
    return value


def _call_python() -> None:
    for _ in range(_CALLS):
        _nothing(_)


def _call_native() -> None:
    for _ in range(_CALLS):
        callable(_)


def _call_nothing() -> float:
    began = time.perf_counter()
    total = 0
    for number in range(_CALLS * 4):
        total += number & 3
    return time.perf_counter() - began


def _bytecode_factor(recorder: Recorder) -> float:
    """Python 3.11 above all runs its bytecode more slowly while a profiler is installed."""
    plain = min(_call_nothing() for _ in range(_WARM_UP + _TRIALS))
    recorder.start()
    profiled = min(_call_nothing() for _ in range(_TRIALS))
    recorder.stop()
    recorder.take_main()
    return round(min(max(profiled / plain, 1.0), _SLOWEST_BYTECODE), 2) if plain else 1.0


def measure_overhead(recorder: Recorder) -> Dict[str, float]:
    """Nanoseconds a call, by who is charged for them."""
    overhead = {"bytecode": _bytecode_factor(recorder)}
    for kind, loop in (("python", _call_python), ("native", _call_native)):
        trials = [_trial(recorder, loop) for _ in range(_TRIALS)]
        overhead[kind + "_callee"] = _per_call([callee for callee, _ in trials])
        overhead[kind + "_caller"] = _per_call([caller for _, caller in trials])
    return overhead


def _trial(recorder: Recorder, loop: Callable[[], None]) -> Tuple[float, float]:
    began = time.perf_counter()
    loop()
    plain = time.perf_counter() - began
    recorder.start()
    loop()
    recorder.stop()
    entries = recorder.take_main().entries or []
    entry = next(entry for entry in entries if entry.code is loop.__code__)
    # The real cost of the call is taken to fall half on each side of the profiler's clock reading.
    return entry.totaltime - entry.inlinetime - plain / 2, entry.inlinetime - plain / 2


def _per_call(seconds: List[float]) -> float:
    return round(max(0.0, sorted(seconds)[len(seconds) // 2]) / _CALLS * 1e9, 1)
