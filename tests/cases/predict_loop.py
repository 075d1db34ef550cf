"""Score one observation at a time with Model.predict."""

import time

import numpy as np
import tensorflow as tf

policy = tf.keras.Sequential(
    [
        tf.keras.layers.Dense(16, activation="tanh", input_shape=(6,)),
        tf.keras.layers.Dense(3),
    ]
)
observations = np.random.RandomState(0).rand(150, 1, 6).astype("float32")
policy.predict(observations[0], verbose=0)

began = time.perf_counter()
for obs in observations:
    policy.predict(obs, verbose=0)
print("elapsed: %.4f" % (time.perf_counter() - began))
