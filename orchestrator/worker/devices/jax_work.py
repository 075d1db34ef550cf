"""Waits for JAX, which dispatches work to other threads even on the CPU."""

import contextlib
import functools
import sys
from typing import Any, Callable, Dict, Optional

_BARRIER_SIZE = 4096  # XLA runs a computation of under 1,000 operations at once, out of turn

Barrier = Callable[[], Any]


def backends() -> Dict[str, Any]:
    """Returns the backends that the program has started, by platform. It starts none."""
    return getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", {})


def finish() -> None:
    """Waits for every array that is alive, and for all else that was dispatched to the CPU.

    An error is left for the program to meet for itself.
    """
    for backend in list(backends().values()):
        with contextlib.suppress(Exception):
            for array in backend.live_arrays():
                array.block_until_ready()
    dispatch = barrier()
    if dispatch:
        with contextlib.suppress(Exception):
            dispatch().block_until_ready()


def barrier() -> Optional[Barrier]:
    """Returns a function that dispatches a small computation, if JAX computes on the CPU alone.

    Computations there start in order. So waiting for this one waits for dropped results too.
    """
    return _compiled_barrier() if list(backends()) == ["cpu"] else None


@functools.lru_cache(maxsize=None)
def _compiled_barrier() -> Optional[Barrier]:
    try:
        ones = sys.modules["numpy"].ones(_BARRIER_SIZE, "float32")
        square = sys.modules["jax"].jit(lambda x: x * x).lower(ones).compile()
    except Exception:  # an early release cannot compile ahead of time
        return None
    return functools.partial(square, ones)
