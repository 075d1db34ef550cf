"""What one `Session.run` costs when the graph has almost nothing to compute."""

import ctypes
from typing import Any

import numpy as np
import tensorflow as tf

verdiff_setup_once = True

TARGETS = ["direct", "grpc"]
FLOATS_IN = {"4B": 1, "4MB": 1 << 20}

TENSOR_ALIGNMENT = 64
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
COPIES_SEEN_AT_ONCE = 20


def _unaligned(floats: int) -> Any:
    """An array that TensorFlow must copy, as it must most of NumPy's.

    It borrows one that happens to be aligned, so left to chance a feed's cost varies by process.
    """
    spare = np.ones(floats + TENSOR_ALIGNMENT, np.float32)
    start = (16 - spare.ctypes.data) % TENSOR_ALIGNMENT // spare.itemsize
    return spare[start : start + floats]


def _keep_heap_paged_in(floats: int) -> None:
    """Makes room for copies of so many floats, and has glibc keep it.

    By the chance of the heap's layout, each copy otherwise lands on fresh pages in one process and
    on used ones in the next, where it takes half as long.
    """
    set_option = getattr(ctypes.CDLL(None), "mallopt", None)
    if set_option:
        set_option(M_TRIM_THRESHOLD, 1 << 30)
        set_option(M_MMAP_THRESHOLD, 1 << 25)
        room = [np.ones(floats, np.float32) for _ in range(COPIES_SEEN_AT_ONCE)]
        room.clear()


class _SinLoop:
    def setup(self) -> None:
        tf.compat.v1.disable_eager_execution()
        self.angle = tf.compat.v1.placeholder(tf.float32, shape=[None, 1])
        self.sine = tf.sin(self.angle)
        self.session = tf.compat.v1.Session()

    def teardown(self) -> None:
        self.session.close()


class RunLoop(_SinLoop):
    verdiff_cpus = 1

    def time_sin(self) -> Any:
        """One step of a `sess.run` loop: a `sin` op on a fed value, on one CPU."""
        return self.session.run(self.sine, feed_dict={self.angle: [[0.5]]})


class RunLoopAllCpus(_SinLoop):
    def time_sin(self) -> Any:
        """One step of a `sess.run` loop: a `sin` op on a fed value, on all CPUs."""
        return self.session.run(self.sine, feed_dict={self.angle: [[0.5]]})


class _Dispatch:
    """A session in this process ("direct") or behind a local gRPC server ("grpc")."""

    verdiff_cpus = 1
    # The server says "localhost" but listens on every interface, without authentication.
    verdiff_listens = staticmethod(lambda target, *rest: target == "grpc")

    def connect(self, target: str) -> None:
        tf.compat.v1.disable_eager_execution()
        address = ""
        if target == "grpc":
            self.server = tf.distribute.Server.create_local_server()
            address = self.server.target
        self.session = tf.compat.v1.Session(address)

    def teardown(self, *params: str) -> None:
        self.session.close()


class Feed(_Dispatch):
    params = [TARGETS, list(FLOATS_IN)]
    param_names = ["target", "size"]

    def setup(self, target: str, size: str) -> None:
        self.connect(target)
        self.value = _unaligned(FLOATS_IN[size])
        self.placeholder = tf.compat.v1.placeholder(tf.float32, shape=self.value.shape)
        # Running the op rather than its tensor leaves nothing to copy back.
        self.op = tf.identity(self.placeholder).op
        _keep_heap_paged_in(FLOATS_IN[size])

    def time_feed(self, target: str, size: str) -> None:
        """Feed a tensor to `sess.run` and fetch nothing."""
        self.session.run(self.op, feed_dict={self.placeholder: self.value})


class Fetch(_Dispatch):
    params = [TARGETS, list(FLOATS_IN)]
    param_names = ["target", "size"]

    def setup(self, target: str, size: str) -> None:
        self.connect(target)
        # A variable cannot be folded into a constant. Its default kind changed in 2.0, so name one.
        initial = tf.compat.v1.placeholder(tf.float32, shape=[FLOATS_IN[size]])
        self.variable = tf.compat.v1.Variable(initial, use_resource=True)
        value = np.arange(1, FLOATS_IN[size] + 1, dtype=np.float32)
        self.session.run(self.variable.initializer, {initial: value})
        self.fetch = self.session.make_callable(self.variable)

    def time_fetch(self, target: str, size: str) -> Any:
        """Fetch a variable with `sess.run`."""
        return self.session.run(self.variable)

    def time_fetch_callable(self, target: str, size: str) -> Any:
        """Fetch a variable through `make_callable`."""
        return self.fetch()


class TrivialOp(_Dispatch):
    params = [TARGETS]
    param_names = ["target"]

    def setup(self, target: str) -> None:
        self.connect(target)
        variable = tf.compat.v1.Variable(1.0, use_resource=True)
        self.session.run(variable.initializer)
        self.op = tf.identity(variable).op
        self.run_op = self.session.make_callable(self.op)

    def time_run(self, target: str) -> None:
        """Run a trivial op with `sess.run`, feeding and fetching nothing."""
        self.session.run(self.op)

    def time_run_callable(self, target: str) -> None:
        """Run a trivial op through `make_callable`, feeding and fetching nothing."""
        self.run_op()
