"""Tests whether a case takes as long on the state that its calls left as just after `setup`.

asv sets up before every call. One setup for all calls is cheaper and gives more calls to average,
so it is kept where this trial finds no difference. Noise errs towards asv's way.
"""

from time import perf_counter, process_time, sleep
from typing import Callable, NamedTuple

_CALLS = 3  # the fastest counts
_SECONDS_FOR_CALLS = 0.1
_MOST_SETUPS = 10
_SECONDS_FOR_SETUPS = 0.5
_SETUPS_AT_ANY_COST = 2
_CLOCK_ERROR = 1e-6  # of timing one call by itself
_LONGEST_COOLING = 0.02  # by then the CPU's own caches hold nothing of the case
_COOLING_BYTES = 4 * 2**20  # more than a core's own caches


class Cost(NamedTuple):
    wall: float
    cpu: float


def cost_of(action: Callable[[], object]) -> Cost:
    began, cpu = perf_counter(), process_time()
    action()
    return Cost(perf_counter() - began, process_time() - cpu)


def one_setup_is_enough(
    time_call: Callable[[], float],
    set_up_again: Callable[[], None],
    setup: Cost,
    first_call: float,
    tolerance: float,
) -> bool:
    """To be asked after a round of calls, so that state which builds up slowly shows too."""
    calls = range(max(1, min(_CALLS, int(_SECONDS_FOR_CALLS / max(first_call, _CLOCK_ERROR)))))
    warm = min(time_call() for _ in calls)
    # Any setup leaves the CPU's caches cold, which is no difference in the case's state.
    cold = min(_after_cooling(setup, time_call) for _ in calls)
    least = min(warm, cold) / (1 + tolerance) - _CLOCK_ERROR
    most = max(warm, cold) * (1 + tolerance) + _CLOCK_ERROR
    affordable = min(_MOST_SETUPS, int(_SECONDS_FOR_SETUPS / max(setup.wall, first_call, 1e-9)))
    # The process's first call was a while ago, so it stands in only for costly setups.
    fresh = [first_call] if affordable < _CALLS else []
    needed = 1 if fresh else _CALLS
    for _ in range(max(_SETUPS_AT_ANY_COST, affordable)):
        if len(fresh) >= needed and min(fresh) <= most:
            break
        set_up_again()
        fresh.append(time_call())
    return least <= min(fresh) <= most


def _after_cooling(setup: Cost, time_call: Callable[[], float]) -> float:
    """Works and waits as long as the setup did, without touching the case."""
    until = perf_counter() + min(setup.cpu, _LONGEST_COOLING)
    size = 4096
    while perf_counter() < until:
        bytearray(b"x") * size
        size = min(2 * size, _COOLING_BYTES)
    if setup.wall > 2 * setup.cpu:
        sleep(min(setup.wall - setup.cpu, _LONGEST_COOLING))
    return time_call()
