"""Slow ways to write a loop, each beside its remedy, and the move from Session to `tf.function`."""

from typing import Any, Callable

import tensorflow as tf

from ._arrays import seeded

verdiff_setup_once = True

STEPS = 3


def _layer(x: Any) -> Any:
    return tf.tanh(tf.matmul(x, x) + 0.5)


class SessionReuse:
    params = [["every_step", "once"]]
    param_names = ["session"]
    verdiff_reference = {"session": "every_step"}
    verdiff_cpus = 1

    def setup(self, made: str) -> None:
        tf.compat.v1.disable_eager_execution()
        self.start = seeded(8, 8)
        self.x = tf.compat.v1.placeholder(tf.float32, shape=[8, 8])
        self.y = _layer(self.x)

    def time_loop(self, made: str) -> Any:
        """Three steps with a new Session for each, or one new Session for all."""
        value = self.start
        if made == "every_step":
            for _ in range(STEPS):
                with tf.compat.v1.Session() as session:
                    value = session.run(self.y, {self.x: value})
        else:
            with tf.compat.v1.Session() as session:
                for _ in range(STEPS):
                    value = session.run(self.y, {self.x: value})
        return value


class GraphGrowth:
    params = [["in_loop", "before_loop"]]
    param_names = ["built"]
    verdiff_reference = {"built": "in_loop"}
    verdiff_cpus = 1

    def setup(self, built: str) -> None:
        tf.compat.v1.disable_eager_execution()
        self.start = seeded(8, 8)

    def time_loop(self, built: str) -> Any:
        """Three steps in a new graph that gains ops at each step, or is complete before them."""
        value = self.start
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            x = tf.compat.v1.placeholder(tf.float32, shape=[8, 8])
            if built == "in_loop":
                for _ in range(STEPS):
                    value = session.run(_layer(x), {x: value})
            else:
                y = _layer(x)
                for _ in range(STEPS):
                    value = session.run(y, {x: value})
        return value


class FunctionReuse:
    params = [["every_step", "once"]]
    param_names = ["function"]
    verdiff_reference = {"function": "every_step"}
    verdiff_cpus = 1

    def setup(self, made: str) -> None:
        tf.compat.v1.enable_eager_execution()
        # Some versions warn of this very pattern on every trace, which would time the log.
        tf.get_logger().setLevel("ERROR")
        self.start = tf.constant(seeded(8, 8))

    def time_loop(self, made: str) -> Any:
        """Three steps with a new `tf.function` for each, or one new `tf.function` for all."""
        value = self.start
        if made == "every_step":
            for _ in range(STEPS):
                value = tf.function(_layer, autograph=False)(value)
        else:
            function = tf.function(_layer, autograph=False)
            for _ in range(STEPS):
                value = function(value)
        return value


class Migration:
    params = [["sess.run", "make_callable", "tf.function"]]
    param_names = ["api"]
    verdiff_reference = {"api": "sess.run"}
    verdiff_cpus = 1

    def setup(self, api: str) -> None:
        # The input is a variable because, given feeds, `make_callable` only wraps `sess.run`.
        self.session = None
        self.step: Callable[[], Any]
        if api == "tf.function":
            tf.compat.v1.enable_eager_execution()
            x = tf.Variable(seeded(8, 8))
            function = tf.function(lambda: _layer(x), autograph=False)
            self.step = lambda: function().numpy()
            return
        tf.compat.v1.disable_eager_execution()
        x = tf.compat.v1.Variable(seeded(8, 8), use_resource=True)
        y = _layer(x)
        session = self.session = tf.compat.v1.Session()
        session.run(x.initializer)
        self.step = session.make_callable(y) if api == "make_callable" else lambda: session.run(y)

    def teardown(self, api: str) -> None:
        if self.session is not None:
            self.session.close()

    def time_step(self, api: str) -> Any:
        """One small layer computed from a variable into a NumPy array, through each API."""
        return self.step()
