"""Predicts for batches of many lengths. Where XLA is the default, each length is compiled."""

import keras
import numpy as np

keras.utils.set_random_seed(0)
layers = [keras.layers.Conv1D(8, 3, activation="relu"), keras.layers.GlobalMaxPooling1D()]
model = keras.Sequential([keras.Input((None, 4)), *layers])
model.compile(loss="mse")
total = 0.0
for length in range(8, 70):
    total += model.predict_on_batch(np.random.rand(4, length, 4)).sum()
print(total)
