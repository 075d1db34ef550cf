"""Fits a Keras model for TF_EPOCHS epochs of 100 steps.

With TF_BY_HAND, it prints the seconds of a step, over the epochs after the second.
"""

import os
import time

import keras
import numpy as np

keras.utils.set_random_seed(0)
x, y = np.random.rand(25_600, 256).astype("float32"), np.random.randint(10, size=25_600)
hidden = [keras.layers.Dense(4096, "relu") for _ in range(int(os.environ.get("TF_LAYERS", "6")))]
model = keras.Sequential([keras.Input((256,)), *hidden, keras.layers.Dense(10)])
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
ends = []
clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.monotonic()))
callbacks = [clock] if os.environ.get("TF_BY_HAND") else []
model.fit(x, y, 256, int(os.environ.get("TF_EPOCHS", "5000")), verbose=0, callbacks=callbacks)
if ends:
    print((ends[-1] - ends[1]) / (100 * len(ends[2:])))
