"""Measures what cProfile adds to a call, here and now."""

import time
from typing import Callable, Dict, List, Tuple

from .profile_recorders import Recorder

_CALLS = 400
_TRIALS = 5


def _nothing(value: object) -> object:
    return value


def _call_python() -> None:
    for _ in range(_CALLS):
        _nothing(_)


def _call_native() -> None:
    for _ in range(_CALLS):
        callable(_)


def measure_overhead(recorder: Recorder) -> Dict[str, float]:
    """Nanoseconds a call, by who is charged for them."""
    overhead = {}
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
    entry = next(entry for entry in recorder.take_main() if entry.code is loop.__code__)
    # The real cost of the call is taken to fall half on each side of the profiler's clock reading.
    return entry.totaltime - entry.inlinetime - plain / 2, entry.inlinetime - plain / 2


def _per_call(seconds: List[float]) -> float:
    return round(max(0.0, sorted(seconds)[len(seconds) // 2]) / _CALLS * 1e9, 1)
