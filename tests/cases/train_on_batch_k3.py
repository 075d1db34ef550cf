"""Online training of a small recurrent model, one batch per call."""

import time

import numpy as np
import tensorflow as tf

window = tf.keras.Input((4, 10))
h = tf.keras.layers.LSTM(16)(window)
h = tf.keras.layers.Dense(12, activation="relu")(h)
net = tf.keras.Model(window, tf.keras.layers.Dense(1)(h))
net.compile("adam", "mse")
rng = np.random.RandomState(0)
x, y = rng.rand(64, 4, 10).astype("float32"), rng.rand(64, 1).astype("float32")
net.train_on_batch(x, y)

began = time.perf_counter()
for _ in range(10):
    net.train_on_batch(x, y)
print("elapsed: %.4f" % (time.perf_counter() - began))
