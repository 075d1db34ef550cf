"""What every TensorFlow program pays: importing, building graphs, dispatching ops, tracing."""

from typing import Any

import tensorflow as tf

from ._arrays import seeded

verdiff_setup_once = True


def _layers(x: Any, weights: Any) -> Any:
    for _ in range(4):
        x = tf.tanh(tf.matmul(x, weights) + 0.5)
    return x


class Import:
    verdiff_cpus = 1

    def timeraw_tensorflow(self) -> str:
        """`import tensorflow` in a fresh interpreter."""
        return "import tensorflow"


class Graph:
    verdiff_cpus = 1

    def setup(self) -> None:
        tf.compat.v1.disable_eager_execution()

    def time_build(self) -> Any:
        """Build a new graph of twelve ops, without running it."""
        with tf.Graph().as_default():
            x = tf.compat.v1.placeholder(tf.float32, shape=[4, 8])
            weights = tf.compat.v1.placeholder(tf.float32, shape=[8, 8])
            return _layers(x, weights).shape.as_list()


class _EagerInputs:
    verdiff_cpus = 1

    def setup(self) -> None:
        tf.compat.v1.enable_eager_execution()
        self.x = tf.constant(seeded(4, 8))
        self.weights = tf.constant(seeded(8, 8, seed=1))


class Eager(_EagerInputs):
    def time_dispatch(self) -> Any:
        """Twelve eager ops on tiny tensors."""
        return _layers(self.x, self.weights)


class Function(_EagerInputs):
    def setup(self) -> None:
        super().setup()
        self.function = tf.function(_layers, autograph=False)

    def time_call(self) -> Any:
        """Call an already traced `tf.function` of twelve ops on tiny tensors."""
        return self.function(self.x, self.weights)

    def time_trace(self) -> Any:
        """Trace a new `tf.function` of twelve ops and run it once."""
        # On 1.15, tracing alone imports `tf.contrib` (`get_concrete_function`) or leaks (a graph).
        return tf.function(_layers, autograph=False)(self.x, self.weights)
