"""Trains a small tagger in many small steps. Keras 3 unrolls its `TimeDistributed`."""

import keras
import numpy as np

rng = np.random.default_rng(0)
series = rng.random((8_000, 24, 4), dtype="float32")
tagger = keras.layers.TimeDistributed(keras.layers.Dense(1, kernel_initializer="zeros"))
model = keras.Sequential([keras.Input((24, 4)), tagger])
model.compile(optimizer="sgd", loss="mse")
model.fit(series, series[..., :1], batch_size=5, epochs=2, shuffle=False, verbose=0)
print(model.get_weights()[0].sum())
