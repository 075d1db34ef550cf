"""Cases that do an operation ten times per call, and TF_PERCENT more on average.

With a period of N, the extra operations are saved up and all done in every N-th call.
"""

import json
import os
from typing import Any, Callable

import numpy as np
import tensorflow as tf

PERCENT = int(os.environ.get("TF_PERCENT", "0"))


def _session_run(size: int) -> Callable[[], Any]:
    tf.compat.v1.disable_eager_execution()
    fed = tf.compat.v1.placeholder(tf.float32)
    sine, session, value = tf.sin(fed), tf.compat.v1.Session(), np.ones(size, "float32")
    return lambda: session.run(sine, {fed: value})


def _eager(size: int) -> Callable[[], Any]:
    value = tf.ones([size])
    return lambda: tf.sin(value)


def _numpy(size: int) -> Callable[[], Any]:
    value = np.random.RandomState(0).rand(size)
    return lambda: np.sort(value)


def _python(size: int) -> Callable[[], Any]:
    value = list(range(size))
    return lambda: json.dumps(value)


OPERATIONS = {"session": _session_run, "eager": _eager, "numpy": _numpy, "python": _python}


class Planted:
    params = [list(OPERATIONS), [100, 300, 1000, 2000], [1, 4, 10, 30]]
    param_names = ["operation", "size", "period"]
    verdiff_cpus = 1
    verdiff_setup_once = True  # a new setup would restart the count, and hide the periodic cost

    def setup(self, operation: str, size: int, period: int) -> None:
        self.operation = OPERATIONS[operation](size)
        self.calls = 0
        self.owed = 0  # tenths of an operation

    def time_repeats(self, operation: str, size: int, period: int) -> None:
        self.calls += 1
        self.owed += PERCENT
        extra, self.owed = divmod(self.owed, 10) if self.calls % period == 0 else (0, self.owed)
        for _ in range(10 + extra):
            self.operation()
