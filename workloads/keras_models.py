"""Keras's cost per call, on a model so small that its arithmetic hardly counts."""

from typing import Any

import tensorflow as tf

from ._arrays import seeded

verdiff_setup_once = True

FEATURES = 6
OUTPUTS = 3
BATCH = 16


def _model() -> Any:
    tf.compat.v1.enable_eager_execution()
    inputs = tf.keras.Input((FEATURES,))
    hidden = tf.keras.layers.Dense(16, activation="tanh")(inputs)
    model = tf.keras.Model(inputs, tf.keras.layers.Dense(OUTPUTS)(hidden))
    model.set_weights([seeded(*array.shape, seed=n) for n, array in enumerate(model.get_weights())])
    return model


class Predict:
    params = [["predict", "direct"]]
    param_names = ["call"]
    verdiff_reference = {"call": "predict"}
    verdiff_cpus = 1

    def setup(self, call: str) -> None:
        self.model = _model()
        self.row = seeded(1, FEATURES)

    def time_one_row(self, call: str) -> Any:
        """Score one row with `model.predict(x)`, or with `model(x)`."""
        if call == "predict":
            return self.model.predict(self.row, verbose=0)
        return self.model(self.row, training=False).numpy()


class Train:
    verdiff_cpus = 1

    def setup(self) -> None:
        self.model = _model()
        # Plain SGD has the same update rule on every version; Adam's epsilon has moved.
        optimizer = tf.keras.optimizers.SGD(learning_rate=0.01)
        # Reading these makes their variables. Left to `fit`, 1.15 imports all of `tf.contrib`.
        _ = optimizer.iterations, optimizer.learning_rate
        self.model.compile(optimizer=optimizer, loss="mse")
        # The targets are noise, so gradients never shrink to denormals, which are slow.
        self.x = seeded(4 * BATCH, FEATURES, seed=10)
        self.y = seeded(4 * BATCH, OUTPUTS, seed=11)

    def time_train_on_batch(self) -> float:
        """One `train_on_batch` step on 64 rows."""
        return float(self.model.train_on_batch(self.x, self.y))

    def time_fit(self) -> float:
        """`fit` for one epoch of four batches."""
        history = self.model.fit(self.x, self.y, batch_size=BATCH, shuffle=False, verbose=0)
        return float(history.history["loss"][0])
